import codecs
import math
import random
import re

import numpy as np
import pytest

import tflparse
from tests.support.documents import only_operator, only_tensor
from tflparse import Limits, parse

RELAXED = """// A model as people write it.
{
  version: 3, /* no quotes */
  operator_codes: [{ builtin_code: "BuiltinOperator.SOFTMAX", },],
  "subgraphs": [{
    tensors: [{ name: 'caf\\u00e9 \\ud83d\\ude00 é\\t\\xff', type: 9, shape: [+1, 0x10, "3", 007],
                is_variable: 1,
                quantization: { scale: [.5, 1e-1, 0x1p-2, inf, "-inf", 1e60], min: [nan] }, sparsity: null }],
    operators: [{ builtin_options: { beta: 2 }, builtin_options_type: SoftmaxOptions }],
  }],
}
"""


def test_flatcs_dialect():
    model = parse(RELAXED.encode())
    tensor, operator = only_tensor(model), only_operator(model)
    assert (tensor.name, tensor.type, tensor.shape) == ("café 😀 é\t\udcff", "INT8", (1, 16, 3, 7))
    assert tensor.is_variable is True
    assert tensor.quantization.scale == (0.5, float(np.float32(0.1)), 0.25, math.inf, -math.inf, math.inf)
    assert math.isnan(tensor.quantization.min[0])
    assert (operator.name, operator.options) == ("SOFTMAX", {"beta": 2.0})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-be"])
def test_as_editors_save_it(encoding, newline):
    mark = codecs.BOM_UTF16_BE * (encoding == "utf-16-be")
    assert parse(mark + RELAXED.replace("\n", newline).encode(encoding)) == parse(RELAXED.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\r\n "description": "é" "x"}', "line 2, column 21: expected ',' or '}'"),
        ("{\n\n  subgraph: []}", "line 3, column 3: Model has no field 'subgraph'; did you mean 'subgraphs'"),
        (
            "{subgraphs: [{tensors: [{type: int8}]}]}",
            "column 26: 'int8' is not a value of type; did you mean 'INT8'",
        ),
        ("{version: 3, version: 3}", "column 14: field 'version' is given twice"),
        ("{version: 3.5}", "expected an integer for version"),
        ("{version: -1}", "version takes 0 to 4294967295, not -1"),
        ("{version: " + "9" * 5000 + "}", "expected an integer"),
        ("{version: [3]}", "expected a single value for version, found an array"),
        ("{buffers: {}}", "expected an array for buffers, found an object"),
        ("{buffers: [1]}", "expected an object for Buffer"),
        ("{buffers: [{data: [1,, 2]}]}", "expected a value, found ','"),
        ("{buffers: [{offset: 64, size: 4}]}", "buffer 0: its 4 bytes are not in this JSON"),
        ("{description: word}", "expected a quoted string"),
        ('{description: "open\n"}', "column 15: this string is not closed"),
        ('{description: "C:\\models"}', "unknown escape"),
        ('{description: "\\ud83d"}', "half of a surrogate pair"),
        ("{description: “curly”}", "expected a value, found '“'"),
        ("{subgraphs: [{operators: [{builtin_options: {}}]}]}", "needs builtin_options_type"),
        ("{subgraphs: [", "is it truncated"),
        ("{ /* open", "comment never ends"),
        ("{} {}", "expected the end of the file"),
        ("// nothing\n", "line 2, column 1: expected a value"),
    ],
)
def test_errors_say_where_and_what(text, message):
    with pytest.raises(tflparse.ParseError, match=re.escape(message)):
        parse(text.encode())


def test_another_encoding_is_named_rather_than_misread():
    with pytest.raises(tflparse.ParseError, match="column 15: this string is not UTF-8"):
        parse('{description: "café"}'.encode("cp1252"))


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("{version: 3}", "tflite"),
        ("{version: 0}", "circle"),
        ("{}", "circle"),
        ("{version: 3, operator_codes: [{builtin_code: RMS_NORM}]}", "circle"),
        ("{version: 3, subgraphs: [{tensors: [{type: GGML_Q4_0}]}]}", "circle"),
        ("{subgraphs: [{tensors: [{type: INT2}]}]}", "tflite"),
    ],
)
def test_the_version_and_the_names_tell_the_format(text, format):
    assert parse(text.encode()).format == format


def test_a_given_format_settles_it():
    assert parse(b"{version: 0}", format="tflite").format == "tflite"
    with pytest.raises(tflparse.ParseError, match="RMS_NORM"):
        parse(b"{operator_codes: [{builtin_code: RMS_NORM}]}", format="tflite")


def test_nesting_is_limited():
    for limits in (Limits(), Limits(json_depth=10**6)):
        with pytest.raises(tflparse.LimitError, match="json_depth"):
            parse(b"{a:" + b"[" * 100_000, limits=limits)
    with pytest.raises(tflparse.LimitError):
        parse(b"{buffers: [{}]}", limits=Limits(json_depth=2))


def test_long_arrays_in_any_layout():
    rng = random.Random(0)
    values = rng.randbytes(60_000)
    separators = rng.choices([",", ", ", " ,\r\n\t", ", /* 1, 2 */"], [5000, 5000, 500, 1], k=len(values))
    text = "".join(f"{value}{separator}" for value, separator in zip(values, separators, strict=True))
    model = parse(f"{{buffers: [{{data: [{text} 0x10, 0001]}}], metadata_buffer: [{text} 256]}}".encode())
    assert model.buffers == [values + b"\x10\1"]
    assert model.extra["metadata_buffer"] == (*values, 256)


@pytest.mark.parametrize("wrong", ["256", "1001", "1 2", "", "-1", "1.5", "1 2,"])
def test_a_wrong_value_deep_in_a_long_array_is_found(wrong):
    text = "{buffers: [{data: [\n" + "17, 3,\n" * 1000 + f"{wrong},\n" + "5, " * 1000 + "]}]}"
    with pytest.raises(tflparse.ParseError, match="line 1002, "):
        parse(text.encode())
