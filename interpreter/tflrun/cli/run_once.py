"""`tflrun MODEL` for one call."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse import InputError
from tflrun.cli import inputs, options, summary
from tflrun.cli.output import print_json, print_lines
from tflrun.cli.run_words import class_lines, in_words, title
from tflrun.engine.feeds import dequantized
from tflrun.grouping import grouped
from tflrun.prepare import Array
from tflrun.tools.io.inputs.matching import FileArgument, Match
from tflrun.tools.io.npy import widened
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.running.outputs import check_destination, save_outputs, spare_unread_arrays, summarize

if TYPE_CHECKING:
    from tflrun.tools.io.labels import Ranked
    from tflrun.tools.running.expectations import Verdict
    from tflrun.tools.running.findings import Findings


def run(args: argparse.Namespace) -> int:
    entry = options.load_entry(args)
    outputs = Ports(entry, "output")
    ports = outputs.all
    fed, files = inputs.read_files(entry, args)
    if args.output:
        check_destination(args.output, ports)
        spare_unread_arrays(args.output, ports, files)
    stored = entry.invoke(fed)
    if args.carry and not ports:
        inputs.note("every output is carried, so there is none to show")
    shown = [
        dequantized(x, port.tensor) if args.quantize else x for port, x in zip(ports, stored, strict=True)
    ]

    rankings: dict[Port, list[list[Ranked]]] = {}
    calibrated: list[int] = []
    detections, verdicts = None, {}
    if args.expect:
        from tflrun.tools.running.expectations import check_outputs

        verdicts = check_outputs(outputs, stored, map(FileArgument.parse, args.expect), args.atol, args.rtol)
    passed = not any(verdict.outside for verdict in verdicts.values())
    if args.top or args.labels or args.draw or args.threshold is not None:
        (rankings, detections), calibrated = _find(Ports(entry, "input").all, files, ports, stored, args)
    if args.output:  # last, so that a failure leaves a state as it was
        save_outputs(args.output, ports, shown)

    if args.json:
        described = [
            _describe(port, array, rankings.get(port), verdicts.get(port.position), not args.output)
            for port, array in zip(ports, shown, strict=True)
        ]
        extras = {"detections": detections, "passed": passed if args.expect else None}
        print_json(_without_none({"outputs": described, "calibrated": calibrated or None} | extras))
        return int(not passed)

    def groups(likeness: Callable[[Port], Hashable]) -> list[tuple[str, list[Port]]]:
        if args.all or not summary.is_large(entry.ir):
            return [(title(port), [port]) for port in ports]
        return grouped(ports, title, likeness)

    def outcome(port: Port) -> str:
        return _in_words(verdicts.get(port.position))

    if detections is not None:
        print_lines(*class_lines(detections))
    elif rankings:
        _print_rankings(ports, rankings)
    elif not args.output and not args.expect:
        for name, alike in groups(lambda port: (shown[port.position].shape, port.tensor.type)):
            _print_outputs(name, alike[0], [shown[port.position] for port in alike])
    for name, alike in groups(outcome) if args.expect else ():
        print_lines(f"{name}: {outcome(alike[0])}")
    return int(not passed)


def _find(
    receivers: Sequence[Port],
    files: Sequence[Match],
    ports: Sequence[Port],
    arrays: Sequence[Array],
    args: argparse.Namespace,
) -> tuple[Findings, list[int]]:
    """Also the tensor indices of the outputs whose scores are calibrated."""
    from tflrun.tools.io.scores import is_calibrated
    from tflrun.tools.running.detections import Detector, draw_detections
    from tflrun.tools.running.findings import Finder, Wanted, picture_among

    picture = picture_among(files)
    if args.draw and not (receivers and Detector.of(ports, arrays)):
        shapes = dict.fromkeys(str(list(array.shape)) for array in arrays)
        raise InputError(
            "boxes for --draw need a detector with outputs for boxes [1, N, 4], classes [1, N] and "
            f"scores [1, N]; this model's are {', '.join(shapes)}"
        )
    finder = Finder(receivers, ports, arrays, Wanted(args.top, args.labels, args.threshold), insists=True)
    found = finder.find(arrays, picture)
    if finder.detector and not found.detections:
        inputs.note(f"nothing is detected with a score of {finder.least_score(finder.detector):g} or more")
    elif not finder.detector and not any(map(any, found.top.values())):
        inputs.note("no class reaches the threshold")
    if args.draw:
        if picture is None:
            raise InputError("--draw needs a picture as --input")
        draw_detections(found.detections or (), picture.path, picture.port.limits, args.draw)
    for note in finder.notes:
        inputs.note(note)
    return found, [port.index for port in finder.scored if is_calibrated(port)]


def _describe(
    port: Port, array: Array, ranking: list[list[Ranked]] | None, verdict: Verdict | None, with_values: bool
) -> dict[str, Any]:
    described = {
        "name": port.name,
        "index": port.index,
        "shape": array.shape,
        "dtype": array.dtype,
        "quantization": port.tensor.quantization if array.dtype.kind in "iu" else None,
        "values": array if with_values else None,
        "top": ranking,
        "expect": verdict,
    }
    return _without_none(described)


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _print_outputs(name: str, port: Port, arrays: list[Array]) -> None:
    """One output, or a group that is like this one."""
    array = arrays[0]
    heading = f"{name}  {list(array.shape)} {'string' if array.dtype == object else array.dtype}"
    if len(arrays) > 1:
        print_lines(heading, f"  {len(arrays)} outputs{_span(arrays)}; --all shows each")
        return
    quantization = port.tensor.quantization
    if quantization and array.dtype.kind in "iu" and quantization.scale.size == 1:
        heading += f"  scale {quantization.scale[0]:.6g}, zero point {quantization.zero_point[0]}"
    print_lines(heading, *(f"  {line}" for line in summarize(array)))


def _span(arrays: list[Array]) -> str:
    if not arrays[0].size or arrays[0].dtype.kind in "Oc":
        return ""
    ends = np.array([(x.min(), x.max()) for x in map(widened, arrays)])
    return f", from {ends.min():.6g} to {ends.max():.6g}"


def _print_rankings(ports: Sequence[Port], rankings: dict[Port, list[list[Ranked]]]) -> None:
    for port, rows in rankings.items():
        for number, row in enumerate(rows):
            if len(ports) > 1 or len(rows) > 1:
                print_lines(title(port) + f", row {number}" * (len(rows) > 1) + ":")
            print_lines(*class_lines(row))


def _in_words(verdict: Verdict | None) -> str:
    if verdict is None:
        return in_words(None)
    difference = verdict.difference
    steps = "" if difference.max_steps is None else f" ({difference.max_steps:.3g} steps)"
    likeness = f"{steps}, SNR {difference.snr_db:.1f} dB, cosine {difference.cosine:.6f}"
    return in_words(verdict, difference.max_error, likeness)
