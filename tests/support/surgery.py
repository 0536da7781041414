"""A copy of a network to edit, with the helpers that rewrites and damages share."""

import copy
import dataclasses

import numpy as np

from tflparse import ir
from tflparse.edit.indices import store
from tflparse.values import encode_constant, read_constant

LAYERS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
_OPTIONS = {"MUL": "MulOptions", "ADD": "AddOptions"}


class Unsuited(Exception):
    """The network has no place for this edit."""


class Patient:
    def __init__(self, model, seed):
        graph = copy.deepcopy(model.subgraphs[0])
        signatures = copy.deepcopy(model.signatures)
        self.model = dataclasses.replace(
            model, subgraphs=[graph], buffers=list(model.buffers), signatures=signatures, path=None
        )
        self.graph, self.tensors, self.rng = graph, graph.tensors, np.random.default_rng(seed)

    def pick(self, candidates):
        if not (candidates := list(candidates)):
            raise Unsuited
        return candidates[self.rng.integers(len(candidates))]

    def operators(self, *names):
        return [operator for operator in self.graph.operators if operator.name in names]

    def layers(self):
        return [operator for operator in self.operators(*LAYERS) if self.is_constant(operator.inputs[1])]

    def readers(self, index):
        return [operator for operator in self.graph.operators if index in operator.inputs]

    def sole_reader(self, operator):
        readers = self.readers(operator.outputs[0])
        return readers[0] if len(readers) == 1 and operator.outputs[0] not in self.graph.outputs else None

    def place(self, operator):
        return next(at for at, each in enumerate(self.graph.operators) if each is operator)

    def is_constant(self, index):
        return index >= 0 and len(self.model.data(self.tensors[index])) > 0

    def is_quantized(self, index):
        return bool(self.tensors[index].quantization and self.tensors[index].quantization.scale)

    def values(self, index):
        return np.array(read_constant(self.model, self.tensors[index]))

    def like(self, index, **changes):
        """A new tensor."""
        self.tensors.append(dataclasses.replace(copy.deepcopy(self.tensors[index]), **changes))
        return len(self.tensors) - 1

    def constant(self, values, type="FLOAT32"):
        self.tensors.append(ir.Tensor("", type, np.shape(values), has_rank=True))
        store(self.model, self.tensors[-1], encode_constant(values, type))
        return len(self.tensors) - 1

    def set_operand(self, operator, position, index):
        operator.inputs = (*operator.inputs[:position], index, *operator.inputs[position + 1 :])

    def edit(self, operator, position, change):
        """Give the operator its own copy of a constant, with `change` applied to the stored values."""
        if (index := (*operator.inputs, -1)[position]) >= 0:
            values, own = change(self.values(index)), self.like(index)
            store(self.model, self.tensors[own], encode_constant(values, self.tensors[own].type))
            self.set_operand(operator, position, own)

    def rescale(self, index, factor):
        stored = self.tensors[index].quantization
        stored.scale = tuple(np.float32(np.multiply(stored.scale, factor)).tolist())
        stored.min = stored.max = ()

    def multiply(self, operator, position, factor):
        """The real values of a constant operand."""
        index = (*operator.inputs, -1)[position]
        is_quantized = index >= 0 and self.is_quantized(index)
        self.edit(operator, position, lambda values: values if is_quantized else values * factor)
        if is_quantized:
            self.rescale(operator.inputs[position], factor)

    def append(self, operator, name, *constants, **options):
        """A new operator takes over the tensor that this one wrote, which gets a copy."""
        result = operator.outputs[0]
        operator.outputs = (self.like(result, name=f"{self.tensors[result].name}/before"),)
        added = ir.Operator(name, (*operator.outputs, *constants), (result,), _OPTIONS.get(name, ""), options)
        self.graph.operators.insert(self.place(operator) + 1, added)
        return added

    def bypass(self, operator, source):
        """Remove the operator; its readers take `source` instead."""
        del self.graph.operators[self.place(operator)]
        self.redirect(operator.outputs[0], source)

    def redirect(self, old, new):
        for operator in self.graph.operators:
            operator.inputs = tuple(new if index == old else index for index in operator.inputs)
        self.graph.outputs = tuple(new if index == old else index for index in self.graph.outputs)
        for signature in self.model.signatures:
            signature.outputs = {key: new if at == old else at for key, at in signature.outputs.items()}


def activation(operator):
    return operator.options.get("fused_activation_function") or "NONE"


def channel_axis(layer):
    """Of the weights."""
    return 3 if layer.name == "DEPTHWISE_CONV_2D" else 0


def along(values, axis, rank):
    return np.reshape(values, [-1 if at == axis else 1 for at in range(rank)])
