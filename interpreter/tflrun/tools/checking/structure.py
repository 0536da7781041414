"""Problems in how a model's parts refer to each other, which need no knowledge of any operator."""

from collections import Counter
from collections.abc import Iterator

from tflparse import TflError, ValidationError, ir
from tflparse.formats.portability import NOT_IN_TABLES
from tflparse.options import options_type
from tflparse.values import check_constant
from tflrun.tools.survey.parts import OperatorView, Problem, TensorView, problem
from tflrun.tools.survey.survey import Survey, SurveyedGraph

_COMPRESSED = "it is compressed for TFLite Micro, and tflrun cannot read it"


def is_compressed(model: ir.Model) -> bool:
    """Whether some constants hold indices into tables, as TFLite Micro's compressor writes them."""
    return any(entry.name == "COMPRESSION_METADATA" for entry in model.metadata)


def problems(found: Survey) -> Iterator[Problem]:
    model = found.model
    if not model.subgraphs:
        yield problem("error", "structure", "the model has no subgraph")
    for field in model.unknown_fields:
        yield problem("warning", "structure", f"{field} {NOT_IN_TABLES}, and was not read")
    for entry in model.metadata:
        if not 0 <= entry.buffer < len(model.buffers):
            message = f"metadata {entry.name!r} is in buffer {entry.buffer}, which does not exist"
            yield problem("warning", "structure", message)
    yield from _signatures(model)
    for graph in found.graphs:
        if graph.index == 0 and not graph.subgraph.outputs:
            yield problem("warning", "structure", "the model has no outputs")
        yield from _missing_tensors(graph, graph.subgraph.inputs + graph.subgraph.outputs, graph.index)
        for op in graph.operators:
            yield from _operator(graph, op)
        for value, where in first_uses(graph):
            yield from _tensor(model, value, where)
        for op, value in read_too_early(graph):
            message = "it is listed before the operator that writes this tensor; most runtimes keep the order"
            yield problem("warning", "structure", message, op, value)
        yield from _shapes(graph)


def first_uses(graph: SurveyedGraph) -> list[tuple[TensorView, OperatorView | int]]:
    """Each tensor that is used, with the first operator that does so, or else with its subgraph's index."""
    places: dict[int, OperatorView | int] = {}
    for op in graph.operators:
        for value in op.operands:
            places.setdefault(value.index, op)
    for index in graph.subgraph.inputs + graph.subgraph.outputs:
        places.setdefault(index, graph.index)
    return [(value, places[value.index]) for value in graph.values if value.index in places]


def read_too_early(graph: SurveyedGraph) -> Iterator[tuple[OperatorView, TensorView]]:
    written: set[int] = set()
    for op in graph.operators:
        for value in op.inputs:
            if value and value.kind in ("computed", "folded") and value.index not in written:
                yield op, value
        written.update(op.operator.outputs)


def misdeclared_shapes(graph: SurveyedGraph) -> Iterator[tuple[OperatorView, TensorView]]:
    """Outputs whose inferred shape is not the declared one."""
    for op in graph.operators:
        for value in filter(None, op.outputs):
            if value.shape is not None and value.shape != value.tensor.shape and value.nbytes is not None:
                yield op, value


def _shapes(graph: SurveyedGraph) -> Iterator[Problem]:
    for op, value in misdeclared_shapes(graph):
        declared, inferred = value.tensor.shape_signature or value.tensor.shape, value.shape or ()
        pairs = zip(declared, inferred, strict=False)
        if declared and (len(declared) != len(inferred) or any(0 <= a != b for a, b in pairs)):
            message = f"it is declared {list(declared)}, but its shape is {list(inferred)}"
            yield problem("warning", "structure", message, op, value)


def _signatures(model: ir.Model) -> Iterator[Problem]:
    for key, count in Counter(signature.key for signature in model.signatures).items():
        if count > 1:
            yield problem("warning", "structure", f"{count} signatures are named {key!r}")
    for signature in model.signatures:
        title = f"signature {signature.key!r}"
        if not 0 <= signature.subgraph < len(model.subgraphs):
            message = f"{title} is for subgraph {signature.subgraph}, which does not exist"
            yield problem("error", "structure", message)
            continue
        subgraph = model.subgraphs[signature.subgraph]
        for side, named, ends in (
            ("input", signature.inputs, set(subgraph.inputs)),
            ("output", signature.outputs, set(subgraph.outputs)),
        ):
            for name, index in named.items():
                start = f"{title} has the {side} {name!r} as tensor #{index}, which"
                if not 0 <= index < len(subgraph.tensors):
                    yield problem("error", "structure", f"{start} does not exist", signature.subgraph)
                elif index not in ends:
                    yield problem("warning", "structure", f"{start} is no {side}", signature.subgraph)


def _missing_tensors(
    graph: SurveyedGraph, indices: tuple[int, ...], where: OperatorView | int
) -> Iterator[Problem]:
    for index in dict.fromkeys(indices):
        if not 0 <= index < len(graph.values):
            message = f"there is no tensor #{index}: subgraph {graph.index} has {len(graph.values)}"
            yield problem("error", "structure", message, where)


def _operator(graph: SurveyedGraph, op: OperatorView) -> Iterator[Problem]:
    operator = op.operator
    given = tuple(index for index in operator.inputs + operator.intermediates if index != -1)
    yield from _missing_tensors(graph, given + operator.outputs, op)
    proper = options_type(operator.name)
    if proper and operator.options_type not in ("", proper) and operator.options:
        message = f"its options are {operator.options_type}, not {proper}, so the defaults apply"
        yield problem("warning", "structure", message, op)


def _tensor(model: ir.Model, value: TensorView, where: OperatorView | int) -> Iterator[Problem]:
    tensor = value.tensor
    if (signature := tensor.shape_signature) and len(signature) != len(tensor.shape):
        message = f"its shape is {list(tensor.shape)}, but its shape signature is {list(signature)}"
        yield problem("warning", "structure", message, where, value)
    if value.kind == "constant":
        try:
            check_constant(model, tensor)
        except ValidationError as error:
            if is_compressed(model):
                yield problem("warning", "unsupported", _COMPRESSED, where, value)
            else:
                yield problem("error", "structure", str(error), where, value)
        except TflError as error:
            yield problem("warning", "unsupported", str(error), where, value)
    elif value.kind in ("computed", "folded") and model.data(tensor):
        yield problem("warning", "structure", "it has stored data, but an operator writes it", where, value)
