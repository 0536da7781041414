"""TFLite Micro's arena. benchmarks/arena.py asks the runtime about the whole corpus."""

import json
from itertools import pairwise

import numpy as np
import pytest

import tflparse
from tests.support.corpus import REPOSITORY
from tests.support.oracle import Micro
from tflparse import Builder, InputError
from tflparse.formats import writing
from tflrun import check_model
from tflrun.cli import main
from tflrun.tools.checking.arena.kernels import KERNELS
from tflrun.tools.checking.runtimes.micro_table import TYPES

DIGITS = str(REPOSITORY / "fixtures" / "digits_int8.tflite")
VALID = ((), "BOOL")


def arena_of(model, pointer_bytes=4, **keywords):
    return check_model(model, "micro", pointer_bytes=pointer_bytes, **keywords).arena


def custom(name, given, *results, **options):
    b = Builder()
    x, outputs = b.input(*given), [b.tensor(*result) for result in results]
    b.operator(f"CUSTOM:{name}", [x], outputs, **options)
    b.output(*outputs)
    return b.build()


def chain(*sizes, offsets=()):
    """PAD and SLICE, through int8 tensors of these sizes."""
    b = Builder()
    x = b.input([sizes[0]], "INT8", scale=1.0)
    computed = [x]
    for before, after in pairwise(sizes):
        name, *operands = ("PAD", [[0, after - before]]) if after > before else ("SLICE", [0], [after])
        computed.append(x := b.add(name, x, *operands, shape=[after]))
    b.output(x)
    if offsets:
        plan = np.full(x + 1, -1)
        plan[computed] = offsets
        b.metadata("OfflineMemoryAllocation", np.array([0, 0, x + 1, *plan], "<i4").tobytes())
    return b.build()


def dense(units, depth, type="INT8", scales=1):
    b = Builder()
    x = b.input([1, depth], "INT8", scale=1.0)
    weights = b.constant(np.ones((units, depth)), type, scale=np.ones(scales))
    bias = b.constant(np.ones(units), "INT32", scale=np.ones(scales))
    b.output(b.add("FULLY_CONNECTED", x, weights, bias, shape=[1, units]))
    return b.build()


def upsampling():
    b = Builder()
    x = b.input([1, 8, 8, 3], "INT16", scale=1.0)
    weights = b.constant(np.ones((5, 2, 2, 3)), "INT8", scale=np.ones(5))
    operands = [1, 16, 16, 5], weights, x, b.constant(np.ones(5), "INT16", scale=np.ones(5))
    y = b.add("TRANSPOSE_CONV", *operands, like=x, shape=operands[0], stride_h=2, stride_w=2)
    b.output(b.add("SOFTMAX", y, shape=operands[0], scale=2**-15, beta=1.0))
    return b.build()


def product():
    b = Builder()
    b.output(b.add("BATCH_MATMUL", b.input([2, 30, 10]), b.input([2, 30, 20]), adj_x=True, shape=[2, 10, 20]))
    return b.build()


def stretched():
    b = Builder()
    b.output(b.add("RESHAPE", b.input([10, 100]), [-1], shape=[1]))
    model = b.build()
    model.subgraphs[0].tensors[-1].shape = (-1,)
    return model


def stretched_and_transposed():
    b = Builder()
    y = b.add("RESHAPE", b.input([100, 100]), b.input([2], "INT32"))
    b.output(b.add("BATCH_MATMUL", y, np.ones((1000, 2), "f"), adj_x=True, shape=[10, 2]))
    model = b.build()
    model.subgraphs[0].tensors[y].shape = (-1, 10)
    return model


def planned_twice():
    model = chain(1000, 2000, offsets=[0, 1008])
    model.buffers.append(np.array([0, 0, 3, 8000, -1, 0], "<i4").tobytes())
    model.metadata.append(tflparse.ir.Metadata("OfflineMemoryAllocation", len(model.buffers) - 1))
    return model


def branches(calls=2):
    """With no calls, nothing reaches the branch."""
    b = Builder()
    branch = b.subgraph()
    y = branch.input([300])
    for name in ("ABS", "NEG", "EXP"):
        y = branch.add(name, y, shape=[300])
    branch.output(y)
    condition, x = b.input([1], "BOOL"), b.input([300])
    for _ in range(calls):
        x = b.add("IF", condition, x, like=x, shape=[300], then_subgraph_index=1, else_subgraph_index=1)
    b.output(b.add("ABS", x, shape=[300]))
    b.signature("main", {"condition": condition}, {})
    return b.build()


def stateful():
    b = Builder()
    x = b.input([500])
    for name in "aba":
        handle = b.add("VAR_HANDLE", type="RESOURCE", shape=[], shared_name=name, container="")
        b.operator("ASSIGN_VARIABLE", [handle, x], [])
    b.output(
        b.add("ADD", b.add("READ_VARIABLE", handle, like=x, shape=[500]), b.variable([500]), shape=[500])
    )
    return b.build()


def decoding():
    b = Builder()
    tables = [np.array([method, 1, 0, 0, 1, 2, 4] + [0] * 25, np.uint8) for method in range(3)]
    outputs = [b.tensor([40, 20], "INT8", scale=np.ones(40), zero_point=1) for _ in tables]
    b.operator(
        "CUSTOM:TFLM_DECODE", [x for table in tables for x in (np.zeros(200, np.uint8), table)], outputs
    )
    b.output(*outputs)
    return b.build()


def fft(name, type, code):
    sizes = (500, 514) if name == "Rfft" else (514, 512)
    return custom(f"Signal{name}", ([sizes[0]], type), ([sizes[1]], type), T=code, fft_length=512)


# The smallest multiples of 16 that a build for 32-bit Arm and the Python package accept, by bisection.
# Where a kernel then overwrites its temporary tensors, or the build predates a field, ours is `spare` more.
SMALLEST = {
    "digits": (lambda: tflparse.parse(DIGITS), 2880, 3792, 16),
    "gaps in the plan": (lambda: chain(4000, 3000, 2000, 3500, 100, 4100), 9744, 10496, 0),
    "the planner's working data": (lambda: chain(*range(1, 40)), 8272, 11440, 0),
    "an offline plan": (lambda: chain(1000, 2000, 900, offsets=[5000, -1, 2500]), 6496, 7056, 0),
    "temporary zero points": (lambda: dense(1000, 4, scales=1000), 16656, 17312, 16),
    "int4 weights": (lambda: dense(50, 100, "INT4"), 5616, 6160, 0),
    "int16 sums and tables": (upsampling, 15952, 16576, 0),
    "transposed operands": (product, 16464, 17008, 0),
    "a size of -1": (stretched, 8368, 8832, 0),
    "a size of -1 that a kernel reads": (stretched_and_transposed, 128592, 129184, 0),
    "the last of two offline plans": (planned_twice, 9408, 9920, 0),
    "a branch called twice": (branches, 7920, 8656, 0),
    "a subgraph never called": (lambda: branches(0), 5376, 6032, 0),
    "variables": (stateful, 10784, 11632, 0),
    "decoding": (decoding, 3536, 4272, 0),
    "int16 FFT": (lambda: fft("Rfft", "INT16", 7), 6256, 6736, 0),
    "int32 inverse FFT": (lambda: fft("Irfft", "INT32", 2), 9856, 10320, 0),
    "float inverse FFT": (lambda: fft("Irfft", "FLOAT32", 0), 9856, 10336, 0),
    "delay": (lambda: custom("SignalDelay", *[([3, 200], "INT16")] * 2, delay_length=33), 5632, 6192, 0),
    "framer": (
        lambda: custom(
            "SignalFramer",
            ([3, 160], "INT16"),
            ([3, 1, 400], "INT16"),
            VALID,
            frame_size=400,
            frame_step=160,
            prefill=False,
        ),
        9648,
        10240,
        0,
    ),
    "overlap-add": (
        lambda: custom("SignalOverlapAdd", ([3, 2, 101],), ([3, 100],), T=0, frame_step=50),
        5232,
        5712,
        0,
    ),
    "stacker": (
        lambda: custom(
            "SignalStacker",
            ([200], "INT16"),
            ([800], "INT16"),
            VALID,
            num_channels=200,
            stacker_left_context=1,
            stacker_right_context=2,
            stacker_step=1,
        ),
        5632,
        6176,
        0,
    ),
    "circular buffer": (
        lambda: custom("CIRCULAR_BUFFER", ([1, 1, 1, 200], "INT8"), ([1, 4, 1, 200], "INT8"), cycles_max=1),
        1328,
        1776,
        0,
    ),
}


@pytest.mark.parametrize("name", SMALLEST)
def test_the_total_is_the_smallest_that_micro_accepts(name):
    build, *smallest, spare = SMALLEST[name]
    model = build()
    arenas = [arena_of(model, pointer_bytes) for pointer_bytes in (4, 8)]
    for arena, least in zip(arenas, smallest, strict=True):
        assert least <= arena.total <= least + spare
        assert arena.total == arena.tensors + arena.scratch + arena.persistent + arena.temporary
    Micro(bytes(tflparse.serialize(model)), arenas[1].total)


def test_weights_after_the_flatbuffer_are_not_read_and_take_room():
    inline = tflparse.serialize(dense(50, 100))
    schema = writing.load_schema("tflite")
    apart = b"".join(writing._with_data_by_offset(writing.lower(dense(50, 100), schema), schema, b""))
    report = check_model(apart, "micro", pointer_bytes=8)
    assert not report.ok and "2 of the constants" in report.problems[0].message
    Micro(apart, report.arena.total)
    with pytest.raises(RuntimeError):
        Micro(apart, report.arena.total - 16)
    assert report.arena.total > arena_of(inline, 8).total + 4900
    assert check_model(tflparse.serialize(tflparse.parse(apart)), "micro").ok


def test_every_operator_of_micro_has_its_needs():
    assert set(KERNELS) == set(TYPES)


def test_the_parts_and_the_operators_at_the_peak():
    arena = arena_of(upsampling())
    assert (arena.tensors, arena.scratch) == (2 * (8 * 8 * 3 + 16 * 16 * 5), 8 * 16 * 16 * 5 + 48)
    assert (arena.temporary, arena.peak) == (0, [(0, 0, "TRANSPOSE_CONV")])
    assert arena_of(chain(160, 1600, 160)).peak == [(0, 0, "PAD"), (0, 1, "SLICE")]
    assert {each.subgraph for each in arena_of(branches(1)).peak} == {1}


def test_a_signature_does_not_shrink_the_arena():
    assert arena_of(branches(0), signature="main") == arena_of(branches(0))


def test_an_npu_gets_its_addresses_and_an_unknown_kernel_nothing():
    assert [arena_of(custom(name, ([64],), ([64],))).scratch for name in ("ethos-u", "Mine")] == [32, 0]


def changed(model, find, **changes):
    vars(find(model.subgraphs[0])).update(changes)
    return model


def nested(depth, callee=lambda number: number + 1):
    builders = [Builder()]
    builders += [builders[0].subgraph() for _ in range(depth)]
    for b in builders[:-1]:
        following = callee(b.index)
        b.operator(
            "IF", [b.input([1], "BOOL")], [], then_subgraph_index=following, else_subgraph_index=following
        )
    return builders[0].build()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (
            lambda: changed(product(), lambda x: x.operators[0], name="POW"),
            "0 (POW): TFLite Micro has no such",
        ),
        (lambda: changed(product(), lambda x: x.operators[0], inputs=(0,)), "it lacks input 1"),
        (lambda: changed(product(), lambda x: x.operators[0], inputs=(0, 9)), "there is no tensor 9"),
        (lambda: changed(product(), lambda x: x.tensors[0], shape=(-2,)), "'t0' has no valid shape"),
        (lambda: changed(product(), lambda x: x.tensors[0], type="STRING"), "no STRING tensors"),
        (lambda: changed(upsampling(), lambda x: x.tensors[1], shape=()), "input 1 has the wrong shape"),
        (lambda: custom("SignalFramer", ([4],), ([4],), frame_step=0), "option frame_step is not valid"),
        (lambda: custom("Mine", ([1 << 30] * 9,)), "of 2 GiB"),
        (lambda: chain(1, 2, offsets=[0, -7]), "offline memory plan"),
        (lambda: nested(1, lambda _: 5), "there is no subgraph 5"),
        (lambda: nested(1, lambda number: number), "nest over 100 deep"),
        (lambda: nested(40), "too many operators"),
        (tflparse.ir.Model, "there is no subgraph 0"),
    ],
)
def test_no_arena_comes_with_its_reason(build, reason):
    report = check_model(build(), "micro")
    assert report.arena is None and reason in report.no_arena


def test_only_micro_has_an_arena_and_only_for_real_pointers():
    assert (check_model(DIGITS).arena, check_model(DIGITS, "litert").no_arena) == (None, None)
    with pytest.raises(InputError, match="4 or 8, not 2"):
        arena_of(DIGITS, 2)


def test_the_command_prints_it(tmp_path, capsys):
    assert main(["check", DIGITS, "--for", "micro"]) == 0
    text = capsys.readouterr().out
    for part in (
        f"arena: {arena_of(DIGITS).total:,} bytes",
        "1,536  planned",
        "1 (DEPTHWISE_CONV_2D)",
        "Vendor",
    ):
        assert part in text
    main(["check", DIGITS, "--for", "micro", "--pointer-bytes", "8", "--json"])
    assert json.loads(capsys.readouterr().out)["arena"]["total"] == arena_of(DIGITS, 8).total
    for model, part in [
        (chain(*range(1, 9)), "(PAD) and 3 more."),
        (nested(1, lambda _: 5), "unknown: there is"),
    ]:
        tflparse.save(model, tmp_path / "model.tflite")
        main(["check", str(tmp_path / "model.tflite"), "--for", "micro"])
        assert part in capsys.readouterr().out
