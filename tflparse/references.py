"""What refers to subgraphs, tensors or resources, and what can be reached by following such references."""

from collections.abc import Callable, Iterable, Iterator

from tflparse.ir import Operator

TABLE_FIELDS = "scales", "zero_points"  # the details of blockwise quantisation that are tensors' indices
MEMORY_PLAN = "OfflineMemoryAllocation"  # the metadata entry with an arena offset for each tensor's index
# The operators that give a resource's handle, with the options by which every subgraph knows it.
HANDLE_OPTIONS = {"VAR_HANDLE": ("container", "shared_name"), "HASHTABLE": ("table_id",)}
RESOURCE_READERS = "READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE"
_CALLEE_OPTIONS = ("subgraph", "called_computations")
_CALLEE_SUFFIXES = ("_subgraph_index", "_subgraph_indices")


def callee_options(operator: Operator) -> dict[str, int | tuple[int, ...]]:
    """The options that hold the index of a subgraph, or several."""
    return {
        name: value
        for name, value in operator.options.items()
        if value is not None and (name in _CALLEE_OPTIONS or name.endswith(_CALLEE_SUFFIXES))
    }


def callees(operator: Operator) -> Iterator[int]:
    """The indices as the file has them: they may be out of range."""
    for value in callee_options(operator).values():
        yield from value if isinstance(value, tuple) else (value,)


def reachable(start: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """`start` itself, its neighbours, theirs, and so on."""
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = set(neighbours(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen
