"""Finds scales that the rest of a model contradicts.

A wrong scale on a layer's output leaves that layer's real values nearly right, and spoils the next one's,
whose bias was quantised for the true scale. Errors alone would blame the victim.
"""

import math
from collections.abc import Iterable

import numpy as np

from tflparse import ir
from tflrun.prepare import Array
from tflrun.tools.comparison.pairing import match_weights
from tflrun.tools.comparison.side import Side

# The positions of input, weights and bias. The bias is added to the accumulator, so it must share its scale.
_BIASED = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
# These copy or average integers, and never rescale them.
_KEEP_SCALE = {
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("PAD", "PADV2", "MIRROR_PAD", "SLICE", "STRIDED_SLICE", "GATHER"),
}
# These take their output's scale from calibration alone, whose range some converters leave in the file.
_CALIBRATED = {*_BIASED, "ADD", "SUB", "MUL", "MEAN"}
_SLACK = 0.02  # converters round scales to far less than this
# Coarse quantisation moves weights a little from the reference's, and tools that retune scales leave biases.
_LAYER_SLACK = 0.1


def scale_faults(
    subject: Side, reference: Side, twins: dict[int, tuple[ir.Operator, float]]
) -> dict[int, str]:
    """What is wrong, by the tensor whose operator is to blame.

    `twins` has the reference's operator for a tensor, and the SNR that the tensor keeps on its own.
    """
    gains = {
        index: match[1]
        for index, (twin, _) in twins.items()
        if index in subject.writers and (operator := subject.writers[index]).name in _BIASED
        if (match := match_weights(subject, operator, reference, twin)) and match[0] > 0.95
    }
    faults: dict[int, str] = {}
    # Last to first, so that an output which its readers dispute is known when its writer's turn comes.
    for index, operator in reversed(subject.writers.items()):
        if operator.name in _KEEP_SCALE and index not in faults:
            faults |= _copy_faults(subject, operator, index)
        if index in gains and _is_stray(gains[index], twins[index][1], gains.values()):
            faults[index] = f"its weights are {gains[index]:.3g} times the reference's"
        elif operator.name in _BIASED:
            twin = (twins[index][0], gains[index]) if index in gains else None
            faults |= _bias_faults(subject, operator, index, reference, twin)
        if operator.name in _CALIBRATED and index not in faults:
            faults |= _range_faults(subject.graph.tensors[index], index)
    return faults


def _is_stray(gain: float, snr_db: float, gains: Iterable[float]) -> bool:
    """Whether weights are off by a factor that shows in the result, and that no other layer makes up for."""
    return (
        abs(gain - 1) > _LAYER_SLACK
        and snr_db < max(6 - 20 * math.log10(abs(gain - 1)), 12)
        and not any((gain - 1) * (other - 1) < 0 and abs(other - 1) > _LAYER_SLACK / 2 for other in gains)
    )


def _disputed(source: int, factor: float, reader: ir.Operator) -> dict[int, str]:
    return {source: f"its scale is {factor:.3g} times what the {reader.name} after it counts on"}


def _copy_faults(side: Side, operator: ir.Operator, output: int) -> dict[int, str]:
    factor = float(_excess(side, [operator.inputs[0], output])[0])
    if abs(factor - 1) <= _SLACK:
        return _zero_point_faults(side, operator, output)
    if output in side.readers:  # which vouch for the output's scale
        return _disputed(operator.inputs[0], factor, operator)
    return {output: f"its scale is {1 / factor:.3g} times its input's, which it must keep"}


def _zero_point_faults(side: Side, operator: ir.Operator, output: int) -> dict[int, str]:
    source = operator.inputs[0]
    points = [
        int(x.zero_point[0]) for at in (source, output) if (x := side.quantization(at)) and x.scale.size == 1
    ]
    if len(points) < 2 or abs(points[0] - points[1]) <= 1:
        return {}
    if output in side.readers:
        return {
            source: f"its zero point is {points[0]}, and the {operator.name} after it counts on {points[1]}"
        }
    return {output: f"its zero point is {points[1]}, and must be its input's, {points[0]}"}


def _bias_faults(
    subject: Side, operator: ir.Operator, output: int, reference: Side, twin: tuple[ir.Operator, float] | None
) -> dict[int, str]:
    """`twin` is the reference's operator, and how many times as large the subject's weights are."""
    positions = _BIASED[operator.name]
    operands = [(*operator.inputs, -1)[position] for position in positions]
    ratios = _excess(subject, operands)
    # A bias of zero is right at any scale, and converters share one among layers.
    if not (off := abs(ratios - 1) > _LAYER_SLACK).any() or not subject.records[operands[2]].value.any():
        return {}
    factor = float(ratios[off][0])
    is_uniform = np.allclose(ratios[ratios != 1], factor, rtol=_SLACK) and off.mean() > 0.5
    if is_uniform and twin and abs(twin[1] - 1) < abs(twin[1] - factor):
        # The weights are right. So is the bias, unless the factor brings it nearer to the reference's.
        twin_bias = (*twin[0].inputs, -1, -1, -1)[positions[2]]
        size = np.linalg.norm(subject.real(operands[2]))
        wanted = np.linalg.norm(reference.real(twin_bias)) if twin_bias in reference.records else size
        if abs(size - wanted) <= abs(size * factor - wanted):
            return _disputed(operands[0], factor, operator)
    where = "" if is_uniform else f" in channel {int(off.argmax())}"
    return {output: f"its input's scale times its weights' is {factor:.3g} times its bias's{where}"}


def _range_faults(tensor: ir.Tensor, index: int) -> dict[int, str]:
    stored = tensor.quantization or ir.Quantization()
    if tensor.type not in ("INT8", "UINT8") or {len(stored.scale), len(stored.min), len(stored.max)} != {1}:
        return {}
    low, high = min(stored.min[0], 0.0), max(stored.max[0], 0.0)
    if not 1e-5 < high - low < np.inf:  # converters widen a range that is all but empty
        return {}
    may_be_symmetric = stored.zero_point in ((0,), (128,))
    spans = [high - low, 2 * max(-low, high)] if may_be_symmetric else [high - low]
    factors = [255 * stored.scale[0] / span for span in spans]
    if any(abs(factor - 1) <= _SLACK for factor in factors):
        return {}
    calibrated = f"its calibrated range, {low:.3g} to {high:.3g}"
    return {index: f"its scale is {factors[0]:.3g} times what {calibrated}, needs"}


def _excess(side: Side, operands: list[int]) -> Array:
    """For each channel, the product of the other operands' scales over the last's; 1 if unknown."""
    scales = [found.scale.astype(np.float64) for index in operands if (found := side.quantization(index))]
    if len(scales) < len(operands) or len({scale.size for scale in scales} - {1}) > 1:
        return np.ones(1)
    with np.errstate(all="ignore"):
        given = scales[0] * scales[1] if len(scales) == 3 else scales[0]
        # The scales of channels that training switched off underflow in float32.
        is_usable = (np.minimum(given, scales[-1]) > 1e-30) & np.isfinite(given + scales[-1])
        return np.where(is_usable, given / scales[-1], 1)
