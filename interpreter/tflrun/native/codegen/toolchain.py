"""Compiles LLVM text. It is imported only when the cache misses, since LLVM takes long to load."""

import threading
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tflrun.native.codegen.linker import link
from tflrun.native.cpu import Cpu

_lock = threading.Lock()  # a target machine compiles one module at a time


@cache
def _target_machine(architecture: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Always ELF, since we link it ourselves. The CPU is generic, so only `features` count.
    target = llvm.Target.from_triple(f"{architecture}-unknown-linux-gnu")
    cpu = "x86-64" if architecture == "x86_64" else "generic"
    return target.create_target_machine(cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small")


def compile_text(text: str, cpu: Cpu) -> bytes:
    """Machine code that starts with the module's one function, and runs at any aligned address."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()  # LLVM would abort the process on what this catches
        return link(_target_machine(cpu.architecture, cpu.features).emit_object(module))
