"""Finds the layers that cost a language model most.

A layer's SNR says little about that: noisy layers are often harmless, and the costly ones quiet. So each
one's own error is added to the reference, and the KL divergence that follows is measured.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tflrun.model import Model
from tflrun.prepare import Array
from tflrun.tools.comparison.compare import compare
from tflrun.tools.comparison.language_probes import frozen_step, with_error_inputs
from tflrun.tools.comparison.language_scores import divergence, log_probabilities
from tflrun.tools.comparison.masks import is_real
from tflrun.tools.comparison.result import Layer
from tflrun.tools.differences import real_values
from tflrun.tools.generation.decoder import Decoder, invoke, scores

_SPAN = 3  # tokens in a row, so that an error also acts through the cache
_LISTED = 5
_WAYS = 4  # splitting groups so takes the fewest runs
_EXACT_DB = 90.0  # what is left is the order of sums


class LayerCost(NamedTuple):
    kl: float  # the mean over the probed tokens, with this layer's error alone
    layer: Layer  # as `compare` sees it at the last of them


class _Span(NamedTuple):
    positions: range
    state: Mapping[Any, Array] | None  # the reference's before them, unless the text starts here


def probed_spans(reference: Decoder, subject: Decoder, length: int, worst: int) -> list[range]:
    """The text's start, to which every token attends, and the tokens that lead to its worst prediction."""
    ours, theirs = (
        {name: (x.shape, x.dtype) for name, x in decoder.model.state.items()}
        for decoder in (reference, subject)
    )
    # The subject's own cache holds earlier errors, so it can start midway only from the reference's.
    can_share = ours == theirs and all(dtype.kind == "f" for _, dtype in ours.values())
    if worst < 2 * _SPAN or not can_share:
        return [range(min(2 * _SPAN, length))]
    return [range(_SPAN), range(worst + 1 - _SPAN, worst + 1)]


def layer_costs(
    reference: Decoder, subject: Decoder, tokens: list[int], places: list[range]
) -> tuple[list[LayerCost], list[Layer]]:
    """The costliest layers, and all that add an error of their own."""
    spans = []
    reference.reset()
    for positions in places:
        reference.prefill(tokens[reference.position : positions.start])
        spans.append(_Span(positions, reference.model.state if positions.start else None))
    last = places[-1][-1]
    for decoder in reference, subject:
        _rewind(decoder, spans[-1])
        decoder.prefill(tokens[decoder.position : last])
    layers = _inexact_layers(reference, subject, tokens[last])
    return _costliest(reference, subject, layers, tokens, spans) if layers else [], layers


def _restore(model: Model, span: _Span) -> None:
    if span.state is None:
        model.reset()
    else:
        model.state = span.state


def _rewind(decoder: Decoder, span: _Span) -> None:
    _restore(decoder.model, span)
    decoder.position = span.positions.start


def _inexact_layers(reference: Decoder, subject: Decoder, token: int) -> list[Layer]:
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


def _costliest(
    reference: Decoder, subject: Decoder, layers: list[Layer], tokens: list[int], spans: list[_Span]
) -> list[LayerCost]:
    inputs, errors = {}, {}
    for span in spans:
        _rewind(reference, span)
        _rewind(subject, span)
        for position in span.positions:
            inputs[position] = reference.next_inputs(tokens[position])
            errors[position] = _own_errors(reference, subject, layers, tokens[position])
    layers = [x for x in layers if any(x.index in each and each[x.index].any() for each in errors.values())]
    zeros = {layer.reference_index: np.zeros_like(errors[0][layer.index]) for layer in layers}
    probe = with_error_inputs(reference, zeros)
    reference.model.close()  # its packed weights are as large as the probe's

    def predictions(group: Sequence[Layer]) -> list[Array]:
        found = []
        for span in spans:
            _restore(probe, span)
            for position in span.positions:
                added = dict(zeros)
                for x in group:  # a conversion shares its twin with the layer before it
                    added[x.reference_index] = added[x.reference_index] + errors[position][x.index]
                outputs = invoke(probe.signatures["decode"], [*inputs[position], *added.values()])
                found.append(log_probabilities(scores(outputs)))
        return found

    with probe:
        clean = predictions([])
        return _search(layers, lambda group: fmean(map(divergence, clean, predictions(group))))


def _own_errors(reference: Decoder, subject: Decoder, layers: list[Layer], token: int) -> dict[int, Array]:
    """Take a step, and give by how much each layer errs if all before it are right."""
    want = _traced(reference, token, [layer.reference_index for layer in layers], {})
    shapes = subject.model.signatures["decode"].infer_shapes()
    wanted = {x.index: want[x.reference_index] for x in layers if x.reference_index in want}
    overrides = {index: value.reshape(shapes[index] or value.shape) for index, value in wanted.items()}
    errors = {}
    for index, value in _traced(subject, token, list(wanted), overrides).items():
        right = wanted[index]
        got = value.reshape(right.shape)
        errors[index] = np.subtract(got, right, out=np.zeros_like(right), where=got != right)
    return errors


def _traced(
    decoder: Decoder, token: int, tensors: list[int], overrides: dict[int, Array]
) -> dict[int, Array]:
    """Take a step, and give what the operators made of these tensors, in real values."""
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
