"""What a comparison found."""

from collections.abc import Sequence
from typing import NamedTuple

from tflrun.tools.attributes import WithAttributes
from tflrun.tools.differences import Difference


class Layer(NamedTuple):
    """A tensor of the side under test, against its twin in the reference."""

    subgraph: int
    index: int  # type: ignore[assignment]
    name: str
    operator: str  # "input" for the model's inputs
    operator_index: int | None
    iteration: int | None  # in a loop: the first past the tolerance or that differs, or else the last
    reference_index: int
    paired_by: str  # "index", "name", "structure" or "values"
    accumulated: Difference  # each side ran on its own
    isolated: Difference | None  # the reference's layer was fed the other side's inputs
    fault: str | None  # a scale that the rest of the model contradicts
    differs: bool = False  # past the tolerance

    @property
    def label(self) -> str:
        """The tensor, as the command line takes it."""
        return f"#{self.subgraph}:{self.index}" if self.subgraph else f"#{self.index}"

    @property
    def step(self) -> str:
        return self.operator if self.operator_index is None else f"{self.operator_index} {self.operator}"

    @property
    def own_snr_db(self) -> float:
        """A layer is at fault only as far as both measures agree: a dump may misreport what it read."""
        return max(self.accumulated.snr_db, (self.isolated or self.accumulated).snr_db)

    def __str__(self) -> str:
        operator = self.operator
        if self.operator_index is not None:
            operator = f"operator {self.operator_index} ({operator})"
        iteration = "" if self.iteration is None else f", iteration {self.iteration}"
        return f"{operator}, tensor {self.label} {self.name!r}{iteration}"


class Output(NamedTuple):
    """An output of either side. Without a twin it has one index, and no difference."""

    name: str
    index: int | None  # type: ignore[assignment]
    reference_index: int | None
    difference: Difference | None
    differs: bool = False
    subgraphs: tuple[int, int] = 0, 0  # in which `index` and `reference_index` count

    @property
    def indices(self) -> tuple[int, int]:
        """Of an output that has a twin."""
        assert self.index is not None and self.reference_index is not None
        return self.index, self.reference_index


class _Summary(NamedTuple):
    passed: bool
    criterion: str
    first: Layer | None  # the first that is past the tolerance
    worst: Layer | None  # the one to blame, or else the one that adds most error; None if the sides are equal
    layers: list[Layer]  # in the order that they ran
    unpaired: list[str]  # tensors of the side under test that have no twin, or that a dump lacks


class Comparison(WithAttributes, _Summary):
    """Unpacks into six fields, as programs count on. The others are attributes."""

    outcome: str = "passed"  # or "failed"; or "undecided", if the evidence allows neither
    reasons: Sequence[str] = ()  # why it did not pass
    blame: str | None = None  # the worst layer's figure, and why it is the worst
    cause: str | None = None  # the usual mistake that would explain a dump
    outputs: Sequence[Output] = ()
    warnings: Sequence[str] = ()
