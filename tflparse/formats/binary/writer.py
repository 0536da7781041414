"""A table-driven FlatBuffers writer.

It writes parents before children, and all byte vectors last. So the structure is compact at the head of the
file, and weights go from where they are to the file without a copy, which `flatbuffers.Builder` cannot do.
"""

import struct
from typing import Any

from tflparse.formats.fields import pack, present_fields
from tflparse.formats.schema import Document, Field, Schema

Chunk = bytes | bytearray | memoryview

ALIGNMENT = 16
HEADER_BYTES = 8  # the root table's offset, and the identifier
LARGEST_FLATBUFFER = (1 << 31) - 2


class TooLarge(Exception):
    """The document does not fit a flatbuffer's 32-bit offsets."""


def write_document(document: Document, schema: Schema, preamble: bytes = b"") -> list[Chunk]:
    """The pieces of a flatbuffer, in order. Their total length is a multiple of `ALIGNMENT`.

    `preamble` goes between the header and the first table, where no reader of flatbuffers looks.
    """
    writer = _BinaryWriter(schema)
    writer.head += preamble
    writer.link(0, writer.table(schema.root, document))
    return writer.finish()


class _BinaryWriter:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.head = bytearray(bytes(4) + schema.identifier)
        self.vtables: dict[bytes, int] = {}
        self.byte_vectors: list[tuple[int, Chunk]] = []  # each with the position of the offset to it

    def link(self, source: int, target: int) -> None:
        if target > LARGEST_FLATBUFFER:
            raise TooLarge
        struct.pack_into("<I", self.head, source, target - source)

    def append(self, prefix: bytes, body: Chunk, alignment: int) -> int:
        """Add a prefix and a body, so that the body is aligned. Gives the position of the prefix."""
        self.head += bytes(-(len(self.head) + len(prefix)) % alignment)
        position = len(self.head)
        self.head += prefix
        self.head += body
        return position

    def table(self, table: str, values: Document) -> int:
        present = present_fields(self.schema, table, values)
        cells = []
        for field, value in present:
            is_inline = field.kind == "scalar" and not field.vector
            cells.append((field, pack(self.schema, field, [value]) if is_inline else bytes(4)))
        cells.sort(key=lambda cell: -len(cell[1]))  # widest first, which aligns them all
        offsets = [0] * max((field.slot + 1 for field, _ in cells), default=0)
        body = b""
        for field, cell in cells:
            offsets[field.slot] = 4 + len(body)
            body += cell
        vtable = struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), 4 + len(body), *offsets)
        if vtable not in self.vtables:
            self.vtables[vtable] = self.append(b"", vtable, 2)
        position = self.append(bytes(4), body, max(4, len(cells[0][1])) if cells else 4)
        struct.pack_into("<i", self.head, position, position - self.vtables[vtable])
        for field, value in present:
            source = position + offsets[field.slot]
            if field.holds_bytes:
                self.byte_vectors.append((source, value))
            elif field.vector:
                self.link(source, self.vector(field, value))
            elif field.kind == "union":
                self.link(source, self.table(values[f"{field.name}_type"], value))
            elif field.kind != "scalar":
                self.link(source, self.child(field, value))
        return position

    def child(self, field: Field, value: Any) -> int:
        if field.kind == "table":
            return self.table(field.type, value)
        text = value.encode("utf-8", "surrogateescape")
        return self.append(struct.pack("<I", len(text)), text + b"\0", 4)

    def vector(self, field: Field, values: Any) -> int:
        count = struct.pack("<I", len(values))
        if field.kind == "scalar":
            return self.append(count, pack(self.schema, field, values), max(4, struct.calcsize(field.code)))
        position = self.append(count, bytes(4 * len(values)), 4)
        for index, value in enumerate(values):
            self.link(position + 4 + 4 * index, self.child(field, value))
        return position

    def finish(self) -> list[Chunk]:
        chunks: list[Chunk] = [self.head]
        end = len(self.head)
        for source, data in self.byte_vectors:
            padding = -(end + 4) % ALIGNMENT
            self.link(source, end + padding)
            end += padding + 4 + len(data)
            if end + ALIGNMENT > LARGEST_FLATBUFFER:
                raise TooLarge
            chunks += [bytes(padding) + struct.pack("<I", len(data)), data]
        return [*chunks, bytes(-end % ALIGNMENT)]
