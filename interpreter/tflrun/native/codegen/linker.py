"""Flattens a self-contained ELF object, so that loading code takes a copy and no LLVM."""

import struct
from typing import NamedTuple

# Code must be placed at a multiple of this. AArch64 addresses its constants by page.
CODE_ALIGNMENT = {"x86_64": 64, "aarch64": 4096}

_RELOCATIONS, _ALLOCATED, _EXECUTABLE = 4, 2, 4  # SHT_RELA, SHF_ALLOC, SHF_EXECINSTR
_X86_RELATIVE = (2, 4)  # R_X86_64_PC32, R_X86_64_PLT32
_ARM_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
# R_AARCH64_ADD_ABS_LO12_NC and R_AARCH64_LDST{8..128}_ABS_LO12_NC, with the shift of their scaled offsets.
_ARM_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def link(elf: bytes) -> bytes:
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [
        _Section(*fields) for fields in struct.iter_unpack("<IIQQQQIIQQ", elf[table : table + 64 * count])
    ]

    def contents(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    image = bytearray()
    starts = {}
    for index, section in sorted(enumerate(sections), key=lambda item: not item[1].flags & _EXECUTABLE):
        if section.flags & _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[index] = len(image)
            image += contents(section)

    for section in sections:
        if section.type == _RELOCATIONS:
            symbols = sections[section.link]
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(section)):
                name, _, _, home, value = struct.unpack_from("<IBBHQ", elf, symbols.offset + 24 * symbol)
                if home not in starts:
                    text = contents(sections[symbols.link])[name:].partition(b"\0")[0].decode()
                    raise RuntimeError(f"a bug in tflrun: generated code calls {text}")
                _relocate(image, kind, starts[section.info] + offset, starts[home] + value + addend)
    return bytes(image)


def _relocate(image: bytearray, kind: int, place: int, target: int) -> None:
    (word,) = struct.unpack_from("<I", image, place)
    if kind in _X86_RELATIVE:
        word = target - place
    elif kind == _ARM_PAGE:
        pages = (target >> 12) - (place >> 12)
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _ARM_WITHIN_PAGE:
        word |= (target & 0xFFF) >> _ARM_WITHIN_PAGE[kind] << 10
    else:
        raise RuntimeError(f"a bug in tflrun: generated code has a relocation of type {kind}")
    struct.pack_into("<I", image, place, word & 0xFFFFFFFF)
