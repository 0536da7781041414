"""Finds scales that the rest of a model contradicts.

A wrong scale on a layer's output leaves that layer's real values nearly right, and spoils the next one's,
whose bias was quantised for the true scale. Errors alone would blame the victim.
"""

from __future__ import annotations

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
_KEEP_SCALE = frozenset(
    "AVERAGE_POOL_2D MAX_POOL_2D RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE PAD PADV2 MIRROR_PAD SLICE STRIDED_SLICE "
    "GATHER RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE SPACE_TO_DEPTH".split()
)
_SLACK = 0.02  # converters round scales to far less than this
_WEIGHT_SLACK = 0.1  # for weights against the reference's, which coarse quantisation moves a little


def scale_faults(subject: Side, reference: Side, twins: dict[int, int]) -> dict[int, str]:
    """What is wrong, by the tensor whose operator is to blame."""
    faults: dict[int, str] = {}
    # Last to first, so that an output which its readers dispute is known when its writer's turn comes.
    for index, operator in reversed(subject.writers.items()):
        twin = reference.writers.get(twins.get(index, -1))
        match = (
            match_weights(subject, operator, reference, twin) if twin and operator.name in _BIASED else None
        )
        gain = match[1] if match and match[0] > 0.95 else None
        source, ratio = _excess(subject, operator, index)
        if (off := abs(ratio - 1) > _SLACK).any():
            factor = float(ratio[off][0])
            is_uniform = np.allclose(ratio, factor, rtol=_SLACK)
            if operator.name in _KEEP_SCALE:
                if index in faults:
                    continue
                # A model's output has no reader to vouch for its scale.
                blames_source = index in subject.readers
                own = f"its output's scale is {1 / factor:.3g} times its input's, which it must keep"
            else:
                blames_source = is_uniform and gain is not None and abs(gain - 1) < abs(gain - factor)
                where = "" if is_uniform else f" in channel {int(off.argmax())}"
                own = f"its input's scale times its weights' is {factor:.3g} times its bias's{where}"
                blames_source = blames_source and not _bias_is_off(subject, operator, reference, twin, factor)
            if blames_source:
                faults[source] = (
                    f"its scale is {factor:.3g} times what the {operator.name} after it counts on"
                )
                continue
            faults[index] = own
        if gain is not None and abs(gain - 1) > _WEIGHT_SLACK:
            faults[index] = f"its weights are {gain:.3g} times the reference's"
    return faults


def _excess(side: Side, operator: ir.Operator, output: int) -> tuple[int, Array]:
    """An operator's input, and its scale over the one that the operator counts on, for each channel."""
    if operator.name in _KEEP_SCALE:
        operands = [operator.inputs[0], output]
    elif operator.name in _BIASED and len(operator.inputs) > _BIASED[operator.name][2]:
        operands = [operator.inputs[position] for position in _BIASED[operator.name]]
    else:
        return -1, np.ones(1)
    scales = [found.scale.astype(np.float64) for index in operands if (found := side.quantization(index))]
    if len(scales) < len(operands) or len({scale.size for scale in scales} - {1}) > 1:
        return -1, np.ones(1)
    given = scales[0] * scales[1] if len(scales) == 3 else scales[0]
    # The scales of channels that training switched off underflow in float32.
    is_usable = (np.minimum(given, scales[-1]) > 1e-30) & np.isfinite(given + scales[-1])
    return operands[0], np.where(is_usable, given / np.where(is_usable, scales[-1], 1), 1)


def _bias_is_off(
    subject: Side, ours: ir.Operator, reference: Side, theirs: ir.Operator | None, factor: float
) -> bool:
    """Whether the bias's own scale is the wrong one, which its real values then show."""
    position = _BIASED[ours.name][2]
    if theirs is None or len(theirs.inputs) <= position or theirs.inputs[position] not in reference.records:
        return False
    sizes = [
        np.linalg.norm(side.real(operator.inputs[position]))
        for side, operator in ((subject, ours), (reference, theirs))
    ]
    return bool(abs(sizes[0] * factor - sizes[1]) < abs(sizes[0] - sizes[1]))
