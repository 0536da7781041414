"""The generated loops that make a program's calls, from a table of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.lower.status import DONE, HALT, NEXT, STOP

# A row of the table, in int64: the function, its arguments, its parts, and how many a thread takes at once.
ROW = 4
# An entry of a team's log, in int64: a shared row, its parts claimed and, a cache line on, its parts done.
ENTRY = 16
_CLAIMED, _DONE = 1, 8
_SPINS = 1 << 15  # before a waiting thread lets others have its core


def _acquire(word: Pointer) -> Value:
    return word.f.assign("i64", 1, f"load atomic i64, ptr {word.name} acquire, align 8")


def _call(f: Function, row: Pointer, begin: Value, end: Value, scratch: Pointer) -> None:
    f.call_address(f.address(row.load()), f.address((row + 1).load()), begin, end, scratch)


def halt(f: Function, _: None) -> None:
    (f.argument("i64") + STOP).store(f.index(HALT))


def finish(f: Function, _: None) -> None:
    status = f.argument("i64")
    (status + STOP).store(f.index(DONE))
    (status + NEXT).store(f.index(0))


def lead(f: Function, has_team: bool) -> None:
    """Make the next call, until one stops the run. All that it needs is among its arguments.

    With a team, it logs each large call for the others to join, while the log has room. It never waits for
    a thread, only for parts, so one that starts late costs nothing.
    """
    table, status, scratch = map(f.argument, ("i64", "i64", "i8"))
    if has_team:
        log, entries, give_way = f.argument("i64"), f.number(), f.argument("i8")
    logged = [f.index(0)]
    (status + STOP).store(f.index(0))
    with f.repeat(logged) as repeat_if:
        position = (status + NEXT).load()
        (status + NEXT).store(position + 1)
        row = table + position * ROW
        parts, is_shared = (row + 2).load(), f.constant("i1", 0)
        if has_team:
            is_shared = (row + 3).load().compare("slt", parts) & logged[0].compare("slt", entries)
            with f.when(is_shared, logged):
                entry = log + logged[0] * ENTRY
                f.lines.append(f"store atomic {position + 1}, ptr {entry.name} release, align 8")
                _take_shares(f, row, entry, scratch)
                with _waiting(f, give_way) as wait_if:
                    wait_if(_acquire(entry + _DONE).compare("slt", parts))
                logged[0] += 1
        with f.when(is_shared.compare("eq", 0)):
            _call(f, row, f.index(0), parts, scratch)
        repeat_if((status + STOP).load().compare("eq", 0))


def follow(f: Function, _: None) -> None:
    """Join each call in the log, until that is full or its last word says that the leader is done."""
    table, _status, _leaders_scratch, log = map(f.argument, ("i64", "i64", "i8", "i64"))
    entries, give_way = f.number(), f.argument("i8")
    with f.repeat(joined := [f.index(0)]) as repeat_if:
        entry = log + joined[0] * ENTRY
        with _waiting(f, give_way) as wait_if:
            following = _acquire(entry)
            wait_if((following | _acquire(log + entries * ENTRY)).compare("eq", 0))
        with f.when(is_logged := following.compare("ne", 0)):
            _take_shares(f, table + (following - 1) * ROW, entry, f.scratch)
        joined[0] += 1
        repeat_if(is_logged & joined[0].compare("slt", entries))


def _take_shares(f: Function, row: Pointer, entry: Pointer, scratch: Pointer) -> None:
    parts, share = (row + 2).load(), (row + 3).load()
    with f.repeat() as repeat_if:
        begin = f.assign("i64", 1, f"atomicrmw add ptr {(entry + _CLAIMED).name}, {share} monotonic")
        with f.when(has_work := begin.compare("slt", parts)):
            end = (begin + share).min(parts)
            _call(f, row, begin, end, scratch)
            f.define(f"atomicrmw add ptr {(entry + _DONE).name}, {end - begin} release")
        repeat_if(has_work)


@contextmanager
def _waiting(f: Function, give_way: Pointer) -> Iterator[Callable[[Value], None]]:
    spins = [f.index(0)]
    with f.repeat(spins) as repeat_if:
        spins[0] += 1
        with f.when((spins[0] % _SPINS).compare("eq", 0)):
            f.call_address(give_way)
        yield repeat_if
