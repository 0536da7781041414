"""Tries the usual causes of a dump that differs, and names one only if it reproduces the dump."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from tflparse import TflError
from tflrun.model import load_model
from tflrun.prepare import Array
from tflrun.targets import TARGETS
from tflrun.tools.comparison.mistakes import channels_last, is_bytes, is_wide, mistakes_for, other_sign
from tflrun.tools.comparison.replay import Replay, in_shape
from tflrun.tools.comparison.rescaling import Rescaler, Scaling
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.differences import real_values
from tflrun.tools.io.traces.printed_values import Held

_MOST_INPUTS = 3  # that are tried, since each costs some dozens of runs
_CLOSE_DB = 25.0  # at the first layer that differs: worth trying with the other targets' rounding
_TELLING_VALUES = 3  # fewer, such as the scores of two classes, could be reproduced by chance,
_FITTING_VALUES = 8  # and fewer than these by a fit
_SATURATED = 1e-3  # floats this near to 0 or 1
_SCALE_ADVICE = "check the mean and std of its preprocessing, and the scale that it quantises with"


class Search:
    """`failed` has the state that the dump tells, and `reproduces` judges a variant of `plain`."""

    def __init__(
        self, plain: Replay, failed: Replay, reproduces: Callable[[Replay], bool], is_fed: bool
    ) -> None:
        self._plain, self._failed, self._check = plain, failed, reproduces
        self._is_fed = is_fed  # by the user, and not from the dump

    def cause(self) -> str | None:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return next(self._causes(), None)

    def _causes(self) -> Iterator[str]:
        if targets := self._targets_for(self._plain):
            yield f"The device computes as another target does, which reproduces the dump: {targets}."
        if self._telling_values() >= _TELLING_VALUES:
            for what, advice, replay in chain(self._of_the_dump(), self._of_the_inputs()):
                yield from self._named(what, advice, replay)

    def _named(self, what: str, advice: str, replay: Replay) -> Iterator[str]:
        if self._reproduces(replay):
            yield f"{what}, which reproduces the dump: {advice}."
        elif _is_close(replay) and (targets := self._targets_for(replay)):
            yield f"{what}, which reproduces the dump on another target: {advice}; and {targets}."

    def _reproduces(self, replay: Replay) -> bool:
        with suppress(TflError):
            return self._check(replay)
        return False

    @cached_property
    def _other_targets(self) -> dict[str, Runner]:
        ours, runners = self._plain.reference, {}
        model = ours.model
        signature = None if ours.entry is model else ours.entry.signature.key
        is_quantized = any(x.quantization and x.quantization.scale for x in self._plain.graph.tensors)
        for target in TARGETS if is_quantized or model.ir.subgraphs[1:] else ():
            if target != model.options["target"]:
                with suppress(TflError):
                    options: dict[str, Any] = {**model.options, "target": target, "backend": "numpy"}
                    other = load_model(model.ir, **options)
                    other.state = ours.start
                    runners[target] = Runner(other, signature)
        return runners

    def _targets_for(self, replay: Replay) -> str | None:
        others = self._other_targets.items()
        fitting = [name for name, runner in others if self._reproduces(replace(replay, reference=runner))]
        return "compare with " + " or ".join(f"--target {name}" for name in fitting) if fitting else None

    def _telling_values(self, index: int | None = None) -> int:
        """How many different values of the dump are neither ours nor saturated."""
        count = 0
        for pair in self._failed.pairs:
            got, want = pair.got.value, pair.want.value
            if got.dtype.kind in "iuf" and index in (None, pair.got.tensor[1]):
                count += np.unique(_unsaturated(got[got != want][:4096])).size
        return count

    def _of_the_dump(self) -> Iterator[tuple[str, str, Replay]]:
        """The device computed rightly, and holds or wrote its tensors in another form."""
        plain = self._plain
        ours = {record.tensor: record.value for record in plain.trace.records}
        forms: list[tuple[str, str, Callable[[Array], bool], Callable[[Array], Array]]] = [
            ("have the other byte order", "write them as little-endian", is_wide, lambda x: x.byteswap()),
            ("have an offset of 128", "write int8 and uint8 each as it is", is_bytes, other_sign),
            (
                "are laid out as NCHW",
                "write them as NHWC, channels last",
                lambda x: x.ndim == 4,
                channels_last,
            ),
        ]
        for what, advice, applies, undo in forms:
            dump = dict(plain.dump)
            for tensor in (x for x in plain.dump if x in ours and applies(ours[x])):
                values = (in_shape(held, ours[tensor]) or held for held in dump[tensor])
                dump[tensor] = [_undone(held, undo) if applies(held.value) else held for held in values]
            if any(dump[tensor] is not values for tensor, values in plain.dump.items()):
                undone = replace(plain, dump=dump)
                feed = {
                    index: (not self._is_fed and undone.whole(index)) or x for index, x in plain.feed.items()
                }
                yield f"The dump's tensors {what}", advice, replace(undone, feed=feed)

    def _of_the_inputs(self) -> Iterator[tuple[str, str, Replay]]:
        failed, subgraph = self._failed, self._plain.reference.subgraph
        differing = [x.index for x in failed.result.layers if x.differs and x.subgraph == subgraph]
        suspects = []
        for index in failed.feed:
            results = [x for operator in failed.readers.get(index, []) for x in operator.outputs]
            near = {index} | failed.reach(results)
            suspects += [(index, x) for x in differing if x in near][:1]
        for index, witness in suspects[:_MOST_INPUTS]:
            ours = failed.records[index]
            name = f"The device's input {ours.name!r}" if len(failed.feed) > 1 else "The device's input"
            # An input that agrees may have been dumped before it was spoilt.
            ignored = [] if witness == index else [(subgraph, index)]
            name += ", as its first layer read it," * bool(ignored and failed.held(index))
            tried = {ours.value.tobytes()}
            for what, advice, value in self._inputs_instead(index, witness):
                probe = self._probe(index, value, witness)
                if value.tobytes() not in tried and _is_close(probe) and self._tells(index, value, witness):
                    # Swapped bytes give NaN and overflow, and runtimes differ in what they make of those.
                    is_last = witness == index and not np.isfinite(value**2).all()
                    replay = probe if is_last else replace(self._plain, feed=probe.feed)
                    yield f"{name} {what}", advice, replay.without(ignored)
                tried.add(value.tobytes())

    def _inputs_instead(self, index: int, witness: int) -> Iterator[tuple[str, str, Array]]:
        ours = self._failed.records[index]
        for mistake in mistakes_for(ours.value) if ours.value.size else ():
            yield mistake.what, mistake.advice, mistake.change(ours.value)
        for scaling in self._scalings(index, witness):
            yield f"has another scale: it is the one given here {scaling}", _SCALE_ADVICE, scaling.value

    def _scalings(self, index: int, witness: int) -> Iterator[Scaling]:
        failed, ours = self._failed, self._failed.records[index]
        is_real = ours.value.dtype.kind == "f" or (ours.quantization and ours.quantization.scale.size == 1)
        if not (is_real and ours.value.size and np.isfinite(ours.value).all()):
            return
        rescaler, held = Rescaler(ours, np.asarray(failed.feed[index].value)), failed.whole(index)
        yield from rescaler.usual()
        if witness == index and held:
            yield from rescaler.between(held)
        elif (witness == index or not failed.held(index)) and self._telling_values(
            witness
        ) >= _FITTING_VALUES:
            with suppress(TflError, np.linalg.LinAlgError):
                yield from rescaler.fitted(lambda value: self._error(index, value, witness))

    def _probe(self, index: int, value: Array, witness: int) -> Replay:
        """A run with another input, as far as the first tensor that would show it."""
        failed, key = self._failed, (self._failed.reference.subgraph, witness)
        feed = {**failed.feed, index: Held(value)}
        return replace(failed, feed=feed, dump={key: failed.dump[key]}, stop_at=witness)

    def _tells(self, index: int, value: Array, witness: int) -> bool:
        """A network gives one answer to all inputs far out of range, so also to this one backwards."""
        with suppress(TflError):
            return bool(self._probe(index, np.flip(value), witness).differing)
        return True

    def _error(self, index: int, value: Array, witness: int) -> Array:
        ours, theirs = (
            self._probe(index, value, witness).records[witness],
            self._failed.held(witness)[-1].value,
        )
        got, want = (real_values(x, ours.quantization) for x in (theirs, ours.value))
        return np.asarray(want.reshape(-1)[: got.size] - got.reshape(-1))


def _unsaturated(values: Array) -> Array:
    """Any wild input drives a softmax or a tanh to the same few values."""
    if values.dtype.kind == "f":
        sizes = np.nan_to_num(abs(values), posinf=0)
        return values[(sizes > _SATURATED * min(sizes.max(initial=0), 1)) & (abs(sizes - 1) > _SATURATED)]
    return values[(np.iinfo(values.dtype).min < values) & (values < np.iinfo(values.dtype).max)]


def _is_close(replay: Replay) -> bool:
    """Whether the first difference, if any, may be one of rounding."""
    with suppress(TflError):
        first = replay.result.first
        return not first or (first.operator_index is not None and first.accumulated.snr_db > _CLOSE_DB)
    return False


def _undone(held: Held, undo: Callable[[Array], Array]) -> Held:
    is_moved = held.slack is not None and undo is channels_last
    return held._replace(value=undo(held.value), slack=undo(held.slack) if is_moved else held.slack)  # type: ignore[arg-type]
