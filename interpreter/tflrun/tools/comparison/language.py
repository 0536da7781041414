"""Compares two language models on a text, by what they predict after each token."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from tflparse import InputError, Limits, TflError
from tflparse.arguments import checked
from tflparse.files import FilePath, naming
from tflparse.limits import DEFAULT_LIMITS, check_limits
from tflrun.model import Source
from tflrun.tools.comparison.formats import is_coarser
from tflrun.tools.comparison.language_layers import LayerCost, layer_costs, probed_spans
from tflrun.tools.comparison.language_scores import Tally, log_probabilities
from tflrun.tools.comparison.reproduction import doubt
from tflrun.tools.comparison.result import Layer
from tflrun.tools.generation.assets import Assets
from tflrun.tools.generation.decoder import Decoder
from tflrun.tools.generation.signatures import Signatures
from tflrun.tools.generation.tokenizer import LONGEST_TOKEN, Tokenizer, check_unicode
from tflrun.tools.keywords import check_load_options

# The mean KL divergence that is allowed by default, by the narrowest type in either model.
_BOUNDS = (
    (1.0, "4 bits or fewer", {"INT2", "INT4", "UINT4"}),
    (0.25, "8 bits", {"INT8", "UINT8", "FLOAT8_E4M3FN", "FLOAT8_E5M2"}),
    (0.02, "16 bits", {"FLOAT16", "BFLOAT16", "INT16"}),
)
_FLOAT_BOUND = 0.001
_SHARE_OF_UNIFORM = 0.5
_FEW_TOKENS = 16
_NEGLIGIBLE_KL = 1e-8  # the order of sums gives so much: no layer is to blame
_UNRELATED_DB = 1.0  # a layer that gives zeros has 0
_NAMES = "the first model", "the second model"


@dataclass(frozen=True)
class TextComparison:
    passed: bool
    outcome: str  # "passed", "failed", or "undecided" for a target that is not reproduced
    criterion: str
    reasons: list[str]  # why it did not pass
    reference: int  # 0 for `model`, 1 for `other`
    tokens: list[int]
    kl: list[float]  # from the reference's prediction after each token, in nats
    mean_kl: float
    worst_kl: float
    worst_position: int
    worst_context: str  # the text up to there
    top_agreement: float  # the share of predictions with the same likeliest token
    perplexities: tuple[float, float]  # of `model` and `other`
    layers: list[LayerCost]  # of the side that is not the reference, the costliest first
    probed: list[int]  # the positions at which their costs were measured
    noisiest: Layer | None  # the one with the lowest SNR of its own


class _Side(NamedTuple):
    assets: Assets
    decoder: Decoder
    tally: Tally


@checked
def compare_text(
    model: Source,
    other: Source,
    text: str,
    *,
    tokenizer: FilePath | None = None,
    max_kl: float | None = None,
    outputs_only: bool = False,
    targets: Sequence[str] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    format: str | None = None,
    **options: Any,
) -> TextComparison:
    """Feed two language models the same text, and compare what they predict. Their order does not matter.

    tokenizer:    a tokenizer.json or a SentencePiece model; by default a bundle's.
    max_kl:       the largest mean KL divergence that passes; by default it suits the models' types.
    outputs_only: do not look for the layers that cost most.
    targets:      one for each model, in place of `target`.

    Other keywords are `load_model`'s.
    """
    check_load_options(options, compare_text)
    if max_kl is not None and not max_kl >= 0:
        raise InputError(f"max_kl must be a number from 0, not {max_kl!r}")
    if targets is not None and (isinstance(targets, str) or len(targets) != 2):
        raise InputError(f"targets must be two names, one for each model, not {targets!r}")
    check_unicode(text, "the text")
    check_limits(limits)
    member = options.pop("member", None)
    options.pop("carry", None)
    sides = []
    targets = targets or [options.get("target", "reference")] * 2
    for name, source, target in zip(_NAMES, (model, other), targets, strict=True):
        assets = Assets(source, member, format, limits)
        keywords = options | {"target": target, "limits": limits}
        with naming(name):
            signatures = Signatures(assets.model, assets.context)
        decoder = Decoder(signatures, 1, embedder=assets.embedder, window=assets.window, **keywords)
        sides.append(_Side(assets, decoder, Tally()))
    words, tokens = _tokenized(text, sides, tokenizer)
    vocabulary = _shared_vocabulary(sides, words)
    for side in sides:
        side.decoder.check(tokens)

    for position, token in enumerate(tokens):
        first, second = (log_probabilities(side.decoder.decode(token)[:vocabulary]) for side in sides)
        sides[0].tally.add(first, second, tokens[position + 1 : position + 2])
        sides[1].tally.add(second, first, tokens[position + 1 : position + 2])

    place = _reference(*sides)
    reference, subject = sides[place], sides[1 - place]
    kl = reference.tally.divergences
    worst = kl.index(max(kl))
    outcome, criterion, reasons = _verdict(sides, reference.tally, max_kl)
    is_probed = fmean(kl) > _NEGLIGIBLE_KL and not outputs_only
    spans = probed_spans(reference.decoder, subject.decoder, len(tokens), worst) if is_probed else []
    layers, inexact = _layers(reference, subject, tokens, spans) if spans else ([], [])
    noisiest = min(inexact, key=lambda layer: layer.own_snr_db, default=None)
    if outcome == "passed" and noisiest and noisiest.own_snr_db < _UNRELATED_DB:
        problem = "is as far from its twin as noise is: unless it was rewritten, it is damaged"
        warnings.warn(f"operator {noisiest.operator_index} ({noisiest.operator}) {problem}", stacklevel=3)
    tops = zip(reference.tally.top_tokens, subject.tally.top_tokens, strict=True)
    return TextComparison(
        passed=outcome == "passed",
        outcome=outcome,
        criterion=criterion,
        reasons=reasons,
        reference=place,
        tokens=tokens,
        kl=kl,
        mean_kl=fmean(kl),
        worst_kl=kl[worst],
        worst_position=worst,
        worst_context=words.decode(tokens[: worst + 1]),
        top_agreement=fmean(ours is not None and ours == theirs for ours, theirs in tops),
        perplexities=(sides[0].tally.perplexity, sides[1].tally.perplexity),
        layers=layers,
        probed=[position for span in spans for position in span],
        noisiest=noisiest,
    )


def _tokenized(text: str, sides: list[_Side], path: FilePath | None) -> tuple[Tokenizer, list[int]]:
    """As `generate` reads a raw prompt. A bundle knows its start token better than a bare model does."""
    room = min(side.decoder.capacity for side in sides)
    readings = []
    for assets in [side.assets for side in sides if side.assets.has_tokenizer] or [sides[0].assets]:
        name, data, settings = assets.tokenizer_file(None if path is None else os.fsdecode(path))
        words = Tokenizer(name, data, settings.spells_bytes)
        start = assets.completed(settings, words, raw=True).start
        readings.append(words.encode_after(start, text[: room * LONGEST_TOKEN]))
    if (tokens := readings[0]) != readings[-1]:
        raise InputError("the two bundles turn the text into different tokens: they are not the same model")
    if len(tokens) > room:
        warnings.warn(f"only the text's first {room:,} tokens are compared: the cache is full", stacklevel=4)
    if len(tokens := tokens[:room]) < 2:
        raise InputError(f"the text must have at least 2 tokens, and has {len(tokens)}")
    if len(tokens) < _FEW_TOKENS:
        warnings.warn(f"{len(tokens)} tokens are few to judge by: give a paragraph or more", stacklevel=4)
    return words, tokens


def _shared_vocabulary(sides: list[_Side], words: Tokenizer) -> int:
    """An export may pad its logits past the tokenizer's last token."""
    fewer, more = sorted(side.decoder.vocabulary for side in sides)
    if fewer != more and words.text_of([fewer]):
        raise InputError(
            f"one model scores {fewer:,} tokens and the other {more:,}: they are not the same model"
        )
    return fewer


def _reference(first: _Side, second: _Side) -> int:
    """The finer model, or else the one that predicts the text better."""

    def rank(side: _Side, other: _Side) -> tuple[bool, float, float]:
        tally = side.tally
        return is_coarser(side.decoder.model, other.decoder.model), tally.perplexity, -sum(tally.divergences)

    return int(rank(second, first) < rank(first, second))


def _bound(sides: list[_Side], tally: Tally) -> tuple[float, str]:
    models = [entry.ir for side in sides for entry in side.decoder.entries]
    types = {x.type for model in models for graph in model.subgraphs for x in graph.tensors if x.shape[1:]}
    usual = next(((bound, name) for bound, name, some in _BOUNDS if some & types), (_FLOAT_BOUND, "floats"))
    # Noise is close to a model that hardly prefers any token, such as an untrained one.
    ignorant = _SHARE_OF_UNIFORM * fmean(tally.from_uniform)
    return min((usual[0], f"the bound for {usual[1]}"), (ignorant, "half of what a uniform guess gets"))


def _verdict(sides: list[_Side], tally: Tally, max_kl: float | None) -> tuple[str, str, list[str]]:
    bound, origin = _bound(sides, tally) if max_kl is None else (max_kl, "")
    criterion = f"the mean KL divergence is at most {bound:.3g}" + f", {origin}" * bool(origin)
    failures = [
        f"{name}'s logits are not finite after token {side.tally.top_tokens.index(None)}"
        for name, side in zip(_NAMES, sides, strict=True)
        if None in side.tally.top_tokens
    ]
    if not failures and (mean := fmean(tally.divergences)) > bound:
        failures.append(f"the mean KL divergence is {mean:.3g}")
    pairs = zip(sides, reversed(sides), strict=True)
    found = (doubt(x, other.decoder.model) for side, other in pairs for x in side.decoder.entries)
    doubts = dict.fromkeys(filter(None, found))
    return "undecided" if doubts else "failed" if failures else "passed", criterion, [*failures, *doubts]


def _layers(
    reference: _Side, subject: _Side, tokens: list[int], spans: list[range]
) -> tuple[list[LayerCost], list[Layer]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would be of the edited copies, or repeat what was said
            return layer_costs(reference.decoder, subject.decoder, tokens, spans)
    except TflError as error:
        warnings.warn(f"the layers are not compared: {error}", stacklevel=4)
        return [], []
