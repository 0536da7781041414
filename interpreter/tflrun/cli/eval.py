"""Measure a classifier's accuracy on a data set, or its agreement with a second model."""

import argparse
from typing import Any

from tflparse import InputError
from tflrun import load_model
from tflrun.cli import inputs, options, paths, progress
from tflrun.cli.output import print_json, print_lines, print_table
from tflrun.entry import EntryPoint
from tflrun.tools.evaluation.evaluate import Evaluation, evaluate
from tflrun.tools.io.inputs.matching import FileArgument
from tflrun.tools.io.inputs.preparation import Preparation
from tflrun.tools.io.overwriting import DATA_SET, MODEL
from tflrun.tools.io.ports import Ports
from tflrun.tools.running.classes import Classes

EXAMPLES = """
  tflrun eval model.tflite test.npz
  tflrun eval model.tflite x.npy --truth y.npy --top 3 --predictions out.csv
  tflrun eval model.tflite photos/ --labels labels.txt --jobs 8
  tflrun eval int8.tflite test.npz --against float.tflite --scheduler tcp://127.0.0.1:8786
"""
_SHOWN_PROBLEMS = 20
_SHOWN_CLASSES = 20  # of more, the commonest mistakes say more than the matrix
_JSON_CLASSES = 2048
_DATA = paths.read("the data set", DATA_SET)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "data",
        nargs="?",
        type=_DATA,
        metavar="DATA",
        help="a .npy or .npz file with a sample in each row, or a folder with a subfolder for each class",
    )
    parser.add_argument(
        "--input",
        "--data",
        "--dataset",
        "-i",
        type=_DATA,
        action="append",
        default=[],
        metavar="[NAME=]DATA",
        help="the same; repeat it, with names, for several inputs",
    )
    parser.add_argument(
        "--truth",
        type=paths.read("the true classes (--truth)"),
        metavar="FILE",
        help="the true classes: .npy, or text with one a line",
    )
    parser.add_argument(
        "--labels",
        type=paths.read("the labels (--labels)"),
        metavar="FILE",
        help="class names, one a line (default: the model's own)",
    )
    parser.add_argument("--top", type=options.positive, default=5, metavar="K", help="for top-K (default: 5)")
    parser.add_argument(
        "--against",
        "--compare",
        type=paths.read("the second model (--against)", MODEL),
        metavar="MODEL",
        help="a second model to compare with",
    )
    parser.add_argument(
        "--predictions",
        "--output",
        "-o",
        type=paths.written("the predictions (--predictions)"),
        metavar="FILE",
        help="save them: .csv, .npy or .npz",
    )
    parser.add_argument(
        "--scores", type=str, metavar="OUTPUT", help="the output that scores the classes (default: the first)"
    )
    parser.add_argument("--quantize", action="store_true", help="whole numbers in tables are real values too")
    progress.add_progress(parser)
    workers = parser.add_mutually_exclusive_group()
    workers.add_argument(
        "--jobs", "-j", type=options.positive, default=1, metavar="N", help="local processes"
    )
    workers.add_argument("--scheduler", type=str, metavar="ADDRESS", help="an existing Dask cluster")
    inputs.add_pictures(parser)
    options.add_runtime(parser)


def main(args: argparse.Namespace) -> int:
    data = _data(args)
    truth, labels = args.truth, args.labels
    if truth is None and labels and FileArgument.parse(labels).path.lower().endswith((".npy", ".npz")):
        truth, labels = labels, None  # "labels" means both things
    loading = options.load_options(args)
    passed_on = ("top", "predictions", "jobs", "scheduler", "signature", "scores", *Preparation._fields)
    model = load_model(args.model, **loading)
    _require_classes(model.entry(args.signature), args.scores, labels)
    result = evaluate(
        model,
        data,
        truth,
        labels=labels,
        against=args.against and load_model(args.against, **loading),
        progress=progress.shows_progress(args),
        **{name: getattr(args, name) for name in passed_on},
    )
    for note in result.notes:
        inputs.note(note)
    for sample, cause in result.problems[:_SHOWN_PROBLEMS]:
        inputs.note(f"skipped sample {sample}: {cause}")
    if len(result.problems) > _SHOWN_PROBLEMS:
        inputs.note("more were skipped; --predictions FILE.csv lists them all")
    if args.json:
        print_json(_describe(result))
    else:
        _print(result)
    return 0


def _require_classes(entry: EntryPoint, scores: str | None, labels: str | None) -> None:
    outputs = Ports(entry, "output")
    classes = Classes(Ports(entry, "input").all, [each.shape for each in entry.outputs], labels)
    for port in outputs.all[:1] if scores is None else [outputs.find(scores)]:
        if objection := classes.objection(port):
            raise InputError(f"{port} is not a row of class scores: it {objection}; see --scores")


def _data(args: argparse.Namespace) -> str | dict[str | None, str]:
    given = [args.data] * bool(args.data) + args.input
    names = [FileArgument.parse(text).name for text in given]
    if names == [None]:
        return given[0]
    if not names or None in names or len(set(names)) < len(names):
        args.usage_error("give one DATA, or --input NAME=FILE for each input")
    return {name: text.removeprefix(f"{name}=") for name, text in zip(names, given, strict=True)}


def _describe(result: Evaluation) -> dict[str, Any]:
    figures = ("samples", "skipped", "top1", "k", "topk", "agreement", "other_top1", "backend", "labels")
    return {name: getattr(result, name) for name in figures} | {
        "confusion": result.confusion if result.pairs and result.classes <= _JSON_CLASSES else None,
        "problems": [{"sample": sample, "cause": cause} for sample, cause in result.problems],
    }


def _print(result: Evaluation) -> None:
    print_lines(f"{result.samples:,} samples" + f", {result.skipped:,} skipped" * bool(result.skipped))
    shares = {
        "top-1": result.top1,
        f"top-{result.k}": result.topk,
        "agreement": result.agreement,
        "second model's top-1": result.other_top1,
    }
    known = {name: share for name, share in shares.items() if share is not None}
    for name, share in known.items():
        print_lines(f"{name:{max(map(len, known))}}  {share:7.2%}  ({round(share * result.samples):,})")
    if result.pairs:
        print_lines("")
        _print_confusion(result)
    elif not known:
        inputs.note(
            "nothing to measure: give the true classes with --truth, or a second model with --against"
        )


def _print_confusion(result: Evaluation) -> None:
    def name(index: int) -> str:
        return f"{index} {result.labels.get(index, '')[:40]}".strip()

    seen = sorted({index for pair in result.pairs for index in pair})
    if len(seen) <= _SHOWN_CLASSES:
        header = ["true \\ predicted", *map(str, seen)]
        rows = [[name(truth), *(result.pairs[truth, guess] or "." for guess in seen)] for truth in seen]
        print_table(header, rows, right=header[1:])
    elif mistakes := [(pair, count) for pair, count in result.pairs.most_common() if pair[0] != pair[1]]:
        rows = [[*map(name, pair), count] for pair, count in mistakes[:_SHOWN_CLASSES]]
        print_table(["true", "taken for", "times"], rows, right=["times"])
