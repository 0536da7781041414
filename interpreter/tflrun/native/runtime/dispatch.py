"""The generated loops that make a program's calls, from a table of them."""

from tflrun.native.codegen.emit import Function, Pointer, Value

# A row of the table, in int64: the function, its arguments, its parts, and how many a thread takes at once.
ROW = 4
# A job's int64 counters for each row, a cache line apart: parts claimed, and parts done.
COUNTERS = 16
_SPINS = 1 << 15  # before a waiting thread lets others have its core


def _address(f: Function, number: Value) -> Pointer:
    return Pointer(f, "i64", f.define(f"inttoptr {number} to ptr"))


def _call(f: Function, row: Pointer, begin: Value, end: Value) -> None:
    function, arguments = _address(f, row.load()), _address(f, (row + 1).load())
    f.call_address(function, arguments, begin, end, f.scratch)


def run_alone(f: Function, _: None) -> None:
    table = f.argument("i64")
    with f.parts() as index:
        row = table + index * ROW
        _call(f, row, f.index(0), (row + 2).load())


def run_together(f: Function, leads: bool) -> None:
    """Every thread walks the table, claims parts of each call, and waits until all of them are done.

    Nobody waits for a thread, only for parts, so one that starts late costs nothing. Calls that are too small
    to share are the leader's, whose cache has their data.
    """
    table, counters, give_way = f.argument("i64"), f.argument("i64"), f.argument("i8")
    with f.parts() as index:
        row, claimed = table + index * ROW, counters + index * COUNTERS
        done = claimed + COUNTERS // 2
        parts, share = (row + 2).load(), (row + 3).load()
        with f.when(share.compare("sle" if leads else "slt", parts)), f.repeat() as repeat_if:
            begin = f.assign("i64", 1, f"atomicrmw add ptr {claimed.name}, {share} monotonic")
            has_work = begin.compare("slt", parts)
            with f.when(has_work):
                end = (begin + share).min(parts)
                _call(f, row, begin, end)
                f.define(f"atomicrmw add ptr {done.name}, {end - begin} release")
            repeat_if(has_work)
        _wait(f, done, parts, give_way)


def _wait(f: Function, done: Pointer, parts: Value, give_way: Pointer) -> None:
    spins = [f.index(0)]
    with f.repeat(spins) as repeat_if:
        spins[0] += 1
        with f.when((spins[0] % _SPINS).compare("eq", 0)):
            f.call_address(give_way)
        finished = f.assign("i64", 1, f"load atomic i64, ptr {done.name} acquire, align 8")
        repeat_if(finished.compare("slt", parts))
