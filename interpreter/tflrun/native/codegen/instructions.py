"""The instructions that plain IR cannot be trusted to select, each with its equivalent for other CPUs."""

from collections.abc import Iterator
from contextlib import contextmanager

from tflrun.native.codegen.emit import Function, Pointer, Value, bits
from tflrun.native.cpu import Cpu

# By the bits in a vector: the feature that x86 needs, and the intrinsic.
_X86_FEATURES = {128: "", 256: "+avx2", 512: "+avx512bw"}
_MULTIPLY_PAIRS = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
_MULTIPLY_BYTES = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}
_PACK = {128: "sse2.pack{}.128", 256: "avx2.pack{}", 512: "avx512.pack{}.512"}
_ROUND_DOWN = 0x2000  # in MXCSR


def _size(x: Value) -> int:
    return x.lanes * bits(x.element)


def fits_x86_register(x: Value) -> bool:
    cpu, feature = x.f.cpu, _X86_FEATURES.get(_size(x))
    return cpu.architecture == "x86_64" and feature is not None and feature in cpu.features


def fits_arm_register(x: Value) -> bool:
    return x.f.cpu.architecture == "aarch64" and _size(x) == 128


def pin(x: Value) -> Value:
    """Have `x` computed before any later load. Left alone, LLVM hoists loads until a full tile spills."""
    if not (fits_x86_register(x) or fits_arm_register(x)):
        return x
    register = "v" if x.f.cpu.architecture == "x86_64" else "w"
    return x.f.assign(x.element, x.lanes, f'call {x.type} asm sideeffect "", "={register},0"({x})')


def _plain_dot(total: Value, a: Value, b: Value, a_is_signed: bool = True) -> Value:
    depth = a.lanes // total.lanes
    for start in range(depth):
        lanes = range(start, a.lanes, depth)
        total += a.shuffle(lanes).to(total.element, a_is_signed) * b.shuffle(lanes).to(total.element)
    return total


def _vnni(name: str, total: Value, a: Value, b: Value) -> Value:
    # LLVM 22 gave the factors their real types, and upgrades this older spelling.
    operands = total, a.reinterpret("i32"), b.reinterpret("i32")
    return total.f.call(f"llvm.x86.avx512.{name}.{_size(total)}", "i32", total.lanes, *operands)


def dot_pairs(totals: list[Value], a: Value, factors: list[Value]) -> list[Value]:
    """Add to each int32 lane of each total the products of the two int16 of `a` and its factor there."""
    if not fits_x86_register(a):
        return [_plain_dot(total, a, b) for total, b in zip(totals, factors, strict=True)]
    if "+avx512vnni" in a.f.cpu.features:
        return [_vnni("vpdpwssd", total, a, b) for total, b in zip(totals, factors, strict=True)]
    # Measurably quicker with the multiplications ahead of the additions.
    name = f"llvm.x86.{_MULTIPLY_PAIRS[_size(a)]}"
    products = [pin(a.f.call(name, "i32", a.lanes // 2, a, b)) for b in factors]
    return [total + product for total, product in zip(totals, products, strict=True)]


def dot_quads(total: Value, a: Value, b: Value) -> Value:
    """The same for four bytes. Those of `b` are signed; those of `a` too, except under VNNI."""
    f = total.f
    if "+avx512vnni" in f.cpu.features:
        return _vnni("vpdpbusd", total, a, b)
    if "+dotprod" in f.cpu.features:
        return f.call("llvm.aarch64.neon.sdot.v4i32.v16i8", "i32", 4, total, a, b)
    return _plain_dot(total, a, b, f.cpu.dot != "vnni")


def dot_narrow_pairs(total: Value, a: Value, b: Value) -> Value:
    """Add to each int16 lane the products of two unsigned bytes of `a` and two small signed ones of `b`."""
    if not (fits_x86_register(a) and "+avx2" in a.f.cpu.features):
        return _plain_dot(total, a, b, a_is_signed=False)
    return total + total.f.call(f"llvm.x86.{_MULTIPLY_BYTES[_size(a)]}", "i16", total.lanes, a, b)


def add_pairs(x: Value) -> Value:
    """Of int16 lanes, as int32."""
    if not fits_x86_register(x):
        return _plain_dot(x.f.constant("i32", 0, x.lanes // 2), x, x.like(1))
    return x.f.call(f"llvm.x86.{_MULTIPLY_PAIRS[_size(x)]}", "i32", x.lanes // 2, x, x.like(1))


def pack(a: Value, b: Value) -> Value:
    """Saturate to integers of half the width. As on x86, `a` and `b` take turns, 128 bits at a time."""
    width = bits(a.element)
    narrow = f"i{width // 2}"
    if fits_x86_register(a):
        name = _PACK[_size(a)].format("ssdw" if width == 32 else "sswb")
        return a.f.call(f"llvm.x86.{name}", narrow, 2 * a.lanes, a, b)
    run, limit = 128 // width, 1 << width // 2 - 1
    order = [at + side + i for at in range(0, a.lanes, run) for side in (0, a.lanes) for i in range(run)]
    return a.clip(-limit, limit - 1).to(narrow).shuffle(order, b.clip(-limit, limit - 1).to(narrow))


def unshuffle_packed(x: Value) -> Value:
    """The bytes that two rounds of `pack` made of four vectors, in the order of those."""
    words = x.reinterpret("i32")
    if words.lanes == 8 and fits_x86_register(x):  # on AMD, three shuffles of halves beat one vpermd
        words = words.first(4).interleave(pin(words.shuffle(range(4, 8))))
        return pin(words.first(4)).join(pin(words.shuffle(range(4, 8)))).reinterpret("i8")
    order = [word for vector in range(4) for word in range(vector, words.lanes, 4)]
    return words.shuffle(order).reinterpret("i8")


def can_round_down(cpu: Cpu) -> bool:
    return cpu.architecture == "x86_64" and "+fma" in cpu.features


@contextmanager
def rounding_down(f: Function) -> Iterator[None]:
    """Within this, float arithmetic and `to_integer` round towards minus infinity. It must come first."""
    saved, changed = (Pointer(f, "i32", f.define("alloca i32")) for _ in range(2))
    f.perform("llvm.x86.sse.stmxcsr", f"ptr {saved.name}")
    changed.store(saved.load() & ~(3 * _ROUND_DOWN) | _ROUND_DOWN)
    f.perform("llvm.x86.sse.ldmxcsr", f"ptr {changed.name}")
    yield
    f.perform("llvm.x86.sse.ldmxcsr", f"ptr {saved.name}")


def to_integer(x: Value) -> Value:
    """float32 to int32, with halves to even unless `rounding_down`. It must be in range."""
    if x.f.cpu.architecture == "aarch64":
        return x.intrinsic("roundeven").to("i32")
    return x.f.call(f"llvm.lrint.v{x.lanes}i32.v{x.lanes}f32", "i32", x.lanes, x)
