"""Compares a model with what a device wrote of its tensors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tflparse import InputError, TflError
from tflparse.files import FilePath
from tflparse.listing import listed
from tflrun.tools.comparison.causes import Search
from tflrun.tools.comparison.explanation import Explained, explain, past_unmatched
from tflrun.tools.comparison.midstream import with_stated_state
from tflrun.tools.comparison.replay import Replay, in_shape
from tflrun.tools.comparison.result import Comparison
from tflrun.tools.comparison.reuse import may_be_reused, overwritten, shares_memory, unread_results
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.comparison.verdict import Tolerance, judge
from tflrun.tools.io.inputs.preparation import shaped
from tflrun.tools.io.ports import Ports
from tflrun.tools.io.traces.calls import Call
from tflrun.tools.io.traces.dumps import read_calls
from tflrun.tools.io.traces.printed_values import Held
from tflrun.tracing import Trace

_WHEN_TO_DUMP = "dump each tensor right after its operator, or have the runtime preserve all tensors"
_REUSED = "the device may have reused the memory of the tensors that differ before they were read"
_SEVERITY = "passed", "undecided", "failed"


def compare_with_dump(
    reference: Runner, other: Trace | FilePath, inputs: Sequence[Any], tolerance: Tolerance
) -> Comparison:
    calls = read_calls(other, reference.entry)
    if inputs and calls[1:]:
        raise InputError(
            f"the log holds {len(calls):,} calls that differ, and any may be the one for this input; "
            "cut it down to one call, or leave out the input if the log has each call's own"
        )
    given = (
        {
            index: Held(np.asarray(x, object if isinstance(x, bytes | str) else None))
            for index, x in reference.feed(inputs).items()
        }
        if inputs
        else None
    )
    found: list[tuple[Comparison, list[str], int]] = []
    for number, call in enumerate(calls, 1):
        feed = _feed_from(call, reference) if given is None else given
        replay = with_stated_state(Replay(reference, feed, call.tensors, tolerance))
        if unwritten := replay.differing & unread_results(replay):
            replay = replay.without(unwritten)
        if any(layer.operator_index is not None for layer in replay.result.layers):
            found.append((*_verdict(replay, call.earlier, given is not None), number))
        if number == len(calls) or (found and found[-1][0].outcome == "failed"):
            break
        # The next call may well start from the state that this one leaves.
        reference = reference.after({index: held.value for index, held in feed.items()}, 1)
    if not found:
        raise InputError("there is nothing to compare: no operator's output is on both sides")
    comparison, notes, number = max(reversed(found), key=lambda each: _SEVERITY.index(each[0].outcome))
    if calls[1:]:
        notes.insert(0, f"the log holds {len(calls):,} calls that differ, and this is call {number}")
    return comparison._replace(warnings=notes)


def _feed_from(call: Call, reference: Runner) -> dict[int, Held]:
    feed = {}
    for port in Ports(reference.entry, "input").all:
        values = call.tensors.get((reference.subgraph, port.index))
        if values and not port.tensor.is_variable:
            held, size = values[0], np.prod(port.shape)
            if held.may_be_cut and held.value.size < size and min(port.shape, default=0) >= 0:
                raise InputError(
                    f"the dump has only {held.value.size:,} of the {size:,} values of {port}; "
                    "give the input that the device had"
                )
            value = shaped(held.value, port) if held.value.ndim == 1 else held.value
            feed[port.index] = in_shape(held, value) or held
        elif not port.is_optional:
            raise InputError(f"the dump lacks {port}; give the input that the device had")
    return feed


def _verdict(plain: Replay, earlier: Mapping[int, Held], is_fed: bool) -> tuple[Comparison, list[str]]:
    """And what is to be said beside it."""
    notes, doubts, cause = [], [], None
    if lost := overwritten(plain) if plain.differing else set():
        plain = plain.without(lost)
        labels = listed([plain.reference.entry.names.label(tensor) for tensor in sorted(lost)])
        notes.append(
            f"not compared: {labels}, since later tensors have reused the device's memory; {_WHEN_TO_DUMP}"
        )
    explained = explain(plain, earlier)
    replay = explained.replay
    # What state may explain, a usual mistake may explain better.
    failed = replay if replay.differing or not explained.skips_layers else plain
    if failed.differing:
        cause = Search(plain, failed, lambda x: _reproduces(x, failed, earlier), is_fed).cause()
    if cause and failed is plain:
        replay, explained = plain, Explained(plain)
    notes += explained.notes
    if replay.differing and not cause:
        rest, sentence = past_unmatched(replay)
        if rest.aside and rest.replay.differing:
            replay = rest.replay
            notes.append(sentence)
        elif rest.aside:
            doubts.append(sentence)
        elif may_be_reused(plain) or may_be_reused(replay):
            doubts.append(f"the outputs agree, so {_REUSED}; {_WHEN_TO_DUMP}")
        elif replay.pinned and (lost or shares_memory(plain)):
            doubts.append(f"the state is taken from the dump, and {_REUSED}; {_WHEN_TO_DUMP}")
        elif lost and not is_fed and not plain.feed.keys() <= set(plain.graph.outputs):
            doubts.append(
                "the input in the dump may have been overwritten too; give the input that the device had"
            )
    comparison = _with_isolation(replay)
    if comparison.passed:
        doubts += explained.doubts
        if lost and not any(replay.held(index) for index in replay.graph.outputs):
            doubts.append(notes.pop(0))
        if replay.resized:
            doubts.append(
                f"{listed(replay.resized)} cannot be compared: the dump has another number of values"
            )
    else:
        notes += explained.doubts
    notes += _limits_of(replay, comparison, is_fed, has_cause=bool(cause or doubts))
    if partly := _share_seen(replay):
        comparison = comparison._replace(criterion=f"{comparison.criterion}, in {partly} that the dump has")
    if doubts:
        comparison = comparison._replace(passed=False, outcome="undecided", reasons=doubts, blame=None)
    return comparison._replace(cause=cause), notes


def _reproduces(candidate: Replay, failed: Replay, earlier: Mapping[int, Held]) -> bool:
    """Whether all agrees, and not because what differed was set aside."""
    replay = explain(candidate, earlier).replay
    return not replay.differing and failed.differing & candidate.dump.keys() <= replay.dump.keys()


def _with_isolation(replay: Replay) -> Comparison:
    """Also what each layer adds, given the device's own values, as long as the dump has enough of those."""
    own = {}
    with suppress(TflError):  # a wrong index or size, for example
        own = {
            (x.subgraph, x.index): x.accumulated for x in replay.isolated.result.layers if x.iteration is None
        }
    layers, is_cut = [], False
    for layer, pair in zip(replay.result.layers, replay.pairs, strict=True):
        is_isolated = layer.subgraph == replay.reference.subgraph and layer.operator_index is not None
        layers.append(
            layer._replace(isolated=own.get(pair.got.tensor) if is_isolated and not is_cut else None)
        )
        is_cut |= layer.differs and replay.seen(pair) < pair.want.value.size
    comparison = judge(layers, replay.result.unpaired, replay.tolerance)
    if is_cut and (first := comparison.first):
        blame = f"it keeps {first.accumulated.snr_db:.1f} dB, and is the first that differs"
        return comparison._replace(worst=first, blame=blame)
    return comparison


def _share_seen(replay: Replay) -> str | None:
    seen, total = sum(map(replay.seen, replay.pairs)), sum(pair.want.value.size for pair in replay.pairs)
    return f"the {seen:,} of {total:,} values" if seen < total else None


def _limits_of(replay: Replay, comparison: Comparison, is_fed: bool, has_cause: bool) -> list[str]:
    """What the dump did not show."""
    notes, label = [], replay.reference.entry.names.label
    if cut := [x for x in replay.pairs if replay.seen(x) < x.want.value.size]:
        counts = listed([f"{label(x.got.tensor)} ({replay.seen(x):,} of {x.want.value.size:,})" for x in cut])
        rest = "the rest may differ" if comparison.passed else "an earlier layer may differ in the rest"
        notes.append(f"only some values were compared of {counts}; {rest}")
    if rounded := [
        label(x.got.tensor) for x in replay.pairs if replay.dump[x.got.tensor][-1].slack is not None
    ]:
        notes.append(f"compared only to the digits that were printed: {listed(rounded)}")
    outputs = [(replay.reference.subgraph, info.index) for info in replay.reference.entry.outputs]
    if lacking := [label(x) for x in outputs if label(x) in comparison.unpaired]:
        notes.append(
            f"the model's output {listed(lacking)} was not compared: the dump lacks it, or cannot tell"
        )
    if (first := comparison.first) and first.operator_index is None and is_fed and not has_cause:
        notes.append(f"the device had another input than the one given: {first.label} differs")
    return notes
