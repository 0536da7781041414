"""Finds the tensors whose memory a right device has reused, or never written."""

from contextlib import suppress

import numpy as np

from tflparse import TflError
from tflparse.names import TensorId
from tflparse.references import callees
from tflrun.prepare import Array
from tflrun.tools.comparison.replay import Replay

_CHUNK = 8  # bytes; arenas align their tensors to a multiple
_VARIED = 5  # so many different bytes in a chunk do not recur by chance
_ROUNDING_DB = 40.0  # floats that keep this much are not another tensor's bytes


def unread_results(replay: Replay) -> set[TensorId]:
    """LiteRT does not copy out of a loop or a branch what nothing reads."""
    results = {index for op in replay.graph.operators if callees(op) for index in op.outputs}
    return {(replay.reference.subgraph, x) for x in results.difference(replay.readers, replay.graph.outputs)}


def overwritten(replay: Replay) -> set[TensorId]:
    """The tensors that cannot be trusted: none, or all that differ and need not be what the device computed.

    The evidence is a tensor that holds bytes of a later one, which is not just a copy of it.
    """
    subgraph, graph = replay.reference.subgraph, replay.graph
    kept = {*graph.outputs, *replay.variables, *_read_last(replay)}
    suspects = [index for at, index in replay.differing if at == subgraph and index not in kept]
    records = [x for x in replay.records.values() if x.origin == "operator" and x.value.dtype != object]
    # Where the dump lacks a tensor, a right device held ours.
    chunks = [_chunks(x.value if not (held := replay.held(x.tensor[1])) else held[-1].value) for x in records]
    holders: dict[bytes, tuple[int, int]] = {}
    for holder, each in enumerate(chunks):
        holders.update((chunk, (holder, at)) for at, chunk in each.items())
    written = {record.tensor[1]: position for position, record in enumerate(records)}

    def is_overwritten(index: int) -> bool:
        ours = replay.records[index].value.tobytes()
        readers = replay.readers.get(index, [])
        last_read = max((written.get(x, -1) for op in readers for x in op.outputs), default=-1)
        for at, chunk in _chunks(replay.held(index)[-1].value).items():
            holder, place = holders.get(chunk, (-1, 0))
            if holder > max(last_read, written.get(index, -1)) and chunk != ours[at : at + _CHUNK]:
                # One try decides, since each searches the whole tensor.
                return records[holder].value.tobytes()[place : place + _CHUNK] not in ours
        return False

    evidence = sum(is_overwritten(index) for index in suspects if replay.records[index].value.dtype != object)
    if not evidence or 3 * evidence < len(suspects):
        return set()
    return {(subgraph, index) for index in suspects} - _passed_on(replay)


def may_be_reused(replay: Replay) -> bool:
    """Whether the outputs agree, and nothing shows that the device computed with the tensors that differ."""
    subgraph, first = replay.reference.subgraph, replay.result.first
    outputs = {(subgraph, index) for index in replay.graph.outputs}
    if not first or outputs & replay.differing or not outputs & replay.dump.keys():
        return False
    steps = first.accumulated.max_steps
    if steps == 1 or (steps is None and first.own_snr_db > _ROUNDING_DB):
        return False
    with suppress(TflError):  # they may be no indices or sizes at all
        differing = {index for at, index in replay.differing if at == subgraph}
        is_telling = differing & _read_last(replay) or all(map(replay.whole, differing))
        is_contradicted = bool(replay.isolated.differing - replay.differing)
        return not _passed_on(replay) and (is_contradicted or not is_telling)
    return True


def shares_memory(replay: Replay) -> bool:
    """Whether two of the dump's tensors start alike, though they do not when we compute them."""
    dumped = [(x, held) for index, x in replay.records.items() for held in replay.held(index)[-1:]]
    # The first bytes of an output may all be saturated.
    sizes = {max(replay.records[index].value.nbytes, _CHUNK) for index in replay.graph.outputs}
    for size in sizes | {_CHUNK}:
        starts: dict[bytes, bytes] = {}
        for record, held in dumped:
            start, ours = (x.reshape(-1)[:size].tobytes()[:size] for x in (held.value, record.value))
            is_telling = record.origin == "operator" and len(start) == size and len(set(start)) > 1
            if is_telling and starts.setdefault(start, ours) != ours:
                return True
    return False


def _read_last(replay: Replay) -> set[int]:
    """Nothing can overwrite what the last operator reads, unless it works in place."""
    last = replay.graph.operators[-1]
    return {
        x for x in last.inputs if all(replay.held(y) and not _is_copy(replay, x, y) for y in last.outputs)
    }


def _passed_on(replay: Replay) -> set[TensorId]:
    """Tensors that differ just as their operator's inputs make them. Reused memory does not do that."""
    found = set()
    with suppress(TflError):
        subgraph, explained = replay.reference.subgraph, replay.differing - replay.isolated.differing
        for operator in replay.graph.operators:
            for index in (x for x in operator.outputs if (subgraph, x) in explained):
                is_varied = np.unique(replay.held(index)[-1].value).size >= _VARIED
                if is_varied and not any(_is_copy(replay, x, index) for x in operator.inputs):
                    found |= {(subgraph, x) for x in (index, *operator.inputs)}
    return found


def _is_copy(replay: Replay, one: int, other: int) -> bool:
    """Whether the two may lie in the same memory."""
    values = [held.value.tobytes() for index in (one, other) for held in replay.held(index)[-1:]]
    return len(values) == 2 and any(a[:_CHUNK] in b for a, b in (values, values[::-1]))


def _chunks(value: Array) -> dict[int, bytes]:
    """The varied ones, by their offsets. Of a large tensor a sample, which their content chooses."""
    data = np.frombuffer(value.tobytes(), np.uint8)
    rows = data[: data.size - data.size % _CHUNK].reshape(-1, _CHUNK)
    chosen = np.flatnonzero((np.arange(len(rows)) < 128) | (rows.sum(axis=1) % 32 == 1))
    varied = chosen[np.count_nonzero(np.diff(np.sort(rows[chosen])), axis=1) >= _VARIED - 1]
    return {_CHUNK * at: rows[at].tobytes() for at in varied.tolist()}
