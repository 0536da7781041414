"""`tflrun MODEL` for a stream or a folder, which give a row for each call or file."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext
from typing import Any

from tflparse import InputError
from tflparse.extras import require
from tflparse.files import atomic_write, replaced_file
from tflrun import load_model
from tflrun.cli import inputs, options
from tflrun.cli.output import json_text, print_json, print_lines, print_now
from tflrun.cli.progress import shows_progress
from tflrun.cli.run_words import class_lines, class_name, in_words, title
from tflrun.tools.io.overwriting import EVERY_FILE, Use, refuse_losses
from tflrun.tools.running.folder import run_folder
from tflrun.tools.running.outputs import array_keys, check_destination, in_one_line
from tflrun.tools.running.row_checks import RowChecks
from tflrun.tools.running.row_files import own_fields, write_arrays, write_csv
from tflrun.tools.running.rows import Row, Rows
from tflrun.tools.running.stream import stream


def run(args: argparse.Namespace) -> int:
    if args.draw:
        args.usage_error("--draw takes one picture, not a stream or a folder")
    suffix = _checked_suffix(args)
    with ExitStack() as stack:
        started = stack.enter_context(closing(_start(args)))
        if suffix == ".npy":
            check_destination(args.output, started.ports.all)
        checks = RowChecks(started.ports, args.expect, args.atol, args.rtol) if args.expect else None
        course = _Course(started, checks, args, stack)
        rows = course.follow(checks.watch(started) if checks else started)
        if args.output:
            _save(args.output, suffix, rows, course)
        elif args.json:
            course.show(_json_lines(rows, course))
        else:
            keys = array_keys(started.ports.all)
            course.show(line for row in rows if not checks for line in _lines(row, keys))
    if args.json and args.output:
        print_json(course.outcome())
    elif checks and not args.json:
        for port in started.ports.all:
            tally = checks.tallies.get(port)
            print_lines(f"{title(port)}: {in_words(tally, tally.max_error if tally else 0)}")
    if course.problems:
        inputs.note(f"{course.problems:,} of {len(started.files or ()):,} files could not be run")
    return int(not course.has_passed)


def _checked_suffix(args: argparse.Namespace) -> str | None:
    """Unlike one call's outputs, rows never stand in for an input, so they may not replace one."""
    if not args.output:
        return None
    read = [Use("an input (--input)", text, EVERY_FILE) for text in args.input]
    refuse_losses([*read, args.output.use])
    suffix = os.path.splitext(args.output)[1].lower()
    if suffix not in (".csv", ".json", ".npy", ".npz", ""):
        raise InputError(f"{args.output}: rows are saved as .csv, .json, .npy or .npz")
    return suffix or ".csv"


def _start(args: argparse.Namespace) -> Rows:
    loading = options.load_options(args)
    model = load_model(args.model, **loading)
    keywords = {name: getattr(args, name) for name in ("top", "labels", "threshold", "signature")}
    keywords |= inputs.preparation(args)._asdict() | {"seed": args.seed if args.random else None}
    if not args.stream:
        return run_folder(model, *args.input, **keywords)
    loading.pop("carry", None)
    front_end = args.front_end and load_model(args.front_end, **loading)
    return stream(model, *args.input, hop=args.hop, rate=args.rate, front_end=front_end, **keywords)


class _Course:
    """Counts the rows, and tells on stderr how the run goes."""

    def __init__(
        self, run: Rows, checks: RowChecks | None, args: argparse.Namespace, stack: ExitStack
    ) -> None:
        self.run, self._checks = run, checks
        self.count = self.problems = 0
        self._lists_problems = bool(args.output or args.json or checks)
        self._bar: Any = None
        self._aside: Callable[[], Any] = nullcontext
        rows_show_progress = not run.files and not args.output and not checks
        if args.progress or (not rows_show_progress and shows_progress(args)):
            total, unit = (len(run.files), " files") if run.files else (None, " calls")
            tqdm = require("tqdm", extra="eval").tqdm
            self._bar = stack.enter_context(tqdm(total=total, unit=unit, leave=False))
            self._aside = tqdm.external_write_mode

    def follow(self, rows: Iterable[Row]) -> Iterator[Row]:
        notes, file = self.run.notes, None
        for row in rows:
            self.count += 1
            if row.problem is not None:
                self.problems += 1
                notes += [f"{row.file}: {row.problem}"] * self._lists_problems
            if notes:
                self._tell()
            if self._bar is not None and (row.file is None or row.file != file):
                self._bar.update()
            file = row.file
            yield row
        self._tell()

    def _tell(self) -> None:
        with self._aside():
            for note in self.run.notes:
                inputs.note(note)
        self.run.notes.clear()

    def show(self, lines: Iterable[str]) -> None:
        for line in lines:
            with self._aside():
                print_now(line)

    @property
    def has_passed(self) -> bool:
        tallies = self._checks.tallies.values() if self._checks else ()
        return not self.problems and not any(tally.outside for tally in tallies)

    def outcome(self) -> dict[str, Any]:
        """What the JSON has beside the rows."""
        outcome: dict[str, Any] = {"count": self.count, "problems": self.problems}
        if self._checks:
            keys = array_keys(self.run.ports.all)
            expect = {keys[port.position]: tally for port, tally in self._checks.tallies.items()}
            outcome |= {"expect": expect, "passed": self.has_passed}
        return outcome


def _save(path: str, suffix: str | None, rows: Iterable[Row], course: _Course) -> None:
    with atomic_write(path) as file:
        if suffix == ".csv":
            write_csv(file, course.run, rows)
        elif suffix == ".json":
            file.writelines(f"{line}\n".encode() for line in _json_lines(rows, course))
        else:
            target = replaced_file(path)
            write_arrays(file, course.run, rows, target and os.path.dirname(target), suffix == ".npz")


def _json_lines(rows: Iterable[Row], course: _Course) -> Iterator[str]:
    """One document, with a line for each row. Commas lead, so that no line waits for the next row."""
    fields, keys, opening = own_fields(course.run), array_keys(course.run.ports.all), '{"rows": ['
    for row in rows:
        described = {field: getattr(row, field) for field in fields}
        if row.detections is not None:
            described["detections"] = row.detections
        elif row.top:
            described["top"] = row.top
        elif row.outputs is not None:
            described["outputs"] = dict(zip(keys, row.outputs, strict=True))
        yield opening + json_text(described)
        opening = ", "
    yield "], " + json_text(course.outcome()).removeprefix("{")


def _lines(row: Row, keys: list[str]) -> list[str]:
    """A call in which nothing reaches the threshold has none."""
    if row.problem is not None:
        found = [f"error: {row.problem}"]
    elif row.detections is not None:
        found = class_lines(row.detections)
    elif row.top:
        found = [
            f"{key}: " * (len(keys) > 1)
            + f"row {number}: " * (len(rankings) > 1)
            + ", ".join(f"{class_name(item)} {item.score:.4f}" for item in best)
            for key, rankings in row.top.items()
            for number, best in enumerate(rankings)
            if best
        ]
    else:
        named = zip(keys, row.outputs or (), strict=True)
        found = ["  ".join(f"{key} " * (len(keys) > 1) + in_one_line(array) for key, array in named)]
    heading = "" if row.file is None else f"{row.file}  "
    if row.time is None:
        found = found or ["nothing reaches the threshold"]
    else:
        heading += f"{row.time:9}  " if isinstance(row.time, int) else f"{row.time:9.3f} s  "
    return [heading + text for text in found]
