"""Finds the layers that cost a language model most.

A layer's SNR says little about that: noisy layers are often harmless, and the costly ones quiet. So each
one's own error is added to the reference, and the KL divergence that follows is measured.
"""

import heapq
from collections.abc import Callable, Sequence
from itertools import count
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tflrun.prepare import Array
from tflrun.tools.comparison.compare import compare
from tflrun.tools.comparison.language_probes import frozen_step, with_error_inputs
from tflrun.tools.comparison.language_scores import divergence, log_probabilities
from tflrun.tools.comparison.result import Layer
from tflrun.tools.differences import real_values
from tflrun.tools.generation.decoder import Decoder, invoke, scores
from tflrun.tracing import Record

PROBED_TOKENS = 6
_LISTED = 5
_WAYS = 4  # splitting groups so takes the fewest runs
_EXACT_DB = 90.0  # what is left is the order of sums


class LayerCost(NamedTuple):
    kl: float  # the mean over the text's first tokens, with this layer's error alone
    layer: Layer  # as `compare` sees it at the text's last token


def inexact_layers(reference: Decoder, subject: Decoder, token: int) -> list[Layer]:
    """The subject's layers that add an error of their own in the next step."""
    (want, inputs), (got, _) = frozen_step(reference, token), frozen_step(subject, token)
    with want, got:
        layers = compare(want, got, *inputs, signature="decode").layers
    signature = subject.signatures.decode.signature
    caches = {signature.outputs[name] for name in subject.signatures.caches}  # they hold earlier errors
    return [
        layer
        for layer in layers
        if layer.operator_index is not None and layer.index not in caches and layer.own_snr_db < _EXACT_DB
    ]


def costliest(reference: Decoder, subject: Decoder, layers: list[Layer], text: list[int]) -> list[LayerCost]:
    reference.reset()
    subject.reset()
    steps = [_own_errors(reference, subject, layers, token) for token in text[:PROBED_TOKENS]]
    layers = [x for x in layers if any(x.index in errors and errors[x.index].any() for _, errors in steps)]
    zeros = {layer.reference_index: np.zeros_like(steps[0][1][layer.index]) for layer in layers}
    probe = with_error_inputs(reference, zeros)
    reference.model.close()  # its packed weights are as large as the probe's

    def predictions(group: Sequence[Layer]) -> list[Array]:
        probe.reset()
        found = []
        for inputs, errors in steps:
            added = dict(zeros)
            for layer in group:  # a conversion shares its twin with the layer before it
                added[layer.reference_index] = added[layer.reference_index] + errors[layer.index]
            outputs = invoke(probe.signatures["decode"], [*inputs, *added.values()])
            found.append(log_probabilities(scores(outputs)))
        return found

    with probe:
        clean = predictions([])
        return _search(layers, lambda group: fmean(map(divergence, clean, predictions(group))))


def _own_errors(
    reference: Decoder, subject: Decoder, layers: list[Layer], token: int
) -> tuple[list[Array], dict[int, Array]]:
    """The reference's inputs for a step, and by how much each layer errs if all before it are right."""
    inputs = reference.next_inputs(token)
    want = _traced(reference, token, [layer.reference_index for layer in layers], {})
    shapes = subject.model.signatures["decode"].infer_shapes()
    wanted = {x.index: want[x.reference_index] for x in layers if x.reference_index in want}
    overrides = {index: value.reshape(shapes[index] or value.shape) for index, value in wanted.items()}
    errors = {}
    for index, value in _traced(subject, token, list(wanted), overrides).items():
        right = wanted[index]
        got = value.reshape(right.shape)
        errors[index] = np.subtract(got, right, out=np.zeros_like(right), where=got != right)
    return inputs, errors


def _traced(
    decoder: Decoder, token: int, tensors: list[int], overrides: dict[int, Array]
) -> dict[int, Array]:
    """Take a step, and give what the operators made of these tensors, in real values."""

    def is_real(record: Record) -> bool:
        return record.value.dtype.kind not in "iubOc" or record.quantization is not None

    entry, inputs = decoder.model.signatures["decode"], decoder.next_inputs(token)
    trace = entry.trace(*inputs, quantize=True, match=tensors, overrides=dict(overrides.items()))
    decoder.position += 1
    return {
        record.tensor[1]: real_values(record.value, record.quantization).astype(np.float32)
        for record in trace.records
        if record.origin == "operator" and is_real(record)
    }


def _search(layers: list[Layer], cost: Callable[[Sequence[Layer]], float]) -> list[LayerCost]:
    """Costs roughly add up, so only the costliest group is ever split."""
    groups: list[tuple[float, int, list[Layer]]] = []
    found: list[LayerCost] = []
    order = count()

    def split(group: list[Layer]) -> None:
        size = -(-len(group) // _WAYS)
        for start in range(0, len(group), size or 1):
            if kl := cost(part := group[start : start + size]):
                heapq.heappush(groups, (-kl, next(order), part))

    split(layers)
    while groups and len(found) < _LISTED:
        key, _, group = heapq.heappop(groups)
        if len(group) > 1:
            split(group)
        else:
            found.append(LayerCost(-key, group[0]))
    return sorted(found, key=lambda each: -each.kl)
