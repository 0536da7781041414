"""Streams a language model's answer to a prompt."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tflparse import ExecutionError, InputError, Limits
from tflparse.arguments import checked
from tflparse.files import FilePath
from tflparse.limits import DEFAULT_LIMITS, check_limits
from tflrun.model import Source
from tflrun.prepare import Array
from tflrun.tools.generation.assets import Assets
from tflrun.tools.generation.decoder import Decoder
from tflrun.tools.generation.settings import Settings
from tflrun.tools.generation.signatures import Signatures
from tflrun.tools.generation.streaming import decoded, until
from tflrun.tools.generation.template import Render, started_template
from tflrun.tools.generation.tokenizer import LONGEST_TOKEN, Tokenizer, check_unicode
from tflrun.tools.keywords import check_load_options


@dataclass
class Report:
    prompt_tokens: list[int]
    tokens: list[int] = field(default_factory=list)  # all that were chosen, those of a stop too
    stop_reason: str | None = None  # at the end: "stop_token", "max_tokens" or "cache_full"
    prefill_seconds: float = 0.0  # until the first token was chosen
    decode_seconds: float = 0.0  # for the others


class Generation(Iterator[str]):
    """The answer, piece by piece. Its `report` says how far it has come."""

    def __init__(self, pieces: Iterator[str], report: Report) -> None:
        self._pieces, self.report = pieces, report

    def __next__(self) -> str:
        return next(self._pieces)


def _tokens(
    decoder: Decoder, choose: Callable[[Array], int], max_tokens: int | None, report: Report
) -> Iterator[tuple[int, ...]]:
    *unread, token = report.prompt_tokens
    while len(report.tokens) != max_tokens and decoder.position < decoder.capacity:
        started = time.perf_counter()
        decoder.prefill(unread)
        token, unread = choose(decoder.decode(token)), []
        if report.tokens:
            report.decode_seconds += time.perf_counter() - started
        else:
            report.prefill_seconds = time.perf_counter() - started
        report.tokens.append(token)
        yield (token,)
    report.stop_reason = "max_tokens" if len(report.tokens) == max_tokens else "cache_full"


def _text(
    tokens: Iterator[tuple[int, ...]], tokenizer: Tokenizer, settings: Settings, report: Report
) -> Iterator[str]:
    """A stop that is given as text counts as tokens too, since special tokens give no text."""
    tokens = until(tokens, {tuple(tokenizer.tokens_of(stop)) for stop in settings.stops})
    # An answer starts a text of its own, and a continuation does not.
    context = [] if settings.template or settings.suffix else report.prompt_tokens
    pieces = decoded(tokens, tokenizer.decode, context)
    yield from filter(None, until(pieces, [stop for stop in settings.stops if isinstance(stop, str)]))
    report.stop_reason = report.stop_reason or "stop_token"
    if report.stop_reason == "cache_full":
        held = len(report.prompt_tokens) + len(report.tokens) - 1
        warnings.warn(f"the answer is cut short: the model's cache of {held:,} tokens is full", stacklevel=3)


def _next_token(choose: Callable[[Array], int], suppressed: Array, logits: Array) -> int:
    logits[suppressed] = -np.inf
    if not math.isfinite(best := logits.max()):
        raise ExecutionError(f"the model's best logit is {best}, so no token can be chosen")
    return choose(logits)


def _chooser(temperature: float | None, top_k: int | None, seed: int | None) -> Callable[[Array], int]:
    if temperature is None:
        temperature = 0.0 if top_k is None else 1.0
    if not 0 <= temperature < math.inf:
        raise InputError(f"temperature must be a number from 0, not {temperature!r}")
    if not temperature:
        return lambda logits: int(logits.argmax())
    random = np.random.default_rng(None if seed is None else int(seed))

    def sample(logits: Array) -> int:
        count = min(int(top_k or logits.size), logits.size)
        tokens = np.sort(np.argpartition(logits, -count)[-count:])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits.max()) / temperature)
        return int(random.choice(tokens, p=weights / weights.sum()))

    return sample


def _prompt_tokens(
    prompt: str, settings: Settings, tokenizer: Tokenizer, render: Render | None, capacity: int
) -> list[int]:
    longest = capacity * LONGEST_TOKEN
    text = settings.prefix + prompt + settings.suffix
    if render and len(prompt) <= longest:
        bos_token = settings.bos_token or tokenizer.text_of(settings.start or tokenizer.start)
        eos_token = settings.eos_token or tokenizer.text_of(min(settings.stops, key=len, default=""))
        variables = {"bos_token": bos_token, "eos_token": eos_token}
        text = render(prompt, variables, longest + 1)
    if len(text) > longest:
        raise InputError(f"the prompt has far more tokens than the {capacity:,} that the model's cache holds")
    if not (tokens := tokenizer.encode_after(settings.start, text)):
        raise InputError("the prompt is empty, and the model has no start token to go on from")
    return tokens


@checked
def generate(
    source: Source,
    prompt: str,
    *,
    max_tokens: int | None = None,
    tokenizer: FilePath | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    seed: int | None = None,
    raw: bool = False,
    target: str = "xnnpack",
    member: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    format: str | None = None,
    **options: Any,
) -> Generation:
    """Load a language model, and give an iterator over the text of its answer.

    max_tokens:  end after this many, if no stop token has come and the cache is not full before.
    tokenizer:   a tokenizer.json or a SentencePiece model; by default the bundle's.
    temperature: above 0, each is drawn from the `top_k` likeliest. By default the likeliest is taken.
    raw:         continue the prompt as it is, without the chat template.

    Other keywords are `load_model`'s; the caches are always carried.
    """
    check_load_options(options, generate)
    for name, value, least in (("max_tokens", max_tokens, 0), ("top_k", top_k, 1), ("seed", seed, 0)):
        if value is not None and value < least:
            raise InputError(f"{name} must be a whole number from {least}, not {value!r}")
    check_unicode(prompt, "the prompt")
    choose = _chooser(temperature, top_k, seed)
    check_limits(limits)
    assets = Assets(source, member, format, limits)
    signatures = Signatures(assets.model, assets.context)
    name, data, settings = assets.tokenizer_file(None if tokenizer is None else os.fsdecode(tokenizer))
    with started_template(settings.template) if settings.template and not raw else nullcontext() as render:
        words = Tokenizer(name, data, settings.spells_bytes)
        settings = assets.completed(settings, words, raw)
        report = Report(_prompt_tokens(prompt, settings, words, render, signatures.capacity))
    options.pop("carry", None)
    options |= {"target": target, "limits": limits}
    length = len(report.prompt_tokens)
    decoder = Decoder(signatures, length, embedder=assets.embedder, window=assets.window, **options)
    decoder.check(report.prompt_tokens)
    suppressed = np.array([token for token in settings.suppressed if 0 <= token < decoder.vocabulary], int)
    tokens = _tokens(decoder, partial(_next_token, choose, suppressed), max_tokens, report)
    return Generation(_text(tokens, words, settings, report), report)
