"""Compares a model with what a device wrote of its tensors."""

from collections.abc import Sequence
from typing import Any

from tflparse.files import FilePath
from tflrun.tools.comparison.by_index import pair_by_index
from tflrun.tools.comparison.pairs import measure_layers
from tflrun.tools.comparison.result import Comparison
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.comparison.verdict import Tolerance, judge
from tflrun.tools.io.traces.dumps import dump_of, read_dump
from tflrun.tracing import Trace


def compare_with_dump(
    reference: Runner, other: Trace | FilePath, inputs: Sequence[Any], tolerance: Tolerance
) -> Comparison:
    dump = dump_of(other) if isinstance(other, Trace) else read_dump(other, reference.entry)
    feed = reference.feed(inputs) if inputs else reference.feed_from(dump)
    pairs, unpaired = pair_by_index(reference, reference.trace(feed, constants=False), dump)
    return judge(measure_layers(reference, feed, pairs), unpaired, tolerance)
