"""What `check --for micro` prints of the arena."""

from tflparse.listing import listed
from tflrun.cli import summary
from tflrun.cli.output import print_lines
from tflrun.tools.checking.check import CheckReport

_MOST_OPERATORS = 4
_CAVEAT = (
    "This is for the reference kernels. Vendor kernels (CMSIS-NN) and custom ones add their own scratch."
)


def print_arena(report: CheckReport, lists_all: bool) -> None:
    if report.no_arena:
        print_lines(f"The arena's size is unknown: {report.no_arena}", "")
    if not (arena := report.arena):
        return
    parts = {"planned tensors": arena.tensors, "scratch": arena.scratch, "persistent data": arena.persistent}
    if arena.temporary:
        parts["more, during AllocateTensors()"] = arena.temporary
    total = f"{arena.total:,}"
    print_lines(f"arena: {total} bytes, aligned to 16, with {arena.pointer_bytes}-byte pointers")
    print_lines(*(f"  {size:>{len(total)},}  {name}" for name, size in parts.items()))
    names = [f"{summary.place(each.subgraph, each.index)} ({each.name})" for each in arena.peak]
    if names:
        text = listed(names, len(names) if lists_all else _MOST_OPERATORS)
        print_lines(f"The peak is at operator{'s' * (len(names) > 1)} {text}.")
    print_lines(_CAVEAT, "")
