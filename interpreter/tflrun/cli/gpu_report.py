"""What `check --for gpu` prints of the pieces that a graph is cut into."""

from itertools import groupby

from tflparse.listing import listed
from tflrun.cli import summary
from tflrun.cli.output import print_lines
from tflrun.tools.checking.check import CheckReport

_MOST_PIECES = 20
_MOST_RANGES = 4


def print_pieces(report: CheckReport, lists_all: bool) -> None:
    pieces = report.pieces or []
    if all(piece.on_gpu for piece in pieces):
        return
    rows = [
        [
            piece.subgraph,
            "GPU" if piece.on_gpu else "CPU",
            f"{len(piece.operators):,}",
            f"{piece.macs:,}",
            _ranges(piece.operators, None if lists_all else _MOST_RANGES),
        ]
        for piece in pieces
    ]
    header = ["subgraph", "on", "operators", "MACs", "which"]
    most = len(rows) if lists_all else _MOST_PIECES
    summary.print_section("pieces, as they run", header, rows, ["subgraph", "operators", "MACs"], most)
    delegated = summary.gathered((each for each in pieces if each.on_gpu), lambda each: each.subgraph)
    for rivals in [each for each in delegated if len(each) > 1][:most]:
        largest = max(rivals, key=lambda piece: len(piece.operators))
        print_lines(
            f"Unless max_delegated_partitions is raised, only the largest GPU piece of subgraph "
            f"{largest.subgraph} is delegated: {_ranges(largest.operators, _MOST_RANGES)}",
            "",
        )


def conclusion(report: CheckReport) -> str:
    sides = [piece.on_gpu for piece in report.pieces or ()]
    refused = sum(not each.supported for each in report.operators)
    if not refused:
        return "the GPU delegate takes every operator" if report.ok else "will not run on the GPU"
    return (
        f"the GPU delegate refuses {refused:,} of {len(report.operators):,} operators, which makes "
        f"{len(sides):,} piece{'s' * (len(sides) > 1)}, {sum(sides):,} for the GPU"
    )


def _ranges(indices: list[int], most: int | None) -> str:
    """Such as "0-3, 7"."""
    runs = [list(run) for _, run in groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs]
    return listed(texts, most or len(texts))
