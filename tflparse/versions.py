"""The version that an operator must declare, by the rules of LiteRT's converter.

A runtime refuses versions newer than its kernels, so each new type or option raises the number.
"""

from collections.abc import Callable

from tflparse.ir import Operator, Subgraph, Tensor

_ABSENT = Tensor(type="")


class _OperatorUse:
    """An operator with its tensors. An operand that is omitted, or out of range, has no type."""

    def __init__(self, subgraph: Subgraph, operator: Operator) -> None:
        def resolve(indices: tuple[int, ...]) -> list[Tensor]:
            return [subgraph.tensors[i] if 0 <= i < len(subgraph.tensors) else _ABSENT for i in indices]

        self.inputs, self.outputs = resolve(operator.inputs), resolve(operator.outputs)
        self.options = operator.options

    def input(self, position: int) -> Tensor:
        return self.inputs[position] if position < len(self.inputs) else _ABSENT

    def output(self, position: int) -> Tensor:
        return self.outputs[position] if position < len(self.outputs) else _ABSENT


_Test = Callable[[_OperatorUse], bool]


def _input(position: int, types: str) -> _Test:
    return lambda node: node.input(position).type in types.split()


def _output(types: str, position: int = 0) -> _Test:
    return lambda node: node.output(position).type in types.split()


def _all(*tests: _Test) -> _Test:
    return lambda node: all(test(node) for test in tests)


def _any(*tests: _Test) -> _Test:
    return lambda node: any(test(node) for test in tests)


def _not(test: _Test) -> _Test:
    return lambda node: not test(node)


def _either_end(types: str) -> _Test:
    return _any(_input(0, types), _output(types))


def _layer(activations: str, weights: str, position: int = 1) -> _Test:
    return _all(_input(0, activations), _input(position, weights), _output(activations))


def _option(name: str, unless: object = 0) -> _Test:
    """The option is set to something other than `unless`."""
    return lambda node: node.options.get(name, unless) != unless


def _rank_above(rank: int) -> _Test:
    return lambda node: len(node.input(0).shape) > rank


def _scales(tensor: Tensor) -> tuple[float, ...]:
    return tensor.quantization.scale if tensor.quantization else ()


def _weights_per_channel(axis: int) -> _Test:
    def test(node: _OperatorUse) -> bool:
        weights = node.input(1)
        return weights.shape[axis : axis + 1] == (len(_scales(weights)),)

    return test


def _many_scales(tensor: Tensor) -> bool:
    return len(_scales(tensor)) > 1


def _is_quantized(node: _OperatorUse) -> bool:
    return node.input(0).quantization is not None


def _is_grouped(node: _OperatorUse) -> bool:
    channels, per_filter = node.input(0).shape[3:4], node.input(1).shape[3:4]
    return bool(channels and per_filter) and channels != per_filter


def _broadcasts_above_rank_4(node: _OperatorUse) -> bool:
    left, right = node.input(0).shape, node.input(1).shape
    return left != right and max(len(left), len(right)) > 4


def _product_is_scaled_up(node: _OperatorUse) -> bool:
    scales = [(_scales(tensor) or (0.0,))[0] for tensor in (node.input(0), node.input(1), node.output(0))]
    return all(scales) and scales[0] * scales[1] / scales[2] >= 1


_FLOAT8 = "FLOAT8_E4M3FN FLOAT8_E5M2"
_HYBRID = _layer("FLOAT32", "INT8")
_HYBRID_LSTM = _layer("FLOAT32", "INT8", position=2)
_ASYMMETRIC = _option("asymmetric_quantize_inputs")
_TYPED_BIAS = _all(_layer("INT16", "INT8"), _option("quantized_bias_type", unless="FLOAT32"))
_INT16_ANY_SCALE = _all(_input(0, "INT16"), _option("pot_scale_int16", unless=True))
_PLAIN_INT16 = _all(_input(0, "INT16"), _not(_is_quantized))

# The first test that holds gives the version; otherwise it is 1. A string lists types of the first input.
_GROUPS: dict[str, dict[int, str | _Test]] = {
    "ABS": {5: "INT32", 4: _PLAIN_INT16, 3: "INT16", 2: "INT8 UINT8"},
    "ADD": {6: "FLOAT16", 5: _PLAIN_INT16, 4: "INT64", 3: _INT16_ANY_SCALE, 2: "INT8"},
    "ARG_MAX ARG_MIN": {3: "BOOL", 2: "INT8"},
    "AVERAGE_POOL_2D MAX_POOL_2D LOGISTIC TANH LESS GREATER_EQUAL": {3: "INT16", 2: "INT8"},
    "BATCH_MATMUL": {3: "INT16", 2: "INT8", 4: _all(_HYBRID, _ASYMMETRIC)},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": {4: "INT16", 3: lambda n: len(n.input(0).shape) != 4, 2: "INT8"},
    "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN RNN UNIDIRECTIONAL_SEQUENCE_RNN": {
        3: _all(_HYBRID, _ASYMMETRIC),
        2: _HYBRID,
    },
    "BROADCAST_TO": {4: _FLOAT8, 3: "INT8 INT16", 2: _all()},
    "CAST": {
        9: _either_end(_FLOAT8),
        8: _either_end("INT2 UINT4"),
        7: _either_end("BFLOAT16"),
        6: _all(_input(0, "INT4"), _output("FLOAT32")),
        5: _either_end("FLOAT64 FLOAT16"),
        4: _either_end("UINT16"),
        3: _either_end("INT8"),
        2: _either_end("UINT32"),
    },
    "CONCATENATION": {7: _FLOAT8, 6: "FLOAT16", 5: "INT4", 4: "UINT32", 3: "INT16", 2: "INT8"},
    "CONV_2D": {
        8: _TYPED_BIAS,
        6: _is_grouped,
        4: _layer("INT16", "INT8 INT16"),
        3: _layer("INT8", "INT8"),
        7: _layer("INT8", "INT4"),
        5: _all(_HYBRID, _weights_per_channel(axis=0)),
        2: _HYBRID,
    },
    "COS SIN": {2: "FLOAT16"},
    "DEPTH_TO_SPACE SPACE_TO_DEPTH GREATER LESS_EQUAL LOG_SOFTMAX SQUARED_DIFFERENCE SUM": {2: "INT8"},
    "DEPTHWISE_CONV_2D": {
        5: _layer("INT16", "INT8 INT16"),
        6: _all(_HYBRID, _weights_per_channel(axis=3)),
        4: _HYBRID,
        3: _layer("INT8", "INT8"),
        7: _layer("INT8", "INT4"),
        2: _any(_option("dilation_w_factor", unless=1), _option("dilation_h_factor", unless=1)),
    },
    "DEQUANTIZE": {
        9: _FLOAT8,
        8: "UINT4",
        7: "INT2",
        6: "INT4",
        3: "INT16 FLOAT16",
        5: _all(_input(0, "INT8"), lambda n: _many_scales(n.input(0))),
        2: "INT8",
    },
    "DIV": {2: _broadcasts_above_rank_4},
    "DYNAMIC_UPDATE_SLICE": {6: "BFLOAT16", 5: "INT4", 4: "INT16", 3: "FLOAT16", 2: _input(2, "INT64")},
    "EMBEDDING_LOOKUP": {
        4: _any(_input(1, "INT4"), lambda n: _many_scales(n.input(1))),
        5: _input(1, "INT2"),
    },
    "EQUAL": {5: "INT16", 3: "STRING", 2: "INT8"},
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT": {2: "INT8 INT16"},
    "FAKE_QUANT": {2: _option("narrow_range")},
    "FILL": {
        5: _input(1, _FLOAT8),
        4: _input(1, "FLOAT16"),
        3: _input(1, "INT8 INT16"),
        2: _input(1, "BOOL STRING"),
    },
    "FLOOR_DIV": {3: "INT8 INT16", 2: "FLOAT32"},
    "FULLY_CONNECTED": {
        14: _input(1, "INT2"),
        13: _layer("INT16", "INT4"),
        12: _all(_HYBRID, _weights_per_channel(axis=0)),
        11: _TYPED_BIAS,
        8: lambda n: n.input(1).sparsity is not None,
        7: _layer("INT16", "INT8 INT16"),
        6: lambda n: len(n.inputs) == 2,
        5: _option("keep_num_dims"),
        4: _layer("INT8", "INT8"),
        10: _layer("INT8", "INT4"),
        9: _all(_HYBRID, _ASYMMETRIC),
        3: _HYBRID,
        2: lambda n: n.options.get("weights_format") == "SHUFFLED4x16INT8",
    },
    "GATHER": {
        8: _FLOAT8,
        7: "INT4",
        6: _input(1, "INT16"),
        5: _option("batch_dims"),
        4: "INT16",
        3: "BOOL",
        2: "INT8",
    },
    "GATHER_ND": {6: _FLOAT8, 5: "BOOL", 4: _input(1, "INT16"), 3: "INT16", 2: "STRING"},
    "GELU": {3: "FLOAT16", 2: "INT8 UINT8"},
    "L2_NORMALIZATION": {2: _output("INT8")},
    "LEAKY_RELU": {2: "INT16"},
    "LSTM": {
        2: _option("kernel_type", unless="FULL"),
        5: _layer("INT16", "INT8", position=2),
        4: _all(_HYBRID_LSTM, _ASYMMETRIC),
        3: _HYBRID_LSTM,
    },
    "MAXIMUM MINIMUM": {4: "INT16", 3: _broadcasts_above_rank_4, 2: "INT8"},
    "MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6 RSQRT": {3: "INT16", 2: "INT8"},
    "MUL": {
        8: "FLOAT16",
        7: _any(_PLAIN_INT16, _input(0, "UINT32")),
        6: "COMPLEX64",
        5: "INT64",
        4: "INT16",
        3: _product_is_scaled_up,
        2: "INT8",
    },
    "NOT_EQUAL": {4: "INT16", 3: "STRING", 2: "INT8"},
    "PACK": {5: _FLOAT8, 4: "UINT32", 3: "INT16", 2: "INT8"},
    "PAD PADV2": {6: _FLOAT8, 5: "BOOL", 4: _rank_above(4), 3: "INT16", 2: "INT8"},
    "QUANTIZE": {
        5: _either_end("UINT4"),
        4: _either_end("INT4"),
        3: lambda n: _many_scales(n.output(0)),
        2: _output("INT16"),
    },
    "RANGE": {2: "INT64"},
    "RELU": {3: "INT16", 2: "INT8 UINT8"},
    "RESIZE_BILINEAR": {4: "INT16", 3: _option("half_pixel_centers"), 2: "INT8"},
    "RESIZE_NEAREST_NEIGHBOR": {
        4: "INT16",
        3: _any(_option("half_pixel_centers"), _option("align_corners")),
        2: "INT8",
    },
    "REVERSE_V2": {4: _FLOAT8, 3: "INT8", 2: "BOOL"},
    "SELECT": {4: "UINT32", 3: lambda n: any(len(tensor.shape) == 5 for tensor in n.inputs), 2: "INT8"},
    "SELECT_V2": {2: "UINT32"},
    "SIGN": {2: "INT32"},
    "SLICE": {8: "FLOAT16", 7: "INT4", 6: "UINT32", 5: _rank_above(4), 4: "INT16", 3: "STRING", 2: "INT8"},
    "SOFTMAX": {4: "FLOAT16", 3: "INT16", 2: "INT8"},
    "SPARSE_TO_DENSE": {3: _input(2, "INT8 UINT8"), 2: _input(2, "INT64")},
    "SPLIT": {5: _input(1, _FLOAT8), 4: _input(1, "INT16"), 3: _input(1, "INT32"), 2: _input(1, "INT8")},
    "SPLIT_V": {3: _FLOAT8, 2: "INT8"},
    "SQUEEZE": {2: "STRING"},
    "STRIDED_SLICE": {
        8: _option("offset"),
        7: "UINT32",
        6: _any(_option("ellipsis_mask"), _option("new_axis_mask")),
        5: "STRING",
        4: _rank_above(4),
        3: "BOOL",
        2: "INT8",
    },
    "SUB": {5: _INT16_ANY_SCALE, 4: "INT64", 3: _broadcasts_above_rank_4, 2: "INT8"},
    "SVDF": {3: "INT8", 4: _all(_HYBRID, _ASYMMETRIC), 2: _HYBRID},
    "TILE": {3: "INT8", 2: "STRING"},
    "TOPK_V2": {3: _any(_input(0, "INT16"), _input(1, "INT16"), _output("INT16", position=1)), 2: "INT8"},
    "TRANSPOSE": {
        9: "FLOAT16",
        8: _any(_rank_above(6), _input(0, "BFLOAT16")),
        7: "INT4",
        6: _rank_above(5),
        5: "INT16",
        4: _rank_above(4),
        3: "BOOL",
        2: "INT8",
    },
    "TRANSPOSE_CONV": {
        5: _TYPED_BIAS,
        4: _option("fused_activation_function", unless="NONE"),
        3: lambda n: n.input(3) is not _ABSENT,
        2: _input(1, "INT8"),
    },
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {
        5: _layer("INT16", "INT8", position=2),
        4: _option("diagonal_recurrent_tensors"),
        3: _all(_HYBRID_LSTM, _ASYMMETRIC),
        2: _HYBRID_LSTM,
    },
    "UNPACK": {6: _FLOAT8, 5: "FLOAT16 BFLOAT16", 4: "INT16", 3: "BOOL", 2: "INT8 UINT8"},
    "WHERE": {2: _not(_input(0, "BOOL"))},
}
_RULES = {name: rules for names, rules in _GROUPS.items() for name in names.split()}


def required_version(subgraph: Subgraph, operator: Operator) -> int:
    """The version that LiteRT's converter gives this operator, from its declared operands and options."""
    if operator.name in _RULES:
        node = _OperatorUse(subgraph, operator)
        for version, test in _RULES[operator.name].items():
            if (_input(0, test) if isinstance(test, str) else test)(node):
                return version
    return 1
