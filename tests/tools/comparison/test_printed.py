import numpy as np
import pytest

from tests.support.debugging import DIGIT, DIGIT_INT8, FLOAT, INT8, load
from tflparse import Builder, InputError
from tflrun import compare

pytestmark = pytest.mark.filterwarnings("ignore")


def each(pattern, values, separator=" "):
    return separator.join(pattern % x for x in values.tolist())


def hexdump(index, values):
    data = values.tobytes()
    rows = (f"{at:04x}: {data[at : at + 16].hex(' ')}" for at in range(0, len(data), 16))
    return "\n".join([f"tensor {index} ({len(data)} bytes):", *rows])


FORMS = {
    "plain": lambda i, x: f"tensor {i}: {each('%.9g', x)}",
    "logger": lambda i, x: f"\x1b[0;32mI ({i}12) main: tensor[{i}] = [{each('%.9g', x, ', ')}]\x1b[0m\r",
    "stamped": lambda i, x: f"12:00:01.{i:03} -> #{i}: {each('%.9g', x, ',')}\nheap free: 1234",
    "column": lambda i, x: f"Tensor {i} shape=[{x.size}]\n" + each("%.9g", x, "\n"),
    "c": lambda i, x: f"const T tensor_{i}[{x.size}] = {{\n  {each('%.9g', x, ', ')}\n}};",
    "json": lambda i, x: f'{{"tensor": {i}, "data": [{each("%.9g", x, ", ")}]}}',
    "counted": lambda i, x: f"tensor {i} ({x.size}), {each('%.9g', x, ', ')},",
    "bytes": lambda i, x: f"t{i}: {each('0x%02X', x.view(np.uint8))}",
    "hexdump": hexdump,
    "rounded": lambda i, x: f"tensor {i}: {each('%.4f' if x.dtype.kind == 'f' else '%d', x)}",
    "first": lambda i, x: f"tensor {i}: {each('%.9g', x[:8] if i else x)} ...",
}


def printed(trace, form=FORMS["plain"]):
    return "".join(f"{form(index, value.reshape(-1))}\n" for (_, index), value in trace.items())


def compared(tmp_path, model, text, *inputs, encoding="utf-8"):
    (tmp_path / "serial.log").write_bytes(text.encode(encoding))
    return compare(model, tmp_path / "serial.log", *inputs)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("source", "x"), [(INT8, DIGIT_INT8), (FLOAT, DIGIT)], ids=["int8", "float"])
def test_a_log_passes_until_one_value_is_wrong(tmp_path, source, x, form):
    model = load(source)
    trace = model.trace(np.load(x), constants=False)
    result = compared(tmp_path, model, "booting v1.2\n" + printed(trace, form))
    assert (result.outcome, result.unpaired) == ("passed", [])
    trace["pool"].flat[1] += 1
    spread = model.trace(np.load(x), overrides={"pool": trace["pool"]}, constants=False)
    result = compared(tmp_path, model, printed(spread, form))
    assert (result.outcome, result.first.name, result.cause) == ("failed", "pool", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_call_in_a_log_is_compared(tmp_path, encoding):
    model, x = load(INT8), np.load(DIGIT_INT8)
    calls = [model.trace(np.roll(x, shift), constants=False) for shift in range(3)]
    assert compared(tmp_path, model, "".join(map(printed, calls)), encoding=encoding).passed
    calls[1]["pool"].flat[0] ^= 1
    text = "".join(map(printed, calls))
    assert compared(tmp_path, model, text, encoding=encoding).first.name == "pool"
    with pytest.raises(InputError, match="3 calls"):
        compared(tmp_path, model, text, x)


@pytest.mark.parametrize("suffix", ["bin", "txt"])
def test_files_with_only_the_first_values(tmp_path, suffix):
    model, x = load(INT8), np.load(DIGIT_INT8)
    for (_, index), value in model.trace(x, constants=False).items():
        value.reshape(-1)[:8].tofile(tmp_path / f"{index}.{suffix}", sep="\n" * (suffix == "txt"))
    result = compare(model, tmp_path, x)
    assert result.passed
    assert "values that the dump has" in result.criterion
    with pytest.raises(InputError, match="only 8 of the 64 values"):
        compare(model, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "no line names a tensor"),
        ("layer 3: 1 2 3", "line 1: 'layer 3' may count operators or tensors"),
        ("tensor 7: 1 2 300", "line 1: 300 does not fit int8"),
        ("tensor 7: -1 200", "neither all signed nor all unsigned"),
        ("tensor 7: 01 20 33", "decimal or hexadecimal"),
        ("\ntensor 7: 1 2 3 4 5 6x 7", "line 2: '6x' is not a number"),
        ("tensor 7: 1,2,,4", "line 1: a cell is empty"),
        ("tensor 13:\n1,2,3,4,\n5,6,7,8,", "line 1: a cell is empty"),
        ("tensor 7:\n1,(2),3", r"line 2: '\(2\)' may be negative"),
        ("tensor 7:\n1\n(2)", r"line 3: '\(2\)' may be negative"),
        ("tensor 700: 1 2", "there is no tensor"),
    ],
)
def test_text_that_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        compared(tmp_path, load(INT8), text, np.load(DIGIT_INT8))


def test_a_line_that_the_serial_port_lost(tmp_path):
    model = load(INT8)
    lines = printed(model.trace(np.load(DIGIT_INT8), constants=False), hexdump).splitlines()
    del lines[8]
    result = compared(tmp_path, model, "\n".join(lines))
    assert result.passed
    assert "1,988 of 2,004 values" in result.criterion


@pytest.mark.parametrize(("error", "outcome"), [(1, "passed"), (9, "undecided")])
def test_digits_that_were_not_printed_explain_one_step(tmp_path, error, outcome):
    b = Builder()
    b.output(b.add("QUANTIZE", b.input([2], name="x"), type="INT8", scale=0.1, name="y"))
    assert compared(tmp_path, load(b.build()), f"x: 0.24 0.51\ny: {2 + error} 5").outcome == outcome
