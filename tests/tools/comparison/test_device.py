import numpy as np
import pytest

from tests.support.debugging import DIGIT, DIGIT_INT8, FLOAT, INT8, doubling_loop, load, mlperf
from tflparse import Builder, InputError
from tflrun import compare, load_model, save_trace

pytestmark = pytest.mark.filterwarnings("ignore")


def write_dump(folder, trace, pattern="{}.bin", skip=()):
    folder.mkdir()
    for (_, index), value in trace.items():
        if index not in skip:
            value.tofile(folder / pattern.format(index))
    return folder


@pytest.mark.parametrize("spreads", [True, False])
def test_a_dump_with_one_wrong_layer(tmp_path, spreads):
    _, twin, x = mlperf("ic_float", "ic_int8")
    model = load(twin)
    sound = model.trace(x, quantize=True, constants=False)
    for position, operator in enumerate(twin.subgraphs[0].operators):
        (index,) = operator.outputs
        wrong = sound[index] ^ (1 if position % 2 else 64)
        ran = model.trace(x, quantize=True, overrides={index: wrong}, constants=False) if spreads else sound
        result = compare(model, write_dump(tmp_path / str(index), dict(ran) | {(0, index): wrong}))
        assert not result.passed
        assert (result.first.operator_index, result.worst.operator_index) == (position, position)


def test_the_forms_of_a_dump(tmp_path):
    model, x = load(INT8), np.load(DIGIT_INT8)
    trace = model.trace(x)
    trace["pool"][0, 0, 0, 0] ^= 1
    save_trace(trace, tmp_path / "saved")
    save_trace(trace, tmp_path / "saved.npz")
    np.savez(tmp_path / "indices.npz", **{str(index): value for (_, index), value in trace.items()})
    np.savez(tmp_path / "names.npz", **{trace.name(tensor): value for tensor, value in trace.items()})
    (write_dump(tmp_path / "padded", trace, "tensor_{:03}.raw") / "log.txt").write_text("ignored")
    for dump in (trace, *tmp_path.iterdir()):
        assert [layer.name for layer in compare(model, dump).layers if layer.differs] == ["pool"]

    partial = write_dump(tmp_path / "partial", trace, skip=(0, 3))
    assert compare(model, partial, x).unpaired == ["#3"]
    with pytest.raises(InputError, match="the dump lacks input #0"):
        compare(model, partial)


@pytest.mark.parametrize("change", [0, 64])
def test_files_named_as_inputs_and_outputs(tmp_path, change):
    model, x = load(INT8), np.load(DIGIT_INT8)
    x.tofile(tmp_path / "input_0.bin")
    with open(tmp_path / "Output0.NPY", "wb") as file:
        np.save(file, model.invoke(x)[0] ^ change)
    assert compare(model, tmp_path).passed == (not change)
    assert compare(model, write_dump(tmp_path / "all", model.trace(x), "output_{}.bin")).passed


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("7.bin", bytes(193), "#7 has 192 values in the model.*193 in the dump"),
        ("07.bin", bytes(192), r"07\.bin and 7\.bin are both tensor #7"),
        ("500.bin", b"", r"500\.bin: there is no tensor"),
        ("2.bin", bytes(5), "5 bytes are not int32"),
        ("manifest.json", b"{", "not JSON"),
    ],
)
def test_a_dump_that_does_not_suit(tmp_path, name, data, message):
    model = load(INT8)
    (write_dump(tmp_path / "dump", model.trace(np.load(DIGIT_INT8))) / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        compare(model, tmp_path / "dump")


def test_a_dump_without_layers_or_of_another_model_never_passes(tmp_path):
    model, x = load(INT8), np.load(DIGIT_INT8)
    with pytest.raises(InputError, match="nothing named by a tensor's index"):
        compare(model, tmp_path, x)
    with pytest.raises(InputError, match="nothing to compare"):
        compare(model, model.trace(x, stop_at="image"))
    with pytest.raises(InputError, match="int8 in the model, but float32 in the dump"):
        compare(model, load(FLOAT).trace(np.load(DIGIT)), x)


def test_the_iteration_that_differs_is_named(tmp_path):
    model = load(doubling_loop())
    trace = model.trace([1.0, 2.0])
    trace.history("doubled")[1][0] = np.nan
    save_trace(trace, tmp_path)
    (tmp_path / "manifest.json").unlink()
    result = compare(model, tmp_path)
    assert result.first is result.worst
    assert str(result.first) == "operator 1 (ADD), tensor #2:4 'doubled', iteration 1"


def test_a_loops_result_that_nothing_reads_may_hold_anything():
    model = load(doubling_loop())
    trace = model.trace([1.0, 2.0])
    count, doubled = model.ir.subgraphs[0].operators[0].outputs
    trace[count][:] = 0
    assert compare(model, trace).passed
    trace[doubled][:] = 0
    assert compare(model, trace).outcome == "failed"


def test_a_dump_from_an_arena_that_later_tensors_have_reused(tmp_path):
    model, x = load(INT8), np.load(DIGIT_INT8)
    trace = model.trace(x, constants=False)
    trace[3].reshape(-1)[:192] = trace[7].reshape(-1)
    with pytest.warns(UserWarning, match="#3, since later tensors have reused"):
        assert compare(model, trace).passed
    trace[model.outputs[0].index].flat[0] ^= 1
    assert not compare(model, trace, x).passed


def test_reused_memory_does_not_excuse_what_the_last_operator_read():
    model, x = load(INT8), np.load(DIGIT_INT8)
    trace = model.trace(x, constants=False)
    trace[3].reshape(-1)[:192] = trace[7].reshape(-1)
    trace["dense"].flat[trace["dense"].argmin()] += 9  # the softmax hides it
    result = compare(model, trace, x)
    assert (result.outcome, result.first.name) == ("failed", "dense")


@pytest.mark.parametrize("count", [None, 10], ids=["whole", "first values"])
def test_tensors_that_cannot_have_given_the_right_outputs_fail_no_device(tmp_path, count):
    model, x = load(INT8), np.load(DIGIT_INT8)
    trace = model.trace(x, constants=False)
    trace[3][:] = np.random.default_rng(0).integers(-128, 128, trace[3].shape)  # scratch, say
    dump = write_dump(tmp_path / "dump", {key: value.reshape(-1)[:count] for key, value in trace.items()})
    result = compare(model, dump, x)
    assert (result.outcome, result.first.index) == ("undecided", 3)
    assert "the outputs agree" in result.reasons[0]


def test_a_fault_that_later_layers_carry_on_fails_although_the_outputs_agree(tmp_path):
    model, x = load(INT8), np.load(DIGIT_INT8)
    sound = model.trace(x, constants=False)
    sound[3].flat[:12] += 9
    trace = model.trace(x, overrides={3: sound[3]}, constants=False)
    assert np.array_equal(trace["scores"], sound["scores"])
    result = compare(model, write_dump(tmp_path / "dump", trace))
    assert (result.outcome, result.first.index) == ("failed", 3)


def test_the_blame_for_first_values_has_the_worst_layers_own_figure(tmp_path):
    model, x = load(INT8), np.load(DIGIT_INT8)
    trace = model.trace(~x, constants=False)
    result = compare(model, write_dump(tmp_path / "dump", {k: v.ravel()[:16] for k, v in trace.items()}), x)
    assert f"{result.worst.accumulated.snr_db:.1f} dB, and is the first" in result.blame


@pytest.mark.parametrize(("wrong", "outcome"), [("hybrid", "undecided"), ("y", "failed")])
def test_a_layer_that_the_target_is_not_reproduced_for_fails_no_device(tmp_path, wrong, outcome):
    b = Builder()
    weights = b.constant(np.arange(16).reshape(4, 4), "INT8", scale=0.1)
    hybrid = b.add("FULLY_CONNECTED", b.input([1, 4], name="x"), weights, None, name="hybrid")
    b.output(b.add("NEG", hybrid, name="y"))
    model, x = load_model(b.build(), target="micro", backend="numpy"), np.float32([[1, 2, 3, 4]])
    theirs = model.trace(x)["hybrid"] + 1
    np.savez(tmp_path / "dump.npz", x=x, hybrid=theirs, y=theirs if wrong == "y" else -theirs)
    result = compare(model, tmp_path / "dump.npz")
    assert result.outcome == outcome
    assert "FULLY_CONNECTED (hybrid), so" in " ".join([*result.reasons, *result.warnings])


@pytest.mark.parametrize("count", [None, 3], ids=["whole", "first values"])
def test_a_mask_hides_no_error_of_a_device(tmp_path, count):
    b = Builder()
    b.output(b.add("ADD", b.input([4]), np.float32([-1e9, 0, 0, 0]), name="y"))
    model, x = load(b.build()), np.float32([1, 2, 3, 4])
    for error, outcome in (1e-6, "passed"), (1, "failed"):
        np.savez(tmp_path / "dump.npz", y=np.float32([-1e9, 2 + error, 3, 4])[:count])
        assert compare(model, tmp_path / "dump.npz", x).outcome == outcome


def test_rounding_in_one_iteration_hides_no_fault_in_a_later_one():
    model = load(doubling_loop())
    trace = model.trace([1.0, 2.0])
    trace.history("doubled")[0][0] += 1e-6
    assert compare(model, trace).passed
    trace.history("doubled")[1][0] += 0.5
    assert compare(model, trace).first.iteration == 1
    assert compare(model, trace, tolerance=0.5).passed


def test_what_nothing_reads_is_no_evidence_for_a_device(tmp_path):
    model = load(doubling_loop())
    np.savez(tmp_path / "dump.npz", **{str(model.ir.subgraphs[0].operators[0].outputs[0]): np.int32([9])})
    with pytest.raises(InputError, match="nothing to compare"):
        compare(model, tmp_path / "dump.npz", [1.0, 2.0])


def test_rounding_excuses_no_tensor_of_another_size(tmp_path):
    model, x = load(FLOAT), np.load(DIGIT)
    np.savez(
        tmp_path / "dump.npz", conv=model.trace(x)["conv"] * np.float32(1 + 1e-6), scores=np.ones(20, "f")
    )
    result = compare(model, tmp_path / "dump.npz", x)
    assert result.outcome == "undecided" and "another number of values" in result.reasons[0]
