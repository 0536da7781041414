"""Gives two models the same real values."""

import numpy as np

from tflrun.prepare import Array
from tflrun.tensors import TensorInfo
from tflrun.tools.comparison.runner import Feed
from tflrun.tools.differences import nearest_values, real_values, scaling

_CLIPPED_SHARE = 0.05


def shared_feeds(
    given: Feed, twins: list[tuple[TensorInfo, TensorInfo]]
) -> tuple[tuple[Feed, Feed], list[str]]:
    """Feeds for both sides, from the first's, and warnings. Integers are stored values of their taker."""
    feeds: tuple[dict[int, Array], dict[int, Array]] = {}, {}
    notes: list[str] = []
    for pair in twins:
        if pair[0].index in given:
            value = np.asarray(given[pair[0].index])
            owner = next((info for info in pair if info.dtype == value.dtype), pair[0])
            for feed, info in zip(feeds, pair, strict=True):
                feed[info.index] = _converted(value, owner, info, notes)
    return feeds, list(dict.fromkeys(notes))


def _converted(value: Array, owner: TensorInfo, receiver: TensorInfo, notes: list[str]) -> Array:
    is_real = value.dtype.kind == "f"
    is_scaled = receiver.quantization or owner.quantization
    is_alike = receiver.dtype == owner.dtype and scaling(receiver.quantization) == scaling(owner.quantization)
    if not is_scaled or value.dtype.kind not in "iuf" or (is_alike and not is_real):
        return value
    real = real_values(value, owner.quantization)
    if receiver.quantization is None:
        return real if receiver.dtype.kind == "f" else value
    stored = nearest_values(real, receiver.dtype, receiver.quantization)
    error = abs(real_values(stored, receiver.quantization) - real)
    if real.size and (clipped := np.mean(~(error <= receiver.quantization.scale.max()))) > _CLIPPED_SHARE:
        notes.append(
            f"{clipped:.0%} of input {receiver.name!r}, from {real.min():g} to {real.max():g}, "
            "lies outside its quantised range: the models may expect differently scaled inputs"
        )
    return stored
