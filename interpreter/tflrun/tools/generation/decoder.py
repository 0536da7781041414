"""Drives a language model with tokens: fills its cache in chunks, and gives the logits of the next token."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tflparse import InputError, TflError, UnsupportedError, ir
from tflparse.limits import enforce
from tflparse.names import TensorKey
from tflrun.engine.backend import cpu_for
from tflrun.entry import EntryPoint
from tflrun.model import load_model
from tflrun.prepare import Array
from tflrun.tensors import Outputs, TensorInfo
from tflrun.tools.generation.signatures import ROLES, Signatures, Step

_PLACING = "positions", "span", "mask"  # the roles that say where tokens go

# What decides between signatures, in the time that one more row adds to a call.
_CALL_COST = 8  # reading the weights
_FIRST_CALL_COST = 64  # preparing a signature for NumPy
# Compiled, that time follows the size of the weights, and preparing does not.
_BYTES_PER_OPERATOR = 6e7  # a row through so many takes as long as preparing one operator from the code cache
_QUICK_BYTES = 1.5e8  # a smaller model is quick either way


class Decoder:
    """`position` tokens are in the cache. Only the prefill signature that suits `prompt_length` is loaded.

    `embedder` gives the model that computes an input such as "embeddings" from a token. `window` is how many
    tokens a local mask shows. Other keywords are `load_model`'s.
    """

    def __init__(
        self,
        signatures: Signatures,
        prompt_length: int,
        *,
        embedder: Callable[[str], ir.Model | None] = lambda _: None,
        window: int = 0,
        **options: Any,
    ) -> None:
        self.signatures, self.capacity, self.position = signatures, signatures.capacity, 0
        self._check_room(prompt_length)
        is_compiled = cpu_for(options.get("backend", "auto")) is not None
        self._prefill = self._best_prefill(prompt_length - 1, is_compiled)  # the last is decoded, for logits
        steps = [step for step in (self._prefill, signatures.decode) if step]
        carry: dict[TensorKey, TensorKey] = {name: name for name in signatures.caches}
        self.model = load_model(signatures.model_of(steps), carry=carry, **options)
        self._ports = {step.signature.key: self._ports_of(step) for step in steps}
        roles = dict.fromkeys(role for ports in self._ports.values() for role, _ in ports)
        self._embedders = {x: _load_embedder(x, embedder(x), options) for x in roles if "embeddings" in x}
        self._ring = next(
            (math.prod(x.shape) for role, x in self._ports["decode"] if role == "local_mask"), 0
        )
        self._window = window if window > 0 else self._ring
        if "local_mask" in roles and window <= 0:
            warnings.warn(f"nothing says how far the local mask reaches: assuming {self._ring}", stacklevel=2)
        logits = signatures.decode.signature.outputs["logits"]
        shape = next((x.shape for x in self.model.signatures["decode"].outputs if x.index == logits), ())
        if not shape or not 0 < shape[-1] == math.prod(shape):
            raise UnsupportedError(f"the model's logits are {list(shape)}, not one row of scores")
        self.vocabulary = shape[-1]

    @property
    def entries(self) -> list[EntryPoint]:
        """One of each model that runs."""
        return [self.model, *self._embedders.values()]

    def _ports_of(self, step: Step) -> list[tuple[str, TensorInfo]]:
        """The inputs that are left to feed, in order, each with its role."""
        ports = self.model.signatures[step.signature.key].inputs
        for port in ports:
            if port.name not in ROLES:
                raise UnsupportedError(f"signature {step.signature.key!r} leaves out its input {port.name!r}")
            _check_size(port, self.model)
        return [(ROLES[port.name], port) for port in ports]

    def prefill(self, tokens: Sequence[int]) -> None:
        """Add tokens to the cache."""
        self.check(tokens)
        done = 0
        if self._prefill:
            for _ in range(self._chunks(self._prefill, len(tokens))):
                self._run(self._prefill, tokens[done : done + self._prefill.rows])
                done += self._prefill.rows
        for token in tokens[done:]:
            self._run(self.signatures.decode, [token])

    def decode(self, token: int) -> Array:
        """Add one token, and score each that could follow it."""
        self.check([token])
        return scores(self._run(self.signatures.decode, [token]))

    def next_inputs(self, token: int) -> list[Array]:
        """What `decode` would give its signature."""
        return self._inputs(self.signatures.decode, [token])

    def reset(self) -> None:
        self.model.reset()
        self.position = 0

    def check(self, tokens: Sequence[int]) -> None:
        """Refuse tokens that the model does not know, or has no room for."""
        self._check_room(len(tokens))
        for token in tokens:
            if not 0 <= token < self.vocabulary:
                problem = f"token {token} is not among the model's {self.vocabulary:,}"
                raise InputError(f"{problem}: is the tokenizer this model's?")

    def _check_room(self, count: int) -> None:
        if count > (room := self.capacity - self.position):
            raise InputError(f"the prompt has {count:,} tokens, and the model's cache has room for {room:,}")

    def _chunks(self, step: Step, count: int) -> int:
        """How many calls of `step` to make. What they leave is decoded token by token."""
        full, rest = divmod(count, step.rows)
        # A chunk that reached past the cache's end would be moved back, over the tokens before it.
        fits = self.position + (full + 1) * step.rows <= self.capacity
        pays = _CALL_COST + step.rows < rest * (_CALL_COST + 1)
        return full + (self.signatures.allows_padding and fits and pays)

    def _best_prefill(self, count: int, is_compiled: bool) -> Step | None:
        model = self.signatures.model
        per_operator = is_compiled * _BYTES_PER_OPERATOR / max(model.source_bytes, _QUICK_BYTES)

        def cost(step: Step | None) -> float:
            if not step:
                return count * (_CALL_COST + 1)
            chunks = self._chunks(step, count)
            rest = max(count - chunks * step.rows, 0)
            operators = model.subgraphs[step.signature.subgraph].operators
            first_call = max(_FIRST_CALL_COST, per_operator * len(operators))
            return first_call + chunks * (_CALL_COST + step.rows) + rest * (_CALL_COST + 1)

        return min([None, *self.signatures.prefills], key=cost)

    def _run(self, step: Step, tokens: Sequence[int]) -> Outputs:
        outputs = invoke(self.model.signatures[step.signature.key], self._inputs(step, tokens))
        self.position += len(tokens)
        return outputs

    def _inputs(self, step: Step, tokens: Sequence[int]) -> list[Array]:
        ports, padded = self._ports[step.signature.key], [*tokens, *[0] * (step.rows - len(tokens))]
        return [_fitted(self._values(role, port, padded), port) for role, port in ports]

    def _values(self, role: str, port: TensorInfo, tokens: list[int]) -> Array:
        start, end = self.position, self.position + len(tokens)
        if role == "tokens":
            return np.array(tokens)
        if role == "local_mask":
            return _mask(port, start, end, self._ring, self._window)
        if role in _PLACING:
            return _placing(role, port, start, end, self.capacity)
        entry = self._embedders[role]
        (taken,) = entry.inputs
        rows = {x: invoke(entry, [np.full([1] * len(taken.shape), x)])[0] for x in set(tokens)}
        return np.stack([rows[token] for token in tokens])


def half_full(entry: EntryPoint) -> tuple[int, dict[int, Array]] | None:
    """For a language model's step: the middle of its cache, and the inputs that put the tokens there."""
    with suppress(TflError):
        signatures = Signatures(entry.ir, as_declared=True)
        for step in (signatures.decode, *signatures.prefills):
            if step.signature.key == entry.signature.key:
                start = max(min(signatures.capacity // 2, signatures.capacity - step.rows), 0)
                place = start, start + step.rows, signatures.capacity
                placing = (x for x in entry.inputs if ROLES.get(x.name) in _PLACING and not _is_quantized(x))
                ports = [x._replace(shape=step.shapes[x.name]) for x in placing]
                for port in ports:
                    _check_size(port, entry)
                return start, {x.index: _fitted(_placing(ROLES[x.name], x, *place), x) for x in ports}
    return None


def _check_size(port: TensorInfo, entry: EntryPoint) -> None:
    needed = 8 * math.prod(port.shape)
    enforce("tensor_bytes", needed, entry.limits.tensor_bytes, f"making the input {port.name!r}")


def _placing(role: str, port: TensorInfo, start: int, end: int, capacity: int) -> Array:
    if role == "positions":
        return np.arange(start, end)
    if role == "span":
        return np.pad([start, end, end], (0, max(math.prod(port.shape) - 3, 0)))
    return _mask(port, start, end, capacity, capacity)


def _misfit(port: TensorInfo) -> UnsupportedError:
    return UnsupportedError(
        f"the shape {list(port.shape)} of input {port.name!r} does not suit the model's others"
    )


def _fitted(values: Array, port: TensorInfo) -> Array:
    if values.size != math.prod(port.shape):
        raise _misfit(port)
    is_wide = port.dtype in (np.int32, np.float32)  # `invoke` is quickest if it has nothing to convert
    return values.reshape(port.shape).astype(port.dtype if is_wide else values.dtype, copy=False)


def _is_quantized(port: TensorInfo) -> bool:
    return port.quantization is not None and port.dtype.itemsize <= 2 and port.dtype.kind in "iu"


def invoke(entry: EntryPoint, inputs: list[Array]) -> Outputs:
    return entry.invoke(*inputs, quantize=any(map(_is_quantized, (*entry.inputs, *entry.outputs))))


def scores(outputs: Outputs) -> Array:
    return outputs["logits"].ravel().astype(np.float32, copy=False)


def _mask(port: TensorInfo, start: int, end: int, ring: int, window: int) -> Array:
    """Which keys the tokens from `start` to `end` see. Token n lies in row n of the cache, modulo `ring`.

    A mask that is wider than the cache has the cache as it was, and then the chunk's own keys.
    """
    queries = np.arange(start, end)
    is_appended = port.shape[-1:] == (ring + len(queries),)
    if math.prod(port.shape) != len(queries) * (ring + is_appended * len(queries)):
        raise _misfit(port)
    newest = (start if is_appended else end) - 1
    keys = newest - (newest - np.arange(ring)) % max(ring, 1)  # negative where none is written yet
    keys = np.concatenate([keys, queries]) if is_appended else keys
    seen = (keys <= queries[:, None]) & (keys > np.maximum(queries - window, -1)[:, None])
    if port.dtype.kind != "f" and not _is_quantized(port):
        return seen.astype(port.dtype)
    # LiteRT-LM's value, which leaves room to add a score to it.
    dtype = port.dtype if port.dtype.kind == "f" else np.dtype(np.float32)
    return np.where(seen, dtype.type(0), dtype.type(-0.7 * np.finfo(dtype).max))


def _load_embedder(name: str, model: ir.Model | None, options: Mapping[str, Any]) -> EntryPoint:
    if model is None:
        raise UnsupportedError(
            f"the model takes {name!r}, and there is no bundle with the model that gives them"
        )
    loaded = load_model(model, **options)
    for entry in (*loaded.signatures.values(), loaded):
        if len(entry.inputs) == 1 and abs(math.prod(entry.inputs[0].shape)) == 1 and entry.outputs:
            return entry
    raise UnsupportedError(f"the model that gives {name!r} has no signature that takes one token")
