"""Figures from the scores that language models give to the next token."""

import math
from collections.abc import Sequence

import numpy as np

from tflrun.prepare import Array


def log_probabilities(logits: Array) -> Array:
    """All NaN, if the logits describe no distribution."""
    with np.errstate(all="ignore"):
        shifted = logits.astype(np.float64) - logits.max()
        return shifted - np.log(np.exp(shifted).sum())


def divergence(want: Array, got: Array) -> float:
    """KL(want || got) in nats, of log-probabilities. A NaN makes it infinite."""
    with np.errstate(all="ignore"):
        weights = np.exp(want)
        total = float(weights @ np.where(weights == 0, 0, want - got))
    return math.inf if math.isnan(total) else max(total, 0.0)


class Tally:
    """One model's predictions, token by token, with the other model's measured from them."""

    def __init__(self) -> None:
        self.top_tokens: list[int | None] = []  # None where the logits are not finite
        self.divergences: list[float] = []
        self.from_uniform: list[float] = []  # what a model that knew nothing would get
        self._losses: list[float] = []

    def add(self, own: Array, others: Array, following: Sequence[int]) -> None:
        """`following` has the text's next token, unless it has ended."""
        self.top_tokens.append(None if np.isnan(own[0]) else int(own.argmax()))
        self.divergences.append(divergence(own, others))
        self.from_uniform.append(divergence(own, np.array(-math.log(own.size))))
        self._losses += [-own[token] for token in following]

    @property
    def perplexity(self) -> float:
        with np.errstate(all="ignore"):
            perplexity = float(np.exp(np.mean(self._losses)))
        return math.inf if math.isnan(perplexity) else perplexity
