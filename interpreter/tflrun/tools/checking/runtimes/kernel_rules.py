"""Checks that LiteRT's kernels and TFLite Micro's have in common."""

from collections.abc import Iterator

from tflrun.tools.checking.quantization import describe
from tflrun.tools.survey.parts import OperatorView, TensorView

Refusal = tuple[str, TensorView | None]
SHORT_TYPES = {
    "f32": "FLOAT32",
    "f16": "FLOAT16",
    "i8": "INT8",
    "u8": "UINT8",
    "i16": "INT16",
    "i32": "INT32",
    "i64": "INT64",
    "bool": "BOOL",
}
_BIAS_STEPS = 0.02  # how far a bias's scale may be off, in steps of the output


def type_refusals(op: OperatorView, types: dict[str, str], runtime: str) -> Iterator[Refusal]:
    """Tables speak only of the common types, those of `SHORT_TYPES`."""
    taken = [SHORT_TYPES[short] for short in types.get(op.name, "").split()]
    if taken and (x := op.main) and x.type in SHORT_TYPES.values() and x.type not in taken:
        yield f"{runtime} has it for {', '.join(taken)}, not for {x.type}", x


def shared_refusals(op: OperatorView) -> Iterator[Refusal]:
    y = op.output
    if y and op.name == "CONCATENATION" and y.type == "INT8":
        for x in op.data:
            if not x.is_quantized_like(y):
                yield f"INT8 is not rescaled: this input has {describe(x)}, the output {describe(y)}", x
    if op.layer:
        x, weights, bias, y = op.layer
        is_checked = x.type == "UINT8" or (op.name == "FULLY_CONNECTED" and len(weights.scales) == 1)
        allowed = _BIAS_STEPS * y.scale
        if is_checked and bias and x.scales and abs(x.scale * weights.scale - bias.scale) > allowed:
            yield "the bias's scale must be input scale x weight scale", bias
