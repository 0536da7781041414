"""How a report on a large model stays under 150 lines: totals, the ten that matter, and like things once."""

import argparse
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tflparse import ir
from tflparse.listing import listed
from tflrun.cli.output import print_lines, print_message, print_table

if TYPE_CHECKING:
    from tflrun.tools.survey.parts import Problem

T = TypeVar("T")

LARGE_MODEL = 300  # operators, in all subgraphs
SHORT_LIST = 100  # rows; so few are listed whatever the model
TOP = 10
_MOST_ROWS = 40


def add_all(parser: argparse.ArgumentParser) -> None:
    help = f"list everything, even for a model of over {LARGE_MODEL} operators"
    parser.add_argument("--all", action="store_true", help=help)


def is_large(*models: ir.Model) -> bool:
    return any(sum(len(graph.operators) for graph in model.subgraphs) > LARGE_MODEL for model in models)


def is_due(args: argparse.Namespace, rows: int, *models: ir.Model) -> bool:
    """Whether a summary takes the place of a list of so many rows."""
    return not args.all and rows > SHORT_LIST and is_large(*models)


def operator_type(model: ir.Model, subgraph: int, index: int) -> str:
    """A composite goes by the name of what it computes."""
    operator = model.subgraphs[subgraph].operators[index]
    name = operator.options.get("name") if operator.name == "STABLEHLO_COMPOSITE" else None
    return f"COMPOSITE:{name}" if name else operator.label


def place(subgraph: int, index: int) -> str:
    return f"{subgraph}:{index}" if subgraph else str(index)


def gathered(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Those with equal keys, in the order of their first."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def print_section(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    right: Sequence[str] = (),
    most: int = _MOST_ROWS,
) -> None:
    if rows:
        print_lines(title)
        print_table(header, rows[:most], right)
        print_rest(len(rows) - most)
        print_lines("")


def print_rest(count: int) -> None:
    if count > 0:
        print_lines(f"... and {count:,} more")


def print_problems(problems: Sequence["Problem"], indent: str = "", most: int = _MOST_ROWS) -> None:
    """The first of each kind, errors ahead, without their details."""
    kinds = gathered(problems, lambda each: (each.severity, each.operator_name, each.message.split("\n")[0]))
    for first, *others in sorted(kinds, key=lambda kind: kind[0].severity != "error")[:most]:
        more = f" (and {len(others):,} more like it)" * bool(others)
        print_message(str(first).split("\n  ")[0] + more, indent)
    print_rest(len(kinds) - most)


def print_ending(args: argparse.Namespace, model: ir.Model) -> None:
    keys = [repr(signature.key) for signature in model.signatures]
    choices = f", and --signature chooses among {listed(keys)}"
    print_lines(
        f"This is a summary: --all lists everything{choices * (len(keys) > 1 and not args.signature)}."
    )
