"""Refuse to write a model in a form that would change its meaning."""

from collections.abc import Iterator

from tflparse.errors import UnsupportedError, ValidationError
from tflparse.formats.fields import FORMAT_TITLES
from tflparse.formats.schema import Schema
from tflparse.ir import Model, Operator, Subgraph, Tensor
from tflparse.options import OPTIONS_UNIONS, options_of

NOT_IN_TABLES = "is not in our tables (it is newer, or was dropped)"
_MOST_LISTED = 10
# Each operator's input of activations. The weights are input 1.
_WEIGHTED_OPERATORS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 2}


def check_portable(model: Model, schema: Schema) -> None:
    """Raise `UnsupportedError`, naming what the model would lose in the schema's format."""
    first_places = {f"{field} {NOT_IN_TABLES}": "" for field in model.unknown_fields}
    if model.format != schema.name:
        for number, subgraph in enumerate(model.subgraphs):
            for place, problem in _problems(subgraph, schema):
                first_places.setdefault(problem, f" ({place} of subgraph {number})")
    if first_places:
        listed = [problem + place for problem, place in first_places.items()][:_MOST_LISTED]
        more = "; and more" * (len(first_places) > _MOST_LISTED)
        raise UnsupportedError(
            f"cannot write this model as {FORMAT_TITLES[schema.name]}: {'; '.join(listed)}{more}"
        )


def _problems(subgraph: Subgraph, schema: Schema) -> Iterator[tuple[str, str]]:
    for index, operator in enumerate(subgraph.operators):
        for problem in _operator_problems(subgraph, operator, schema):
            yield f"operator {index}", problem
    for index, tensor in enumerate(subgraph.tensors):
        for problem in _tensor_problems(tensor, schema):
            yield f"tensor {index}", problem


def _operator_problems(subgraph: Subgraph, operator: Operator, schema: Schema) -> Iterator[str]:
    # A number without a name counts as lacking: in the other format it may stand for something else.
    if operator.name not in schema.numbers("BuiltinOperator"):
        yield f"it has no operator {operator.name}"
    for name, union in OPTIONS_UNIONS.items():
        if isinstance(member := operator.extra.get(f"{name}_type"), int):
            yield f"member {member} of {union} {NOT_IN_TABLES}"
    try:
        options_of(operator)
    except ValidationError as error:
        yield str(error)
    if schema.name == "tflite" and (convention := _circle_convention(subgraph, operator)):
        yield f"it has no {operator.name} with Circle's quantisation of {convention}"


def _tensor_problems(tensor: Tensor, schema: Schema) -> Iterator[str]:
    if tensor.type not in schema.numbers("TensorType"):
        yield f"it has no type {tensor.type}"
    details = tensor.quantization.details_type if tensor.quantization else ""
    if details and details not in schema.numbers("QuantizationDetails.tag"):
        yield f"it has no quantisation {details}"
    yield from (f"it has no field {name}" for name in tensor.extra if name not in schema.fields("Tensor"))


def _circle_convention(subgraph: Subgraph, operator: Operator) -> str:
    """What TFLite's kernels would refuse or misread in an operator's weights, if anything."""
    if operator.name not in _WEIGHTED_OPERATORS:
        return ""
    activations = _input(subgraph, operator, _WEIGHTED_OPERATORS[operator.name])
    weights = _input(subgraph, operator, 1)
    if weights.type in ("INT16", "UINT4"):
        return f"{weights.type} weights"
    if weights.type == "UINT8" and weights.quantization and len(weights.quantization.scale) > 1:
        return "per-channel UINT8 weights"
    if weights.type == "UINT8" and activations.type == "INT16":
        return "UINT8 weights on INT16 activations"
    return ""


def _input(subgraph: Subgraph, operator: Operator, position: int) -> Tensor:
    index = operator.inputs[position] if position < len(operator.inputs) else -1
    return subgraph.tensors[index] if 0 <= index < len(subgraph.tensors) else Tensor()
