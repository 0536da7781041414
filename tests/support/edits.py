"""Seeded single edits, each with the one line that `diff` owes it, and ways to store a model differently."""

import copy
import dataclasses
import heapq
from collections import defaultdict

import numpy as np

from tests.support.documents import zipped
from tests.support.surgery import Patient, Unsuited
from tflparse import ir
from tflparse.dtypes import byte_size
from tflparse.edit.indices import store
from tflparse.options import default_options, options_type
from tflparse.references import callee_options, callees
from tflrun import diff_models

NAMINGS = "kept", "stripped", "duplicated", "renamed", "dealt"


class Edited(Patient):
    """A copy of the whole model, of which `graph` is one subgraph."""

    def __init__(self, model, rng):
        self.model, self.rng = copy.deepcopy(model), rng
        graphs = [graph for graph in self.model.subgraphs for _ in graph.operators]
        self.graph = self.pick(graphs)
        self.tensors = self.graph.tensors
        self.signatures = [x for x in self.model.signatures if self.model.subgraphs[x.subgraph] is self.graph]

    def operator(self, suits=lambda _: True):
        return self.pick(filter(suits, self.graph.operators))

    def tensor(self, suits=lambda _: True):
        used = {at for x in self.graph.operators for at in (*x.inputs, *x.outputs) if at >= 0}
        return self.pick(filter(suits, (self.tensors[at] for at in sorted(used))))

    def has_data(self, tensor):
        return len(self.model.data(tensor)) > 0

    def written_before(self, operator):
        earlier = self.graph.operators[: self.place(operator)]
        return [*self.graph.inputs, *(at for each in earlier for at in each.outputs)]

    def is_plain(self, operator):
        """It neither touches state nor calls."""
        tensors = [self.tensors[at] for at in (*operator.inputs, *operator.outputs) if at >= 0]
        return not (list(callees(operator)) or any(x.is_variable or x.type == "RESOURCE" for x in tensors))


# Each gives the kind and the action of its line, and the operator or tensor of the new model that it names.
EDITS = {}


def _edit(function):
    EDITS[function.__name__] = function
    return function


@_edit
def insert_after(p):
    if _plan(p.model):
        raise Unsuited  # the layer's result would lose its place in the arena, which is a second edit
    producer = p.operator(lambda x: len(x.outputs) == 1 and p.is_plain(x))
    return "operator", "added", p.append(producer, "MUL", p.constant(np.float32(1.5)))


@_edit
def insert_before(p):
    reader = p.operator(lambda x: x.inputs and p.is_plain(x))
    position = p.pick(at for at, tensor in enumerate(reader.inputs) if tensor >= 0)
    source = reader.inputs[position]
    added = ir.Operator("NEG", (source,), (p.like(source, name="inserted", buffer=0, sparsity=None),))
    p.graph.operators.insert(p.place(reader), added)
    p.set_operand(reader, position, added.outputs[0])
    return "operator", "added", added


@_edit
def convert_input(p):
    at = p.pick(p.graph.inputs)
    outer = p.like(at, name="outer", type="FLOAT64", quantization=None)
    p.graph.inputs = tuple(outer if each == at else each for each in p.graph.inputs)
    for signature in p.signatures:
        signature.inputs = {name: outer if each == at else each for name, each in signature.inputs.items()}
    p.graph.operators.insert(0, added := ir.Operator("CAST", (outer,), (at,)))
    return "operator", "added", added


@_edit
def convert_output(p):
    at = p.pick(p.graph.outputs)
    outer = p.like(at, name="outer", type="FLOAT64", quantization=None, buffer=0)
    p.graph.outputs = tuple(outer if each == at else each for each in p.graph.outputs)
    for signature in p.signatures:
        signature.outputs = {name: outer if each == at else each for name, each in signature.outputs.items()}
    p.graph.operators.append(added := ir.Operator("CAST", (at,), (outer,)))
    return "operator", "added", added


def _passes_through(p, operator):
    """Its result is like its first operand, and its other operands are constants."""
    if len(operator.outputs) != 1 or not operator.inputs or not p.is_plain(operator):
        return False
    source, result = (p.tensors[at] for at in (operator.inputs[0], operator.outputs[0]))
    is_alike = dataclasses.replace(source, name="", buffer=0) == dataclasses.replace(
        result, name="", buffer=0
    )
    return is_alike and operator.inputs[0] in p.written_before(operator)


@_edit
def repeat(p):
    operator = p.operator(lambda x: _passes_through(p, x))
    added = p.append(operator, "NEG")
    vars(added).update(vars(operator), inputs=(*added.inputs, *operator.inputs[1:]), outputs=added.outputs)
    return "operator", "added", None


@_edit
def remove(p):
    operator = p.operator(lambda x: x.inputs and len(x.outputs) == 1 and p.is_plain(x) and _is_inner(p, x))
    others, p.model.signatures = p.model.signatures, []
    p.bypass(operator, p.pick(set(operator.inputs) & set(p.written_before(operator))))
    p.model.signatures = others
    return "operator", "removed", None


def _is_inner(p, operator):
    return operator.outputs[0] not in p.graph.outputs


@_edit
def replace(p):
    operator = p.operator(lambda x: p.is_plain(x) and x.name != "ATAN2")
    vars(operator).update(name="ATAN2", options_type="", options={}, custom_code="", custom_options=b"")
    return "operator", "changed", operator


@_edit
def version(p):
    operator = p.operator()
    operator.version += 1
    return "version", "changed", operator


@_edit
def option(p):
    def numbers(operator):
        fixed = callee_options(operator)
        return [k for k, v in operator.options.items() if isinstance(v, int | float) and k not in fixed]

    operator = p.operator(numbers)
    name = p.pick(numbers(operator))
    value = operator.options[name]
    operator.options[name] = not value if isinstance(value, bool) else value + 1
    return "options", "changed", operator


@_edit
def activation(p):
    operator = p.operator(lambda x: "fused_activation_function" in default_options(options_type(x.name)))
    operator.options_type = options_type(operator.name)
    operator.options["fused_activation_function"] = "SIGN_BIT"
    return "options", "changed", operator


@_edit
def custom_options(p):
    operator = p.operator(lambda x: x.name == "CUSTOM")
    operator.custom_options = _flipped(p, operator.custom_options)
    return "options", "changed", operator


def _flipped(p, data):
    data = bytearray(data or b"\0")
    data[p.rng.integers(len(data))] ^= 1
    return bytes(data)


@_edit
def rewire(p):
    reader = p.operator(lambda x: x.inputs and p.is_plain(x))
    earlier = [at for at in p.written_before(reader) if p.tensors[at].type != "RESOURCE"]
    position = p.pick(at for at, tensor in enumerate(reader.inputs) if tensor in earlier)
    old = reader.inputs[position]
    p.set_operand(reader, position, p.pick(at for at in earlier if not _are_twins(p, at, old)))
    return "wiring", "changed", reader


def _are_twins(p, one, other):
    """Whether like operators write them from the same sources, or inputs are alike: then to take one for the
    other may change nothing, or may as well be told as another edit.
    """
    writers = {at: x for x in p.graph.operators for at in x.outputs}
    if one not in writers or other not in writers:
        return one not in writers and other not in writers and p.tensors[one].shape == p.tensors[other].shape
    first, second = writers[one], writers[other]
    pairs = [pair for pair in zip(first.inputs, second.inputs, strict=False) if pair[0] != pair[1]]
    return first.name == second.name and all(p.is_constant(a) and p.is_constant(b) for a, b in pairs)


@_edit
def swap_operands(p):
    operator = p.operator(lambda x: len(x.inputs) > 1 and p.is_plain(x))
    first, second, *rest = operator.inputs
    kinds = [next((x.name for x in p.graph.operators if at in x.outputs), None) for at in (first, second)]
    if min(first, second) < 0 or kinds[0] == kinds[1]:  # like branches may be told apart by nothing
        raise Unsuited
    operator.inputs = second, first, *rest
    return "wiring", "changed", operator


@_edit
def omit_operand(p):
    operator = p.operator(lambda x: x.inputs and p.is_constant(x.inputs[-1]))
    p.set_operand(operator, len(operator.inputs) - 1, -1)
    return "wiring", "changed", operator


@_edit
def shape(p):
    tensor = p.tensor()
    tensor.shape = (*tensor.shape, 1)
    return "shape", "changed", tensor


@_edit
def dynamic_size(p):
    tensor = p.tensor(lambda x: x.shape and -1 not in (x.shape_signature or ()))
    tensor.shape_signature = (-1, *tensor.shape[1:])
    return "shape", "changed", tensor


@_edit
def tensor_type(p):
    tensor = p.tensor(lambda x: x.type != "RESOURCE")
    tensor.type = "UINT32" if tensor.type != "UINT32" else "INT32"
    return "type", "changed", tensor


@_edit
def scale(p):
    tensor = p.tensor(lambda x: x.quantization and x.quantization.scale)
    scales = list(tensor.quantization.scale)
    at = p.rng.integers(len(scales))
    scales[at] = float(np.nextafter(np.float32(scales[at]), np.float32(np.inf)))
    tensor.quantization = dataclasses.replace(tensor.quantization, scale=tuple(scales))
    return "quantization", "changed", tensor


@_edit
def zero_point(p):
    tensor = p.tensor(lambda x: x.quantization and x.quantization.zero_point)
    *rest, last = tensor.quantization.zero_point
    tensor.quantization = dataclasses.replace(tensor.quantization, zero_point=(*rest, last + 1))
    return "quantization", "changed", tensor


@_edit
def quantized_axis(p):
    tensor = p.tensor(lambda x: x.quantization and x.quantization.scale)
    axis = tensor.quantization.quantized_dimension + 1
    tensor.quantization = dataclasses.replace(tensor.quantization, quantized_dimension=axis)
    return "quantization", "changed", tensor


@_edit
def drop_data(p):
    tensor = p.tensor(lambda x: p.has_data(x) and x.shape and 0 not in x.shape)
    tensor.buffer = 0
    return "weights", "changed", tensor


@_edit
def weight(p):
    tensor = p.tensor(lambda x: p.has_data(x) and not x.sparsity and byte_size(x.type, x.shape))
    data = bytearray(p.model.data(tensor))
    data[p.rng.integers(min(len(data), byte_size(tensor.type, tensor.shape)))] ^= 1
    store(p.model, tensor, bytes(data))
    return "weights", "changed", tensor


@_edit
def rename(p):
    tensor = p.tensor()
    tensor.name += "/renamed"
    return "name", "changed", tensor


@_edit
def add_input(p):
    at = p.rng.integers(len(p.graph.inputs) + 1)
    p.tensors.append(ir.Tensor("added", "INT64", (7, 7)))
    p.graph.inputs = (*p.graph.inputs[:at], len(p.tensors) - 1, *p.graph.inputs[at:])
    return "interface", "added", p.tensors[-1]


@_edit
def add_output(p):
    index = p.operator(lambda x: x.outputs and _is_inner(p, x)).outputs[0]
    at = p.rng.integers(len(p.graph.outputs) + 1)
    p.graph.outputs = (*p.graph.outputs[:at], index, *p.graph.outputs[at:])
    return "interface", "added", None


@_edit
def swap_outputs(p):
    if len(p.graph.outputs) < 2 or p.tensors[p.graph.outputs[0]].shape == p.tensors[p.graph.outputs[1]].shape:
        raise Unsuited
    p.graph.outputs = (*p.graph.outputs[1::-1], *p.graph.outputs[2:])
    return "interface", "changed", None


@_edit
def swap_branches(p):
    operator = p.operator(lambda x: x.name == "IF")
    then, otherwise = (p.model.subgraphs[at] for at in callee_options(operator).values())
    if len(then.operators) == len(otherwise.operators):
        raise Unsuited
    operator.options.update(zip(callee_options(operator), list(callees(operator))[::-1], strict=True))
    return "options", "changed", operator


@_edit
def add_subgraph(p):
    p.model.subgraphs.append(ir.Subgraph(name="spare"))
    return "subgraph", "added", None


@_edit
def add_signature(p):
    p.model.signatures.append(ir.Signature("added"))
    return "signature", "added", None


@_edit
def signature_key(p):
    p.pick(p.model.signatures).key += "2"
    return "signature", "changed", None


@_edit
def signature_alias(p):
    signature = p.pick(x for x in p.model.signatures if x.outputs)
    name, index = signature.outputs.popitem()
    signature.outputs[f"{name}2"] = index
    return "signature", "changed", None


@_edit
def add_metadata(p):
    p.model.metadata.insert(0, ir.Metadata("added", len(p.model.buffers)))
    p.model.buffers.append(b"note")
    return "metadata", "added", None


@_edit
def metadata(p):
    entry = p.pick(p.model.metadata)
    store(p.model, entry, bytes(p.model.buffers[entry.buffer]) + b"?")
    return "metadata", "changed", None


@_edit
def rename_metadata(p):
    p.pick(x for x in p.model.metadata if x is not _plan(p.model)).name += "2"
    return "metadata", "changed", None


@_edit
def add_file(p):
    if p.model.packed_files:
        raise Unsuited
    p.model.packed_files = zipped({"labels.txt": "cat"})
    return "file", "added", None


@_edit
def description(p):
    p.model.description += "!"
    return "other", "changed", None


def shuffle(model, rng):
    """Renumber all that has a number, in place. Subgraph 0 stays, as does the order of all that has state."""
    buffers = [0, *(1 + rng.permutation(len(model.buffers) - 1)).tolist()]
    model.buffers = _placed(model.buffers, buffers)
    for holder in [*model.metadata, *(tensor for graph in model.subgraphs for tensor in graph.tensors)]:
        holder.buffer = buffers[holder.buffer] if holder.buffer < len(buffers) else 2**31
    if listed := model.extra.get("metadata_buffer"):
        model.extra["metadata_buffer"] = tuple(buffers[at] for at in listed)
    graphs = [0, *(1 + rng.permutation(len(model.subgraphs) - 1)).tolist()]
    plan = _plan(model)
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    for number, graph in enumerate(model.subgraphs):
        if not plan:
            _shuffle_operators(graph, rng)
        _shuffle_tensors(graph, [x for x in model.signatures if x.subgraph == number], rng)
        for operator in graph.operators:
            for name, at in callee_options(operator).items():
                operator.options[name] = tuple(graphs[x] for x in at) if isinstance(at, tuple) else graphs[at]
    model.subgraphs = _placed(model.subgraphs, graphs)
    if plan and len(data := model.buffers[plan.buffer]) % 4 == 0:
        version, subgraph, _, *offsets = np.frombuffer(data, "<i4")
        known = dict(zip(map(id, tensors), offsets, strict=False))
        offsets = [known.get(id(tensor), -1) for graph in model.subgraphs for tensor in graph.tensors]
        store(model, plan, np.int32([version, subgraph, len(offsets), *offsets]).tobytes())
    for signature in model.signatures:
        signature.subgraph = graphs[signature.subgraph]
    rng.shuffle(model.signatures)
    rng.shuffle(model.metadata)
    return model


def _plan(model):
    return next((entry for entry in model.metadata if entry.name == "OfflineMemoryAllocation"), None)


def _placed(items, places):
    return [items[at] for at in np.argsort(places)]


def _shuffle_tensors(graph, signatures, rng):
    places = [*rng.permutation(len(graph.tensors)).tolist(), -1]
    graph.tensors = _placed(graph.tensors, places[:-1])
    for holder in graph, *graph.operators:
        for name in vars(holder).keys() & {"inputs", "outputs", "intermediates"}:
            setattr(holder, name, tuple(places[at] for at in getattr(holder, name)))
    for aliases in (each for signature in signatures for each in (signature.inputs, signature.outputs)):
        aliases.update({name: places[at] for name, at in aliases.items()})
    for tensor in (tensor for tensor in graph.tensors if tensor.quantization):
        details = tensor.quantization.details
        moved = {name: places[details[name]] for name in details.keys() & {"scales", "zero_points"}}
        tensor.quantization = dataclasses.replace(tensor.quantization, details=details | moved)


def _shuffle_operators(graph, rng):
    waits, followers, last = [], defaultdict(list), {}
    for index, operator in enumerate(graph.operators):
        tensors = [graph.tensors[at] for at in operator.inputs if at >= 0]
        has_state = list(callees(operator)) or any(x.is_variable or x.type == "RESOURCE" for x in tensors)
        state = ["state"] * bool(has_state)
        before = {last[at] for at in (*operator.inputs, *state) if at in last}
        waits.append(len(before))
        for other in before:
            followers[other].append(index)
        last |= dict.fromkeys((*operator.outputs, *state), index)
    ranks, order = rng.random(len(waits)), []
    ready = sorted((ranks[index], index) for index, count in enumerate(waits) if not count)
    while ready:
        order.append(heapq.heappop(ready)[1])
        for index in followers[order[-1]]:
            waits[index] -= 1
            if not waits[index]:
                heapq.heappush(ready, (ranks[index], index))
    graph.operators = [graph.operators[index] for index in order]


def with_names(naming, first, second, rng):
    """Change the tensors' names, in place: in both models, or for the last two ways in the second."""
    for model in (first, second) if naming in ("stripped", "duplicated") else (second,):
        for graph in model.subgraphs if naming != "kept" else ():
            names = [tensor.name for tensor in graph.tensors]
            for tensor, at in zip(graph.tensors, rng.permutation(len(names)), strict=True):
                tensor.name = {"stripped": "", "duplicated": "x", "renamed": f"n{at}", "dealt": names[at]}[
                    naming
                ]


def lines(first, second, naming="kept"):
    changes = diff_models(first, second).changes
    return [x for x in changes if x.kind != "name" or naming not in ("renamed", "dealt")]


def check_edit(model, name, naming, seed):
    """Whether the model has a place for the edit. If so, it must be one line, in both directions."""
    rng = np.random.default_rng(seed)
    try:
        edited = Edited(model, rng)
        kind, action, part = EDITS[name](edited)
    except Unsuited:
        return False
    if kind == "name" and naming != "kept":
        return False
    first, second = copy.deepcopy(model), shuffle(edited.model, rng)
    with_names(naming, first, second, rng)
    forwards, backwards = lines(first, second, naming), lines(second, first, naming)
    opposite = {"added": "removed", "removed": "added"}.get(action, action)
    told = f"{name}, {naming}, seed {seed}: {[change.text for change in forwards + backwards][:8]}"
    assert {(change.kind, change.action) for change in forwards} == {(kind, action)}, told
    assert {(change.kind, change.action) for change in backwards} == {(kind, opposite)}, told
    assert len(forwards) == len(backwards) == 1 + (name == "swap_branches"), told
    for subgraph, operator, tensor in (forwards[0].b, backwards[0].a) if part else ():
        graph = second.subgraphs[subgraph]
        assert (graph.tensors[tensor] if operator is None else graph.operators[operator]) is part, told
    return True
