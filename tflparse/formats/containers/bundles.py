"""Files that hold several things, a model among them: .litertlm, zip archives such as .task, and C source."""

import os
import posixpath
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tflparse import ir
from tflparse.errors import InputError, NoSingleModel, ParseError
from tflparse.files import FilePath, frozen, naming, read_file, split_member
from tflparse.formats import foreign
from tflparse.formats.containers.members import Member, named_apart
from tflparse.formats.schema import binary_format, container_format
from tflparse.limits import DEFAULT_LIMITS, Limits, enforce_unpacking
from tflparse.listing import listed

_MOST_LISTED = 20
_WEIGHTS_SECTION = "tflite_weights"  # what a model in a .litertlm calls the file that its section stands for
_HOW_TO_CHOOSE = "Name one, as PATH:MEMBER or with member="


class Bundle(NamedTuple):
    format: str  # "litertlm", "zip" or "c"
    members: list[Member]
    stored_bytes: int

    @property
    def models(self) -> list[Member]:
        return [member for member in self.members if member.kind == "model"]

    def described(self, chosen: str | None = None) -> ir.Bundle:
        members = [ir.Member(each.name, each.kind, each.size, each.properties) for each in self.members]
        return ir.Bundle(self.format, self.stored_bytes, members, chosen)

    def model(self, name: str | None) -> Member:
        """The model of that name, or the only one."""
        models = self.models
        found = models if name is None else _matches(name, self.members)
        if len(found) == 1 and found[0].kind == "model":
            return found[0]
        if name is None:
            error = NoSingleModel(
                f"this bundle holds {len(models):,} models: {_listed(models)}. {_HOW_TO_CHOOSE}"
                if models
                else f"this bundle holds no model; its members are: {_listed(self.members)}"
            )
            error.bundle = self.described()
            raise error
        if len(found) > 1:
            raise InputError(f"{name!r} could be any of {_listed(found)}")
        problem = f"{found[0].name!r} is not a model" if found else f"there is no member {name!r}"
        raise InputError(f"{problem}; this bundle's models are: {_listed(models)}")

    def files_beside(self, model: Member, limits: Limits) -> Callable[[str], memoryview | None]:
        """Finds a member's files, such as the external weights that a model names."""
        folder, files = posixpath.dirname(model.name), {member.name: member for member in self.members}
        if self.format == "litertlm":
            role = model.properties.get("model_type")
            own = [x for x in self.members if x.kind == "weights" and x.properties.get("model_type") == role]
            folder, files = "", {_WEIGHTS_SECTION: own[0]} if len(own) == 1 else {}
        unpacked = model.size

        @cache
        def find(path: str) -> memoryview | None:
            nonlocal unpacked
            if path not in files:
                return None
            unpacked += files[path].size
            enforce_unpacking(unpacked, self.stored_bytes, limits, "the model and its weights")
            return files[path].view()

        return lambda name: find(posixpath.normpath(posixpath.join(folder, name)))


def open_bundle(
    source: FilePath | bytes | bytearray | memoryview, limits: Limits = DEFAULT_LIMITS
) -> Bundle | None:
    """None if the source is no bundle. Of `PATH:MEMBER`, only the path counts."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _bundle_in(frozen(source), limits)
    path, _ = split_member(os.fsdecode(source))
    with naming(path):
        return None if os.path.isdir(path) else _bundle_in(read_file(path), limits)


def _bundle_in(data: memoryview, limits: Limits) -> Bundle | None:
    if binary_format(data):
        return None
    format = container_format(data) or "c"
    if format == "litertlm":
        from tflparse.formats.containers import litertlm

        members = litertlm.members_of(data, limits)
    elif format == "zip":
        members = _zipped_members(data, limits)
    else:
        from tflparse.formats.containers import c_source

        members = c_source.members_of(data, limits)
    bundle = Bundle(format, named_apart(members), len(data))
    return bundle if bundle.models or format == "litertlm" else None


def _zipped_members(data: memoryview, limits: Limits) -> list[Member]:
    from tflparse.formats.containers import archive, nnpackage, task

    try:
        files = archive.Archive(data, "the file")
    except ParseError as error:
        foreign.refuse_known_kind(data)
        raise ParseError(f"truncated or damaged: {error}") from None
    if nnpackage.roots_in(files):
        return []
    # Where the end is missing, `zipfile` finds that of a member: an inner bundle, or a model's labels.
    if files.start > 0 and re.match(rb"\0*PK\x03\x04", data[: files.start]):
        raise ParseError("truncated or damaged: the zip archive's list of files is missing")
    return task.members_of(files, limits)


def _matches(name: str, members: list[Member]) -> list[Member]:
    """Failing the exact name, any case will do, without the folders or LiteRT-LM's prefix."""

    def short(text: str) -> str:
        return "/" + text.lower().removeprefix("tf_lite_")

    exact = [member for member in members if member.name == name]
    return exact or [member for member in members if short(member.name).endswith(short(name))]


def _listed(members: list[Member]) -> str:
    return listed((repr(member.name[:200]) for member in members), _MOST_LISTED) or "none"
