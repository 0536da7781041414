"""`tflrun.generate`, on the tiny model and on each kind of bundle."""

import json
import os
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support.bundles import HF_TOKENIZER, LLM_METADATA, MODEL, SENTENCEPIECE, litertlm, packed_tokenizer
from tests.support.documents import zipped
from tests.support.language import (
    DIALOGUES,
    TINY,
    embedder,
    field,
    scripted,
    sentencepiece_model,
    stop,
    summing,
    tiny_part,
    token_union,
)
from tests.support.platforms import windows_has_no
from tflparse import ExecutionError, InputError, ParseError, UnsupportedError
from tflrun.tools.generation.tokenizer import Tokenizer

generate = partial(tflrun.generate, backend="numpy")
JSON = tiny_part("hf_tokenizer")
PACKED = packed_tokenizer(JSON)
encode = Tokenizer("json", JSON).encode
QUESTION, ANSWER = DIALOGUES[0]
CHATML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def bundle(model, metadata=b"", *others, tokenizer=(HF_TOKENIZER, PACKED)):
    main = MODEL, model, {"model_type": "tf_lite_prefill_decode"}
    return litertlm((LLM_METADATA, metadata), tokenizer, *others, main)


def prompt_tokens(source, prompt="x", **options):
    return generate(source, prompt, **options).report.prompt_tokens


@pytest.mark.parametrize(("number", "backend"), [(0, "native"), (7, "numpy"), (10, "numpy")])
def test_the_tiny_model_answers(number, backend):
    question, answer = DIALOGUES[number]
    pieces = generate(TINY, question, backend=backend)
    assert pieces.report.prompt_tokens == encode(CHATML.format(question))
    first = next(pieces)  # in an assert, pytest 8.0 would call it twice
    assert first and len(pieces.report.tokens) == 1
    assert first + "".join(pieces) == answer
    assert (pieces.report.tokens, pieces.report.stop_reason) == ([*encode(answer), 2], "stop_token")


def test_a_raw_prompt_is_continued():
    assert "".join(generate(TINY.read_bytes(), "Rivers carry", raw=True)) == DIALOGUES[3][1][12:]


def test_carry_is_accepted_as_load_models_other_keywords_are():
    assert "".join(generate(TINY, QUESTION, carry=True)) == ANSWER


@pytest.mark.parametrize("count", [0, 3])
def test_max_tokens(count):
    pieces = generate(TINY, CHATML.format(QUESTION), raw=True, max_tokens=count)
    assert (encode("".join(pieces)), pieces.report.stop_reason) == (encode(ANSWER)[:count], "max_tokens")


def test_a_full_cache_is_reported():
    pieces = generate(bundle(scripted(encode("xxxx"), start=5, capacity=8)), "x" * 5)
    with pytest.warns(UserWarning, match="cache of 8 tokens is full"):
        assert ("".join(pieces), pieces.report.stop_reason) == ("xxxx", "cache_full")


@pytest.mark.parametrize(
    ("stops", "said", "shown"),
    [
        ([encode("qz")], "aqqzb", "aq"),
        (["lue l"], "the blue light", "the b"),
        ([".<|im_end|>\n", "<|im_end|>\n"], "a<|im_end|>b.<|im_end|>\nc", "ab."),
        ([], "a<|im_end|>b", "a"),
    ],
)
def test_stops(stops, said, shown):
    assert "".join(generate(bundle(scripted(encode(said), 1), b"".join(map(stop, stops))), "x")) == shown


def test_affixes_and_the_start_token():
    affixes = field(3, field(1, field(1, "<|im_start|>U:") + field(2, "!")) + field(2, field(1, "M:")))
    turn = encode("<|im_start|>U:x!M:")
    assert prompt_tokens(bundle(scripted(), affixes + field(1, token_union([7])))) == [7, *turn]
    assert prompt_tokens(bundle(scripted(), affixes + field(1, token_union("<|im_start|>")))) == turn
    assert prompt_tokens(bundle(scripted(), affixes + field(1, token_union([7]))), raw=True) == [
        7,
        *encode("x"),
    ]


def test_a_start_token_that_marks_turns_goes_with_the_template():
    source = bundle(scripted(), field(1, token_union("<|im_start|>")) + field(7, CHATML))
    assert prompt_tokens(source, raw=True) == encode("x")


def test_sentencepiece_with_a_template_that_starts_the_text():
    words = Tokenizer("model", sentencepiece_model())
    metadata = field(1, token_union([1])) + stop([2]) + field(7, "{{ bos_token + messages[0].content }}")
    model = scripted([*words.encode("the blue sky"), 2], start=1 + len(words.encode("the")))
    source = bundle(model, metadata, tokenizer=(SENTENCEPIECE, sentencepiece_model()))
    assert "".join(generate(source, "the")) == "the blue sky"
    assert "".join(generate(source, "the", raw=True)) == " the blue sky"


TASK_METADATA = {
    "one template": field(6, "<s>")
    + field(5, "</s>")
    + field(8, field(1, "S") + field(2, "U") + field(3, "M")),
    "roles": field(2, 360)
    + field(4, 1)
    + field(5, "</s>")
    + field(17, field(1, field(2, "SU")) + field(2, field(2, "M"))),
    "LlmMetadata": field(1, token_union([1]))
    + stop("</s>")
    + field(3, field(1, field(1, "SU") + field(2, "M"))),
}


@pytest.mark.parametrize("style", TASK_METADATA)
def test_a_mediapipe_task(style):
    words = Tokenizer("model", sentencepiece_model())
    prompt = [1, *words.encode("SUxM")]
    model = scripted([*words.encode("blue"), 2], start=len(prompt))
    files = {"TOKENIZER_MODEL": sentencepiece_model(), "METADATA": TASK_METADATA[style]}
    pieces = generate(zipped({"TF_LITE_PREFILL_DECODE": model, "TF_LITE_AUX": model, **files}), "x")
    assert (pieces.report.prompt_tokens, "".join(pieces)) == (prompt, "blue")


def test_embedders_and_the_window_come_from_the_bundle():
    others = [
        (MODEL, tflparse.serialize(embedder(factor)), {"model_type": name})
        for name, factor in (("tf_lite_embedder", 3), ("tf_lite_per_layer_embedder", 2))
    ]
    model = tflparse.serialize(summing(embedded=True, ring=4))
    source = bundle(model, b"", *others, (9, field(1, field(3, field(3, 2)))))
    pieces = generate(source, "1981111", max_tokens=1)
    list(pieces)
    assert pieces.report.tokens == [40 + 2]  # where the sum of two neighbours is greatest


def test_a_member_may_be_named(tmp_path):
    other = MODEL, scripted([*encode("b"), 2], 1), {"model_type": "other"}
    (path := tmp_path / "m.litertlm").write_bytes(bundle(scripted([*encode("a"), 2], 1), b"", other))
    answers = generate(path, "x"), generate(path, "x", member="other"), generate(f"{path}:other", "x")
    assert list(map("".join, answers)) == ["a", "b", "b"]


def test_each_model_has_its_own_tokenizer():
    words = sentencepiece_model()
    source = litertlm(
        (SENTENCEPIECE, words, {"model_type": "other"}),
        (HF_TOKENIZER, PACKED),
        *((MODEL, scripted(), {"model_type": name}) for name in ("other", "third", "tf_lite_prefill_decode")),
    )
    assert prompt_tokens(source, "the") == prompt_tokens(source, "the", member="third") == encode("the")
    assert prompt_tokens(source, "the", member="other") == [1, *Tokenizer("model", words).encode("the")]


def test_zipped_folders_as_transformers_saves_them():
    files = {"a/tokenizer.model": sentencepiece_model(), "b/tokenizer.json": JSON}
    files |= {"a/m.tflite": scripted(), "b/m.tflite": scripted()}
    source = zipped({**files, "b/chat_template.jinja": "[{{ messages[0].content }}]"})
    assert prompt_tokens(source, member="b/m.tflite") == encode("[x]")
    assert prompt_tokens(source, "", member="a/m.tflite") == [1]


def test_a_model_and_a_tokenizer_with_its_own_files(tmp_path):
    model, tokenizer = tflparse.parse(TINY), tmp_path / "tokenizer.json"
    tokenizer.write_bytes(JSON)
    assert "".join(generate(model, CHATML.format(QUESTION), tokenizer=tokenizer)) == ANSWER
    source = CHATML.format("{{ messages[0].content }}{{ eos_token[:0] }}") + "\n"
    config = {"chat_template": [{"name": "default", "template": source}], "eos_token": {"content": "</s>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config), "utf-8-sig")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": encode(",")}))
    assert "".join(generate(model, QUESTION, tokenizer=tokenizer)) == ANSWER.partition(",")[0]
    (tmp_path / "chat_template.jinja").write_bytes(b"{{ eos_token }}\r\n{{ messages[0].content }}\r\n")
    assert prompt_tokens(model, tokenizer=tokenizer) == encode("</s>\nx")
    (tmp_path / "generation_config.json").write_text("[")
    with pytest.raises(ParseError, match=r"generation_config.json, beside .*tokenizer.json"):
        generate(model, QUESTION, tokenizer=tokenizer)


def test_a_tokenizer_adds_its_own_start_and_never_truncates(tmp_path):
    start = {"id": "<|endoftext|>", "ids": [0], "tokens": ["<|endoftext|>"]}
    single = [{"SpecialToken": {"id": start["id"], "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    processor = {"type": "TemplateProcessing", "single": single, "special_tokens": {start["id"]: start}}
    processor["pair"] = [*single, {"Sequence": {"id": "B", "type_id": 0}}]
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    document = json.loads(JSON) | {"post_processor": processor, "truncation": truncation}
    (path := tmp_path / "t.json").write_text(json.dumps(document))
    assert prompt_tokens(scripted(), "1234", tokenizer=path) == [0, *encode("1234")]
    (tmp_path / "chat_template.jinja").write_text("[{{ messages[0].content }}]")
    assert prompt_tokens(scripted(), tokenizer=path) == encode("[x]")
    assert prompt_tokens(scripted(), tokenizer=path, raw=True) == [0, *encode("x")]


def test_a_start_token_that_the_prompt_spells_comes_once():
    model = sentencepiece_model(user_defined_symbols="<go>")
    words = Tokenizer("model", model)
    source = bundle(scripted(), field(1, token_union("<go>")), tokenizer=(SENTENCEPIECE, model))
    assert prompt_tokens(source, "<go>the") == [*words.tokens_of("<go>"), *words.encode("the")]


@windows_has_no("/dev/fd")
def test_a_bundle_in_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, bundle(scripted(capacity=4)))
    os.close(writing)
    assert prompt_tokens(f"/dev/fd/{reading}") == encode("x")
    os.close(reading)


def test_sampling():
    table = np.full((400, 520), -np.inf)
    table[:, encode("1234")] = np.log([8, 4, 2, 100])
    source = bundle(scripted(table=table), field(9, field(1, encode("4")[0])))

    def drawn(count=400, **options):
        return "".join(generate(source, "x", max_tokens=count, **options))

    assert drawn(9) == drawn(9, top_k=1) == drawn(9, temperature=0, top_k=3) == "1" * 9
    assert drawn(9, temperature=1e-320) == "1" * 9
    assert drawn(30, temperature=1, seed=1) == drawn(30, top_k=999, seed=1) != drawn(30, top_k=999, seed=2)
    counts = Counter(drawn(temperature=0.5, top_k=2, seed=0))
    assert counts.keys() == {"1", "2"} and abs(counts["1"] - 320) < 24  # three standard deviations


def test_logits_that_are_not_numbers():
    with pytest.raises(ExecutionError, match="best logit is nan"):
        list(generate(bundle(scripted(table=np.full((4, 520), np.nan))), "x"))


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (TINY, {"prompt": "x" * 129, "raw": True}, InputError, "129 tokens.*room for 128"),
        (TINY, {"prompt": "x" * 40000}, InputError, "far more tokens than the 128"),
        (TINY, {"prompt": "", "raw": True}, InputError, "the prompt is empty"),
        (TINY, {"prompt": "a\udcff"}, InputError, "not valid Unicode at character 1"),
        (TINY, {"temperature": -1}, InputError, "temperature must be"),
        (TINY, {"temperature": np.nan}, InputError, "temperature must be"),
        (TINY, {"max_token": 1}, InputError, "no argument 'max_token'; did you mean 'max_tokens'"),
        (TINY, {"top_k": 0}, InputError, "top_k must be"),
        (TINY, {"max_tokens": -1}, InputError, "max_tokens must be"),
        (TINY, {"tokenizer": "absent.json"}, ParseError, "absent.json: cannot read"),
        (scripted(), {}, InputError, "no tokenizer with it"),
        (bundle(scripted(vocabulary=9)), {}, InputError, "is the tokenizer this model's"),
        (bundle(scripted(), b"\x0a\x09"), {}, ParseError, "llm_metadata: the protocol buffer ends"),
        (bundle(scripted(), stop("x") * 300), {}, ParseError, "at most 256 stops"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_mistakes_are_found_before_the_first_token(source, options, error, message):
    with pytest.raises(error, match=message):
        generate(source, **{"prompt": "x"} | options)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UnsupportedError, match="`generate` extra"):
        generate(TINY, "x")
