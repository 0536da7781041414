import numpy as np
import pytest

from tests.support.debugging import DIGIT_INT8, INT8, load
from tflparse import Builder
from tflrun import compare

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(-128, 128, (1, 6, 5, 3), np.int8)
REALS = RNG.uniform(0, 1, PIXELS.shape).astype(np.float32)


def network(type):
    def scaled(scale):
        return {"scale": scale} if type == "INT8" else {}

    b, rng = Builder(), np.random.default_rng(1)
    x = b.input(PIXELS.shape, type, name="image", **scaled(1 / 128))
    for name, depth in ("first", 3), ("second", 4):
        weights = b.constant(rng.integers(-9, 10, (4, 3, 3, depth)), type, **scaled(0.03))
        bias = b.constant(rng.integers(-9, 10, 4), "INT32" if type == "INT8" else type, **scaled(0.03 / 128))
        options = {"padding": "SAME", "stride_h": 1, "stride_w": 1, **scaled(1 / 64)}
        x = b.add("CONV_2D", x, weights, bias, name=name, shape=(1, 6, 5, 4), **options)
    b.output(x)
    return load(b.build())


def dumped(path, model, x, change=lambda value: value, names=("image", "first", "second"), **options):
    trace = model.trace(x, **options)
    np.savez(path / "dump.npz", **{name: change(trace[name]).reshape(-1) for name in names})
    return path / "dump.npz"


def planar(x):
    return x.transpose(0, 3, 1, 2).reshape(x.shape)


@pytest.mark.parametrize("names", [("image", "first", "second"), ("second",)])
@pytest.mark.parametrize(
    ("x", "mistake", "cause"),
    [
        (PIXELS, lambda x: x[..., ::-1], "channels swapped (BGR for RGB), which"),
        (PIXELS, planar, "NCHW"),
        (PIXELS, lambda x: x ^ np.int8(-128), "offset of 128"),
        (PIXELS, lambda x: planar(x[..., ::-1]), "(BGR for RGB), and is laid out as NCHW"),
        (PIXELS, lambda x: np.rint(x * 0.75).astype(np.int8), "another scale"),
        (REALS, lambda x: x * 255, "times 255,"),
        (REALS, lambda x: x * 2 - 1, "times 2, plus -1,"),
        (REALS, lambda x: x * 0.37, "times 0.37,"),
    ],
)
def test_a_mistake_in_the_input_is_named(tmp_path, x, mistake, cause, names):
    model = network("INT8" if x is PIXELS else "FLOAT32")
    result = compare(model, dumped(tmp_path, model, mistake(x), names=names), x)
    assert result.outcome == "failed"
    assert cause in result.cause


@pytest.mark.parametrize(
    ("x", "form", "cause"),
    [
        (PIXELS, planar, "NCHW"),
        (PIXELS, lambda x: x ^ np.int8(-128), "offset of 128"),
        (REALS, lambda x: x.byteswap(), "byte order"),
    ],
)
def test_a_mistake_in_the_dump_is_named(tmp_path, x, form, cause):
    model = network("INT8" if x is PIXELS else "FLOAT32")
    result = compare(model, dumped(tmp_path, model, x, form))
    assert result.outcome == "failed"
    assert result.cause.startswith("The dump's tensors")
    assert cause in result.cause


@pytest.mark.parametrize("target", ["xnnpack", "optimized_arm64", "micro_single_rounding"])
def test_another_target_is_named(target):
    x = np.random.default_rng(3).integers(-128, 128, np.load(DIGIT_INT8).shape, np.int8)
    result = compare(load(INT8), load(INT8, target=target).trace(x))
    assert result.outcome == "failed"
    assert f"--target {target}" in result.cause


@pytest.mark.parametrize("fed", [PIXELS, PIXELS[..., ::-1]])
def test_no_cause_is_named_that_leaves_a_difference(tmp_path, fed):
    model = network("INT8")
    broken = {"first": model.trace(fed)["first"] // 2}
    result = compare(model, dumped(tmp_path, model, fed, names=("image", "second"), overrides=broken), PIXELS)
    assert (result.outcome, result.cause) == ("failed", None)


@pytest.mark.parametrize("count", [None, 16])
def test_swapped_bytes_are_named_whatever_the_device_made_of_nan(tmp_path, count):
    x = REALS.copy()
    x.view(np.uint32)[0, 0, 0] = 0x3F00FF7F
    model = network("FLOAT32")
    trace = model.trace(x.byteswap())
    np.savez(
        tmp_path / "dump.npz", image=trace["image"].ravel()[:count], second=np.nan_to_num(trace["second"])
    )
    assert "input has the other byte order" in compare(model, tmp_path / "dump.npz", x).cause


def test_a_saturated_output_tells_no_cause(tmp_path):
    b = Builder()
    b.output(b.add("TANH", b.add("MUL", b.input([4]), np.float32([1, -1, 1, -1])), name="y"))
    np.savez(tmp_path / "dump.npz", y=np.float32([1, -1, 1, -1]))
    result = compare(load(b.build()), tmp_path / "dump.npz", np.float32([0.1, 0.2, 0.3, 0.4]))
    assert (result.outcome, result.cause) == ("failed", None)


def test_an_output_that_many_inputs_give_tells_no_cause(tmp_path):
    b = Builder()
    b.output(b.add("ADD", b.add("RELU", b.input([3])), np.float32([0.2, 0.3, 0.4]), name="y"))
    np.savez(tmp_path / "dump.npz", y=np.float32([0.2, 0.3, 0.4]))
    result = compare(load(b.build()), tmp_path / "dump.npz", np.float32([1, 2, 3]))
    assert (result.outcome, result.cause) == ("failed", None)
