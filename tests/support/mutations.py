"""Damage to models: to their bytes, or to their structure, so that the file still parses."""

import copy
import dataclasses
import math
import struct
from contextlib import suppress

import numpy as np

import tflparse
from tflparse import ir
from tflparse.builder.operators import make_operator
from tflparse.dtypes import byte_size, numpy_dtype
from tflparse.formats.flexbuffer import decode_flexbuffer
from tflparse.formats.schema import load_schema
from tflparse.options import default_options, options_type
from tflrun.prepare.types import ANY

PATCHES = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\1",
    b"-1",
    b"1e99",
    b"null",
]
SMALL = [-2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]
LARGE = [127, 128, 255, 256, 1000, 32767, 65536, 10**6, 2**24, 2**30, 2**31 - 1, 2**32, 2**62, 2**63 - 1]
REALS = [
    0.0,
    -0.0,
    -1.0,
    1.0,
    0.5,
    1 / 256,
    1e-45,
    1e-30,
    1e-9,
    1e-4,
    300.0,
    1e9,
    3e38,
    -3e38,
    math.inf,
    math.nan,
]
LARGEST_CONSTANT = 1 << 14


def mutated_bytes(rng, seed):
    data = bytearray(seed)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, other = rng.randrange(len(data)), rng.randrange(len(seed))
        patch = rng.choice([rng.randbytes(1), rng.choice(PATCHES), seed[other : other + rng.randint(1, 8)]])
        data[start : start + rng.choice([len(patch), len(patch), len(patch), 1])] = patch
    return bytes(data)


def mutated_model(rng, seed):
    """The file of a model like `seed`, which is a file too, after a few changes."""
    for _ in range(5):
        model = tflparse.parse(seed)
        for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 5])):
            graph = rng.choice(model.subgraphs or [ir.Subgraph()])
            if graph.tensors and graph.operators:
                rng.choice(_CHANGES)(rng, model, graph)
        with suppress(tflparse.UnsupportedError):  # the format has no such type or option
            return tflparse.serialize(model)
    return mutated_bytes(rng, seed)


def odd_integer(rng, code="i"):
    """An integer near an edge, that fits the `struct` code."""
    value = rng.choice(SMALL) if rng.random() < 0.6 else rng.choice(LARGE) * rng.choice([1, 1, 1, -1])
    span = 1 << 8 * struct.calcsize(code)
    return value % span if code.isupper() else max(-span // 2, min(value - (value < -2), span // 2 - 1))


def odd_element(rng, dtype):
    if dtype.kind in "iu":
        return odd_integer(rng, dtype.char)
    with np.errstate(all="ignore"):
        return np.array(rng.choice(REALS)).astype(dtype)


def _edited(rng, items, new):
    """A tuple with an item replaced, added or dropped, or with all of them replaced."""
    items, kind = list(items or ()), rng.random()
    place = rng.randrange(len(items) + 1)
    if kind < 0.6 and items:
        items[place - 1] = new()
    elif kind < 0.75:
        items.insert(place, new())
    elif kind < 0.88:
        del items[place - 1 : place]
    else:
        items = [new()] * rng.choice([0, 1, len(items), len(items)])
    return tuple(items)


def _index(rng, items):
    return rng.randrange(-1, len(items) + 1) if rng.random() < 0.95 else odd_integer(rng)


def _store(model, tensor, data):
    model.buffers = [*(model.buffers or [b""]), data]
    tensor.buffer = len(model.buffers) - 1


def _refit(model, tensor):
    """Repeat a constant's bytes to fill its new shape or type."""
    data = bytes(model.data(tensor))
    if data and tensor.type in ANY and tensor.type != "STRING":
        size = byte_size(tensor.type, tensor.shape)
        if 0 <= size <= LARGEST_CONSTANT:
            _store(model, tensor, (data * (size // len(data) + 1))[:size])


def _shape(rng, model, graph):
    tensor = rng.choice(graph.tensors)
    tensor.shape = _edited(rng, tensor.shape, lambda: rng.choice([1, odd_integer(rng)]))
    tensor.shape_signature = rng.choice([None, None, None, _edited(rng, tensor.shape, lambda: -1)])
    _refit(model, tensor)


def _size_everywhere(rng, model, graph):
    """Tensors that agreed still do, so the change reaches the kernels."""
    old, new = rng.choice(rng.choice(graph.tensors).shape or [1]), abs(odd_integer(rng) + 1) % 2**31
    for tensor in graph.tensors:
        if old in tensor.shape:
            tensor.shape = tuple(new if size == old else size for size in tensor.shape)
            tensor.shape_signature = None
            _refit(model, tensor)


def _rank_everywhere(rng, model, graph):
    rank, added = len(rng.choice(graph.tensors).shape), (1,) * rng.choice([0, 0, 1, 2, 28, 31])
    for tensor in graph.tensors:
        if len(tensor.shape) == rank:
            tensor.shape = added + tensor.shape if added else tensor.shape[1:]
            _refit(model, tensor)


def _type(rng, model, graph):
    chosen = rng.choice(graph.tensors)
    alike = [tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.type == chosen.type]
    new = rng.choice([*ANY, "RESOURCE", "VARIANT", *["FLOAT32", "INT8", "UINT8", "INT16", "INT64"] * 2])
    scale = rng.choice([None, ir.Quantization((0.5,), (0,))])
    for tensor in rng.choice([[chosen], alike, alike]):
        tensor.type, tensor.quantization = new, tensor.quantization or copy.copy(scale)
        _refit(model, tensor)


def _quantization(rng, model, graph):
    tensor = rng.choice([tensor for tensor in graph.tensors if tensor.quantization] or graph.tensors)
    old = tensor.quantization or ir.Quantization((1.0,), (0,))
    change = rng.choice(
        [
            {"scale": _edited(rng, old.scale, lambda: rng.choice(REALS))},
            {"scale": tuple(min(abs(scale) * 2.0 ** rng.randint(-40, 40), 3e38) for scale in old.scale)},
            {"zero_point": _edited(rng, old.zero_point, lambda: odd_integer(rng, rng.choice("bhq")))},
            {"quantized_dimension": odd_integer(rng)},
            {"details": {name: odd_integer(rng) if type(x) is int else x for name, x in old.details.items()}},
        ]
    )
    new = None if rng.random() < 0.05 else dataclasses.replace(old, **change)
    for other in rng.choice([[tensor], [tensor], [x for x in graph.tensors if x.quantization == old]]):
        other.quantization = new


def _constant(rng, model, graph):
    tensor = rng.choice([tensor for tensor in graph.tensors if model.data(tensor)] or graph.tensors)
    data = bytes(model.data(tensor)) or rng.randbytes(8)
    if tensor.type in ANY and tensor.type != "STRING" and len(data) % numpy_dtype(tensor.type).itemsize == 0:
        values = np.frombuffer(data, numpy_dtype(tensor.type)).copy()
        for _ in range(rng.choice([1, 1, 2])):
            values[rng.choice([rng.randrange(values.size)] * 3 + [...])] = odd_element(rng, values.dtype)
        _store(model, tensor, values.tobytes())
    else:
        _store(model, tensor, mutated_bytes(rng, data))
    _refit(model, tensor)


def _role(rng, model, graph):
    """Make a tensor a variable, an input or an output, or give it other data."""
    index, role = rng.randrange(len(graph.tensors)), rng.randrange(5)
    tensor = graph.tensors[index]
    if role == 0:
        tensor.is_variable = not tensor.is_variable
    elif role == 1:
        graph.inputs += (index,)
    elif role == 2:
        graph.outputs += (index,)
    elif role == 3:
        tensor.buffer = _index(rng, model.buffers) % 2**32
    else:
        graph.inputs = tuple(other for other in graph.inputs if other != index)
        _store(model, tensor, bytes([rng.randrange(3), 0, 0, 0]))
        _refit(model, tensor)


def _sparsity(rng, model, graph):
    tensor = rng.choice([tensor for tensor in graph.tensors if tensor.sparsity] or graph.tensors)
    empty = (ir.SparseDimension("SPARSE_CSR", 0, (0, 0)),)
    dense = tuple(ir.SparseDimension(dense_size=size) for size in tensor.shape[1:])
    tensor.sparsity = tensor.sparsity or ir.Sparsity(tuple(range(len(tensor.shape))), (), empty + dense)
    holder = rng.choice([tensor.sparsity, *tensor.sparsity.dimensions])
    name = rng.choice(["traversal_order", "block_map", "segments", "indices"])
    if hasattr(holder, name):
        setattr(holder, name, _edited(rng, getattr(holder, name), lambda: odd_integer(rng)))


def _wiring(rng, model, graph):
    holder = rng.choice([graph, *[rng.choice(graph.operators)] * 3])
    name = rng.choice(["inputs", "inputs", "outputs", *["intermediates"] * (holder is not graph)])
    setattr(holder, name, _edited(rng, getattr(holder, name), lambda: _index(rng, graph.tensors)))


def _option(rng, model, graph):
    operator, schema = rng.choice(graph.operators), load_schema(model.format)
    if operator.name == "CUSTOM":
        return _custom_option(rng, operator)
    fields = schema.fields(operator.options_type) if operator.options_type in schema.tables else {}
    names = [name for name in operator.options if name in fields and fields[name].kind == "scalar"]
    for name in rng.sample(names, min(len(names), rng.choice([1, 1, 2, 4]))):
        field = fields[name]

        def new(field=field):
            if field.names and rng.random() < 0.95:
                return rng.choice(list(field.names.values()))
            if field.code in "f?":
                return rng.choice(REALS if field.code == "f" else [False, True])
            return odd_integer(rng, field.code)

        value = _edited(rng, operator.options[name], new) if field.vector else new()
        operator.options[name] = bytes(value) if field.holds_bytes else value
    return None


def _custom_option(rng, operator):
    options = None
    with suppress(tflparse.ParseError):
        options = decode_flexbuffer(operator.custom_options)
    if not options or not isinstance(options, dict) or not all(map(str.isidentifier, options)):
        operator.custom_options = mutated_bytes(rng, bytes(operator.custom_options) or bytes(12))
        return
    numbers = [odd_integer(rng, "q") for _ in range(8)]
    options[rng.choice(list(options))] = rng.choice([*numbers, rng.choice(REALS), "x", [1, 2], None, True])
    operator.custom_options = make_operator(operator.label, options, "tflite").custom_options


def _name(rng, model, graph):
    operator = rng.choice(graph.operators)
    names = list(load_schema(model.format).enums["BuiltinOperator"][1].values())
    kin = [name for name in names if options_type(name) == operator.options_type]
    operator.name = rng.choice(rng.choice([names, kin or names]))
    if options_type(operator.name) != operator.options_type:
        operator.options_type = options_type(operator.name)
        operator.options = default_options(operator.options_type)
        _option(rng, model, graph)


def _order(rng, model, graph):
    graph.operators = list(_edited(rng, graph.operators, lambda: copy.deepcopy(rng.choice(graph.operators))))


def _chain(rng, model, graph):
    """Apply an operator again, to what the graph gives."""
    operator = copy.deepcopy(rng.choice(graph.operators))
    sources = [index for index in operator.outputs if 0 <= index < len(graph.tensors)]
    operator.inputs = graph.outputs[:1] + operator.inputs[1:]
    graph.outputs = operator.outputs = tuple(range(len(graph.tensors), len(graph.tensors) + len(sources)))
    graph.tensors += [copy.deepcopy(graph.tensors[index]) for index in sources]
    graph.operators.append(operator)


def _signature(rng, model, graph):
    aliases = [{rng.choice(["", "x"]): _index(rng, graph.tensors) % 2**32} for _ in range(2)]
    model.signatures.append(
        ir.Signature(rng.choice(["", "k"]), _index(rng, model.subgraphs) % 2**32, *aliases)
    )


_CHANGES = [_sparsity, _order, _signature]
_CHANGES += [_rank_everywhere, _name, _chain, _wiring] * 2
_CHANGES += [_shape, _size_everywhere, _type, _quantization, _constant, _role, _option] * 4
