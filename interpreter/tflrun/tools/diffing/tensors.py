"""The changes between tensors that stand for each other."""

from collections.abc import Iterator

from tflrun.tools.diffing.changes import Change, Place, Subject
from tflrun.tools.diffing.facts import companions
from tflrun.tools.diffing.flow import Flow
from tflrun.tools.diffing.matching import is_redirected, paired_by
from tflrun.tools.diffing.sides import Sides

_WIDEST_SUBJECT = 100  # of the name of the tensor that a line is about


class TensorDiff:
    """A constant may be in several pairs, since it makes no difference whether its readers share it."""

    def __init__(self, sides: Sides, first: Flow, second: Flow) -> None:
        self._sides, self._first, self._second = sides, first, second
        self.compared: set[tuple[int, int]] = set()

    def subject(self, one: int, other: int) -> Subject:
        first, second = self._first, self._second
        is_moved = (first.number, one) != (second.number, other)
        title = (
            f"tensor {first.tensor_title(one, _WIDEST_SUBJECT)}"
            + f" (B: #{second.numbered(other)})" * is_moved
        )
        places = Place(first.number, tensor=one), Place(second.number, tensor=other)
        return Subject(title, first.name(one), *places)

    def are_comparable(self, one: int | None, other: int | None) -> bool:
        """Both exist, or neither does and the indices are equal."""
        if one is None or other is None:
            return False
        exists = self._first.has(one)
        return exists == self._second.has(other) and (exists or one == other)

    def is_exchange(self, one: int, other: int) -> bool:
        """Whether a constant was not edited, but exchanged for another that both models have."""
        first, second = self._first, self._second
        if first.has(one) and is_redirected(first.identities, second.identities, one, other):
            return True
        is_namesake = first.name(one) == second.name(other) and (first.name(one) or one == other)
        return not is_namesake and self._sides.is_exchange(first.key(one), second.key(other))

    def changes(self, one: int, other: int) -> Iterator[Change]:
        """Of comparable tensors, once for each pair, and of the tensors that hold their scales."""
        pending = [(one, other)]
        while pending:
            if (pair := pending.pop()) in self.compared or not self._first.has(pair[0]):
                continue
            self.compared.add(pair)
            yield from self._own_changes(*pair)
            first = companions(self._first.graph.tensors[pair[0]])
            second = companions(self._second.graph.tensors[pair[1]])
            for name, (a, b) in ((name, (first[name], second[name])) for name in first if name in second):
                if self.are_comparable(a, b):
                    pending.append((a, b))
                else:
                    text = f"{name} {self._first.tensor_title(a)} -> {self._second.tensor_title(b)}"
                    yield self.subject(*pair).change("quantization", {name: (a, b)}, text)

    def of_unused(self) -> Iterator[Change]:
        """Those that both graphs have. One that has come or gone is no change, as edits leave them behind."""
        first, second = self._first, self._second
        left = [sorted(flow.unused) for flow in (first, second)]
        paired_by(left, first.identities.__getitem__, second.identities.__getitem__)
        for pair in *paired_by(left, first.key, second.key), *paired_by(left, first.name, second.name):
            yield from self.changes(*pair)

    def _own_changes(self, one: int, other: int) -> Iterator[Change]:
        first, second = self._first, self._second
        names = first.name(one), second.name(other)
        if names[0] != names[1]:
            yield self.subject(one, other).change("name", {"name": names}, f"renamed {names[1]!r}")
        if first.key(one) != second.key(other):
            subject = self.subject(one, other)
            yield from subject.changes(first.tensors[one].facts, second.tensors[other].facts)
            if found := self._sides.weight_change(
                Place(first.number, None, one), Place(second.number, None, other)
            ):
                yield subject.change("weights", *found)
