"""Finds, for each tensor of a converted model, the tensor of the original that holds the same values."""

from collections import Counter

import numpy as np

from tflparse import ir
from tflrun.tools.comparison.side import CONVERSIONS, Side
from tflrun.tools.differences import shapes_fit

_ACTIVATIONS = frozenset({"RELU", "RELU6", "RELU_N1_TO_1", "TANH"})
_COMMUTATIVE = frozenset({"ADD", "MUL", "MAXIMUM", "MINIMUM"})
_MOST_CANDIDATES = 64  # bounds the search on graphs of thousands of like operators
WEIGHT_SAMPLE = 8192


class Pairing:
    """Walks the subject in order. A name counts where the graph allows it, since converters reuse names."""

    def __init__(self, subject: Side, reference: Side, given: dict[int, int]) -> None:
        self._subject, self._reference = subject, reference
        self.twins: dict[int, int] = {}  # the reference's tensor for each of the subject's that has one
        self._taken: set[int] = set()
        self._roots: dict[int, int] = {}  # of the reference's tensors, past QUANTIZE and DEQUANTIZE
        self._by_operands: dict[object, list[int]] = {}
        self._by_form: dict[object, list[int]] = {}
        counts = Counter(reference.records[index].name for index in reference.live)
        self._by_name = {
            name: index for index in reference.live if counts[name := reference.records[index].name] == 1
        }
        for index, operator in reference.live.items():
            operands = [self._root(operand) for operand in reference.activations(operator)]
            if operator.name in CONVERSIONS and operands:
                self._roots[index] = operands[0]
            self._by_operands.setdefault(_place(operator, index, operands), []).append(index)
            self._by_form.setdefault(_form(reference, index), []).append(index)

        for index, twin in given.items():
            if subject.records[index].value.size == reference.records[twin].value.size:
                self.twins[index] = twin
                self._taken.add(twin)
        for index, operator in subject.live.items():
            if index not in self.twins:
                self._visit(index, operator)

    def _root(self, index: int) -> int:
        return self._roots.get(index, index)

    def _fits(self, index: int, twin: int) -> bool:
        return shapes_fit(self._subject.records[index].value, self._reference.records[twin].value)

    def _pair(self, index: int, twin: int) -> None:
        if index not in self.twins and self._fits(index, twin):
            self.twins[index] = twin
            self._taken.add(twin)

    def _free(self, index: int, candidates: list[int]) -> list[int]:
        while candidates and candidates[0] in self._taken:
            del candidates[0]
        untaken = (twin for twin in candidates[:_MOST_CANDIDATES] if twin not in self._taken)
        return [twin for twin in untaken if self._fits(index, twin)]

    def _visit(self, index: int, operator: ir.Operator) -> None:
        operands = [self.twins.get(operand, -1) for operand in self._subject.activations(operator)]
        place = _place(operator, index, [self._root(operand) for operand in operands])
        candidates = self._free(index, self._by_operands.get(place, []))
        name = self._subject.records[index].name
        named = self._free(index, [self._by_name[name]] if name and name in self._by_name else [])
        if not candidates and operator.name in CONVERSIONS and operands and operands[0] != -1:
            self._pair(index, operands[0])  # the converter added it
        elif named and (not candidates or named[0] in candidates):
            self._pair(index, named[0])
        elif candidates := candidates or self._found_by_weights(index):
            twin = candidates[0]
            if len(candidates) > 1:
                twin = max(candidates, key=lambda twin: self._likeness(index, twin))
            if _fused(operator) != _fused(self._reference.writers[twin]):
                index, twin = _activated(self._subject, index), _activated(self._reference, twin)
            self._pair(index, twin)

    def _found_by_weights(self, index: int) -> list[int]:
        """Picks up the thread after operators that the converter replaced."""
        candidates = self._free(index, self._by_form.get(_form(self._subject, index), []))
        return [twin for twin in candidates if self._likeness(index, twin)[0] > 0.9]

    def _likeness(self, index: int, twin: int) -> tuple[float, bool]:
        """The cosine between two operators' weights, and whether their options are equal."""
        ours, theirs = self._subject.writers[index], self._reference.writers[twin]
        match = match_weights(self._subject, ours, self._reference, theirs)
        return (match[0] if match else 0.0), ours.options == theirs.options


def match_weights(
    subject: Side, ours: ir.Operator, reference: Side, theirs: ir.Operator
) -> tuple[float, float] | None:
    """The cosine between two operators' real weights, and how many times as large the subject's are."""
    if not (subject.constants(ours) and reference.constants(theirs)):
        return None
    first, second = subject.constants(ours)[0], reference.constants(theirs)[0]
    stored = subject.records[first].value, reference.records[second].value
    if stored[0].shape != stored[1].shape or any(array.dtype.kind in "Oc" for array in stored):
        return None
    with np.errstate(all="ignore"):
        x, y = subject.sample(first, WEIGHT_SAMPLE), reference.sample(second, WEIGHT_SAMPLE)
        cosine = np.vdot(x, y) / np.linalg.norm(x) / np.linalg.norm(y)
        return (float(cosine), float(np.vdot(x, y) / np.vdot(y, y))) if np.isfinite(cosine) else None


def _place(operator: ir.Operator, output: int, operands: list[int]) -> object:
    ordered = sorted(operands) if operator.name in _COMMUTATIVE else operands
    return operator.label, operator.outputs.index(output), tuple(ordered)


def _form(side: Side, index: int) -> object:
    return side.writers[index].label, side.records[index].value.size


def _fused(operator: ir.Operator) -> str:
    return str(operator.options.get("fused_activation_function") or "NONE")


def _activated(side: Side, index: int) -> int:
    """The tensor after an activation that stands alone here, and that the other model has fused."""
    readers = side.readers.get(index, [])
    if _fused(side.writers[index]) == "NONE" and len(readers) == 1 and readers[0].name in _ACTIVATIONS:
        return readers[0].outputs[0]
    return index
