"""Find the layer where float and quantised twins, two targets, or a model and a device disagree."""

import argparse
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tflparse import InputError
from tflparse.extras import require
from tflparse.files import write_text
from tflrun import Model, load_model
from tflrun.cli import compare_text, paths, summary
from tflrun.cli.compare_report import print_comparison
from tflrun.cli.inputs import add_inputs, read_files
from tflrun.cli.options import add_model, add_runtime, load_options
from tflrun.cli.output import print_json
from tflrun.prepare import Array
from tflrun.targets import TARGETS
from tflrun.tools.comparison.compare import compare
from tflrun.tools.comparison.formats import is_coarser, is_lossy
from tflrun.tools.comparison.page import render_page
from tflrun.tools.comparison.result import Comparison
from tflrun.tools.io.overwriting import PAGE
from tflrun.tools.io.traces.dumps import MODEL_OR_DUMP, is_dump

EXAMPLES = """
  tflrun compare float.tflite int8.tflite --input x.npy --html report.html
  tflrun compare int8.tflite --targets reference xnnpack --input x.npy --tolerance 1
  tflrun compare int8.tflite device_dump/
  tflrun compare float.litertlm int4.litertlm --text-file story.txt
"""


def _number(text: str) -> float:
    if math.isnan(number := float(text)):
        raise ValueError(text)
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "other",
        nargs="?",
        type=paths.read("the other side", MODEL_OR_DUMP),
        metavar="OTHER",
        help="a second model, or a dump",
    )
    group = parser.add_argument_group("what to compare")
    group.add_argument(
        "--dump",
        type=paths.read("the dump (--dump)", MODEL_OR_DUMP),
        metavar="PATH",
        help="MODEL's tensors from a device: a folder of INDEX.bin files, a log or a trace",
    )
    group.add_argument(
        "--targets",
        nargs=2,
        choices=TARGETS,
        metavar="TARGET",
        help=f"one for each side: {', '.join(TARGETS)}",
    )
    group.add_argument(
        "--other-input",
        type=paths.read("an input (--other-input)"),
        action="append",
        metavar="[NAME=]FILE",
        help="the second model's own input, if it expects another scaling",
    )
    group = parser.add_argument_group(
        "the verdict",
        "Exit 1 past a bound. With none, outputs must be equal but for rounding; those of a quantised twin\n"
        "must keep their signal, and its layers and scales must be sound.",
    )
    group.add_argument("--outputs-only", action="store_true", help="neither keep nor judge the layers")
    group.add_argument(
        "--tolerance",
        type=_number,
        metavar="X",
        help="the largest error in any tensor: in steps, if it is quantised",
    )
    group.add_argument(
        "--min-snr", type=_number, metavar="DB", help="the lowest signal-to-noise ratio in any tensor"
    )
    group.add_argument(
        "--html",
        type=paths.written("the report (--html)", PAGE),
        metavar="FILE",
        help="write a report with plots",
    )
    compare_text.add_arguments(parser)
    summary.add_all(parser)
    add_inputs(parser)
    add_runtime(parser)


def main(args: argparse.Namespace) -> int:
    if compare_text.is_asked(args):
        return compare_text.main(args)
    dump = args.dump or (args.other if args.other and is_dump(args.other) else None)
    if not (args.other or args.dump or args.targets):
        args.usage_error("give a second model, a dump, or --targets with two targets")
    if dump and (args.targets or args.other_input or (args.dump and args.other)):
        args.usage_error("a dump goes with one model, under one --target")
    if dump and args.outputs_only:
        args.usage_error("--outputs-only is for two models; a dump is compared in the tensors that it has")
    if args.html:
        require("jinja2", extra="html")

    sources = args.model, dump or args.other or args.model
    inputs: list[str] = []
    with _warnings_kept() as shown:
        comparison, model, other = _compare(args, sources, dump, inputs)
        may_be_chance = args.random and args.other and not dump and comparison.outcome == "failed"
        if may_be_chance and (
            any(x.accumulated.saturated for x in comparison.layers) or is_lossy(model, other)
        ):
            warnings.warn(
                "random inputs can fail a sound model that was quantised for real ones", stacklevel=1
            )
    comparison = comparison._replace(warnings=list(dict.fromkeys([*shown, *comparison.warnings])))

    if args.html:
        names = [os.path.basename(os.path.normpath(path)) for path in sources]
        titles = map("{} ({})".format, names, args.targets) if args.targets else names
        write_text(args.html, [render_page(comparison, " against ".join(titles), inputs)])
    if args.json:
        print_json(comparison)
    else:
        print_comparison(comparison, args, model, other)
    return 0 if comparison.passed else 1


@contextmanager
def _warnings_kept() -> Iterator[list[str]]:
    """Those that the terminal shows meanwhile, for the page and the JSON."""
    kept: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield kept
    finally:
        kept += dict.fromkeys(str(each.message) for each in caught)
        for each in caught:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)


def _compare(
    args: argparse.Namespace, sources: Sequence[str], dump: str | None, described: list[str]
) -> tuple[Comparison, Model, Model]:
    """`described` gains a line on each input."""

    def read(model: Model, **changes: Any) -> dict[int, Array]:
        arrays, files = read_files(model.entry(args.signature), argparse.Namespace(**vars(args) | changes))
        for port, path, reading, _ in files:
            described.append("; ".join([f"{os.path.basename(path)} -> {port}", *reading.steps]))
        if len(arrays) > len(files):
            described.append(f"{'otherwise ' * bool(files)}random values, with seed {args.seed}")
        return arrays

    def shared(model: Model, other: Model) -> tuple[Model, Model, dict[int, Array]]:
        """First the model that read them: the quantised twin, since its scale says what pixels mean."""
        is_reversed = is_coarser(other, model)
        is_twin = is_reversed or is_coarser(model, other)
        is_drawn = not (args.input or is_twin)  # and must not depend on the order
        if is_reversed or (is_drawn and _input_scales(other, args) < _input_scales(model, args)):
            model, other = other, model
        try:
            return model, other, read(model, quantize=args.quantize and not is_twin)
        except InputError:  # floats, perhaps
            model, other = (other, model) if is_twin else (model, other)
            return model, other, read(model, quantize=True)

    options = load_options(args)
    terms = {name: getattr(args, name) for name in ("tolerance", "min_snr", "signature", "outputs_only")}
    if dump:
        model = load_model(args.model, **options)
        inputs = [shared(model, model)[2]] if args.input or args.random else []
        described += [] if inputs else ["those in the dump"]
        return compare(model, dump, *inputs, **terms), model, model
    sides = zip(sources, args.targets or [args.target] * 2, strict=True)
    model, other = (load_model(path, **options | {"target": target}) for path, target in sides)
    compare_text.suggest(args, model)
    if args.other_input:
        feed, terms["other_inputs"] = read(model), [read(other, input=args.other_input)]
    else:
        model, other, feed = shared(model, other)
    return compare(model, other, feed, **terms), model, other


def _input_scales(model: Model, args: argparse.Namespace) -> list[float]:
    """The finer a scale, the narrower the range: the other model can take such values too."""
    scalings = [info.quantization for info in model.entry(args.signature).inputs]
    return [float(found.scale.max()) if found else math.inf for found in scalings]
