"""One operator of a model while it is prepared, and the kernel that preparing yields."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tflparse import Limits, ir
from tflrun.prepare.form import Form
from tflrun.prepare.operand import Array, Operand, Shape
from tflrun.prepare.weights import WeightStore

if TYPE_CHECKING:
    from tflrun.prepare.registry import Definition
    from tflrun.prepare.state import State

T = TypeVar("T")
_LARGE_BYTES = 1 << 14


class Kernel(NamedTuple):
    """A prepared operator.

    `run` takes one array for each operand of the definition, None for an omitted one. It returns an array,
    or a sequence of arrays from `Op.results`. It may return a view of an operand, never writes to one
    unless that is a variable, and keeps nothing between calls, since threads share it.
    """

    run: Callable[..., Any]
    shapes: tuple[Shape | None, ...]  # None where only the data decides
    returns_sequence: bool
    form: Form | None = None  # from tflrun.forms, if the compiled backend may take the operator
    macs: int = 0  # multiply-accumulates, at matrix-product speed
    work: int = 0  # steps of about 10 ns, where they exceed one for each element read and written
    scratch_bytes: int = 0  # temporaries, where they exceed a few times the operands and outputs
    internals: Callable[..., dict[str, Array]] | None = None  # for traces: accumulator, multiplier, shift
    ignores_values: bool = False  # the result follows from shapes alone, so it folds
    initializes: bool = False  # it acts only once after a reset, so it runs ahead of the graph


class Subgraph(Protocol):
    """A subgraph that an operator calls."""

    @property
    def inputs(self) -> list[Operand]:
        """As declared."""

    @property
    def outputs(self) -> list[Operand]: ...

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        """Validate it for inputs of these shapes, and give the shapes of its outputs."""

    def __call__(self, *arrays: Array) -> list[Array]:
        """Run it on inputs of any shape, against the call's limits."""

    def repeat(
        self, condition: Subgraph, arrays: Sequence[Array], most: int
    ) -> tuple[list[Array], int, bool] | None:
        """Up to `most` compiled rounds of a loop with this body, which keeps shapes; None if not compiled.

        The condition holds for the arrays. Gives the values, the rounds taken, and whether it still holds.
        """


class Runtime(Protocol):
    """What the loaded model offers to its operators."""

    format: str  # "tflite" or "circle"
    target: str
    limits: Limits
    state: State
    weights: WeightStore

    def definition(self, name: str) -> Definition | None: ...

    def subgraph(self, index: int) -> Subgraph: ...

    def spend(self, work: int = 0, bytes: int = 0) -> None:
        """At run time, claim what only the data decides, before it is spent; raises LimitError."""

    def keep(self, owner: object, bytes: int) -> None:
        """Claim memory that outlasts an operator's run, for as long as `owner` lives."""

    def read_clock(self, start: bool = True) -> None:
        """Raise LimitError if the call has taken too long."""


class Op:
    """An operator's options, outputs and surroundings. Its inputs are the definition's other arguments."""

    def __init__(
        self,
        place: tuple[int, int],
        operator: ir.Operator,
        options: SimpleNamespace,
        outputs: list[Operand],
        tensor: Callable[[int], Operand],
        runtime: Runtime,
        memo: dict[Hashable, Any],
    ) -> None:
        self.place = place  # subgraph index, operator index
        self.operator = operator
        self.name = operator.label
        self.options = options  # the schema's names and defaults; a custom operator's flexbuffer map
        self.outputs = outputs
        self.tensor = tensor  # any tensor of the subgraph by index, as declared: intermediates, block scales
        self.runtime = runtime
        self.memo = memo  # outlives this preparation: shared by the plans for all input shapes

    @property
    def output(self) -> Operand:
        return self.outputs[0]

    def result(self, run: Callable[..., Any], shape: Sequence[int] | None, **facts: Any) -> Kernel:
        """The kernel of an operator with one output. `facts` are the optional fields of `Kernel`."""
        return Kernel(run, (_as_shape(shape),), False, **facts)

    def results(
        self, run: Callable[..., Any], shapes: Sequence[Sequence[int] | None], **facts: Any
    ) -> Kernel:
        return Kernel(run, tuple(map(_as_shape, shapes)), True, **facts)

    def precompute(
        self, derive: Callable[..., T], *operands: Operand | None, key: Hashable = None
    ) -> Callable[..., T]:
        """`derive`, a function of the operands' arrays, evaluated only once if they are all constant.

        That happens at the first run, so neither shape inference nor the compiled backend pays for it. Plans
        for other input shapes share the result: if it depends on those, put them in `key`.
        """
        if not all(operand is None or operand.is_constant for operand in operands):
            return derive
        constants = [operand and operand.constant for operand in operands]
        slot = (getattr(derive, "__code__", derive), *(operand and operand.index for operand in operands))
        held, cell = self.memo.get(slot, (None, []))
        if held != (constants, key):
            cell = []
            self.memo[slot] = (constants, key), cell

        def derived(*arrays: Array | None) -> T:
            if not cell:
                result = derive(*arrays)
                keep_new(self.runtime, result if isinstance(result, tuple | list) else [result], arrays)
                cell.append(result)
            return cell[0]

        return derived


def keep_new(runtime: Runtime, results: Sequence[object], operands: Sequence[Array | None]) -> None:
    """Claim the large arrays among the results, except those that are views of the operands."""
    for result in results:
        if not isinstance(result, np.ndarray) or result.nbytes < _LARGE_BYTES:
            continue
        if not any(x is not None and np.may_share_memory(result, x) for x in operands):
            runtime.keep(result, result.nbytes)


def _as_shape(shape: Sequence[int] | None) -> Shape | None:
    return None if shape is None else tuple(map(int, shape))
