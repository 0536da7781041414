"""What a model needs that we lack: operators, types, and the arithmetic of a target."""

from collections import Counter
from collections.abc import Iterable

from tflparse import TflError, UnsupportedError, ir
from tflparse.dtypes import numpy_dtype
from tflparse.names import printable
from tflrun.engine.calls import needed_subgraphs
from tflrun.engine.runtime import Runtime
from tflrun.prepare.operand import QUANTIZABLE
from tflrun.prepare.types import FLOATS

RANDOM_OPERATORS = frozenset({"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"})
_SUPPLY = "supply a Python function for it with custom_ops= or --plugin"
_UNCOMPILED = "run the model as it was before it was compiled for"
# By how the operator's label starts; the first match counts.
_ADVICE = {
    "CUSTOM:edgetpu": f"{_UNCOMPILED} the Edge TPU",
    "CUSTOM:ethos-u": f"{_UNCOMPILED} Ethos-U by Vela",
    "CUSTOM:DISPATCH_OP": f"{_UNCOMPILED} an NPU",
    "RUN_MODEL": f"{_UNCOMPILED} an NPU",
    "CUSTOM:Flex": f"this is a TensorFlow (Flex) operator: convert with builtins only, or {_SUPPLY}",
    "BCQ_": "its bit order is not published: export the model without BCQ",
    "UNKNOWN_": f"it is newer than our schema tables: upgrade tflrun, or {_SUPPLY}",
    "": _SUPPLY,
}


def _operators(model: ir.Model, entry_points: Iterable[int]) -> list[tuple[ir.Subgraph, ir.Operator]]:
    subgraphs = [model.subgraphs[index] for index in needed_subgraphs(model, entry_points)]
    return [(subgraph, operator) for subgraph in subgraphs for operator in subgraph.operators]


def require_support(runtime: Runtime, entry_points: Iterable[int]) -> None:
    """Raise one error that lists all that these lack."""
    operators: Counter[str] = Counter()
    types: set[str] = set()
    missing = {}
    for subgraph, operator in _operators(runtime.model, entry_points):
        operators[operator.label] += 1
        tensors = _tensors(subgraph, operator.inputs + operator.outputs)
        types.update(tensor.type for tensor in tensors)
        if "deprecated_data_format" in subgraph.extra and any(len(x.shape) >= 4 for x in tensors):
            missing["Circle's CHANNELS_FIRST"] = "export the model with its channels last"
    for label, count in operators.items():
        if runtime.definition(label) is None:
            advice = next(advice for start, advice in _ADVICE.items() if label.startswith(start))
            missing[printable(label)] = advice + (f" (used {count} times)" if count > 1 else "")
    for name in sorted(types):
        try:
            numpy_dtype(name)
        except TflError as error:
            missing[f"type {name}"] = str(error)
    if missing:
        details = "".join(f"\n  {name}: {advice}" for name, advice in missing.items())
        raise UnsupportedError(f"the model needs what tflrun cannot run: {', '.join(missing)}{details}")


def unmatched_operators(runtime: Runtime) -> list[str]:
    """The operators on quantised data whose results are not known to equal the target's."""
    kinds = (unmatched_kind(runtime, *each) for each in _operators(runtime.model, runtime.declared))
    return list(dict.fromkeys(filter(None, kinds)))


def unmatched_kind(runtime: Runtime, subgraph: ir.Subgraph, operator: ir.Operator) -> str | None:
    """The operator and its type, if it is one of those."""
    from tflrun.targets import is_matched

    kind = _quantized_kind(runtime, subgraph, operator)
    if not kind or is_matched(runtime.target, operator.label, kind):
        return None
    return f"{operator.label} ({kind.lower()})"


def _quantized_kind(runtime: Runtime, subgraph: ir.Subgraph, operator: ir.Operator) -> str | None:
    """The type by which the table of targets knows the operator; None if nothing about it is quantised."""
    reads_quantized = any(map(is_quantized, _tensors(subgraph, operator.inputs)))
    if not (reads_quantized or any(map(is_quantized, _tensors(subgraph, operator.outputs)))):
        return None
    definition = runtime.definition(operator.label)
    if not (main := definition and _tensors(subgraph, operator.inputs[definition.typed :][:1])):
        return None
    return "HYBRID" if reads_quantized and main[0].type in FLOATS else main[0].type


def is_quantized(tensor: ir.Tensor) -> bool:
    """Blockwise weights keep their scales in other tensors."""
    stored = tensor.quantization
    return bool(stored and (stored.details_type or (stored.scale and tensor.type in QUANTIZABLE)))


def _tensors(subgraph: ir.Subgraph, indices: tuple[int, ...]) -> list[ir.Tensor]:
    return [subgraph.tensors[index] for index in indices if 0 <= index < len(subgraph.tensors)]
