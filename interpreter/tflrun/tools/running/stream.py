"""Runs a model on a long recording or a stack of rows, call by call."""

import os
from collections.abc import Container, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from tflparse import InputError
from tflparse.arguments import checked
from tflparse.names import printable
from tflrun.entry import EntryPoint
from tflrun.model import Model, Source, loaded
from tflrun.prepare import Array
from tflrun.tools.io.inputs.feeding import other_values
from tflrun.tools.io.inputs.matching import FileArgument
from tflrun.tools.io.inputs.preparation import Preparation, preparation_of
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.io.streams.feeds import Feed, required_fit
from tflrun.tools.io.streams.opening import Opener
from tflrun.tools.io.streams.placing import Given, parsed, placed
from tflrun.tools.running.findings import Wanted
from tflrun.tools.running.folder import folder_among, with_own_state
from tflrun.tools.running.front_end import FrontEnd
from tflrun.tools.running.rows import Calls, Row, Rows


@checked
def stream(
    model: Model | Source,
    *inputs: Any,
    hop: int | None = None,
    rate: int | None = None,
    front_end: Model | Source | None = None,
    top: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    seed: int | None = None,
    signature: str | None = None,
    member: str | None = None,
    **preparation: Any,
) -> Rows:
    """A row for each call. Like a loop of `invoke`, it goes on from the model's state, and changes it.

    inputs:    recordings, stacks of rows or arrays, by position or in one mapping by name. Each file of a
               folder is a stream of its own, from the initial state.
    hop:       the samples or rows from one window's start to the next; by default, a whole window.
    rate:      samples or rows a second. A recording is resampled to it.
    front_end: a model that takes the windows of the first input, and whose features fill that input.
    seed:      fill the remaining inputs at random.
    With `top`, `labels` or `threshold`, rows have the best classes. Other keywords are those of `read_input`.
    """
    for name, value in {"hop": hop, "rate": rate}.items():
        if value is not None and not 1 <= value < 2**63:
            raise InputError(f"{name} must be at least 1 and below 2**63, not {value}")
    models = [loaded(model, member), *([] if front_end is None else [loaded(front_end)])]
    given = parsed(inputs)
    if not given:
        raise InputError("a stream needs a recording or a stack of rows; give it with --input")
    folder = folder_among([source for _, source in given], labels)
    if folder:
        models = list(map(with_own_state, models))
    entry, front = models[0].entry(signature), None if front_end is None else FrontEnd(models[1])
    job = _Job(
        entry,
        Ports(entry, "input"),
        front,
        hop and int(hop),
        rate and int(rate),
        seed,
        preparation_of(preparation),
    )
    notes: list[str] = []
    if folder:

        def calls_of(file: FileArgument, notes: list[str]) -> Calls:
            return job.calls([(key, file if x is folder.source else x) for key, x in given], notes)

        calls = folder.calls(calls_of, models, notes)
    else:
        calls = job.calls(given, notes)
    return Rows(entry, calls, notes, Wanted(top, labels, threshold), folder and folder.files, is_timed=True)


class _Job(NamedTuple):
    entry: EntryPoint
    ports: Ports
    front_end: FrontEnd | None
    hop: int | None
    rate: int | None
    seed: int | None
    how: Preparation

    def calls(self, given: Sequence[tuple[Any, Given]], notes: list[str]) -> Calls:
        sources = placed(given, self.ports)
        try:
            held = other_values(self.entry, self.ports, (port.index for port in sources), self.seed)
        except InputError as error:
            raise InputError(
                f"{error}, or {self._carry_flags(sources)} for a state that is fed back"
            ) from None
        with Opener(self.how, self.rate, slides=bool(self.hop or self.front_end)) as opener:
            feeds = self._feeds(sources, opener, held, notes)
            notes += [feed.opening_note() for feed in feeds]
            direct = feeds[bool(self.front_end) :]
            invoke, quantize = self.entry.invoke, self.how.quantize
            for time, arguments in zip(direct[0].times(), _arguments(direct, held, self.ports), strict=False):
                yield Row(None, time, invoke(*arguments, quantize=quantize)), None
            notes += [note for feed in feeds for note in feed.closing_notes()]

    def _carry_flags(self, given: Container[Port]) -> str:
        """They name the pairs if each missing input is like one output alone, and no two like the same."""
        missing, outputs = [x for x in self.ports.required if x not in given], self.entry.outputs
        alike = [[y for y in outputs if (y.shape, y.dtype) == (x.shape, x.tensor.dtype)] for x in missing]
        pairs = {ys[0].name: x.name for x, ys in zip(missing, alike, strict=True) if len(ys) == 1}
        if len(pairs) < len(missing) or not all(chain(*pairs.items())):
            return "--carry IN=OUT"
        return " ".join(f"--carry {printable(x)}={printable(y)}" for y, x in pairs.items())

    def _feeds(
        self, sources: dict[Port, Given], opener: Opener, held: dict[int, Array], notes: list[str]
    ) -> list[Feed]:
        """The front end's comes first. A file with a single call's values, beside longer ones, is `held`."""
        feeds: list[Feed] = []
        quantize, hop, pending = self.how.quantize, self.hop, dict(sources)
        if self.front_end:
            port = next(iter(sources))
            samples = opener.steps(pending.pop(port), self.front_end.input)
            feeds += self.front_end.feeds(samples, port, hop, self.entry.runtime.state.has_lock, quantize)
            hop = None
        plain = []
        for port, source in pending.items():
            steps = opener.steps(source, port)
            plain.append(Feed(port, steps, required_fit(steps, port, hop), quantize))
        moving = [feed for feed in plain if not feed.is_single()] or ([] if feeds else plain[:1])
        for feed in plain:
            if feed not in moving:
                held[feed.port.index] = feed.first()
                notes.append(feed.opening_note("the same in every call"))
            elif hop and feed.fit.size == moving[0].fit.size:
                feed.hop = hop
        return feeds + moving


def _arguments(feeds: Sequence[Feed], held: dict[int, Array], ports: Ports) -> Iterator[tuple[Any, ...]]:
    """Those of `invoke`, for each call."""
    if len(ports.all) == 1:
        return zip(feeds[0])
    return ((held | named,) for named in _in_step(feeds))


def _in_step(feeds: Sequence[Feed]) -> Iterator[dict[int, Array]]:
    for count, values in enumerate(zip_longest(*feeds)):
        named = {feed.port.index: x for feed, x in zip(feeds, values, strict=True) if x is not None}
        if len(named) < len(feeds):
            sources = {feed.port.index in named: feed.steps.source for feed in feeds}
            raise InputError(f"{sources[False]} ends after {count:,} calls, and {sources[True]} goes on")
        yield named
