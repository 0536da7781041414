"""One way into a model: its main subgraph, or a signature."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse import InputError, ValidationError, ir
from tflrun.engine.analysis import Analysis
from tflrun.engine.feeds import convert, dequantized, open_shape, with_batch_axis
from tflrun.engine.plan import Observer
from tflrun.engine.routine import Feed
from tflrun.engine.session import Session
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.operand import Quantization
from tflrun.tensors import Outputs, TensorInfo, TensorKey, TensorNames, TensorTable

if TYPE_CHECKING:
    from tflrun.tracing import Trace

_PROBE_SIZE = 96  # stands in for a dynamic size, to see what follows from it; networks' strides divide it


class EntryPoint:
    def __init__(self, session: Session, signature: ir.Signature) -> None:
        self._session = session
        self.signature = signature
        self._routine = session.subgraph(signature.subgraph)
        self.ir, self.limits = session.model, session.limits
        self.input_operands, self.output_operands = self._routine.inputs, self._routine.outputs
        self._shortcut: tuple[Callable[..., list[Array]], list[tuple[Shape, Any]], int] | None = None
        for index in (*signature.inputs.values(), *signature.outputs.values()):
            self._routine.graph.tensor(index)
        self._output_positions = self._position_outputs()
        self._declared = self._validate()
        self._declared_elements = sum(math.prod(shape) for _, shape in self._stand_in_feed())

    @cached_property
    def names(self) -> TensorNames:
        return TensorNames(self.ir, self.signature.subgraph, self.signature.outputs | self.signature.inputs)

    @cached_property
    def _input_names(self) -> TensorNames:
        return TensorNames(self.names.by_id, self.signature.subgraph, self.signature.inputs)

    def _position_outputs(self) -> dict[str, int | None]:
        outputs = self._routine.outputs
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

    def _stand_in_feed(self, dynamic_size: int | None = None) -> Feed:
        def size(declared: int, open_size: int) -> int:
            return declared if open_size >= 0 else dynamic_size or max(declared, 1)

        fed = [tensor for tensor in self._routine.inputs if not tensor.is_constant]
        return tuple({x.index: tuple(map(size, x.shape, open_shape(x))) for x in fed}.items())

    def _validate(self) -> Analysis:
        """Check the graph on the declared input shapes."""
        try:
            with self._session.entered():
                return self._routine.analyze(self._stand_in_feed())
        except ValidationError:
            if not self._is_dynamic:
                raise
        # The stand-in for a dynamic size may be what fails. Check all that does not depend on it.
        with self._session.entered():
            return Analysis(self._routine.graph, dict.fromkeys(dict(self._stand_in_feed())))

    @property
    def _is_dynamic(self) -> bool:
        return any(size < 0 for tensor in self._routine.inputs for size in open_shape(tensor))

    def _info(self, tensor: Operand, shape: Shape, aliases: dict[int, str]) -> TensorInfo:
        name = aliases.get(tensor.index, tensor.tensor.name)
        sizes = tuple(max(size, -1) for size in shape)
        return TensorInfo(name, tensor.index, sizes, tensor.dtype, Quantization.of(tensor.tensor))

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        aliases = _first_aliases(self.signature.inputs)
        return [self._info(tensor, open_shape(tensor), aliases) for tensor in self._routine.inputs]

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        probed = None
        if self._is_dynamic:
            with self._session.entered(), self._session.state.supposing():
                probed = Analysis(self._routine.graph, dict(self._stand_in_feed(_PROBE_SIZE)), tolerant=True)
        infos, aliases = [], _first_aliases(self.signature.outputs)
        for tensor in self._routine.outputs:
            inferred = self._declared.shape(tensor.index)
            shape = open_shape(tensor) if inferred is None else inferred
            if probed and not probed.problems:
                other = probed.shape(tensor.index)
            else:
                other = open_shape(tensor) if probed else None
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
        results = None
        if self._shortcut and not quantize:
            # The same compiled code as last time: on the smallest models, anything more would show.
            run, expected, epoch = self._shortcut
            if epoch == self._session.state.storage_epoch and expected == [
                (x.shape, x.dtype) if type(x) is np.ndarray else None for x in inputs
            ]:
                results = run(*inputs)
            del run  # see `_call`
        outputs = Outputs(self._call(inputs, quantize) if results is None else results)
        outputs._positions = self._output_positions
        return outputs

    def observe(self, inputs: Sequence[Any], observer: Observer) -> list[Array]:
        """Run the model, and show each operator to the observer."""
        return self._call(inputs, False, observer)

    def _call(self, inputs: Sequence[Any], quantize: bool, observer: Observer | None = None) -> list[Array]:
        self._shortcut = None  # its arena must be free to go, if this call needs the room
        fed = {tensor.index: convert(value, tensor, quantize) for tensor, value in self.match(inputs)}
        added = max(sum([array.size for array in fed.values()]) - self._declared_elements, 0)
        with self._session.entered(observer, runs=True, added=added):
            if observer is None or not observer.overrides:
                self._analyze(tuple([(index, array.shape) for index, array in fed.items()]))
            plan, results = self._routine.run(fed)
            takers = self._routine.inputs
            if plan.whole and len(fed) == len(takers) and all(x.type.lower() == x.dtype.name for x in takers):
                expected = [(array.shape, array.dtype) for array in fed.values()]
                self._shortcut = plan.whole, expected, self._session.state.storage_epoch
            self._session.spend(bytes=sum([result.nbytes for result in results]))
            results = [np.array(result, order="C") for result in results]
            return list(map(dequantized, results, self._routine.outputs)) if quantize else results

    def match(self, given: Sequence[Any]) -> list[tuple[Operand, Any]]:
        """Pair the inputs with their values. Constants and variables among them may be left out."""
        inputs = self._routine.inputs
        is_named = len(given) == 1 and isinstance(given[0], Mapping)
        if len(given) == len(inputs) and not is_named:
            return list(zip(inputs, given, strict=True))
        required = [tensor for tensor in inputs if not tensor.is_constant and not tensor.is_variable]
        if is_named:
            among = dict.fromkeys((self.signature.subgraph, tensor.index) for tensor in inputs)
            values = {self._input_names.resolve(key, among)[1]: value for key, value in given[0].items()}
            if len(values) < len(given[0]):
                raise InputError(f"an input is given twice among {', '.join(map(repr, given[0]))}")
        elif len(given) > len(inputs):
            raise InputError(f"the model takes {len(inputs)} inputs, not {len(given)}")
        else:
            receivers = required if len(given) == len(required) else inputs
            values = {tensor.index: value for tensor, value in zip(receivers, given, strict=False)}
        if missing := {tensor.index for tensor in required} - values.keys():
            listed = ", ".join(
                f"#{info.index} {info.name!r} ({info.dtype} {list(info.shape)})"
                for info in self.inputs
                if info.index in missing
            )
            raise InputError(f"no value is given for input {listed}")
        return [(tensor, values[tensor.index]) for tensor in inputs if tensor.index in values]

    def _analyze(self, feed: Feed) -> Analysis:
        try:
            return self._routine.analyze(feed)
        except ValidationError as error:
            inputs = [self._routine.graph.tensor(index) for index, _ in feed]
            changed = [
                f"{tensor} has shape {list(shape)} where the model declares {list(open_shape(tensor))}"
                for tensor, (_, shape) in zip(inputs, feed, strict=True)
                if shape != tensor.shape
            ]
            if not changed:
                raise
            raise InputError(f"input {'; '.join(changed)}, which does not suit {error}") from None

    def infer_shapes(self, *shapes: Any) -> TensorTable[Shape | None]:
        """Every tensor's shape, without running; None where only the data decides.

        Shapes are given as `invoke` takes arrays. With none, the declared ones count.
        """
        feed = (
            tuple({x.index: _checked_shape(shape, x) for x, shape in self.match(shapes)}.items())
            if shapes
            else self._stand_in_feed()
        )
        with self._session.entered(), self._session.state.supposing():
            analysis = self._analyze(feed)
        subgraph = self.signature.subgraph
        return TensorTable(
            self.names, {(subgraph, index): analysis.shape(index) for index in sorted(analysis.tensors)}
        )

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
        from tflrun.tracing import Recorder, Stop, Trace

        recorder = Recorder(
            self._session,
            self.names,
            match=match,
            constants=constants,
            internals=internals,
            stop_at=stop_at,
            check_finite=check_finite,
        )
        if overrides:
            feed = {x.index: convert(value, x, quantize).shape for x, value in self.match(inputs)}
            with self._session.entered():
                recorder.override(overrides, self._analyze(tuple(feed.items())), quantize)
        with suppress(Stop):
            self._call(inputs, quantize, recorder)
        return Trace(self.names, recorder.records)

    def _initialize(self) -> None:
        with self._session.entered(runs=True):
            self._routine.initialize(self._declared)


def _first_aliases(indices: dict[str, int]) -> dict[int, str]:
    return {index: name for name, index in reversed(indices.items())}


def _checked_shape(shape: Any, tensor: Operand) -> Shape:
    sizes = np.asarray(shape, object)
    if sizes.ndim != 1 or not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise InputError(f"the shape for input {tensor} must be a sequence of sizes, not {shape!r}")
    return with_batch_axis(tuple(map(int, sizes)), tensor)
