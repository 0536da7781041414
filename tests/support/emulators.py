"""Emulators that make one call in an image of memory, and give the image back.

The image is placed at `IMAGE`. It starts with six words: a function, its four arguments, and the image's end.
"""

import functools
import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

from tflrun.native.codegen.toolchain import _target_machine, compile_text
from tflrun.native.cpu import CPUS

IMAGE = 0x200000
_TIMEOUT = 900

_ARM_STUB = (
    0xD2A00013 | IMAGE >> 16 << 5,  # mov x19, IMAGE
    0xA9400264,  # ldp x4, x0, [x19]
    0xA9410A61,  # ldp x1, x2, [x19, 16]
    0xA9425263,  # ldp x3, x20, [x19, 32]
    0xD63F0080,  # blr x4
    0xD2800020,  # mov x0, 1
    0xAA1303E1,  # mov x1, x19
    0xCB130282,  # sub x2, x20, x19
    0xD2800808,  # mov x8, 64
    0xD4000001,  # svc 0: write(stdout, IMAGE, size)
    0xD2800000,  # mov x0, 0
    0xD2800BA8,  # mov x8, 93
    0xD4000001,  # svc 0: exit(0)
)

_BOCHS_SETTINGS = """
cpu: model={model}, reset_on_triple_fault=0
megs: {megs}
romimage: file=rom
vgaromimage: file=$BXSHARE/VGABIOS-lgpl-latest
optramimage1: file=memory, address={address:#x}
display_library: term
sound: driver=dummy
speaker: enabled=0
magic_break: enabled=1
info: action=ignore
panic: action=fatal
"""


class Fault(AssertionError):
    """The emulated CPU could not finish the call."""


def _static_elf(image):
    """One segment, readable, writable and executable: a page of headers and the stub, then the image."""
    page, headers = 0x1000, 64 + 56
    start, size = IMAGE - page, page + len(image)
    front = b"\x7fELF\2\1\1".ljust(16, b"\0")
    front += struct.pack("<HHIQQQI6H", 2, 183, 1, start + headers, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    front += struct.pack("<II6Q", 1, 7, 0, start, start, size, size, page)
    front += struct.pack(f"<{len(_ARM_STUB)}I", *_ARM_STUB)
    return front.ljust(page, b"\0") + image


def _qemu(model, image, folder):
    (folder / "program").write_bytes(_static_elf(image))
    (folder / "program").chmod(0o700)
    with open(folder / "result", "wb") as result:
        return _log(["qemu-aarch64", "-cpu", model, "program"], folder, stdout=result)


def assemble(source):
    llvm.initialize_native_asmparser()
    lines = source.replace('"', "\\22").splitlines()
    return compile_text("\n".join(f'module asm "{line}"' for line in lines), CPUS[0])


def compile_for_bochs(text, cpu):
    """The same instructions. Bochs 2.7 scales the short EVEX displacement of two of them wrongly, so code
    that may have one is assembled again with long displacements."""
    code = compile_text(text, cpu)
    if not re.search(rb"\x62..\x08[\x15\x20]|\x62..\x00\x20", code, re.DOTALL):
        return code
    assembly = _target_machine(cpu.architecture, cpu.features).emit_assembly(llvm.parse_assembly(text))
    return assemble(re.sub(r"\t(vpextrw|vpinsrb)\t(?=.*\()", r"{disp32} \1 ", assembly))


@functools.cache
def _firmware():
    return assemble(Path(__file__).with_name("boot.s").read_text(encoding="utf-8"))


def _bochs(model, image, folder):
    (folder / "rom").write_bytes(_firmware())
    (folder / "memory").write_bytes(image)
    megs = (IMAGE + len(image) >> 20) + 2
    (folder / "settings").write_text(_BOCHS_SETTINGS.format(model=model, megs=megs, address=IMAGE))
    return _log(
        ["bochs", "-q", "-f", "settings"],
        folder,
        input=f'continue\nwritemem "result" {IMAGE} {len(image)}\nquit\n'.encode(),
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TERM": "dumb"},
    )


def _log(command, folder, **options):
    finished = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, timeout=_TIMEOUT, **options)
    return finished.stderr.decode(errors="replace")


PROGRAMS = {"aarch64": ("qemu-aarch64", _qemu), "x86_64": ("bochs", _bochs)}


def emulate(architecture, model, image):
    """The image after its call, on the CPU that the architecture's emulator knows as `model`."""
    program, start = PROGRAMS[architecture]
    with tempfile.TemporaryDirectory() as folder:
        log, result = start(model, image, Path(folder)), Path(folder, "result")
        if not result.exists() or result.stat().st_size != len(image):
            raise Fault(f"{program} stopped on {model}:\n{log}")
        return result.read_bytes()
