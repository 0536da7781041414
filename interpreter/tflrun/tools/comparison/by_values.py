"""Pairs tensors by their values, where names and positions found no twin or a wrong one."""

import numpy as np

from tflrun.prepare import Array
from tflrun.tools.comparison.masks import without_huge
from tflrun.tools.comparison.pairs import difference
from tflrun.tools.comparison.side import CONVERSIONS, Side
from tflrun.tools.comparison.verdict import MARGIN_DB

_SAMPLE = 512
_MOST_CANDIDATES = 256  # the nearest in the order of running; bounds the search in deep graphs
_LIKE_DB = 10.0
_SURE_DB = 60.0  # the least that counts for a handful of values, which are often alike by chance


def twins_by_values(subject: Side, reference: Side, proposed: dict[int, int]) -> dict[int, int]:
    """Only those that differ from `proposed`. Values must outvote a proposal by a margin."""
    theirs = _samples(reference)
    by_size: dict[int, list[int]] = {}
    for twin in theirs:
        by_size.setdefault(reference.records[twin].value.size, []).append(twin)
    stacks = {size: np.stack([theirs[twin] for twin in twins]) for size, twins in by_size.items()}
    places = {twin: place / len(theirs) for place, twin in enumerate(theirs)}
    bids: list[tuple[float, float, int, int]] = []
    ours = _samples(subject)
    for place, (index, sample) in enumerate(ours.items()):
        size, least = subject.records[index].value.size, _LIKE_DB if sample.size >= 8 else _SURE_DB
        if index in proposed:
            twin = _before_conversions(reference, proposed[index])
            held = float(_snr(sample, theirs[twin])) if twin in theirs else _SURE_DB
            bids.append((-held - MARGIN_DB, -1.0, index, twin))
            least = max(least, held + MARGIN_DB)
        if size in by_size and least < _SURE_DB + MARGIN_DB and sample.min() < sample.max():
            distances = abs(np.array([places[twin] for twin in by_size[size]]) - place / len(ours))
            near = np.argsort(distances, kind="stable")[:_MOST_CANDIDATES]
            for at, snr in zip(near, _snr(sample, stacks[size][near]), strict=True):
                if snr >= least:
                    bids.append((-snr, distances[at], index, by_size[size][at]))
    settled, taken, changed = set(), set(), {}
    for _, distance, index, twin in sorted(bids):
        if index not in settled and twin not in taken:
            settled.add(index)
            taken.add(twin)
            if distance >= 0:
                changed[index] = twin

    def snr_of(index: int, twin: int | None) -> float:
        """Of all values, since a sample can miss the outliers."""
        got = subject.records[index]
        return -np.inf if twin is None else difference(got, reference.records[twin], True).snr_db

    return {
        index: twin
        for index, twin in changed.items()
        if snr_of(index, twin) >= max(_LIKE_DB, snr_of(index, proposed.get(index)) + MARGIN_DB)
    }


def _samples(side: Side) -> dict[int, Array]:
    """Conversions follow their operands."""
    return {
        index: without_huge(side.sample(index, _SAMPLE))
        for index, operator in side.live.items()
        if operator.name not in CONVERSIONS
        and side.records[index].value.size
        and side.records[index].value.dtype.kind not in "Oc"
    }


def _before_conversions(side: Side, index: int) -> int:
    while index in side.writers and side.writers[index].name in CONVERSIONS:
        index = side.writers[index].inputs[0]
    return index


def _snr(sample: Array, others: Array) -> Array:
    """Against the spread, since a like mean proves little. Among those equal but for rounding, none wins."""
    noise, signal = np.square(others - sample).mean(-1), others.var(-1)
    return np.asarray(np.minimum(10 * np.log10((signal + 1e-300) / (noise + signal * 1e-10 + 1e-300)), 90))
