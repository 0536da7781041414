"""One way into a model: its main subgraph, or a signature."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse import InputError, Limits, TflError, UnsupportedError, ValidationError, ir
from tflparse.arguments import checked
from tflparse.forks import forks_postponed
from tflparse.lazy import cached_property
from tflrun.engine.budget import added_elements
from tflrun.engine.feeds import convert, dequantized, open_shape, plain_dtype, with_batch_axis
from tflrun.engine.loading import LoadedRuntime, declared_key, is_dynamic
from tflrun.engine.observers import Observer
from tflrun.engine.repeat import Repeat
from tflrun.grouping import listing
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.graph import Graph
from tflrun.prepare.kernel import GraphKey
from tflrun.prepare.operand import Quantization
from tflrun.tensors import Outputs, TensorInfo, TensorKey, TensorNames, TensorTable

if TYPE_CHECKING:
    from tflrun.tracing import Trace

_PROBE_SIZE = 96  # stands in for a dynamic size, to see what follows from it; networks' strides divide it


class EntryPoint:
    """The members that the manual does not list are for the tools and the drop-in, and may change."""

    def __init__(self, runtime: LoadedRuntime, signature: ir.Signature) -> None:
        self.signature = signature
        self._runtime, self._refusal = runtime, runtime.refusals.get(signature.subgraph)
        self._last_keys: Sequence[Any] = ()  # under which a mapping last gave every input, in their order
        for index in () if self._refusal else (*signature.inputs.values(), *signature.outputs.values()):
            runtime.tensor(signature.subgraph, index)

    def __reduce__(self) -> tuple[Any, ...]:
        """Entry points that are pickled together go on sharing their state."""
        return EntryPoint, (self.runtime, self.signature)

    @property
    def runtime(self) -> LoadedRuntime:
        if self._runtime.is_closed:
            raise InputError("the model has been closed")
        return self._runtime

    @property
    def ir(self) -> ir.Model:
        return self.runtime.model

    @property
    def limits(self) -> Limits:
        return self._runtime.limits

    @property
    def input_operands(self) -> Sequence[Operand]:
        return self.runtime.open_ends(self.signature.subgraph)[0]

    @property
    def output_operands(self) -> Sequence[Operand]:
        return self.runtime.open_ends(self.signature.subgraph)[1]

    @cached_property
    def names(self) -> TensorNames:
        return TensorNames(self.ir, self.signature.subgraph, self.signature.outputs | self.signature.inputs)

    @cached_property
    def _input_names(self) -> TensorNames:
        return TensorNames(self.names.by_id, self.signature.subgraph, self.signature.inputs)

    @cached_property
    def _output_positions(self) -> dict[str, int | None]:
        outputs = self.output_operands
        indices: dict[str, set[int]] = {}
        for tensor in outputs:
            indices.setdefault(tensor.tensor.name, set()).add(tensor.index)
        indices |= {name: {index} for name, index in self.signature.outputs.items()}
        positions = {tensor.index: position for position, tensor in enumerate(outputs)}
        return {
            name: positions.get(min(found)) if len(found) == 1 else None
            for name, found in indices.items()
            if found & positions.keys()
        }

    def _info(self, tensor: Operand, shape: Shape, aliases: dict[int, str]) -> TensorInfo:
        name = aliases.get(tensor.index, tensor.tensor.name)
        sizes = tuple(max(size, -1) for size in shape)
        return TensorInfo(name, tensor.index, sizes, tensor.dtype, Quantization.of(tensor.tensor))

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        aliases = _first_aliases(self.signature.inputs)
        return [self._info(tensor, open_shape(tensor), aliases) for tensor in self.input_operands]

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        runtime, subgraph = self.runtime, self.signature.subgraph
        declared, probed = runtime.declared.get(subgraph), None
        varies = is_dynamic(runtime, self._declared_key)
        if declared and varies:
            with runtime.budget.request(), suppress(TflError):
                probed = runtime.graph_for_call(
                    declared_key(runtime, subgraph, _PROBE_SIZE)._replace(compiled=False)
                )
        infos, aliases = [], _first_aliases(self.signature.outputs)
        for tensor in self.output_operands:
            inferred = _shape(declared, tensor.index) if declared else None
            shape = open_shape(tensor) if inferred is None else inferred
            other = _shape(probed, tensor.index) if probed else open_shape(tensor) if varies else None
            if other is not None and len(other) == len(shape):
                shape = tuple(
                    size if size == alternative else -1
                    for size, alternative in zip(shape, other, strict=True)
                )
            infos.append(self._info(tensor, shape, aliases))
        return infos

    def invoke(self, *inputs: Any, quantize: bool = False) -> Outputs:
        """Run the model on arrays, given by position or in one mapping by name.

        With `quantize`, quantised inputs may be given as floats, and quantised outputs come as floats.
        """
        # On the smallest models, each line of this shows in the time of a call.
        last, arrays = self._runtime.last_calls.get(self.signature.subgraph), inputs
        if len(inputs) == 1 and type(named := inputs[0]) is dict and len(named) == len(self._last_keys):
            arrays = tuple(map(named.get, self._last_keys))
        if not last or (results := last.run(arrays, False)) is None:
            fed = self._converted(inputs, quantize)
            shapes = [(index, x.shape) for index, x in fed.items()]
            if not last or last.shapes != shapes or (results := last.run(tuple(fed.values()), True)) is None:
                results = self._run(fed, None)
        outputs = Outputs(map(dequantized, results, self.output_operands) if quantize else results)
        outputs._positions = self._output_positions
        return outputs

    def observe(self, inputs: Sequence[Any], observer: Observer | None, quantize: bool = False) -> None:
        """Run the model, and show each operator to the observer."""
        self._run(self._converted(inputs, quantize), observer)

    def _converted(self, inputs: Sequence[Any], quantize: bool) -> dict[int, Array]:
        return {tensor.index: convert(value, tensor, quantize) for tensor, value in self.match(inputs)}

    def _run(self, fed: dict[int, Array], observer: Observer | None) -> list[Array]:
        runtime, takers = self.runtime, self.input_operands
        added = added_elements(sum([array.size for array in fed.values()]), self._declared_elements)
        with runtime.state.lock, runtime.budget.request(observer, runs=True, added=added):
            plan, results = runtime.run(self._graph({index: x.shape for index, x in fed.items()}), fed)
            if not observer:
                is_plain = len(fed) == len(takers) and all(plain_dtype(x.type) is not None for x in takers)
                repeat = Repeat(runtime.state, runtime.budget, plan, fed, is_plain, added)
                runtime.last_calls[self.signature.subgraph] = repeat
            return plan.owned(results)

    def warm_up(self, shapes: Mapping[int, Shape], traced: bool) -> None:
        """Do now what the first call on inputs of these shapes would wait for."""
        with self.runtime.budget.request(runs=True):
            self.runtime.plan(self._graph({x.index: shape for x, shape in self.match([shapes])}), traced)

    def match(self, given: Sequence[Any]) -> list[tuple[Operand, Any]]:
        """Pair the inputs with their values. Constants and variables among them may be left out."""
        inputs = self.input_operands
        is_named = len(given) == 1 and isinstance(given[0], Mapping)
        if len(given) == len(inputs) and not is_named:
            return list(zip(inputs, given, strict=True))
        if is_named and (keys := self._last_keys) and given[0].keys() == set(keys):
            return [(tensor, given[0][key]) for tensor, key in zip(inputs, keys, strict=True)]
        required = [tensor for tensor in inputs if not tensor.is_constant and not tensor.is_variable]
        if is_named:
            among = dict.fromkeys((self.signature.subgraph, tensor.index) for tensor in inputs)
            found = {self._input_names.resolve(key, among)[1]: key for key in given[0]}
            if len(found) < len(given[0]):
                raise InputError(f"an input is given twice among {', '.join(map(repr, given[0]))}")
            if len(found) == len(among) == len(inputs):
                self._last_keys = [found[tensor.index] for tensor in inputs]
            values = {index: given[0][key] for index, key in found.items()}
        elif len(given) > len(inputs):
            raise InputError(f"the model takes {len(inputs)} inputs, not {len(given)}")
        else:
            receivers = required if len(given) == len(required) else inputs
            values = {tensor.index: value for tensor, value in zip(receivers, given, strict=False)}
        if missing := {tensor.index for tensor in required} - values.keys():
            lacking = [
                (x.index, x.name, f"{x.dtype} {list(x.shape)}") for x in self.inputs if x.index in missing
            ]
            raise InputError(f"no value is given for {listing(lacking, 'input')}")
        return [(tensor, values[tensor.index]) for tensor in inputs if tensor.index in values]

    @cached_property
    def _declared_key(self) -> GraphKey:
        return declared_key(self.runtime, self.signature.subgraph)

    @cached_property
    def _declared_elements(self) -> int:
        return sum(math.prod(shape or ()) for _, shape in self._declared_key.shapes)

    def _graph(self, shapes: Mapping[int, Shape | None]) -> Graph:
        runtime, subgraph = self.runtime, self.signature.subgraph
        if self._refusal:
            raise UnsupportedError(self._refusal)
        try:
            return runtime.graph_for_call(runtime.key(subgraph, shapes))
        except ValidationError as error:
            changed = [
                f"{tensor} has shape {list(shape or ())} where the model declares {list(open_shape(tensor))}"
                for index, shape in shapes.items()
                if shape != (tensor := runtime.tensor(subgraph, index)).shape
            ]
            if not changed:
                raise
            message = f"input {'; '.join(changed)}, which does not suit {error}"
            raise InputError(message).at(error.subgraph, error.operator, error.tensor) from None

    def infer_shapes(self, *shapes: Any) -> TensorTable[Shape | None]:
        """Every tensor's shape, without running; None where only the data decides.

        Shapes are given as `invoke` takes arrays. With none, the declared ones count.
        """
        fed = {x.index: _checked_shape(shape, x) for x, shape in self.match(shapes)} if shapes else None
        with self.runtime.budget.request():
            graph = self._graph(dict(self._declared_key.shapes) if fed is None else fed)
        subgraph = self.signature.subgraph
        return TensorTable(self.names, {(subgraph, x): _shape(graph, x) for x in sorted(graph.tensors)})

    @checked
    def trace(
        self,
        *inputs: Any,
        quantize: bool = False,
        match: TensorKey | Iterable[TensorKey] | None = None,
        constants: bool = True,
        internals: bool = False,
        stop_at: TensorKey | None = None,
        overrides: Mapping[TensorKey, Any] | None = None,
        check_finite: bool = False,
    ) -> Trace:
        """Run the model as `invoke` does, and keep its tensors, as they are stored.

        match:        keep only these: tensors, or patterns such as "*/Relu*" for their names or operators.
        constants:    keep the weights and other constants too.
        internals:    keep each integer layer's accumulator, multiplier and shift.
        stop_at:      end the call once this tensor has a value.
        overrides:    values that operators read in place of these tensors' own.
        check_finite: raise an `ExecutionError` at the first operator that gives a NaN or inf.
        """
        with forks_postponed():
            from tflrun.tracing import Recorder, Stop, Trace

        recorder = Recorder(
            self.runtime,
            self.names,
            match=match,
            constants=constants,
            internals=internals,
            stop_at=stop_at,
            check_finite=check_finite,
        )
        if overrides:
            feed = {x.index: convert(value, x, quantize).shape for x, value in self.match(inputs)}
            with self.runtime.budget.request():
                recorder.override(overrides, self._graph(feed), quantize)
        with suppress(Stop):
            self.observe(inputs, recorder, quantize)
        return Trace(self.names, recorder.records)


def _shape(graph: Graph, index: int) -> Shape | None:
    tensor = graph.tensors.get(index)
    return tensor.shape if tensor else None


def _first_aliases(indices: dict[str, int]) -> dict[int, str]:
    return {index: name for name, index in reversed(indices.items())}


def _checked_shape(shape: Any, tensor: Operand) -> Shape:
    sizes = np.asarray(shape, object)
    if sizes.ndim != 1 or not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise InputError(f"the shape for input {tensor} must be a sequence of sizes, not {shape!r}")
    return with_batch_axis(tuple(map(int, sizes)), tensor)
