"""Compares `check --for gpu` with LiteRT's own GPU compatibility check, on every model of the corpus.

    python benchmarks/gpu_oracle.py --source LITERT --prefix PREFIX    # compiles the check from a checkout
    python benchmarks/gpu_oracle.py --analyzer PYTHON                  # asks that Python's ModelAnalyzer

PREFIX holds Abseil, and the FlatBuffers that the checkout asks for. The analyzer of tensorflow-cpu 2.17.1 is
the last that has the check; later ones, and LiteRT's, call every model compatible.

A model agrees if each of its operators gets the same verdict. The exit status is 1 below 99.5%.
"""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import CORPUS

import tflparse
from tflparse import Builder, TflError, ir
from tflrun import check_model

Objections = dict[tuple[int, int], str]  # by subgraph and operator
REQUIRED = 0.995
_SOURCES = (
    "tools/versioning/gpu_compatibility.cc tools/versioning/op_signature.cc util.cc core/c/common.cc "
    "converter/tools/versioning/op_signature.cc converter/core/api/flatbuffer_conversions.cc "
    "converter/schema/schema_utils.cc"
)
_LIBRARIES = "status strings str_format_internal log_internal_message log_internal_nullguard"
# Speaks as gpu_oracle.cc does, and of operator -1 if it cannot load the model.
_ANALYZER = r"""
import re, sys
try:
    from tensorflow.lite.python.analyzer_wrapper._pywrap_analyzer_wrapper import ModelAnalyzer
except ImportError:
    from ai_edge_litert._pywrap_analyzer_wrapper import ModelAnalyzer
for path in sys.stdin:
    report = ModelAnalyzer(path.strip(), True, True)
    if "subgraph(s)" not in report:
        print("-1 -1", *report.split())
    for number, text in enumerate(re.split(r"(?m)^Subgraph#\d+", report)[1:]):
        for index, reason in re.findall(r"(?m)^  Op#(\d+) .*\nGPU COMPATIBILITY WARNING: (.*)", text):
            print(number, index, reason)
    print(flush=True)
"""


class NoAnswer(Exception):
    pass


class Oracle:
    """A process of its own, since the check trusts the model and may crash."""

    def __init__(self, command: list[str], scratch: Path) -> None:
        self.command, self.path = command, scratch / "model.tflite"
        self.process: subprocess.Popen | None = None

    def objections(self, model: ir.Model) -> Objections:
        self.path.write_bytes(tflparse.serialize(model))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = self.process or subprocess.Popen(self.command, text=True, errors="replace", **pipes)
        with contextlib.suppress(BrokenPipeError):
            print(self.path, file=self.process.stdin, flush=True)
        found = {}
        for line in self.process.stdout:
            if line == "\n":
                if (-1, -1) in found:
                    raise NoAnswer(found[-1, -1])
                return found
            subgraph, index, reason = line.split(" ", 2)
            found[int(subgraph), int(index)] = reason.strip()
        status, self.process = self.process.wait(), None
        raise NoAnswer(signal.strsignal(-status) if status < 0 else f"it ended with status {status}")


def compiled(source: Path, prefix: Path, scratch: Path) -> list[str]:
    program, libraries = scratch / "oracle", prefix.resolve() / "lib"
    command = ["c++", "-std=c++17", "-w", "-ffunction-sections", f"-I{source}", f"-I{prefix / 'include'}"]
    command += [Path(__file__).with_suffix(".cc"), *(source / "tflite" / name for name in _SOURCES.split())]
    command += [f"-L{libraries}", f"-Wl,--gc-sections,-rpath,{libraries}", "-o", program]
    subprocess.run(command + [f"-labsl_{name}" for name in _LIBRARIES.split()], check=True)
    return [str(program)]


def one_operator(name: str) -> ir.Model:
    builder = Builder()
    x, y = builder.input(shape=(1, 2), type="FLOAT32"), builder.tensor(shape=(1, 2), type="FLOAT32")
    builder.operator(name, [x], [y])
    builder.output(y)
    return builder.build()


def require_judgement(oracle: Oracle) -> None:
    taken, refused = (oracle.objections(one_operator(name)) for name in ("ABS", "ZEROS_LIKE"))
    if taken:
        sys.exit("this is no oracle: it objects to a lone ABS")
    if not refused:
        sys.exit("this is no oracle: it does not object to ZEROS_LIKE, which no GPU delegate has")


def as_the_delegate_meets_it(model: ir.Model) -> ir.Model:
    """The check reads a file as it stands. A delegate is shown float16 weights in place of their copies."""
    for graph in model.subgraphs:
        weights = {index for index, x in enumerate(graph.tensors) if x.type == "FLOAT16" and model.data(x)}
        widening = [op for op in graph.operators if op.name == "DEQUANTIZE" and weights & set(op.inputs)]
        halves = {op.outputs[0]: op.inputs[0] for op in widening}
        for op in graph.operators:
            op.inputs = tuple(halves.get(index, index) for index in op.inputs)
    return model


def as_tflite(path: Path) -> bytes:
    return tflparse.serialize(tflparse.parse(path), format="tflite")


def compare(oracle: Oracle) -> int:
    tally: Counter[str] = Counter()
    for path in sorted(each for each in CORPUS.rglob("*") if each.suffix in (".tflite", ".json", ".circle")):
        name = path.relative_to(CORPUS)
        try:
            content = as_tflite(path)
        except TflError as error:
            tally["left out"] += 1
            print(f"{name}: left out: {str(error).splitlines()[0].removeprefix(f'{path}: ')}")
            continue
        tally["models"] += 1
        ours = check_model(content, "gpu").operators
        try:
            theirs = oracle.objections(as_the_delegate_meets_it(tflparse.parse(content)))
        except NoAnswer as error:
            print(f"{name}: the oracle gives no answer: {error}")
            continue
        differing = [op for op in ours if op.supported == ((op.subgraph, op.index) in theirs)]
        tally.update(agreed=not differing, operators=len(ours), refused=len(theirs), differing=len(differing))
        for op in {op.name: op for op in differing}.values():
            reasons = f"ours: {op.reason or 'taken'}; theirs: {theirs.get((op.subgraph, op.index), 'taken')}"
            print(f"{name}: {op.subgraph}:{op.index} {op.name}: {reasons}")
    share = tally["agreed"] / max(tally["models"], 1)
    print(f"{tally['left out']:,} files are damaged, or have no TFLite form")
    print("{refused:,} of {operators:,} operators are refused; {differing:,} differ".format_map(tally))
    print(f"{tally['agreed']:,} of {tally['models']:,} models agree: {share:.2%}")
    return int(share < REQUIRED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--source", type=Path, help="a checkout of LiteRT")
    choice.add_argument("--analyzer", help="a Python that has TensorFlow or LiteRT")
    parser.add_argument("--prefix", type=Path, default=Path("/usr"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, analyzer = Path(folder), [args.analyzer, "-c", _ANALYZER]
        oracle = Oracle(compiled(args.source, args.prefix, scratch) if args.source else analyzer, scratch)
        require_judgement(oracle)
        return compare(oracle)


if __name__ == "__main__":
    sys.exit(main())
