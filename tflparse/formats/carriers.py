"""Carry what a file has outside its flatbuffer where there is no such place: in a last buffer, which an
entry in the metadata names. Parsing takes it out again, so the IR never shows these entries.
"""

import re
from dataclasses import replace

from tflparse.ir import Metadata, Model

_ARCHIVE = "TFLRUN_PACKED_FILES"
_BYTECODE = "TFLRUN_BYTECODE_AT_"  # and its offset in the file


def carry_archive(model: Model) -> Model:
    return _carry(replace(model, packed_files=b""), _ARCHIVE, model.packed_files)


def carry_bytecode(model: Model) -> Model:
    return _carry(model, f"{_BYTECODE}{model.bytecode_offset}", model.bytecode)


def _carry(model: Model, name: str, data: bytes | memoryview) -> Model:
    if not data:
        return model
    entry = Metadata(name, len(model.buffers))
    return replace(model, buffers=[*model.buffers, data], metadata=[*model.metadata, entry])


def unload(model: Model) -> None:
    """Undo `carry_archive(carry_bytecode(model))`, or either, in place."""
    if _last_carried(model) == _ARCHIVE and not model.packed_files:
        model.packed_files = _take_last(model)
    name = _last_carried(model)
    if name.startswith(_BYTECODE) and re.fullmatch("[1-9][0-9]{1,18}", name.removeprefix(_BYTECODE)):
        model.bytecode, model.bytecode_offset = _take_last(model), int(name.removeprefix(_BYTECODE))


def _last_carried(model: Model) -> str:
    is_last = model.metadata and model.metadata[-1].buffer == len(model.buffers) - 1
    return model.metadata[-1].name if is_last and model.buffers[-1] else ""


def _take_last(model: Model) -> bytes | memoryview:
    model.metadata.pop()
    return model.buffers.pop()
