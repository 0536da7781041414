"""Finds the tensors whose memory a right device has reused, or never written."""

import numpy as np

from tflparse.names import TensorId
from tflparse.references import callees
from tflrun.prepare import Array
from tflrun.tools.comparison.replay import Replay

_CHUNK = 8  # bytes; arenas align their tensors to a multiple
_VARIED = 5  # so many different bytes in a chunk do not recur by chance


def unread_results(replay: Replay) -> set[TensorId]:
    """LiteRT does not copy out of a loop or a branch what nothing reads."""
    results = {index for op in replay.graph.operators if callees(op) for index in op.outputs}
    return {(replay.reference.subgraph, x) for x in results.difference(replay.readers, replay.graph.outputs)}


def overwritten(replay: Replay) -> set[TensorId]:
    """The tensors that cannot be trusted: none, or all that differ short of outputs and state.

    The evidence is a tensor that holds bytes of a later one, which is not just a copy of it.
    """
    subgraph, graph = replay.reference.subgraph, replay.graph
    kept = {*graph.outputs, *replay.variables}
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
    return {(subgraph, index) for index in suspects} if evidence and 3 * evidence >= len(suspects) else set()


def _chunks(value: Array) -> dict[int, bytes]:
    """The varied ones, by their offsets. Of a large tensor a sample, which their content chooses."""
    data = np.frombuffer(value.tobytes(), np.uint8)
    rows = data[: data.size - data.size % _CHUNK].reshape(-1, _CHUNK)
    chosen = np.flatnonzero((np.arange(len(rows)) < 128) | (rows.sum(axis=1) % 32 == 1))
    varied = chosen[np.count_nonzero(np.diff(np.sort(rows[chosen])), axis=1) >= _VARIED - 1]
    return {_CHUNK * at: rows[at].tobytes() for at in varied.tolist()}
