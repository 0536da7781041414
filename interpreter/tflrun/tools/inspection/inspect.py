"""What a model holds, and what it costs."""

import math
import operator
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tflparse import InputError, Limits, ir, metadata
from tflparse.arguments import checked
from tflparse.errors import NoSingleModel
from tflparse.formats.schema import MODEL_FORMATS
from tflparse.limits import DEFAULT_LIMITS
from tflparse.names import TensorId, TensorKey, TensorNames, UnknownTensor, find_signature
from tflrun.model import Model, Source
from tflrun.prepare import Shape
from tflrun.tools.inspection.contents import Contents, read_contents
from tflrun.tools.inspection.memory import activation_memory
from tflrun.tools.inspection.page import render
from tflrun.tools.inspection.summary import ModelSummary, OperatorSummary, SubgraphSummary, TensorSummary
from tflrun.tools.survey.parts import TensorView
from tflrun.tools.survey.survey import SurveyedGraph, read_extras, read_model, survey


class Inspection(ModelSummary):
    _contents = Contents(None, {}, {})

    def to_html(self) -> str:
        """One self-contained page that draws the graph. It needs the `html` extra."""
        if self.format not in MODEL_FORMATS:
            raise InputError("a page draws one model: choose it from the bundle with member=")
        return render(self, self._contents)


@checked
def inspect_model(
    source: Model | Source,
    *,
    shapes: Mapping[TensorKey, Sequence[int]] | None = None,
    format: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    signature: str | None = None,
    member: str | None = None,
) -> Inspection:
    """Describe a model without running it or reading its weights. It may be invalid or unsupported.

    `shapes` gives inputs, by name or tensor index, other shapes than those that they declare.
    With a `signature`, only its subgraph and those that it calls are described and counted.
    Of a bundle with several models, only the members are listed, unless `member` chooses one.
    """
    try:
        model = read_model(source, format, limits, member)
    except NoSingleModel as error:
        if shapes or signature is not None:
            raise
        return inspect_bundle(error.bundle, source)
    return summarize(model, shapes or {}, limits, signature, for_page=True)


def summarize(
    model: ir.Model,
    shapes: Mapping[TensorKey, Sequence[int]],
    limits: Limits,
    signature: str | None,
    for_page: bool = False,
) -> Inspection:
    signatures = model.signatures if signature is None else [find_signature(model, signature)]
    entries = [*signatures, ir.Signature()] if signature is None else signatures
    fed = {_input(model, entries, key): _shape(key, sizes) for key, sizes in shapes.items()}
    found = survey(model, limits, fed, signature)
    subgraphs = [_subgraph(model, graph) for graph in found.graphs]
    described, files, damage = read_extras(model, limits)
    inspection = Inspection(
        name=os.path.basename(model.path or ""),
        format=model.format,
        version=model.version,
        description=model.description,
        file_bytes=model.source_bytes,
        parameters=sum(weights(model, ((x, op) for x in subgraphs for op in x.operators)).values()),
        macs=sum(subgraph.macs for subgraph in subgraphs),
        peak_activation_bytes=subgraphs[0].memory.peak_bytes if subgraphs else 0,
        inputs=subgraphs[0].inputs if subgraphs else [],
        outputs=subgraphs[0].outputs if subgraphs else [],
        signatures=[
            {"key": each.key, "subgraph": each.subgraph, "inputs": each.inputs, "outputs": each.outputs}
            for each in signatures
        ],
        subgraphs=subgraphs,
        min_runtime_version=metadata.min_runtime_version(model),
        metadata_entries={
            each.name: len(model.data(ir.Tensor(buffer=each.buffer))) for each in model.metadata
        },
        metadata=_without_blobs(described),
        packed_files=files,
        problems=found.problems + damage,
    )
    if model.bundle:
        inspection.members, inspection.member = model.bundle.members, model.bundle.chosen
    if for_page:  # now, since the model may change
        as_declared = survey(model, limits, signature=signature) if fed else found
        inspection._contents = read_contents(as_declared, damage, limits)
    return inspection


def inspect_bundle(bundle: ir.Bundle, source: object) -> Inspection:
    """Its members alone."""
    name = os.path.basename(source) if isinstance(source, str | os.PathLike) else ""
    empty = inspect_model(ir.Model(bundle.format, version=0, source_bytes=bundle.bytes, bundle=bundle))
    return empty._replace(name=name, problems=[])


def _input(model: ir.Model, entries: Sequence[ir.Signature], key: TensorKey) -> TensorId:
    """An input of one of these entry points; subgraph 0 comes first."""
    entries = [each for each in entries if 0 <= each.subgraph < len(model.subgraphs)]
    names, refusals = TensorNames(model).by_id, []
    for entry in sorted(entries, key=lambda each: each.subgraph != 0):
        subgraph = model.subgraphs[entry.subgraph]
        inputs = [(entry.subgraph, index) for index in subgraph.inputs if 0 <= index < len(subgraph.tensors)]
        try:
            return TensorNames(names, entry.subgraph, entry.inputs).resolve(key, inputs)
        except UnknownTensor as error:
            refusals.append(error)
    raise refusals[0] if refusals else InputError("the model has no subgraph, and so no inputs")


def _shape(key: TensorKey, sizes: Sequence[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        shape = (-1,)
    if not all(0 <= size < 1 << 31 for size in shape):
        raise InputError(f"the shape for input {key!r} must be a sequence of sizes, not {sizes!r}")
    return shape


def _subgraph(model: ir.Model, graph: SurveyedGraph) -> SubgraphSummary:
    tensors = [_tensor(model, value) for value in graph.values]
    memory, live = activation_memory(model, graph)
    operators = [
        OperatorSummary(
            op.index,
            op.name,
            op.operator.version,
            op.operator.inputs,
            op.operator.outputs,
            [value and value.shape for value in op.outputs],
            _without_blobs(op.options),
            sum(_weights(model, graph.index, tensors, op.operator.inputs).values()),
            op.macs,
            live[op.index],
        )
        for op in graph.operators
    ]
    inputs, outputs = (
        [tensors[index] for index in indices if 0 <= index < len(tensors)]
        for indices in (graph.subgraph.inputs, graph.subgraph.outputs)
    )
    read = (index for op in operators for index in op.inputs)
    parameters = sum(_weights(model, graph.index, tensors, read).values())
    name, macs = graph.subgraph.name, sum(op.macs or 0 for op in operators)
    return SubgraphSummary(graph.index, name, inputs, outputs, operators, tensors, parameters, macs, memory)


def _tensor(model: ir.Model, value: TensorView) -> TensorSummary:
    tensor, stored = value.tensor, value.tensor.quantization
    quantization: dict[str, Any] = {}
    if value.scales:
        quantization = {"scale": value.scales, "zero_point": value.zero_points, "axis": value.axis}
    if stored and stored.details_type:
        quantization[stored.details_type] = _without_blobs(stored.details)
    size = len(model.data(tensor)) if value.kind == "constant" else value.nbytes
    return TensorSummary(
        value.index,
        tensor.name,
        tensor.type,
        value.shape,
        tensor.shape_signature,
        value.kind,
        size,
        quantization or None,
        tensor.sparsity is not None,
    )


def weights(
    model: ir.Model, operators: Iterable[tuple[SubgraphSummary, OperatorSummary]]
) -> dict[Hashable, int]:
    """The parameters that these operators read, by where they are stored: what is shared is there once."""
    found: dict[Hashable, int] = {}
    for graph, op in operators:
        found |= _weights(model, graph.index, graph.tensors, op.inputs)
    return found


def _weights(
    model: ir.Model, subgraph: int, tensors: Sequence[TensorSummary], read: Iterable[int]
) -> dict[Hashable, int]:
    """Plain INT32 and INT64 are sizes, axes and indices."""
    stored = model.subgraphs[subgraph].tensors
    constants = (tensors[x] for x in read if 0 <= x < len(tensors) and tensors[x].kind == "constant")
    return {
        _storage(model, stored[each.index]): 0 if each.shape is None else math.prod(each.shape)
        for each in constants
        if each.type not in ("INT32", "INT64") or any((each.quantization or {}).get("scale", ()))
    }


def _storage(model: ir.Model, tensor: ir.Tensor) -> Hashable:
    """In a large model, the converter gives equal weights a buffer each, all at one offset of the file."""
    data = model.data(tensor)
    if isinstance(data, memoryview) and data:
        return np.frombuffer(data, np.uint8).ctypes.data, len(data)
    return "buffer", tensor.buffer, tensor.extra.get("external_buffer")


def _without_blobs(data: Any) -> Any:
    """Options and metadata may hold whole compiled programs."""
    if isinstance(data, dict):
        return {key: _without_blobs(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(map(_without_blobs, data))
    return f"<{len(data):,} bytes>" if isinstance(data, bytes | memoryview) else data
