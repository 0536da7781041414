import json
import math

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tflrun
from tests.support.language import DIALOGUES, TINY, scripted, tiny_part, tiny_twin
from tests.support.oracle import RESOLVERS
from tflparse import InputError, UnsupportedError
from tflrun.cli import main

TEXT = " ".join(DIALOGUES[0])
FLOAT, INT4 = tiny_twin(), tiny_twin("INT4")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.json").write_bytes(tiny_part("hf_tokenizer"))
    (tmp_path / "float.tflite").write_bytes(FLOAT)


def compared(model, other, text=TEXT, **options):
    return tflrun.compare_text(model, other, text, **{"tokenizer": "t.json", "backend": "numpy"} | options)


def command(*arguments):
    return main(["compare", *map(str, arguments), "--backend", "numpy"])


def litert_probabilities(model, tokens):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=RESOLVERS["reference"])
    step = interpreter.get_signature_runner("decode")
    inputs = {name: np.zeros(x["shape"], x["dtype"]) for name, x in step.get_input_details().items()}
    rows = []
    for position, token in enumerate(tokens):
        mask = np.where(np.arange(128) <= position, 0, -1e30).astype(np.float32).reshape(1, 1, 1, -1)
        inputs |= {"tokens": np.int32([[token]]), "input_pos": np.int32([position]), "mask": mask}
        inputs |= step(**inputs)
        rows.append(np.exp(np.float64(inputs.pop("logits")).ravel()))
    return rows / np.sum(rows, axis=1, keepdims=True)


def test_the_figures_are_those_of_litert():
    other = tiny_twin(changes={"1/up": lambda x: x / 2})
    result = compared(FLOAT, other, outputs_only=True)
    both = [litert_probabilities(model, result.tokens) for model in (FLOAT, other)]
    p, q = both[result.reference], both[1 - result.reference]
    kl = (p * np.log(p / q)).sum(axis=1)
    assert result.kl == pytest.approx(kl, rel=1e-3, abs=1e-7)
    assert (result.mean_kl, result.worst_position) == (pytest.approx(kl.mean(), rel=1e-4), kl.argmax())
    assert 0 < result.top_agreement == np.mean(p.argmax(axis=1) == q.argmax(axis=1)) < 1
    chances = [x[range(len(kl) - 1), result.tokens[1:]] for x in both]
    assert result.perplexities == pytest.approx(np.exp(-np.log(chances).mean(axis=1)), rel=1e-4)
    assert TEXT.startswith(result.worst_context) and not result.layers


def test_a_model_costs_nothing_against_itself():
    result = compared(TINY, TINY, tokenizer=None, max_kl=0)
    assert result.passed and set(result.kl) == {0} and result.top_agreement == 1 and not result.layers


def test_a_sound_twin_passes_in_either_order():
    forward, backward = (compared(*pair, outputs_only=True) for pair in [(FLOAT, INT4), (INT4, FLOAT)])
    assert forward.passed and backward.passed and "4 bits" in forward.criterion
    assert (forward.reference, backward.reference) == (0, 1) and forward.kl == backward.kl
    assert not compared(FLOAT, INT4, outputs_only=True, max_kl=forward.mean_kl * 0.99).passed


@pytest.mark.parametrize(("type", "name"), [("FLOAT32", "0/k"), ("INT8", "0/down"), ("INT4", "1/gate")])
def test_the_damaged_layer_costs_most(type, name):
    result = compared(FLOAT, tiny_twin(type, {name: lambda x: x[::-1] * 3}))
    assert result.outcome == "failed" and result.layers[0].layer.name == f"{name}/output"


def test_a_layer_that_errs_alone_costs_all_that_is_lost():
    result = compared(FLOAT, tiny_twin(changes={"1/down": lambda x: x / 2}))
    [(kl, layer)] = result.layers
    assert layer.name == "1/down/output" and result.worst_position in result.probed
    assert kl == pytest.approx(np.mean(np.take(result.kl, result.probed)), rel=1e-3)


def test_a_fault_that_only_one_late_token_meets_is_found():
    tokens = compared(scripted(), scripted()).tokens
    rare = next(token for token in tokens[10:] if tokens.count(token) == 1)
    signs = iter([np.where(np.arange(512)[:, None] == rare, -1, 1), 1])  # the output layer's copy stays whole
    result = compared(FLOAT, tiny_twin(changes={"embedding": lambda x: x * next(signs)}))
    assert [layer.operator for _, layer in result.layers] == ["EMBEDDING_LOOKUP"]


def test_the_layer_that_first_gives_nan_costs_most():
    result = compared(tiny_twin(changes={"0/up": lambda x: x * np.nan}), FLOAT)
    assert result.outcome == "failed" and result.layers[0].layer.name == "0/up/output"


def test_a_rewrite_passes_and_a_layer_unlike_its_twin_is_warned_of():
    rescaled = tiny_twin(changes={"0/up": lambda x: x * 3, "0/down": lambda x: x / 3})
    result = compared(FLOAT, rescaled)
    assert result.passed and not result.layers
    with pytest.warns(UserWarning, match="operator 64 .* as far from its twin as noise"):
        assert compared(FLOAT, tiny_twin(changes={"0/up": lambda x: x[::-1]}), max_kl=math.inf).passed


def test_logits_that_are_not_finite_fail_any_bound():
    table = np.zeros((96, 512))
    table[3, 7] = np.nan
    result = compared(scripted(table=table), scripted(vocabulary=512), max_kl=math.inf, outputs_only=True)
    assert result.reasons == ["the first model's logits are not finite after token 3"]


def test_logits_may_be_padded_past_the_tokenizer():
    assert compared(scripted(vocabulary=512), scripted(vocabulary=520), max_kl=0).passed
    with pytest.raises(InputError, match="one model scores 500 tokens and the other 512"):
        compared(scripted(vocabulary=500), scripted(vocabulary=512))


def test_a_text_is_cut_to_the_smaller_cache():
    with pytest.warns(UserWarning, match="first 17 tokens"):
        assert len(compared(scripted(), scripted(capacity=17), TEXT * 9999).kl) == 17


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ""}, "at least 2 tokens"),
        ({"text": "a\udc80"}, "not valid Unicode at character 1"),
        ({"max_kl": math.nan}, "max_kl must be a number from 0"),
        ({"targets": ["micro"]}, "targets must be two names"),
        ({"tokenizer": None}, "no tokenizer"),
        ({"maxkl": 1}, "no argument 'maxkl'; did you mean 'max_kl'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        compared(FLOAT, FLOAT, **options)


def test_the_model_that_is_no_language_model_is_named():
    with pytest.raises(UnsupportedError, match="the second model: this is not a language model"):
        compared(FLOAT, TINY.with_name("digits_float.tflite"))


def test_the_command_names_the_costliest_layer(tmp_path, capsys):
    (tmp_path / "bad.tflite").write_bytes(tiny_twin("INT8", {"0/up": np.negative}))
    assert command("bad.tflite", "float.tflite", "--tokenizer", "t.json", "--text", TEXT) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:2] == ["reference", "float.tflite"]
    assert "0/up/output" in next(line for line in lines if line.startswith("#"))
    assert lines[-1].startswith("FAILED the test that the mean KL divergence is at most")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_a_file_is_saved_changes_no_token(encoding, tmp_path, capsys):
    text = f"{TEXT}\né"
    (tmp_path / "story.txt").write_text(f"{TEXT}\ne\u0301 \n\n", encoding, newline="\r\n")
    (tmp_path / "m.tflite").write_bytes(model := scripted())
    assert command("m.tflite", "m.tflite", "--tokenizer=t.json", "--text-file=story.txt", "--json") == 0
    assert json.loads(capsys.readouterr().out)["tokens"] == compared(model, model, text).tokens


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TINY, "--max-kl=1"], "either --text or --text-file"),
        ([TINY, "--text=a", "--tolerance=0"], "--tolerance does not go with a text"),
        (["--text=a"], "give a second model"),
    ],
)
def test_bad_usage(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command(TINY, *arguments)
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [TINY, "scripted.tflite"])
def test_a_target_that_is_not_reproduced_gets_no_verdict_and_no_figures(model, tmp_path, capsys):
    (tmp_path / "scripted.tflite").write_bytes(scripted())  # all floats
    arguments = "--targets", "reference", "micro", "--tokenizer=t.json", "--outputs-only", "--text", TEXT
    assert command(model, *arguments) == 1
    reason, verdict = capsys.readouterr().out.splitlines()
    assert "target" in reason and verdict == "UNDECIDED: there is no verdict"


@pytest.mark.parametrize(("rest", "status"), [([], 1), (["--random", "--outputs-only"], 0)])
def test_language_models_without_a_text_are_pointed_to_one(rest, status, capsys):
    assert command(TINY, TINY, *rest) == status
    said = capsys.readouterr().err
    assert "give --text or --text-file" in said and said.count(" is compared") == 1 - status
