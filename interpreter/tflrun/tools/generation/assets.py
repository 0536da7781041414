"""Finds a language model's parts: in its bundle, or in a model's file and a tokenizer's."""

import os
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tflparse import InputError, Limits, ir, parse
from tflparse.files import FilePath, naming, read_file, split_member
from tflparse.formats.containers.bundles import open_bundle
from tflparse.formats.containers.members import Member
from tflrun.model import Source, check_member
from tflrun.tools.generation.settings import (
    Settings,
    read_llm_metadata,
    read_settings_beside,
    read_task_metadata,
    read_window,
)
from tflrun.tools.generation.tokenizer import Tokenizer

_MAIN = "tf_lite_prefill_decode"
_TOKENIZERS = "hf_tokenizer", "sentencepiece"
_EMBEDDERS = {"embeddings": "tf_lite_embedder", "per_layer_embeddings": "tf_lite_per_layer_embedder"}


class Assets:
    def __init__(self, source: Source, member: str | None, format: str | None, limits: Limits) -> None:
        self._limits, self._members = limits, []
        self._stated: Settings | None = None
        if isinstance(source, ir.Model):
            check_member(source, member)
            self.model = source
            return
        self._bundle: FilePath | bytes | bytearray | memoryview = source
        named = None
        if isinstance(source, str | os.PathLike):
            self._bundle, named = split_member(os.fsdecode(source))
            if Path(self._bundle).is_fifo():  # which can be read only once
                self._bundle = source = read_file(self._bundle)
        if bundle := open_bundle(source, limits):
            self._members, self._files_beside = bundle.members, bundle.files_beside
            member = member or named or self._model_named(_MAIN)
        self.model = parse(source, format=format, limits=limits, member=member)
        if metadata := self._own("llm_metadata", "task_metadata"):
            read = read_llm_metadata if metadata.kind == "llm_metadata" else read_task_metadata
            with naming(f"the bundle's {metadata.name}"):
                self._stated = read(metadata.view())

    def _model_named(self, name: str) -> str | None:
        return next((x.name for x in self._members if x.kind == "model" and x.name.lower() == name), None)

    def _own(self, *kinds: str) -> Member | None:
        """Each model may have brought its own, which has its `model_type` or lies in its folder."""
        chosen = self.model.bundle and self.model.bundle.chosen
        model = next((x for x in self._members if x.name == chosen), None)
        if not model:
            return None

        def distance(member: Member) -> tuple[bool, bool, bool]:
            folder, role = posixpath.dirname(member.name), _role(member)
            return folder != posixpath.dirname(model.name), role != _role(model), role not in ("", _MAIN)

        found = (x for x in self._members if x.kind in kinds)
        return min(found, key=distance, default=None)

    @property
    def context(self) -> int:
        return self._stated.context if self._stated else 0

    @property
    def window(self) -> int:
        metadata = self._own("executor_metadata")
        with naming("the bundle's executor_metadata"):
            return read_window(metadata.view()) if metadata else 0

    @property
    def has_tokenizer(self) -> bool:
        return self._own(*_TOKENIZERS) is not None

    def embedder(self, input_name: str) -> ir.Model | None:
        name = self._model_named(_EMBEDDERS[input_name])
        return parse(self._bundle, limits=self._limits, member=name) if name else None

    def tokenizer_file(self, path: str | None) -> tuple[str, bytes, Settings]:
        """The name and content of the one at `path`, or else the bundle's, and what is said about prompts."""
        beside: Callable[[str], memoryview | None]
        if path is not None:
            with naming(path):
                name, data, beside = path, bytes(read_file(path)), partial(_file_beside, path)
        elif member := self._own(*_TOKENIZERS):
            name, data = f"the bundle's {member.name}", member.read()
            beside = self._files_beside(member, self._limits)
        else:
            raise InputError(
                "the model has no tokenizer with it: give its tokenizer.json or SentencePiece model, with "
                "--tokenizer or tokenizer="
            )
        return name, data, self._stated or read_settings_beside(name, beside)

    def completed(self, settings: Settings, tokenizer: Tokenizer, raw: bool) -> Settings:
        """The tokenizer supplies what the bundle's metadata leaves unsaid."""
        if raw:
            settings = _without_template(settings, tokenizer)
        if not self._stated and not settings.template:  # one for `transformers` has the start token in it
            settings = settings._replace(start=tuple(tokenizer.start))
        if not self._stated or not settings.stops:
            settings = settings._replace(stops=(*settings.stops, *((end,) for end in tokenizer.ends)))
        return settings


def _role(member: Member) -> str:
    return str(member.properties.get("model_type", "")).lower()


def _file_beside(path: str, name: str) -> memoryview | None:
    path = os.path.join(os.path.dirname(path), name)
    return read_file(path) if os.path.isfile(path) else None


def _without_template(settings: Settings, tokenizer: Tokenizer) -> Settings:
    """A start token that is only the marker of a turn, as ChatML's is, goes with the template."""
    start = tokenizer.text_of(settings.start)
    marks_turns = start and (start in settings.suffix or settings.template.count(start) > 1)
    start_marker = tuple(tokenizer.start) if marks_turns else settings.start
    return settings._replace(start=start_marker, template="", prefix="", suffix="")
