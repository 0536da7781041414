"""Toy language models, whose logits show what they were fed, and the other parts of their bundles."""

import functools
import io
import runpy

import numpy as np

import tflparse
from tests.support.corpus import FIXTURES
from tflparse.edit.indices import store
from tflparse.formats.containers.bundles import open_bundle
from tflparse.values import read_constant

TINY = FIXTURES / "tiny_lm.litertlm"
DIALOGUES = [x.splitlines() for x in (FIXTURES / "tiny_lm.txt").read_text("utf-8").split("\n\n")]
field = runpy.run_path(str(FIXTURES / "train_tiny_lm.py"))["field"]


def tiny_part(kind):
    return next(member.read() for member in open_bundle(TINY).members if member.kind == kind)


def tiny_twin(type="FLOAT32", changes=None):
    """The tiny model's decode step with weights of another type, and a function applied to some, by name."""
    model = tflparse.parse(TINY)
    for tensor in model.subgraphs[model.signatures[-1].subgraph].tensors:
        if tensor.type == "INT8":
            real = read_constant(model, tensor) * np.float32(tensor.quantization.scale)[:, None]
            real = (changes or {}).get(tensor.name, np.asarray)(real)
            b = tflparse.Builder()
            if type == "FLOAT32":
                index = b.constant(np.float32(real))
            else:
                scale = abs(real).max(axis=1, keepdims=True) / {"INT8": 127, "INT4": 7}[type]
                index = b.constant(np.rint(real / scale), type, scale=scale)
            made = (holder := b.build()).subgraphs[0].tensors[index]
            tensor.type, tensor.quantization = made.type, made.quantization
            store(model, tensor, bytes(holder.data(made)))
    return tflparse.serialize(model)


@functools.cache
def sentencepiece_model(text=None, **options):
    import sentencepiece

    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text] if text else [answer for _, answer in DIALOGUES[:6]]),
        model_writer=file,
        **{"vocab_size": 360, "byte_fallback": True, "model_type": "bpe", "hard_vocab_limit": False}
        | options,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return file.getvalue()


def stop(marker):
    return field(2, token_union(marker))


def token_union(marker):
    return field(2, marker) if isinstance(marker, str) else field(1, b"".join(field(1, x) for x in marker))


def scripted(script=(), start=0, capacity=96, vocabulary=520, table=None):
    """A model that says the script once it has read `start` tokens, and then token 0."""
    if table is None:
        table = np.zeros((capacity, vocabulary), np.float32)
        table[np.arange(len(script)) + start - 1, list(script)] = 1
    b = tflparse.Builder()
    inputs = {"tokens": b.input([1, 1], "INT32"), "input_pos": b.input([1], "INT32")}
    inputs["mask"] = b.input([1, 1, 1, len(table)])
    b.output(logits := b.add("GATHER", np.float32(table), inputs["input_pos"]))
    b.signature("decode", inputs, {"logits": logits})
    return tflparse.serialize(b.build())


def embedder(factor):
    b = tflparse.Builder()
    tokens = b.input([1, 1], "INT32")
    b.output(b.add("MUL", b.add("CAST", tokens, type="FLOAT32"), [float(factor)]))
    return b.build()


def summing(prefills=(), capacity=40, **style):
    """Its logits are the tokens in its cache, and then for each the sum of those that it saw."""
    b = tflparse.Builder()
    keys = {**{f"prefill_{rows}": rows for rows in prefills}, "decode": 1}
    for number, (key, rows) in enumerate(keys.items()):
        _add_summing(b.subgraph(key) if number else b, key, rows, capacity, **style)
    return b.build()


def _add_summing(
    b, key, rows, capacity, mask="FLOAT32", jax=False, embedded=False, span=False, ring=0, recurrent=False
):
    inputs, outputs = {}, {}

    def take(name, shape, type="FLOAT32"):
        inputs[name] = b.input(shape, type, name=f"{key}_{name}:0")
        return inputs[name]

    def reshape(x, *shape):
        return b.add("RESHAPE", x, list(shape))

    def real(x):
        return b.add("CAST", x, type="FLOAT32")

    def remember(name, values):
        shape = [1, 1, capacity, 1]
        update = b.add("RESHAPE", values, [1, 1, -1, 1], shape=[1, 1, max(rows, 1), 1])
        outputs[name] = b.add("DYNAMIC_UPDATE_SLICE", take(name, shape), update, start, shape=shape)
        return reshape(outputs[name], 1, -1)

    def sum_seen(name, width, keys):
        given = real(take(name, [1, rows, 1, width] if jax else [1, 1, rows, width], mask))
        seen = given if mask == "BOOL" else b.add("EXP", given)
        return b.add("SUM", b.add("MUL", b.add("SQUEEZE", seen, squeeze_dims=[0, 1 + jax]), keys), [1])

    positions = take("positions", [1, rows], "INT32") if jax else take("input_pos", [rows], "INT32")
    positions = reshape(positions, -1, 1)
    if embedded:  # by embedders of the factors 3 and 2
        per_layer = reshape(take("per_layer_embeddings", [1, rows, 1, 1]), 1, -1)
        tokens = b.add("SUB", reshape(take("embeddings", [1, rows, 1]), 1, -1), per_layer)
    else:
        tokens = real(take("token_ids" if jax else "tokens", [1, rows], "INT32"))
    first = reshape(take("param_tensor", [1, 1, 1, 7], "INT32") if span else positions, -1)
    start = b.add("PAD", b.add("SLICE", first, [0], [1]), [[2, 1]])
    keys = remember("kv_cache_k_0", tokens)
    if mask:
        sums = sum_seen("attn_mask" if jax else "mask", capacity, keys)
    else:
        seen = real(b.add("GREATER_EQUAL", positions, np.arange(capacity, dtype=np.int32), type="BOOL"))
        sums = b.add("SUM", b.add("MUL", seen, keys), [1])
    if ring:
        old = take("kv_cache_k_1", [1, ring])
        rings = b.add("EQUAL", b.add("FLOOR_MOD", positions, [ring]), np.int32(range(ring)), type="BOOL")
        kept = b.add("MUL", old, b.add("SUB", [1.0], b.add("SUM", real(rings), [0])))
        new = b.add("ADD", kept, b.add("BATCH_MATMUL", tokens, real(rings)), shape=[1, ring])
        outputs["kv_cache_k_1"] = new
        local = new if key == "decode" else b.add("CONCATENATION", old, tokens, axis=1)
        sums = sum_seen("local_mask", ring + rows * (key != "decode"), local)
    if recurrent:  # counts every row, padding too
        state = take("kv_cache_c_1", [1, capacity])
        outputs["kv_cache_c_1"] = b.add("ADD", state, [float(rows)], shape=[1, capacity])
        sums = b.add(
            "ADD",
            sums,
            b.add("SUB", b.add("SLICE", state, [0, 0], [1, 1]), real(b.add("SLICE", first, [0], [1]))),
        )
    sums = remember("kv_cache_v_0", sums)
    if key == "decode":
        outputs["logits"] = b.add("CONCATENATION", keys, sums, axis=1)
    b.output(*outputs.values())
    b.signature(key, inputs, outputs)
