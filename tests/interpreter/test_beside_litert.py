"""The same scripts run against LiteRT's `Interpreter` and ours, and must see the same."""

import numpy as np
import pytest

import tflparse
from tests.support import corpus
from tests.support.oracle import assert_same
from tests.support.platforms import require_optimized_kernels
from tflparse import Builder, TflError
from tflrun import interpreter as ours

litert = pytest.importorskip("ai_edge_litert.interpreter")

DIGITS = corpus.FIXTURES / "digits_int8.tflite"
IMAGE = np.load(corpus.FIXTURES / "digit_int8.npy")
# LiteRT refuses the first. It runs the others only with XNNPACK, which has MediaPipe's operators.
REFUSED = {"tflm_person_detect_int8"}
NEED_XNNPACK = {"mp_selfie_segmentation", "mp_hair_segmentation"}


def assert_equal(got, want, where="", **tolerances):
    """Down to the type of every value and the order of every dictionary."""
    assert type(got) is type(want), where
    if isinstance(want, dict):
        assert list(got) == list(want), where
        for key in want:
            assert_equal(got[key], want[key], f"{where}[{key!r}]", **tolerances)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), where
        for position, item in enumerate(want):
            assert_equal(got[position], item, f"{where}[{position}]", **tolerances)
    elif isinstance(want, np.ndarray | np.generic):
        assert_same(got, want, label=where, **tolerances)
    else:
        assert got == want, where


def load(module, model, resolver="BUILTIN_REF", **options):
    source = {"model_path": model}
    if isinstance(model, Builder):
        source = {"model_content": tflparse.serialize(model.build())}
    return module.Interpreter(
        **source, experimental_op_resolver_type=module.OpResolverType[resolver], **options
    )


def assert_both_agree(script, model, **options):
    got, want = (list(script(load(module, model, **options))) for module in (ours, litert))
    assert_equal(got, want)


def describe(interpreter, count):
    """LiteRT lists its kernels' temporaries too, after the model's own `count` tensors."""
    runners = map(interpreter.get_signature_runner, interpreter.get_signature_list())
    return {
        "inputs": interpreter.get_input_details(),
        "outputs": interpreter.get_output_details(),
        "tensors": interpreter.get_tensor_details()[:count],
        "signatures": interpreter.get_signature_list(),
        "runners": [(runner.get_input_details(), runner.get_output_details()) for runner in runners],
        "subgraphs": interpreter.num_subgraphs(),
    }


def infer(interpreter, inputs):
    details = interpreter.get_input_details()
    for detail, array in zip(details, inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def pytest_generate_tests(metafunc):
    if "network" in metafunc.fixturenames:
        try:
            cases = [case for case in corpus.cases("models") if case.expect == "outputs"]
        except pytest.skip.Exception:
            cases = []
        cases = [case for case in cases if case.name not in REFUSED]
        metafunc.parametrize("network", cases, ids=[case.name for case in cases])


def misdescribed_by_litert(graph):
    """It renames what DENSIFY writes, and leaves the shape of a loop's result stale if nothing reads it."""
    read = {*graph.outputs, *(index for operator in graph.operators for index in operator.inputs)}
    written = [(operator.name, index) for operator in graph.operators for index in operator.outputs]
    return [(index, "name") for name, index in written if name == "DENSIFY"] + [
        (index, "shape") for name, index in written if name == "WHILE" and index not in read
    ]


def test_real_networks(network):
    graph = tflparse.parse(network.model).subgraphs[0]
    count, quirks = len(graph.tensors), misdescribed_by_litert(graph)

    def script(module):
        interpreter = load(module, network.model, "AUTO" if network.name in NEED_XNNPACK else "BUILTIN_REF")
        before = describe(interpreter, count), interpreter._get_ops_details()
        results = [infer(interpreter, run.inputs) for run in network.runs[:2]]
        after = describe(interpreter, count)
        for index, key in quirks:
            del after["tensors"][index][key]
        return (before, after), results

    (our_details, our_results), (details, results) = script(ours), script(litert)
    assert_equal(our_details, details)
    assert_equal(our_results, results, rtol=network.info.get("rtol", 0), atol=network.info.get("atol", 0))


@pytest.mark.parametrize("resolver", ["BUILTIN", "BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_a_named_resolver_gives_its_own_rounding(resolver):
    """The three resolvers give (11, 11), (12, 11) and (12, 12)."""
    if resolver == "BUILTIN_WITHOUT_DEFAULT_DELEGATES":
        require_optimized_kernels()
    b = Builder()
    x = b.input([1, 1, 1, 1], "int8", scale=1, zero_point=0)
    weights = b.constant(np.ones((1, 1, 1, 1), np.int8), scale=0.0014402703931141053, zero_point=0)
    bias = b.constant(np.int32([7984]), scale=0.0014402703931141053, zero_point=0)
    matrix = b.constant(np.ones((1, 1), np.int8), scale=0.0014402703931141053, zero_point=0)
    b.output(
        b.add("CONV_2D", x, weights, bias, stride_h=1, stride_w=1, shape=[1, 1, 1, 1]),
        b.add("FULLY_CONNECTED", x, matrix, bias, shape=[1, 1]),
    )
    inputs = [np.zeros((1, 1, 1, 1), np.int8)]
    assert_both_agree(lambda interpreter: infer(interpreter, inputs), b, resolver=resolver)
    default = ours.Interpreter(model_content=tflparse.serialize(b.build()))
    assert [y.item() for y in infer(default, inputs)] == [12, 11]


def test_resizing_and_views():
    def script(interpreter):
        x, y = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
        image, scores = interpreter.tensor(x), interpreter.tensor(y)
        for batch in (1, 3, 2):
            interpreter.resize_tensor_input(x, [batch, 8, 8, 1])
            yield interpreter.get_input_details(), interpreter.get_output_details()
            interpreter.allocate_tensors()
            yield describe(interpreter, y + 1)
            image()[:] = IMAGE
            image()[-1, 2:5] = -128
            yield interpreter.get_tensor(x)
            interpreter.invoke()
            yield scores().copy()

    assert_both_agree(script, DIGITS)


def test_compressed_zero_points():
    assert_both_agree(
        lambda interpreter: interpreter.get_tensor_details()[:14],
        DIGITS,
        experimental_compress_quantization_zero_points=True,
    )


def two_signatures():
    b = Builder()
    x, y = b.input([-1]), b.input([])
    b.output(total := b.add("ADD", x, y), count := b.add("WHERE", x, type="INT64", shape=[-1, 1]))
    b.signature("sum", {"y": y, "x": x}, {"total": total, "count": count})
    other = b.subgraph()
    value = other.input([])
    other.output(negative := other.add("NEG", value))
    other.signature("negate", {"value": value}, {"negative": negative})
    return b


def test_signatures_scalars_and_shapes_that_the_data_decides():
    def script(interpreter):
        yield describe(interpreter, 4)
        add, negate = map(interpreter.get_signature_runner, ["sum", "negate"])
        for x in ([1, 0, 2], [0, 0, 7], [1, 2, 3, 4]):
            yield add(x=np.float32(x), y=np.float32(0.5)), negate(value=np.float32(x[0]))
            yield describe(interpreter, 4), interpreter.get_tensor(1, subgraph_index=1)

    assert_both_agree(script, two_signatures())


def test_strings():
    b = Builder()
    b.output(b.add("GATHER", b.input([3], "STRING"), [2, 0]))

    def script(interpreter):
        for words in np.array(["a", "bé", ""]), np.array([b"x", b"y", b"z\0z"], object):
            yield infer(interpreter, [words]), describe(interpreter, 3)

    assert_both_agree(script, b)


def test_variables_are_set_and_reset():
    b = Builder()
    x, state, one = b.input([1, 2]), b.variable([1, 2]), np.eye(2, dtype=np.float32)
    b.output(b.add("RNN", x, one, one, np.float32([0, 1]), state))

    def script(interpreter):
        for action in (
            interpreter.allocate_tensors,
            interpreter.allocate_tensors,
            lambda: interpreter.set_tensor(state, np.float32([[5, 6]])),
            lambda: interpreter.tensor(state)().fill(-3),
            interpreter.reset_all_variables,
        ):
            action()
            yield infer(interpreter, [np.float32([[1, 2]])]), interpreter.get_tensor(state)

    assert_both_agree(script, b)


def allocated(module):
    interpreter = load(module, DIGITS)
    interpreter.allocate_tensors()
    return interpreter


def resized(module, *shape):
    interpreter = allocated(module)
    interpreter.resize_tensor_input(0, shape)
    return interpreter


def holding_a_slice(module, method):
    interpreter = allocated(module)
    row = interpreter.tensor(0)()[0, 1:]
    getattr(interpreter, method)()
    return row


def with_an_unknown_operator(module):
    b = Builder()
    b.output(b.add("CUSTOM:Mystery", b.input([2]), shape=[2]))
    interpreter = load(module, b)
    assert interpreter.get_input_details()[0]["shape"] == [2]
    interpreter.allocate_tensors()


def with_a_bad_index(module):
    b = Builder()
    b.output(b.add("GATHER", np.float32([1, 2]), b.input([1], "int32")))
    infer(load(module, b), [np.int32([9])])


MISTAKES = {
    "no model": lambda m: m.Interpreter(),
    "two models": lambda m: m.Interpreter(DIGITS, DIGITS.read_bytes()),
    "missing file": lambda m: m.Interpreter(DIGITS.with_name("missing")),
    "not a model": lambda m: m.Interpreter(model_content=b"x" * 40),
    "no threads": lambda m: m.Interpreter(DIGITS, num_threads=0),
    "fraction of a thread": lambda m: m.Interpreter(DIGITS, num_threads=1.5),
    "resolver": lambda m: m.Interpreter(DIGITS, experimental_op_resolver_type="BUILTIN"),
    "early invoke": lambda m: load(m, DIGITS).invoke(),
    "early set": lambda m: load(m, DIGITS).set_tensor(0, IMAGE),
    "early get": lambda m: load(m, DIGITS).get_tensor(13),
    "early view": lambda m: load(m, DIGITS).tensor(0)(),
    "type": lambda m: allocated(m).set_tensor(0, IMAGE.astype(np.int32)),
    "list": lambda m: allocated(m).set_tensor(0, IMAGE.tolist()),
    "ragged": lambda m: allocated(m).set_tensor(0, [[1], []]),
    "rank": lambda m: allocated(m).set_tensor(0, IMAGE[0]),
    "size": lambda m: allocated(m).set_tensor(0, IMAGE[:, 1:]),
    "set index": lambda m: allocated(m).set_tensor(999, IMAGE),
    "get index": lambda m: allocated(m).get_tensor(-1),
    "get subgraph": lambda m: allocated(m).get_tensor(0, 1),
    "details subgraph": lambda m: allocated(m).get_tensor_details(1),
    "resize index": lambda m: allocated(m).resize_tensor_input(999, [1]),
    "resize rank": lambda m: allocated(m).resize_tensor_input(0, [[1]]),
    "resize negative": lambda m: resized(m, -1, 8, 8, 1),
    "resize strictly": lambda m: allocated(m).resize_tensor_input(0, [1, 9, 8, 1], strict=True),
    "resize and invoke": lambda m: resized(m, 2, 8, 8, 1).invoke(),
    "resize and set": lambda m: resized(m, 2, 8, 8, 1).set_tensor(0, IMAGE.repeat(2, 0)),
    "resize and get": lambda m: resized(m, 2, 8, 8, 1).get_tensor(0),
    "resize unsuitably": lambda m: resized(m, 1, 8, 8, 5).allocate_tensors(),
    "view over invoke": lambda m: holding_a_slice(m, "invoke"),
    "view over allocation": lambda m: holding_a_slice(m, "allocate_tensors"),
    "unknown operator": with_an_unknown_operator,
    "bad values": with_a_bad_index,
    "signature key": lambda m: allocated(m).get_signature_runner("other"),
    "ambiguous signature": lambda m: load(m, two_signatures()).get_signature_runner(),
    "signature count": lambda m: allocated(m).get_signature_runner()(),
    "signature name": lambda m: allocated(m).get_signature_runner()(picture=IMAGE),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_the_same_type(mistake):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        MISTAKES[mistake](litert)
    with pytest.raises(TflError) as caught:
        MISTAKES[mistake](ours)
    assert [kind for kind in (ValueError, RuntimeError) if isinstance(caught.value, kind)] == [theirs.type]
