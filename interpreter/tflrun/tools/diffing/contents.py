"""One model as a diff reads it: a number for each tensor, operator and subgraph, equal for equal contents."""

import hashlib
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from tflparse import UnsupportedError, ir
from tflparse.dtypes import byte_size
from tflrun.tools.diffing.changes import Place
from tflrun.tools.diffing.facts import Facts, callees, companions, operator_facts, tensor_facts


class Numbering(dict[Hashable, int]):
    """Gives each new key the next number. Both models use one."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


class Content(NamedTuple):
    facts: Facts
    key: int  # of a tensor, its values and companions count too
    digest: bytes = b""  # of its values


class Contents:
    def __init__(self, model: ir.Model, numbering: Numbering) -> None:
        self.model, self._numbering = model, numbering
        self._digests: dict[tuple[int, int], bytes] = {}
        self.tensors = [self._tensors(graph) for graph in model.subgraphs]
        self.operators = [[self._operator(graph, x) for x in graph.operators] for graph in model.subgraphs]
        self.subgraphs = [self._subgraph(number) for number in range(len(model.subgraphs))]
        self.identities = [(key, x.name) for key, x in zip(self.subgraphs, model.subgraphs, strict=True)]
        self.counts = Counter([*(each.key for graph in self.tensors for each in graph), *self.subgraphs])

    def at(self, place: Place) -> tuple[ir.Tensor, Content]:
        subgraph, _, index = place
        assert index is not None
        return self.model.subgraphs[subgraph].tensors[index], self.tensors[subgraph][index]

    def stored(self, tensor: ir.Tensor) -> bytes | memoryview:
        """A tensor's data without any padding after it."""
        data = self.model.data(tensor)
        if len(data) and not (tensor.sparsity or tensor.extra) and len(tensor.shape) <= 64:
            with suppress(UnsupportedError):
                if (size := byte_size(tensor.type, tensor.shape)) > 0:
                    return memoryview(data).cast("B")[:size]
        return data

    def callee_keys(self, operator: ir.Operator) -> tuple[int, ...]:
        return tuple(self.subgraphs[at] if 0 <= at < len(self.subgraphs) else -1 for at in callees(operator))

    def digest(self, tensor: ir.Tensor, with_padding: bool = False) -> bytes:
        if not len(data := self.model.data(tensor) if with_padding else self.stored(tensor)):
            return b""
        if (place := (tensor.buffer, len(data))) not in self._digests:
            self._digests[place] = hashlib.sha256(data).digest()
        return self._digests[place]

    def _tensors(self, graph: ir.Subgraph) -> list[Content]:
        alone = []
        for tensor in graph.tensors:
            digest = self.digest(tensor)
            facts = tensor_facts(tensor, bool(digest))
            if tensor.buffer and not 0 < tensor.buffer < len(self.model.buffers):
                facts["buffer"] = "missing"  # which LiteRT refuses
            alone.append(Content(facts, self._numbering[frozenset(facts.items()), digest], digest))
        whole = list(alone)
        for index, tensor in enumerate(graph.tensors):
            if others := companions(tensor).values():
                keys = [alone[at].key if 0 <= at < len(alone) else -1 for at in (index, *others)]
                whole[index] = alone[index]._replace(key=self._numbering[tuple(keys)])
        return whole

    def _operator(self, graph: ir.Subgraph, operator: ir.Operator) -> Content:
        types = [graph.tensors[at].type for at in operator.outputs if 0 <= at < len(graph.tensors)]
        facts = operator_facts(operator, self.model.format, "INT16" in types)
        return Content(facts, self._numbering[frozenset(facts.items())])

    def _subgraph(self, number: int) -> int:
        """Its operators and their tensors count, but not how they are wired, or what they call."""
        graph, tensors = self.model.subgraphs[number], self.tensors[number]

        def keys(*indices: int) -> tuple[int, ...]:
            return tuple(tensors[at].key if 0 <= at < len(tensors) else -1 for at in indices)

        operators = sorted(
            (content.key, *keys(*operator.inputs, *operator.outputs))
            for operator, content in zip(graph.operators, self.operators[number], strict=True)
        )
        return self._numbering[keys(*graph.inputs), keys(*graph.outputs), tuple(operators)]
