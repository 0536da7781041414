"""Run a TFLite or Circle model, and show or save its outputs."""

from __future__ import annotations

import argparse

from tflrun.cli import inputs, options
from tflrun.cli.output import print_json, printable
from tflrun.tools.outputs import save_outputs, summarize
from tflrun.tools.ports import Ports

EXAMPLES = """
  tflrun model.tflite --input x.npy
  tflrun model.circle --input a=x.npy --input '#12=y.npy' --output out.npz
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    inputs.add_inputs(parser)
    parser.add_argument("--output", "-o", metavar="FILE", help="save the outputs: .npz, or .npy for one")
    options.add_runtime(parser)


def main(args: argparse.Namespace) -> int:
    entry = options.entry_point(options.load(args), args)
    ports = Ports(entry, "output").all
    arrays = entry.invoke(inputs.read_inputs(entry, args), quantize=args.quantize)
    if args.output:
        save_outputs(args.output, ports, arrays)
    pairs = list(zip(ports, arrays))
    if args.json:
        print_json(
            {
                "outputs": [
                    {"name": p.name, "index": p.index, "shape": a.shape, "dtype": a.dtype, "values": a}
                    for p, a in pairs
                ]
            }
        )
    elif not args.output:
        for port, array in pairs:
            print(printable(f"{port.name}  {array.dtype} {list(array.shape)}"))
            for line in summarize(array):
                print(" ", printable(line))
    return 0
