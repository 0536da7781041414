"""TFLite Micro's buffers, which carry samples from one call to the next.

Until a buffer has filled, its output is zeros and marked as not valid.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tflparse import UnsupportedError
from tflrun.ops.common.custom_options import flag_option, integer_option
from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type

_SAMPLES = ("INT16", "FLOAT32")
_COUNTER = np.dtype(np.int64)
_FRAME_WORK = 1000
_UNSTRIDED_SLOTS = (5, 13, 25)  # how TFLite Micro guesses a stride of 1 where a buffer has no options


class StreamMemory:
    """What an operator keeps from its last call. Inputs of another shape are a stream of their own."""

    def __init__(self, op: Op, shape: Shape, dtype: np.dtype, fill: int = 0) -> None:
        self.state = op.runtime.state
        self.key = (op.name, op.place, shape)
        self.shape, self.dtype, self.fill = shape, dtype, fill
        self.bytes = math.prod(shape) * dtype.itemsize

    def read(self) -> Array:
        held = self.state.objects.get(self.key)
        return np.full(self.shape, self.fill, self.dtype) if held is None else held

    def write(self, value: Array) -> None:
        self.state.objects[self.key] = value.astype(self.dtype)

    def join(self, x: Array, axis: int = -1) -> Array:
        """What is remembered, followed by `x`. The end of that is remembered in its place."""
        joined = np.concatenate([self.read(), x], axis)
        self.write(np.split(joined, [x.shape[axis]], axis)[1])
        return joined


@operator("CUSTOM:SignalDelay", types=_SAMPLES, stateful=True)
def delay(op: Op, x: Operand) -> Kernel:
    _check_stream(op, x, 1)
    past = StreamMemory(op, (*x.shape[:-1], integer_option(op, "delay_length")), x.dtype)
    return op.result(lambda x: past.join(x)[..., : x.shape[-1]], x.shape, **_cost(past))


@operator("CUSTOM:SignalFramer", types=_SAMPLES, outputs=2, stateful=True)
def framer(op: Op, x: Operand) -> Kernel:
    _check_stream(op, x, 1)
    op.outputs[1].require_type("BOOL")
    size, prefill = integer_option(op, "frame_size", 1), flag_option(op, "prefill")
    step = integer_option(op, "frame_step", 1, size)
    frames, rest = divmod(x.shape[-1], step)
    require(frames and not rest, f"{x.shape[-1]} samples are no whole number of steps of {step}")
    warm_up = 0 if prefill else (size - 1) // step
    past = StreamMemory(op, (*x.shape[:-1], size - step if prefill else warm_up * step), x.dtype)
    still_missing = StreamMemory(op, (), _COUNTER, warm_up)

    def run(x: Array) -> list[Array]:
        windows = sliding_window_view(past.join(x), size, axis=-1)[..., ::step, :].copy()
        missing = still_missing.read()
        still_missing.write(np.maximum(missing - frames, 0))
        windows[..., :missing, :] = 0
        return [windows, missing == 0]

    return op.results(run, [(*x.shape[:-1], frames, size), ()], **_cost(past))


@operator("CUSTOM:SignalStacker", types=_SAMPLES, outputs=2, stateful=True)
def stacker(op: Op, x: Operand) -> Kernel:
    """Each frame between its neighbours. The first frame stands in for those before it."""
    same_type(x, op.output)
    op.outputs[1].require_type("BOOL")
    channels = integer_option(op, "num_channels", 1)
    x.require_shape(channels)
    left, right = integer_option(op, "stacker_left_context"), integer_option(op, "stacker_right_context")
    step = integer_option(op, "stacker_step", 1, left + right + 1)
    past = StreamMemory(op, ((left + right) * channels,), x.dtype)
    calls = StreamMemory(op, (), _COUNTER)

    def run(x: Array) -> list[Array]:
        seen = calls.read()
        calls.write(seen + 1)
        if seen == 0:
            past.write(np.tile(x, left + right))
        stacked = past.join(x)
        valid = (seen >= right) & ((seen - right) % step == 0)
        return [stacked if valid else np.zeros_like(stacked), valid]

    return op.results(run, [((left + right + 1) * channels,), ()], **_cost(past))


@operator("CUSTOM:SignalOverlapAdd", types=_SAMPLES, stateful=True)
def overlap_add(op: Op, x: Operand) -> Kernel:
    _check_stream(op, x, 2)
    *outer, frames, size = x.shape
    step = integer_option(op, "frame_step", 1, size)
    tail = StreamMemory(op, (*outer, size - step), x.dtype)
    shape = (*outer, frames * step)

    def run(x: Array) -> Array:
        sums = np.concatenate([tail.read(), np.zeros(shape, x.dtype)], -1)
        for frame in range(frames):
            span = sums[..., frame * step : frame * step + size]
            if x.dtype.kind == "f":
                span += x[..., frame, :]
            else:  # each addition saturates, so their order counts
                span[...] = np.add(span, x[..., frame, :], dtype=np.int32).clip(-32768, 32767)
        tail.write(sums[..., shape[-1] :])
        return sums[..., : shape[-1]]

    return op.result(run, shape, work=frames * _FRAME_WORK + tail.bytes, scratch_bytes=3 * tail.bytes)


@operator("CUSTOM:CIRCULAR_BUFFER", types=("INT8",), stateful=True)
def circular_buffer(op: Op, x: Operand) -> Kernel:
    """The latest inputs along axis 1, oldest first. Only the declared output shape says how many."""
    same_type(x, op.output)
    op.output.require_rank(4)
    _, slots, width, depth = shape = op.output.shape
    x.require_shape(1, 1, width, depth)
    require(shape[0] == 1 and slots > 0, f"the output must be declared as [1, slots, {width}, {depth}]")
    cycles = integer_option(op, "cycles_max", default=0) or (1 if slots in _UNSTRIDED_SLOTS else 2)
    if cycles != 1:
        raise UnsupportedError(
            f"this buffer lets only one call in {cycles} reach the later operators, and a call cannot stop "
            "halfway; cut the model here, and run the parts at their own rates"
        )
    past = StreamMemory(op, (1, slots - 1, width, depth), x.dtype)
    return op.result(lambda x: past.join(x, axis=1), shape, **_cost(past))


def _check_stream(op: Op, x: Operand, rank: int) -> None:
    same_type(x, op.output)
    require_axes(x, rank)


def _cost(past: StreamMemory) -> dict[str, int]:
    return {"work": past.bytes, "scratch_bytes": 3 * past.bytes}
