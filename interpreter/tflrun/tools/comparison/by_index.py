"""Pairs a trace with other values of the same graph's tensors."""

from collections.abc import Iterator

from tflparse import InputError
from tflparse.names import TensorId
from tflrun.prepare import Array
from tflrun.tools.comparison.pairs import Pair
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.differences import measure
from tflrun.tools.io.traces.dumps import Dump, shaped_like
from tflrun.tracing import Record, Trace


def pair_by_index(reference: Runner, trace: Trace, dump: Dump) -> tuple[list[Pair], list[str]]:
    histories: dict[TensorId, list[Record]] = {}
    for record in trace.records:
        is_input = record.origin == "input" and record.tensor[0] == reference.subgraph
        if (is_input or record.origin == "operator") and record.is_data:
            histories.setdefault(record.tensor, []).append(record)
    pairs: dict[int, Pair] = {}
    unpaired = []
    for tensor, history in histories.items():
        label = reference.entry.names.label(tensor)
        pair = None
        values = dump.get(tensor, [])
        # Once the sides have parted, a shape that the data decides may differ too.
        is_resized = values and values[-1].size != history[-1].value.size
        if not (is_resized and any(map(_differs, pairs.values()))):
            for pair in _rounds(history, values, label):
                if pair.iteration is not None and _differs(pair):
                    break  # the first iteration that differs stands for all
        if pair:
            pairs[id(pair.want)] = pair
        elif history[0].operator:
            unpaired.append(label)
    return [pairs[id(record)] for record in trace.records if id(record) in pairs], unpaired


def _differs(pair: Pair) -> bool:
    return measure(pair.got.value, pair.want.value).differing > 0


def _rounds(history: list[Record], values: list[Array], label: str) -> Iterator[Pair]:
    # A lone value of a tensor that had several is what was left in memory: the last.
    start = len(history) - 1 if len(values) == 1 else 0
    values = values[-1:] if len(history) == 1 else values
    for iteration, (want, value) in enumerate(zip(history[start:], values, strict=False), start):
        if value.dtype != want.value.dtype:
            raise InputError(
                f"tensor {label} is {want.value.dtype} in the model, but {value.dtype} in the dump"
            )
        got = want._replace(value=shaped_like(value, want.value.shape, label))
        yield Pair(got, want, "index", iteration if len(history) > 1 else None)
