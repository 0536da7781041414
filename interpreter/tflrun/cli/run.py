"""Run a TFLite or Circle model, and show, save or check its outputs."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse import InputError
from tflparse.names import printable
from tflrun.cli import inputs, options, paths, summary
from tflrun.cli.output import print_json, print_lines
from tflrun.engine.feeds import dequantized
from tflrun.grouping import grouped
from tflrun.prepare import Array
from tflrun.tools.io.inputs.matching import FileArgument, Match
from tflrun.tools.io.npy import widened
from tflrun.tools.io.overwriting import TENSORS
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.running.outputs import check_destination, save_outputs, spare_unread_arrays, summarize

if TYPE_CHECKING:
    from tflrun.tools.io.labels import Ranked
    from tflrun.tools.running.detections import Detection
    from tflrun.tools.running.expectations import Verdict

EXAMPLES = """
  tflrun model.tflite --input x.npy
  tflrun model.circle --input a=x.npy --input '#12=y.npy' --output out.npz
  tflrun classifier.tflite --input photo.jpg --top 5
  tflrun detector.tflite --input photo.jpg --draw boxes.png
  tflrun int8.tflite --input floats.csv --quantize --expect y.npy --atol 0.02
  tflrun model.json --random --json
"""
_DEFAULT_TOP = 5
_DEFAULT_THRESHOLD = 0.5


def tolerance(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def score(text: str) -> float:
    if math.isnan(float(text)):
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    inputs.add_inputs(parser)
    group = parser.add_argument_group("outputs")
    group.add_argument(
        "--output",
        "-o",
        type=paths.written("the outputs (--output)", TENSORS),
        metavar="FILE",
        help="save them: .npz, or .npy if there is one",
    )
    group.add_argument(
        "--top", type=options.positive, metavar="K", help="list the best classes or detections"
    )
    group.add_argument(
        "--labels",
        type=paths.read("the labels (--labels)"),
        metavar="FILE",
        help="class names, one a line (default: the model's own)",
    )
    group.add_argument(
        "--draw",
        type=paths.written("the drawing (--draw)"),
        metavar="FILE.png",
        help="save the input picture with its detections",
    )
    group.add_argument(
        "--threshold",
        type=score,
        metavar="X",
        help="the least score to show (default: the model's own, or 0.5 for detections without --top)",
    )
    summary.add_all(parser)
    group = parser.add_argument_group(
        "checking",
        "A value passes if |got - want| <= atol + rtol * |want|. With neither given, integers\n"
        "must be equal and floats close (atol 1e-5, rtol 1e-4).",
    )
    group.add_argument(
        "--expect",
        type=paths.read("the expected values (--expect)"),
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="exit 1 unless the outputs match",
    )
    group.add_argument(
        "--atol", "--tolerance", type=tolerance, metavar="X", help="in steps, between integers"
    )
    group.add_argument("--rtol", type=tolerance, metavar="X")
    options.add_runtime(parser)
    options.add_carry(parser)


def main(args: argparse.Namespace) -> int:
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

    detections, rankings, verdicts, calibrated = None, {}, {}, []
    if args.expect:
        from tflrun.tools.running.expectations import check_outputs

        verdicts = check_outputs(outputs, stored, map(FileArgument.parse, args.expect), args.atol, args.rtol)
    passed = not any(verdict.outside for verdict in verdicts.values())
    if args.top or args.labels or args.draw or args.threshold is not None:
        from tflrun.tools.io.scores import is_calibrated, score_notes

        receivers = Ports(entry, "input").all
        detections, scored = _detect(receivers, files, ports, stored, args)
        if detections is None:
            rankings = _rank(receivers, ports, stored, args)
            scored = [ports[position] for position in rankings]
            if not any(map(any, rankings.values())):
                inputs.note("no class reaches the threshold")
        calibrated = [port.index for port in scored if is_calibrated(port)]
        for port in scored:
            for note in score_notes(port, args.threshold):
                inputs.note(note)
    if args.output:  # last, so that a failure leaves a state as it was
        save_outputs(args.output, ports, shown)

    if args.json:
        described = [
            _describe(port, array, rankings.get(port.position), verdicts.get(port.position), not args.output)
            for port, array in zip(ports, shown, strict=True)
        ]
        extras = {"detections": detections, "passed": passed if args.expect else None}
        print_json(_without_none({"outputs": described, "calibrated": calibrated or None} | extras))
        return int(not passed)

    def groups(likeness: Callable[[Port], Hashable]) -> list[tuple[str, list[Port]]]:
        if args.all or not summary.is_large(entry.ir):
            return [(_title(port), [port]) for port in ports]
        return grouped(ports, _title, likeness)

    def outcome(port: Port) -> str:
        return _in_words(verdicts.get(port.position))

    if detections is not None:
        _print_classes(detections)
    elif rankings:
        _print_rankings(ports, rankings)
    elif not args.output and not args.expect:
        for name, alike in groups(lambda port: (shown[port.position].shape, port.tensor.type)):
            _print_outputs(name, alike[0], [shown[port.position] for port in alike])
    for name, alike in groups(outcome) if args.expect else ():
        print_lines(f"{name}: {outcome(alike[0])}")
    return int(not passed)


def _detect(
    receivers: Sequence[Port],
    files: Sequence[Match],
    ports: Sequence[Port],
    arrays: Sequence[Array],
    args: argparse.Namespace,
) -> tuple[list[Detection] | None, list[Port]]:
    """None unless the model is a detector; and the output with their scores."""
    from tflrun.tools.io.scores import least_score
    from tflrun.tools.running.detections import Detector, draw_detections

    detector = Detector.of(ports, arrays) if receivers else None
    if detector is None:
        if args.draw:
            shapes = dict.fromkeys(str(list(array.shape)) for array in arrays)
            raise InputError(
                "boxes for --draw need a detector with outputs for boxes [1, N, 4], classes [1, N] and "
                f"scores [1, N]; this model's are {', '.join(shapes)}"
            )
        return None, []
    threshold = least_score(detector.scores, args.threshold, 0 if args.top else _DEFAULT_THRESHOLD)
    picture = next((file for file in files if file.reading.is_picture), None)
    image = picture.port if picture else receivers[0]
    detections = detector.detections(arrays, image, threshold, args.labels)[: args.top]
    if not detections:
        inputs.note(f"nothing is detected with a score of {threshold:g} or more")
    if args.draw:
        if picture is None:
            raise InputError("--draw needs a picture as --input")
        draw_detections(detections, picture.path, image, inputs.preparation(args), args.draw)
    return detections, [detector.scores]


def _rank(
    receivers: Sequence[Port], ports: Sequence[Port], arrays: Sequence[Array], args: argparse.Namespace
) -> dict[int, list[list[Ranked]]]:
    from tflrun.tools.io.labels import rank_outputs
    from tflrun.tools.running.classes import Classes, row_width

    classes = Classes(receivers, [array.shape for array in arrays], args.labels)
    scores = classes.scores_among(ports, arrays)
    rows = [arrays[port.position].reshape(-1, row_width(arrays[port.position].shape) or 1) for port in scores]
    rankings = rank_outputs(scores, rows, args.top or _DEFAULT_TOP, args.labels, args.threshold)
    for position in rankings:
        if doubt := classes.doubt(ports[position]):
            inputs.note(doubt)
    return rankings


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


def _title(port: Port) -> str:
    return port.name or f"#{port.index}"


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


def _print_rankings(ports: Sequence[Port], rankings: dict[int, list[list[Ranked]]]) -> None:
    for position, rows in rankings.items():
        for number, row in enumerate(rows):
            if len(ports) > 1 or len(rows) > 1:
                print_lines(_title(ports[position]) + f", row {number}" * (len(rows) > 1) + ":")
            _print_classes(row)


def _print_classes(found: Sequence[Ranked | Detection]) -> None:
    names = [printable(item.label or f"class {item.index}") for item in found]
    width = max(map(len, names), default=0)
    for name, item in zip(names, found, strict=True):
        number = f"  class {item.index}" if item.label else ""
        box = " ".join(f"{side:.3f}" for side in getattr(item, "box", ()))
        print_lines(f"{name:{width}}  {item.score:.4f}{number}" + (box and f"  box {box}"))


def _in_words(verdict: Verdict | None) -> str:
    if verdict is None:
        return "not checked, as no file has values for it"
    difference = verdict.difference
    if not difference.max_error and not verdict.outside:
        return "matches exactly"
    steps = "" if difference.max_steps is None else f" ({difference.max_steps:.3g} steps)"
    figures = f"largest error {difference.max_error:.3g}{steps}"
    figures += f", SNR {difference.snr_db:.1f} dB, cosine {difference.cosine:.6f}"
    tolerances = f"atol {verdict.atol:g}, rtol {verdict.rtol:g}"
    if verdict.first is None:
        return f"matches within {tolerances}; {figures}"
    where = f"in {verdict.outside:,} of its values, first at {list(verdict.first)}"
    return f"DIFFERS past {tolerances} {where}; {figures}"
