"""Finds the factor and offset by which a device's input is scaled otherwise than the one given."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tflrun.numerics.fixed_point import round_half_away
from tflrun.prepare import Array
from tflrun.tools.comparison.mistakes import usual_scalings
from tflrun.tools.differences import nearest_values, real_values
from tflrun.tools.io.traces.printed_values import Held
from tflrun.tracing import Record

_NEWTON_STEPS = 12
_HALVINGS = 14
_CLOSE = 0.01  # of the error that there was, in power
_SUBSTANTIAL = 0.02  # of the input's range; less is noise of some other kind


class Scaling(NamedTuple):
    factor: Array
    offset: Array
    value: Array  # the input as the device stored it

    def __str__(self) -> str:
        factor, offset = (", ".join(f"{x:.4g}" for x in each.flat) for each in (self.factor, self.offset))
        return f"times {factor}" + (f", plus {offset}" if self.offset.any() else "")


class Rescaler:
    def __init__(self, ours: Record, given: Array) -> None:
        """`given` may be the real values that `ours` was rounded from."""
        self._ours, self._quantization = ours, ours.quantization
        self._real = real_values(given if given.dtype.kind == "f" else ours.value, ours.quantization)
        self._real = self._real.reshape(ours.value.shape)
        self._step = (
            float(ours.quantization.scale[0]) if ours.quantization else float(ours.value.dtype.kind != "f")
        )
        self._range = float(np.ptp(self._real)) or 1.0

    def _scaled(
        self,
        factor: Array | float,
        offset: Array | float,
        rounding: Callable[[Array], Array] = round_half_away,
    ) -> Scaling:
        real = self._real * factor + offset
        if self._step:
            real = rounding((real / self._step).astype(np.float32)) * self._step
        value = nearest_values(real, self._ours.value.dtype, self._quantization)
        return Scaling(np.asarray(factor), np.asarray(offset), value)

    def _roundings(self, factor: Array | float, offset: Array | float) -> Iterator[Scaling]:
        for rounding in (round_half_away, np.rint, np.trunc, np.floor) if self._step else (round_half_away,):
            yield self._scaled(factor, offset, rounding)

    def usual(self) -> Iterator[Scaling]:
        yield from (self._scaled(factor, offset) for factor, offset in usual_scalings(self._real))
        if self._quantization:  # cast to integers, without being quantised
            zero = -self._step * float(self._quantization.zero_point[0])
            yield from self._roundings(self._step, zero)

    def between(self, device: Held) -> Iterator[Scaling]:
        """From the device's own input: one line through all values, or else one for each channel."""
        theirs, shape = real_values(device.value, self._quantization), self._real.shape
        usable = np.isfinite(theirs)
        if self._step:
            limits = np.iinfo(device.value.dtype)
            for stored in (device.value, self._ours.value):
                usable &= (limits.min < stored) & (stored < limits.max)
        slack = 0 if device.slack is None else float(device.slack.max()) * (self._step or 1)
        axes = [axis for axis in (len(shape) - 1, 1) if len(shape) > 2 and 1 < shape[axis] <= 4]
        for channels in (np.zeros((), int), *(np.indices(shape, sparse=True)[axis] for axis in axes)):
            parts = [usable & (channels == channel) for channel in channels.flat]
            if any(np.unique(self._real[part]).size < 4 for part in parts):
                continue
            lines = np.array([np.polyfit(self._real[part], theirs[part], 1) for part in parts])
            factor, offset = (column.reshape(channels.shape) for column in lines.T)
            allowed = slack + (self._step * (1 + abs(factor).max()) or 1e-4 * np.ptp(theirs[usable]))
            fitted = real_values(self._scaled(factor, offset).value, self._quantization)
            if abs(fitted - theirs).max() <= allowed and np.unique(device.value).size > 1:
                offset = np.where(abs(offset) > (self._step / 2 or allowed), offset, 0)
                if self._is_substantial(factor, offset):
                    yield Scaling(factor, offset, device.value)

    def _is_substantial(self, factor: Array | float, offset: Array | float) -> bool:
        return bool(abs(self._real * factor + offset - self._real).max() > _SUBSTANTIAL * self._range)

    def fitted(self, error_of: Callable[[Array], Array]) -> Iterator[Scaling]:
        """From a later layer, whose error for an input is `error_of` it. Round figures come first."""

        def errors(point: Array) -> Array:
            return np.nan_to_num(error_of(self._scaled(*point).value), nan=0, posinf=0, neginf=0)

        def power(point: Array) -> float:
            return float(np.square(errors(point)).sum())

        def units(point: Array) -> Array:
            return np.diag([point[0], point[0] * self._range])

        starts = [np.array([factor, 0.0]) for factor in (1, 1 / 255, 1 / 16, 16, 255)]
        point = min(starts, key=power)
        for _ in range(_NEWTON_STEPS):
            # Wide differences see past the steps of integers.
            here, moves = errors(point), units(point) * (0.05 if self._step else 0.001)
            slopes = np.stack([errors(point + move) - errors(point - move) for move in moves], axis=1) / 2
            step = np.linalg.lstsq(np.nan_to_num(slopes), here, rcond=None)[0] @ moves
            better = min((point, point - step, point - step / 3), key=power)
            if better is point:
                break
            point = better
        if power(point) > _CLOSE * power(starts[0]) or not self._is_substantial(*point):
            return
        factors = [float(f"{point[0]:.{digits}g}") for digits in (1, 2, 3)]
        factors += [1 / float(f"{1 / point[0]:.{digits}g}") for digits in (1, 3)]
        whole = self._step * round(point[1] / self._step) if self._step else float(f"{point[1]:.3g}")
        zero = -self._step * float(self._quantization.zero_point[0]) if self._quantization else 0.0
        for factor in dict.fromkeys(x for x in factors if abs(x / point[0] - 1) < 0.02):
            # The last is of stored integers that were scaled as they are.
            for offset in dict.fromkeys((0.0, whole, zero * (1 - factor))):
                yield from self._roundings(factor, offset)
        for halving in range(_HALVINGS if self._step else 0):
            moves = units(point) * 0.004 / 1.6**halving
            near = (point + np.array(signs) @ moves for signs in itertools.product((0, 1, -1), repeat=2))
            point = min(near, key=power)
        yield self._scaled(point[0], point[1])._replace(
            offset=np.asarray(
                point[1] * (abs(point[1]) > (self._step / 2 or 1e-4 * abs(point[0]) * self._range))
            )
        )
