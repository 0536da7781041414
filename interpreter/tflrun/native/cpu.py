"""The little that code generation needs to know about a CPU."""

import os
import sys
from typing import NamedTuple

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tflparse import InputError

ISA_SETTING = "TFLRUN_ISA"


class Cpu(NamedTuple):
    name: str
    architecture: str  # "x86_64" or "aarch64"
    features: str  # in LLVM's spelling
    lanes: int  # 32-bit lanes in a vector
    registers: int
    dot: str  # the integer dot product: "pmaddwd" (int16 pairs), "vnni" (uint8 by int8), "sdot" (int8), or ""
    needs: tuple[str, ...]  # host features, in NumPy's spelling
    convention: str = "ccc"  # how the system's C functions are called, in LLVM's spelling


_AVX2 = "+avx2,+fma,+bmi2,+f16c"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
_VNNI = f"{_AVX512},+avx512vnni,+fast-dpwssd"  # without the last, LLVM splits vpdpwssd in two
_X86_C = "win64cc" if sys.platform == "win32" else "ccc"

# For each architecture, from the least capable to the most.
CPUS = (
    Cpu("portable", "x86_64", "", 4, 16, "", ("SSE2",), _X86_C),
    Cpu("avx2", "x86_64", _AVX2, 8, 16, "pmaddwd", ("AVX2", "FMA3", "F16C"), _X86_C),
    Cpu("avx512", "x86_64", _AVX512, 16, 32, "pmaddwd", ("AVX512_SKX",), _X86_C),
    Cpu("vnni", "x86_64", _VNNI, 16, 32, "vnni", ("AVX512_SKX", "AVX512VNNI"), _X86_C),
    # Windows and macOS reserve x18. Otherwise all systems pass four integers alike.
    Cpu("portable", "aarch64", "+neon,+reserve-x18", 4, 32, "", ("ASIMD",)),
    Cpu("dotprod", "aarch64", "+neon,+reserve-x18,+dotprod", 4, 32, "sdot", ("ASIMDDP",)),
)


def available_cpus() -> list[Cpu]:
    """The descriptions whose code this process runs, also where it is emulated.

    NumPy has asked the CPU and the system already, which spares a warm start from loading LLVM.
    """
    if sys.maxsize < 1 << 32 or sys.platform in ("cygwin", "msys"):  # half Windows and half POSIX
        return []
    features = _multiarray_umath.__cpu_features__
    return [cpu for cpu in CPUS if all(map(features.get, cpu.needs))]


def host_cpu() -> Cpu | None:
    """The best description for this host, up to the one that the setting names."""
    names = [cpu.name for cpu in CPUS]
    cap = os.environ.get(ISA_SETTING)
    if cap and cap not in names:
        raise InputError(f"{ISA_SETTING} is {cap!r}; choose from {', '.join(dict.fromkeys(names))}")
    best = None
    for best in available_cpus():
        if best.name == cap:
            break
    return best
