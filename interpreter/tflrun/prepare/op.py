"""One operator of the file, as its definition sees it."""

import re
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

from tflparse import LimitError, Limits, ParseError, TflError, UnsupportedError, ValidationError, ir
from tflparse.lazy import cached_property
from tflparse.names import printable
from tflparse.options import options_of
from tflrun.prepare.kernel import Callee, GraphKey, Kernel
from tflrun.prepare.operand import Array, Constant, Operand, Shape
from tflrun.prepare.registry import Definition
from tflrun.prepare.state import State
from tflrun.prepare.weights import WeightStore

T = TypeVar("T")
_SHOWN_OPERANDS = 12


class Services(Protocol):
    """What the engine's `Runtime` offers to operators."""

    model: ir.Model
    format: str  # "tflite" or "circle"
    target: str
    limits: Limits
    state: State
    weights: WeightStore

    @property
    def compiles(self) -> bool:
        """Some graphs, if not all."""

    @property
    def inlines_calls(self) -> bool: ...

    def definition(self, name: str) -> Definition | None: ...

    def subgraph(self, index: int) -> ir.Subgraph: ...

    def tensor(self, subgraph: int, index: int) -> Operand: ...

    def prepare(self, key: GraphKey) -> Callee: ...

    def graph_for_call(self, key: GraphKey, is_foreseen: bool) -> Callee: ...

    def call(self, subgraph: Any, arrays: Sequence[Array], recycled: bool = False) -> list[Array]:
        """Run what those gave, on inputs of any shape.

        `recycled` says that the arrays are the results of its own last run, and are needed no more.
        """

    def create_variables(self, subgraph: int) -> None:
        """Give its variable tensors their first values, unless they have some."""

    def spend(self, work: int = 0, bytes: int = 0) -> None:
        """At run time, claim what only the data decides, before it is spent; raises LimitError."""

    def keep(self, results: Sequence[object], operands: Sequence[Array | None]) -> None:
        """Claim the memory of results that outlast an operator's run, for as long as they live."""


class Op:
    """An operator's options, outputs and surroundings. Its inputs are the definition's other arguments."""

    def __init__(
        self, runtime: Services, key: GraphKey, position: int, added: ir.Operator | None = None
    ) -> None:
        """`added` is an operator that the file does not have."""
        self.runtime = runtime  # a weak proxy, since it owns this: keep none of its bound methods
        self.key = key  # of the graph that it is prepared for
        self.place = key.subgraph, position
        self.operator = added or runtime.model.subgraphs[key.subgraph].operators[position]
        self.name = self.operator.label
        self.is_foreseen = True  # prepared with its graph, not when the run reaches it
        # These three are of the preparation under way.
        self.inputs: Sequence[Operand | None] = ()
        self.outputs: list[Operand] = []
        self.callees: list[Callee] = []

    def __str__(self) -> str:
        subgraph, position = self.place
        where = f" of subgraph {subgraph}" if subgraph else ""
        return f"operator {position} ({printable(self.name)}){where}"

    @cached_property
    def definition(self) -> Definition:
        if definition := self.runtime.definition(self.name):
            return definition
        raise UnsupportedError("there is no kernel for it")

    @cached_property
    def options(self) -> SimpleNamespace:
        """With the schema's names and defaults; a custom operator's flexbuffer map."""
        if self.operator.name != "CUSTOM":
            return SimpleNamespace(**options_of(self.operator))
        decoded = decode_custom_options(self.operator)
        return SimpleNamespace(**decoded) if isinstance(decoded, dict) else SimpleNamespace()

    @property
    def output(self) -> Operand:
        return self.outputs[0]

    def tensor(self, index: int) -> Operand:
        """Any tensor of the subgraph, as declared: intermediates, block scales."""
        return self.runtime.tensor(self.key.subgraph, index)

    def result(self, run: Callable[..., Any], shape: Sequence[int] | None, **facts: Any) -> Kernel:
        """The kernel of an operator with one output. `facts` are the optional fields of `Kernel`."""
        return Kernel(run, (_as_shape(shape),), False, callees=self.callees, **facts)

    def results(
        self, run: Callable[..., Any], shapes: Sequence[Sequence[int] | None], **facts: Any
    ) -> Kernel:
        return Kernel(run, tuple(map(_as_shape, shapes)), True, callees=self.callees, **facts)

    def subgraph(
        self,
        index: int,
        shapes: Sequence[Shape],
        constants: Sequence[Constant | None] = (),
        hot: bool = True,
        counters: frozenset[int] = frozenset(),
    ) -> Callee:
        """A subgraph, prepared for inputs of these shapes and values. Unless `hot` it is never compiled."""
        inputs = self.runtime.subgraph(index).inputs
        if len(inputs) != len(shapes):
            raise ValidationError(f"subgraph {index} has {len(inputs)} inputs, not {len(shapes)}")
        known = tuple((x, value) for x, value in dict(zip(inputs, constants, strict=False)).items() if value)
        fed = tuple(dict(zip(inputs, shapes, strict=True)).items())
        key = self.key._replace(
            subgraph=index,
            shapes=fed,
            compiled=hot and self.key.compiled,
            constants=known,
            counters=counters,
            carry=None,
        )
        self.callees.append(
            self.runtime.prepare(key) if self.is_foreseen else self.runtime.graph_for_call(key, False)
        )
        return self.callees[-1]

    def precompute(
        self, derive: Callable[..., T], *operands: Operand | None, key: Hashable = None
    ) -> Callable[..., T]:
        """`derive`, a function of the operands' arrays, evaluated only once if they are all constant.

        That happens at the first run, so neither shape inference nor the compiled backend pays for it. Like
        operators share the result, whatever their shapes: if it depends on those, put them in `key`.
        """
        if not all(operand is None or operand.is_constant for operand in operands):
            return derive
        held: list[Any] = []  # the result, and the store's entry, which lasts while it is held

        def compute(arrays: Sequence[Array | None]) -> Constant:
            result = derive(*arrays)
            self.runtime.keep(result if isinstance(result, tuple | list) else [result], arrays)
            return Constant(lambda: result)

        def derived(*arrays: Array | None) -> T:
            if not held:
                layout = getattr(derive, "__code__", derive), key, self.identity(operands or self.inputs)
                entry = self.runtime.weights.get(layout, lambda: compute(arrays))
                held.extend([entry.get(), entry])
            return held[0]

        return derived

    def identity(self, operands: Sequence[Operand | None]) -> Hashable:
        """Equal for operators that do the same to these operands' constants, shapes apart."""
        operator = self.operator
        positions = {index: position for position, index in enumerate(operator.inputs)}
        indices = *operator.inputs, None, *operator.outputs, None, *operator.intermediates
        return (
            (self.name, operator.options_type, repr(operator.options), bytes(operator.custom_options)),
            tuple(index is not None and self.number_format(index) for index in indices),
            tuple(x and x.constant and (x.constant, x.shape, positions.get(x.index)) for x in operands),
        )

    def number_format(self, index: int) -> Hashable:
        """A tensor's type and quantisation, in terms that do not depend on its subgraph."""
        tensors = self.runtime.subgraph(self.key.subgraph).tensors
        if not 0 <= index < len(tensors):
            return None
        x, stored = self.tensor(index), tensors[index].quantization or ir.Quantization()
        details = dict(stored.details)
        for name in details.keys() & {"scales", "zero_points"}:  # those of blocks are tensors
            if 0 <= details[name] < len(tensors):
                held = tensors[details[name]]
                details[name] = held.buffer, held.type, held.shape, held.extra
        if x.quantization is None:
            return (
                x.type,
                tuple(stored.scale),
                tuple(stored.zero_point),
                stored.quantized_dimension,
                repr(details),
            )
        scale, zero_point, axis = x.quantization
        return x.type, scale.tobytes(), zero_point.tobytes(), axis, repr(details)

    def explain(self, error: TflError | MemoryError, inputs: Sequence[Operand | None] = ()) -> TflError:
        """The error again, naming this operator and its operands."""
        if isinstance(error, MemoryError):
            error = LimitError("the process ran out of memory")
        reason, _, details = str(error).partition("\n")
        shown = [(position, x) for position, x in enumerate(inputs) if x][:_SHOWN_OPERANDS]
        # An error from a called subgraph has listed the operands that matter already.
        lines = [details] if details else [f"  input {position}: {x.describe()}" for position, x in shown]
        explained = type(error)("\n".join([f"{self}: {reason}", *lines]))
        if error.operator is not None:
            return explained.at(**vars(error))
        tensor = self._first_named(reason) if error.tensor is None else error.tensor
        return explained.at(*self.place, tensor, "\n".join([reason, *lines]))

    def _first_named(self, reason: str) -> int | None:
        """Definitions raise plain messages, in which they name the tensor at fault first."""
        named = re.search(r"(?<!\S)#(\d+)", reason)
        exists = named and int(named[1]) < len(self.runtime.subgraph(self.key.subgraph).tensors)
        return int(named[1]) if named and exists else None


def decode_custom_options(operator: ir.Operator) -> Any:
    """The options as Python data if they are a flexbuffer, else their bytes."""
    from tflparse.formats.flexbuffer import decode_flexbuffer

    try:
        return decode_flexbuffer(operator.custom_options) if operator.custom_options else {}
    except ParseError:
        return bytes(operator.custom_options)


def _as_shape(shape: Sequence[int] | None) -> Shape | None:
    return None if shape is None else tuple(map(int, shape))
