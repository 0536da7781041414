"""What a file has outside its flatbuffer: a zip archive of packed files, such as labels, and NPU bytecode.

A zip's offsets count from the start of the file, so they change whenever the model before it does. The IR
holds the archive as it would be in a file of its own. Its entries are never unpacked here.

Where a format has no place outside, a last buffer carries the attachment, and an entry in the metadata
names it. Parsing takes it out again, so the IR never shows these entries.
"""

import re
import struct
from dataclasses import replace

from tflparse.ir import Metadata, Model

_ARCHIVE = "TFLRUN_PACKED_FILES"
_BYTECODE = "TFLRUN_BYTECODE_AT_"  # and its offset in the file

_FILE, _ENTRY, _END, _ZIP64_LOCATOR = b"PK\3\4", b"PK\1\2", b"PK\5\6", b"PK\6\7"
_END_BYTES, _LOCATOR_BYTES, _ZIP64_END_BYTES, _ENTRY_BYTES = 22, 20, 56, 46
_LONGEST_COMMENT = 0xFFFF
_IN_ZIP64 = 0xFFFFFFFF  # stands for a value that is stored elsewhere, in 64 bits

_Cell = tuple[str, int]  # the `struct` format and the position of a stored offset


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


def find_archive(tail: memoryview) -> bytes:
    """The archive in what follows a flatbuffer, if any."""
    try:
        cells, shift = _offset_cells(tail)
        first = min(struct.unpack_from(code, tail, position)[0] for code, position in cells)
        if first + shift >= 0:
            return _shifted(tail, cells, -first)[first + shift :]
    except struct.error:
        pass
    start = bytes(tail[:_LONGEST_COMMENT]).find(_FILE)
    return bytes(tail[start:]) if start >= 0 else b""  # a damaged one is kept as it is


def placed_at(archive: bytes | memoryview, position: int) -> bytes | memoryview:
    """The archive as it must be at that position of a file."""
    try:
        cells, shift = _offset_cells(memoryview(archive))
        return _shifted(archive, cells, position + shift)
    except struct.error:  # damaged, or beyond 4 GB: there, readers work out the shift themselves
        return archive


def _shifted(archive: bytes | memoryview, cells: list[_Cell], shift: int) -> bytes:
    moved = bytearray(archive)
    for code, position in cells:
        struct.pack_into(code, moved, position, struct.unpack_from(code, archive, position)[0] + shift)
    return bytes(moved)


def _offset_cells(data: memoryview) -> tuple[list[_Cell], int]:
    """Every offset of the zip that ends `data`, and what to add to one to get a position in `data`.

    Raises `struct.error` unless there is such a zip.
    """
    window = max(0, len(data) - _END_BYTES - _LONGEST_COMMENT)
    end = window + bytes(data[window:]).rfind(_END)
    if end < window:
        raise struct.error("no end record")
    size, offset = struct.unpack_from("<II", data, end + 12)
    cells = [] if offset == _IN_ZIP64 else [("<I", end + 16)]
    locator = end - _LOCATOR_BYTES
    if locator >= _ZIP64_END_BYTES and data[locator : locator + 4] == _ZIP64_LOCATOR:
        end = locator - _ZIP64_END_BYTES
        size, offset = struct.unpack_from("<QQ", data, end + 40)
        cells += [("<Q", end + 48), ("<Q", locator + 8)]
    if size > end or not cells:
        raise struct.error("no directory")
    entry = end - size
    while entry < end:
        if data[entry : entry + 4] != _ENTRY:
            raise struct.error("no directory entry")
        cells.append(_entry_cell(data, entry))
        entry += _ENTRY_BYTES + sum(struct.unpack_from("<3H", data, entry + 28))
    return cells, end - size - offset


def _entry_cell(data: memoryview, entry: int) -> _Cell:
    *sizes, name_length, offset = struct.unpack_from("<IIH12xI", data, entry + 20)
    if offset != _IN_ZIP64:
        return "<I", entry + 42
    # The 64-bit values lead the extra fields, after a four-byte header: the sizes that need it, then this.
    extra = entry + _ENTRY_BYTES + name_length
    if data[extra : extra + 2] != b"\1\0":
        raise struct.error("no 64-bit offset")
    return "<Q", extra + 4 + 8 * sizes.count(_IN_ZIP64)
