"""Recognises a language model's signatures by their names, which are those that LiteRT-LM knows."""

import copy
import math
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tflparse import UnsupportedError, ValidationError, ir
from tflparse.listing import listed

ROLES = {
    **dict.fromkeys(("tokens", "token_ids"), "tokens"),
    **dict.fromkeys(("input_pos", "positions"), "positions"),
    **dict.fromkeys(("mask", "attn_mask"), "mask"),
    **dict.fromkeys(("local_mask", "attn_mask_local", "local_attn_mask"), "local_mask"),
    "param_tensor": "span",
    "embeddings": "embeddings",
    "per_layer_embeddings": "per_layer_embeddings",
}
_RECURRENT_STATE = re.compile(r"_[cr]_\d+$")  # of a convolution, or of linear attention
_OPEN_CAPACITY = 4096
_OPEN_ROWS = 128


class Step(NamedTuple):
    """A signature that adds tokens to the cache."""

    signature: ir.Signature
    rows: int  # how many it takes at once
    shapes: dict[str, ir.Shape]  # of its inputs by name, caches too, with no size left open


class Signatures:
    """`context` is the length to give a cache whose size is dynamic, unless sizes stay `as_declared`."""

    def __init__(self, model: ir.Model, context: int = 0, *, as_declared: bool = False) -> None:
        self.model, self._context = model, context if context > 0 else _OPEN_CAPACITY
        self._as_declared = as_declared
        decode = next((x for x in model.signatures if x.key == "decode"), None)
        if not decode:
            found = _listed(x.key for x in model.signatures) or "none"
            raise _unknown(f"it needs a signature 'decode', and has {found}")
        self.caches = dict.fromkeys(x for x in decode.inputs if x in decode.outputs and x not in ROLES).keys()
        if problem := self._problem(decode):
            raise _unknown(f"its signature 'decode' {problem}")
        self.decode = self._step(decode, 1)
        self._check_decode()
        self.capacity = self._capacity()
        # Others take pictures or adapters too.
        prefills = (x for x in model.signatures if x.key.startswith("prefill") and not self._problem(x))
        steps = (self._step(x, min(_OPEN_ROWS, self.capacity)) for x in prefills)
        self.prefills = [step for step in steps if step.rows > 0]
        # Padding spoils nothing if each token has a row of its own, which the true token then overwrites.
        self.allows_padding = all(
            self.capacity in self.decode.shapes[name] and not _RECURRENT_STATE.search(name)
            for name in self.caches
        )

    def _problem(self, signature: ir.Signature) -> str | None:
        roles = set(map(ROLES.get, signature.inputs))
        if unknown := [name for name in signature.inputs if name not in ROLES and name not in self.caches]:
            return f"takes {_listed(unknown)}, for which it has no output of the same name"
        if not roles & {"tokens", "embeddings"} or "positions" not in roles:
            return f"needs inputs 'tokens' and 'input_pos', and takes {_listed(signature.inputs)}"
        if lacking := self.caches - (signature.inputs.keys() & signature.outputs.keys()):
            return f"lacks {_listed(sorted(lacking))}"
        return None

    def _check_decode(self) -> None:
        if "logits" not in (outputs := self.decode.signature.outputs):
            raise _unknown(f"its signature 'decode' needs an output 'logits', and gives {_listed(outputs)}")
        for name, shape in self.decode.shapes.items():
            if ROLES.get(name) in ("tokens", "positions") and math.prod(shape) != 1:
                raise _unknown(f"its signature 'decode' takes {name!r} as {list(shape)}, not one at a time")

    def tensor(self, signature: ir.Signature, index: int) -> ir.Tensor:
        graphs = self.model.subgraphs
        if not (
            0 <= signature.subgraph < len(graphs) and 0 <= index < len(graphs[signature.subgraph].tensors)
        ):
            raise ValidationError(f"signature {signature.key!r} names a tensor that does not exist")
        return graphs[signature.subgraph].tensors[index]

    def _step(self, signature: ir.Signature, open_rows: int) -> Step:
        def shape(name: str, tensor: ir.Tensor) -> ir.Shape:
            sizes = tensor.shape if self._as_declared else tensor.shape_signature or tensor.shape
            role = ROLES.get(name)
            fills = [open_rows if role else self._context] * len(sizes)
            if len(sizes) > 1:
                fills[0] = 1  # the batch
                fills[-1] = self._context if role == "mask" else fills[-1]
            return tuple(fill if size < 0 else size for size, fill in zip(sizes, fills, strict=True))

        shapes = {name: shape(name, self.tensor(signature, x)) for name, x in signature.inputs.items()}
        rows = next(math.prod(sizes) for name, sizes in shapes.items() if ROLES.get(name) == "positions")
        return Step(signature, rows, shapes)

    def _capacity(self) -> int:
        shapes = self.decode.shapes
        if widths := [sizes[-1] for name, sizes in shapes.items() if ROLES.get(name) == "mask" and sizes]:
            return widths[0]
        sizes = list(self._updated_lengths()) or [size for name in self.caches for size in shapes[name]]
        return max(sizes, default=self._context)

    def _updated_lengths(self) -> Iterator[int]:
        """Caches have many layouts. Time is the one axis on which a token's slice is shorter."""
        signature = self.decode.signature
        graph = self.model.subgraphs[signature.subgraph]
        caches = {signature.inputs[name]: self.decode.shapes[name] for name in self.caches}
        for operator in graph.operators:
            for cache in (caches[index] for index in operator.inputs if index in caches):
                for other in (graph.tensors[x].shape for x in operator.inputs if 0 <= x < len(graph.tensors)):
                    differing = [pair for pair in zip(cache, other, strict=False) if pair[0] != pair[1]]
                    if len(other) == len(cache) > 1 and len(differing) == 1 and differing[0][1] == 1:
                        yield differing[0][0]

    def model_of(self, steps: Collection[Step]) -> ir.Model:
        """The model with only these entry points, at fixed shapes. Loading prepares all that there are."""
        model = copy.copy(self.model)
        model.signatures, model.subgraphs = [step.signature for step in steps], list(model.subgraphs)
        entries = {0, *(x.subgraph for x in self.model.signatures)}
        for number in entries.difference(x.subgraph for x in model.signatures):
            if 0 <= number < len(model.subgraphs):
                model.subgraphs[number] = ir.Subgraph()
        for signature, _, shapes in steps:
            graph = model.subgraphs[signature.subgraph] = copy.copy(model.subgraphs[signature.subgraph])
            graph.tensors = list(graph.tensors)
            carried = [(name, signature.outputs[name]) for name in self.caches]
            for name, index in (*signature.inputs.items(), *carried):
                tensor = graph.tensors[index] = copy.copy(self.tensor(signature, index))
                if min(tensor.shape_signature or tensor.shape, default=0) < 0:
                    tensor.shape, tensor.shape_signature = shapes[name], None
        return model


def _listed(names: Iterable[str]) -> str:
    return listed(map(repr, names))


def _unknown(problem: str) -> UnsupportedError:
    return UnsupportedError(f"this is not a language model of a known kind: {problem}")
