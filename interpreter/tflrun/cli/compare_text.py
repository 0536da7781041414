"""`compare --text`: two language models, by what they predict."""

import argparse
import os
import unicodedata
import warnings

from tflparse import InputError, TflError
from tflparse.files import naming, read_file
from tflparse.names import shortened
from tflrun import Model
from tflrun.cli import paths, summary
from tflrun.cli.compare_report import last_line
from tflrun.cli.options import load_options
from tflrun.cli.output import print_json, print_lines, print_table
from tflrun.tools.comparison.language import TextComparison, compare_text
from tflrun.tools.generation.signatures import Signatures
from tflrun.tools.io.files import decode

_FOR_TENSORS = "dump", "input", "other_input", "random", "signature", "tolerance", "min_snr", "html"
_KEYWORDS = "tokenizer", "max_kl", "outputs_only", "targets"
_CONTEXT = 40  # characters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("language models")
    group.add_argument("--text", type=str, metavar="TEXT", help="compare what they predict after each token")
    group.add_argument(
        "--text-file", type=paths.read("the text (--text-file)"), metavar="FILE", help="the same, from a file"
    )
    group.add_argument(
        "--tokenizer",
        type=paths.read("the tokenizer (--tokenizer)"),
        metavar="FILE",
        help="a tokenizer.json or SentencePiece model (default: a bundle's)",
    )
    group.add_argument("--max-kl", type=float, metavar="X", help="the largest mean KL divergence that passes")


def is_asked(args: argparse.Namespace) -> bool:
    return any(getattr(args, name) is not None for name in ("text", "text_file", "tokenizer", "max_kl"))


def suggest(args: argparse.Namespace, model: Model) -> None:
    """For a comparison of tensors: a language model's first signature mostly gives no logits at all."""
    try:
        Signatures(model.ir)
    except TflError:
        return
    advice = "to compare what language models predict, give --text or --text-file"
    if not (args.input or args.random):
        raise InputError(f"{advice}; for one signature's tensors, --input FILE or --random")
    if args.signature is None:
        warnings.warn(advice, stacklevel=2)


def main(args: argparse.Namespace) -> int:
    if (args.text is None) == (args.text_file is None):
        args.usage_error("to compare language models, give either --text or --text-file")
    for name in _FOR_TENSORS:
        if (value := getattr(args, name)) is not None and value is not False and value != []:
            args.usage_error(f"--{name.replace('_', '-')} does not go with a text")
    if not (args.other or args.targets):
        args.usage_error("give a second model, or --targets with two targets")
    sources = args.model, args.other or args.model
    keywords = {name: value for name, value in vars(args).items() if name in _KEYWORDS}
    text = _read(args.text_file) if args.text is None else args.text
    result = compare_text(sources[0], sources[1], text, **keywords, **load_options(args))
    if args.json:
        print_json(result)
    else:
        names = [os.path.basename(path) for path in sources]
        names = names if len(set(names)) == 2 or len(set(sources)) == 1 else list(sources)
        names = list(map("{} ({})".format, names, args.targets)) if args.targets else names
        # Where a target is not reproduced, to see no error is not to know that there is none.
        if result.outcome != "undecided" or result.worst_kl:
            _print_figures(result, names)
        print_lines(*result.reasons, last_line(result.outcome, result.criterion))
    return 0 if result.passed else 1


def _read(path: str) -> str:
    """How an editor ends a file, or spells an accent, would change the tokens."""
    with naming(path):
        return unicodedata.normalize("NFC", decode(read_file(path), "a text")).rstrip()


def _print_figures(result: TextComparison, names: list[str]) -> None:
    places = {"reference": result.reference, "under test": 1 - result.reference}
    rows = [[role, names[place], f"{result.perplexities[place]:,.2f}"] for role, place in places.items()]
    print_table(["", "model", "perplexity"], rows, ["perplexity"])
    context = "..." * (len(result.worst_context) > _CONTEXT) + result.worst_context[-_CONTEXT:]
    worst = f", worst {result.worst_kl:.3g} at token {result.worst_position}, after {context!r}"
    print_lines(
        "",
        f"KL divergence over {len(result.tokens):,} tokens: mean {result.mean_kl:.3g}"
        + worst * bool(result.worst_kl),
        f"the top token agrees on {result.top_agreement:.1%}",
        "",
    )
    header = ["tensor", "operator", "name", "KL alone", "own SNR dB"]
    rows = [
        [layer.label, layer.step, shortened(layer.name, 64), f"{kl:.3g}", f"{layer.own_snr_db:.1f}"]
        for kl, layer in result.layers
    ]
    title = f"the layers that cost most, at tokens {', '.join(map(str, result.probed))}"
    summary.print_section(title, header, rows, header[3:])
    if layer := result.noisiest:
        named = layer._replace(name=shortened(layer.name, 64))
        print_lines(f"noisiest on its own, at {layer.own_snr_db:.1f} dB: {named}")
