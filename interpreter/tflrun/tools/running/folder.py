"""Runs a model on every file of a folder."""

import copy
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tflparse import InputError, TflError
from tflparse.arguments import checked
from tflparse.extras import MissingExtra
from tflparse.names import printable
from tflrun.model import Model, Source, loaded
from tflrun.tools.io.folders import is_folder_of_files, sample_files
from tflrun.tools.io.inputs.feeding import other_values, reading_notes, values_of
from tflrun.tools.io.inputs.matching import FileArgument, match_files
from tflrun.tools.io.inputs.preparation import preparation_of
from tflrun.tools.io.ports import Ports
from tflrun.tools.running.findings import Wanted, picture_among
from tflrun.tools.running.rows import Calls, Row, Rows


@checked
def run_folder(
    model: Model | Source,
    *inputs: str | os.PathLike[str],
    top: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    seed: int | None = None,
    signature: str | None = None,
    member: str | None = None,
    **preparation: Any,
) -> Rows:
    """A row for each file in a folder and below, each from the initial state. The model is left as it is.

    inputs: the folder, and a file for each other input; in order, or as "NAME=PATH".
    seed:   fill the remaining inputs at random.
    A classifier's rows have its best classes, and a detector's its detections, as `top`, `labels` and
    `threshold` say. Other keywords are those of `read_input`.
    """
    how, own = preparation_of(preparation), with_own_state(loaded(model, member))
    entry = own.entry(signature)
    ports = Ports(entry, "input")
    sources = [FileArgument.parse(os.fspath(path)) for path in inputs]
    if not (folder := folder_among(sources, labels)):
        raise InputError(f"there is no folder of files among {[source.path for source in sources]}")

    def call(file: FileArgument, notes: list[str]) -> Calls:
        files = match_files([file if x is folder.source else x for x in sources], ports, how)
        values = values_of(files, how)
        values |= other_values(entry, ports, values, seed)
        outputs = entry.invoke(values, quantize=how.quantize)
        notes += reading_notes(files, how)
        yield Row(outputs=outputs), picture_among(files)

    notes: list[str] = []
    return Rows(entry, folder.calls(call, [own], notes), notes, Wanted(top, labels, threshold), folder.files)


def with_own_state(model: Model) -> Model:
    return copy.copy(model) if model.runtime.state.has_lock else model


class Folder(NamedTuple):
    source: FileArgument
    files: list[str]  # paths within it

    def calls(
        self, run: Callable[[FileArgument, list[str]], Calls], models: Sequence[Model], notes: list[str]
    ) -> Calls:
        """What `run` gives for each file. Of notes that differ only in file and numbers, one is kept."""
        told = set()

        def tell(said: list[str], path: str) -> None:
            for note in said:
                if (gist := re.sub(r"[\d,.]", "", note.replace(path, ""))) not in told:
                    told.add(gist)
                    notes.append(note)
            said.clear()

        for name in self.files:
            path = os.path.join(self.source.path, name)
            said: list[str] = []
            for model in models:
                if model.runtime.state.has_lock:
                    model.reset()
            try:
                if not os.path.isfile(path):  # a pipe would hold up all the others
                    raise InputError("this is not a regular file that can be read")
                for row, picture in run(self.source._replace(path=path), said):
                    tell(said, path)
                    yield row._replace(file=name), picture
                tell(said, path)
            except MissingExtra:
                raise
            except (TflError, OSError) as error:
                yield Row(name, problem=str(error).removeprefix(f"{printable(path)}: ")), None


def folder_among(sources: Sequence[Any], labels: str | os.PathLike[str] | None) -> Folder | None:
    """The labels and the other inputs' files may lie in it, and are passed over."""
    paths = [source for source in sources if isinstance(source, FileArgument)]
    if not (folders := [source for source in paths if is_folder_of_files(source.path)]):
        return None
    if len(folders) > 1:
        raise InputError(
            "only one input can be a folder; for several, fill it with .npz files that hold them all"
        )
    root = folders[0].path
    used = {os.path.abspath(x) for x in (labels, *(source.path for source in paths)) if x}
    files = [name for name in sample_files(root, "") if os.path.abspath(os.path.join(root, name)) not in used]
    if not files:
        raise InputError(f"{root}: the folder holds no files to run")
    return Folder(folders[0], files)
