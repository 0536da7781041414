"""What each of TFLite Micro's reference kernels takes from the arena."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tflparse import ir
from tflrun.tools.checking.arena.layout import (
    EVAL_TENSOR,
    NoArena,
    Size,
    aligned,
    channels,
    elements,
    int_array,
    pick,
    tensor_bytes,
    width,
)
from tflrun.tools.survey.parts import CHANNEL_AXIS, COMPARISONS, by_name

_SOFTMAX_TABLE = 2 * 513
_RING = (24, 40)  # the signal library's CircularBuffer
_FFT_PLAN = (276, 288)  # KISS FFT's, without its twiddles
_DECODERS = {0: (36, 72), 1: (28, 56), 2: (40, 80)}  # by table, Huffman code and pruning


class Node(NamedTuple):
    """An operator as its kernel sees it. An omitted operand is None."""

    model: ir.Model
    name: str
    options: dict[str, Any]
    inputs: list[ir.Tensor | None]
    outputs: list[ir.Tensor | None]
    pointer_bytes: int

    def input(self, position: int = 0) -> ir.Tensor:
        return _required(self.inputs, position, "input")

    def output(self, position: int = 0) -> ir.Tensor:
        return _required(self.outputs, position, "output")

    def dim(self, position: int, axis: int) -> int:
        shape = self.input(position).shape
        if not -len(shape) <= axis < len(shape) or shape[axis] < 1:
            raise NoArena(f"input {position} has the wrong shape")
        return shape[axis]

    def option(self, name: str, least: int = 0) -> int:
        value = self.options.get(name, 0)
        if not isinstance(value, int) or value < least:
            raise NoArena(f"its option {name} is not valid")
        return value

    def size(self, size: Size) -> int:
        return pick(size, self.pointer_bytes)

    def opened(self, letters: str) -> list[ir.Tensor]:
        """A digit stands for that input, "i" for all of them, and "o" for all outputs."""
        groups = {"i": self.inputs, "o": self.outputs}
        chosen = (groups[x] if x in groups else self.inputs[int(x) : int(x) + 1] for x in letters)
        return [tensor for group in chosen for tensor in group if tensor]


def _required(tensors: list[ir.Tensor | None], position: int, side: str) -> ir.Tensor:
    if position >= len(tensors) or not (tensor := tensors[position]):
        raise NoArena(f"it lacks {side} {position}")
    return tensor


class Needs(NamedTuple):
    """What depends on an operator's operands and options. Each number is the bytes of one buffer."""

    state: Sequence[int] = ()  # persistent, from Init
    kept: Sequence[int] = ()  # persistent, from Prepare
    scratch: Sequence[int] = ()  # planned with the tensors
    opens: str = ""  # more than the kernel always does


class Kernel(NamedTuple):
    options: Size = 0  # the struct of its builtin options
    data: Size = 0  # the struct that Init allocates
    opens: str = "io"  # the operands that Prepare makes a temporary TfLiteTensor of; see `Node.opened`
    needs: Callable[[Node], Needs] = lambda _: Needs()


def _unpacked(weights: ir.Tensor) -> list[int]:
    return [elements(weights)] * (weights.type == "INT4")


def _multipliers(weights: ir.Tensor) -> list[int]:
    """And shifts, of a dense layer."""
    return [4 * channels(weights)] * 2 * (channels(weights) > 1 and weights.type != "FLOAT32")


def _convolution(node: Node) -> Needs:
    return Needs(kept=[4 * node.dim(1, CHANNEL_AXIS[node.name])] * 2, scratch=_unpacked(node.input(1)))


def _transposed_convolution(node: Node) -> Needs:
    x, kept = node.input(2), [4 * node.dim(1, 0)] * 2
    if x.type == "FLOAT32":
        return Needs(kept=kept)
    widened = [8 * elements(bias) for bias in node.opened("3") if bias.type == x.type == "INT16"]
    sums = [4 * width(x) * elements(node.output())] * (x.type != "UINT8")
    return Needs(kept=kept, scratch=sums + widened, opens="123o")


def _dense(node: Node) -> Needs:
    return Needs(kept=_multipliers(node.input(1)), scratch=_unpacked(node.input(1)))


def _output_shape(node: Node) -> Needs:
    """A copy that the kernel can write to."""
    return Needs(kept=[int_array(len(node.output().shape))])


def _batch_matmul(node: Node) -> Needs:
    kept = [28] * (node.input().type != "FLOAT32")
    for position, is_transposed in enumerate([node.options.get("adj_x"), not node.options.get("adj_y")]):
        if is_transposed:
            x = node.input(position)
            kept += [node.size(EVAL_TENSOR), int_array(len(x.shape)), tensor_bytes(x)]
    return Needs(kept=[*kept, *_output_shape(node).kept])


def _reduction(node: Node) -> Needs:
    x = node.input()
    sums = [4 * elements(node.output())] * (node.name in ("MEAN", "SUM") and x.type in ("INT8", "INT16"))
    scratch = [*sums, 4 * len(x.shape), 4 * elements(node.input(1))]
    return Needs(scratch=scratch, opens="o" * (x.type == "INT8"))


def _kept_for(type: str, *sizes: Size) -> Callable[[Node], Needs]:
    return lambda node: Needs(kept=[node.size(size) for size in sizes if node.input().type == type])


def _add_n(node: Node) -> Needs:
    return _kept_for("INT8", 40)(node)._replace(scratch=[node.pointer_bytes * len(node.inputs)])


def _embedding_lookup(node: Node) -> Needs:
    return Needs(kept=[*_output_shape(node).kept, node.size((8, 16))])


def _reshape(node: Node) -> Needs:
    return _output_shape(node) if -1 in node.output().shape else Needs()


def _svdf(node: Node) -> Needs:
    sums = 4 * node.dim(0, 0) * node.dim(1, 0)
    return Needs(scratch=[sums, sums // node.option("rank", 1)] if node.input().type == "INT8" else [sums])


def _lstm(node: Node) -> Needs:
    kept = [size for weights in node.opened("12345678") for size in _multipliers(weights)]
    return Needs(kept=kept, scratch=[tensor_bytes(node.input(19))] * 4)


def _detection(node: Node) -> Needs:
    boxes, most = node.dim(0, 1), node.option("max_detections")
    words = [4, node.dim(1, 2), 1, 1, most, most, 1, most]  # for each box
    words += [max(node.option("num_classes"), most), min(boxes, most)]
    return Needs(scratch=[boxes, *(4 * boxes * count for count in words)])


def _decode(node: Node) -> Needs:
    kept = [node.pointer_bytes * len(node.outputs)]
    for position in range(len(node.outputs)):
        method = next(iter(node.model.data(node.input(2 * position + 1))), -1)
        if method not in _DECODERS:
            raise NoArena("its method of compression is unknown")
        kept.append(node.size(_DECODERS[method]))
        y = node.output(position)
        if method == 2 and y.quantization and channels(y) > 1 and any(y.quantization.zero_point):
            kept.append(channels(y))
    return Needs(kept=kept)


def _ethos_u(node: Node) -> Needs:
    count = len(node.inputs) + len(node.outputs)
    return Needs(scratch=[8 * count, node.pointer_bytes * count])


def _ring(node: Node, samples: int) -> int:
    return node.size(_RING) + 4 * samples


def _ring_for_each_row(node: Node, samples: int) -> Needs:
    rows = elements(node.input()) // node.dim(0, -1)
    return Needs(kept=[node.pointer_bytes * rows] * 2 + [rows * aligned(_ring(node, samples))])


def _delay(node: Node) -> Needs:
    return _ring_for_each_row(node, node.dim(0, -1) + node.option("delay_length"))


def _framer(node: Node) -> Needs:
    return _ring_for_each_row(node, aligned(node.option("frame_size"), node.option("frame_step", 1)))


def _stacker(node: Node) -> Needs:
    frames = node.option("stacker_left_context") + 1 + node.option("stacker_right_context")
    return Needs(state=[_ring(node, frames * node.option("num_channels"))])


def _overlap_add(node: Node) -> Needs:
    rows = elements(node.input()) // (node.dim(0, -2) * node.dim(0, -1))
    return Needs(kept=[node.pointer_bytes * rows, rows * aligned(node.dim(0, -1) * width(node.input()))])


def _fft(node: Node) -> Needs:
    length, x = node.option("fft_length"), node.input()
    plan = node.size(_FFT_PLAN) + 2 * width(x) * (length // 2 * 5 // 2)
    if node.name.endswith("Rfft"):
        return Needs(state=[plan], scratch=[length * width(x)])
    return Needs(state=[plan + 2 * node.pointer_bytes * (x.type == "FLOAT32")])


def _filter_bank(node: Node) -> Needs:
    return Needs(state=[8 * (node.option("num_channels") + 1)])


def _spectral_subtraction(node: Node) -> Needs:
    return Needs(state=[4 * node.option("num_channels")])


KERNELS: dict[str, Kernel] = by_name(
    {
        "BROADCAST_ARGS BROADCAST_TO CEIL COS DYNAMIC_UPDATE_SLICE EXP EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD "
        "LOG LOGICAL_NOT REVERSE_V2 ROUND SIN SLICE SQRT SQUARE TRANSPOSE ZEROS_LIKE "
        "CUSTOM:BasicClassifier CUSTOM:SignalFftAutoScale CUSTOM:SignalFilterBankSquareRoot": Kernel(),
        "FLOOR LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM NEG": Kernel(opens=""),
        "ABS PRELU RELU RSQRT": Kernel(0, 28),
        "ADD": Kernel(8, 60),
        "ADD_N": Kernel(needs=_add_n),
        "ARG_MAX ARG_MIN SHAPE": Kernel(4, 0, ""),
        "ASSIGN_VARIABLE": Kernel(0, (0, 4), "1"),
        "AVERAGE_POOL_2D MAX_POOL_2D": Kernel(40, 32),
        "BATCH_MATMUL": Kernel(3, (16, 32), needs=_batch_matmul),
        "BATCH_TO_SPACE_ND": Kernel(opens="0o"),
        "CALL_ONCE": Kernel(4, 8, ""),
        "CAST": Kernel(8),
        COMPARISONS: Kernel(0, 32, "i"),
        "CONCATENATION": Kernel(8, (24, 80), "0oi"),
        "CONV_2D DEPTHWISE_CONV_2D": Kernel(28, (56, 80), "o01io", _convolution),
        "CUMSUM": Kernel(2, needs=_kept_for("INT8", 36)),
        "DEPTH_TO_SPACE SPACE_TO_DEPTH": Kernel(4, needs=_output_shape),
        "DEQUANTIZE QUANTIZE": Kernel(0, 32),
        "DIV": Kernel(4, 28),
        "ELU": Kernel(0, 256),
        "EMBEDDING_LOOKUP": Kernel(needs=_embedding_lookup),
        "FULLY_CONNECTED": Kernel((24, 32), (48, 72), needs=_dense),
        "GATHER": Kernel(8, needs=_output_shape),
        "GATHER_ND": Kernel(needs=_output_shape),
        "HARD_SWISH": Kernel(0, 20),
        "IF": Kernel(8, 8, "0"),
        "L2_NORMALIZATION": Kernel(4, 4),
        "L2_POOL_2D": Kernel(40, needs=_output_shape),
        "LEAKY_RELU": Kernel(4, 24),
        "LOGISTIC": Kernel(0, 16),
        "LOG_SOFTMAX": Kernel(needs=_kept_for("INT8", (28, 40))),
        "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM": Kernel(1, 44, "ioi", _reduction),
        "MIRROR_PAD": Kernel(4, 20, needs=lambda node: Needs(scratch=[4 * len(node.input().shape)] * 2)),
        "MUL": Kernel(4, 36),
        "PACK UNPACK": Kernel(8, 0, ""),
        "PAD PADV2": Kernel(0, 56),
        "READ_VARIABLE": Kernel(opens="0"),
        "RELU6": Kernel(0, 8, "0"),
        "RESHAPE": Kernel(36, 0, "0o", _reshape),
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": Kernel(2),
        "SELECT_V2": Kernel(0, 1),
        "SOFTMAX": Kernel(4, (56, 80), needs=_kept_for("INT16", _SOFTMAX_TABLE, _SOFTMAX_TABLE)),
        "SPACE_TO_BATCH_ND": Kernel(0, 4, "0o"),
        "SPLIT": Kernel(4, 0, "0"),
        "SPLIT_V": Kernel(4, 0, "2"),
        "SQUARED_DIFFERENCE": Kernel(0, 112),
        "SQUEEZE": Kernel(36),
        "STRIDED_SLICE": Kernel(24, 84),
        "SUB": Kernel(8, 52),
        "SVDF": Kernel(12, 36, needs=_svdf),
        "TANH": Kernel(0, 16, "0io"),
        "TRANSPOSE_CONV": Kernel(20, (72, 88), "o21", _transposed_convolution),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": Kernel(16, 688, needs=_lstm),
        "VAR_HANDLE": Kernel((8, 16), 4, ""),
        "WHILE": Kernel(8, 8, ""),
        "CUSTOM:CIRCULAR_BUFFER CUSTOM:SignalEnergy CUSTOM:SignalFilterBankLog": Kernel(0, 8),
        "CUSTOM:SignalDelay": Kernel(0, (20, 32), needs=_delay),
        "CUSTOM:SignalFilterBank": Kernel(0, (36, 64), needs=_filter_bank),
        "CUSTOM:SignalFilterBankSpectralSubtraction": Kernel(0, (44, 56), needs=_spectral_subtraction),
        "CUSTOM:SignalFramer": Kernel(0, (28, 40), needs=_framer),
        "CUSTOM:SignalIrfft": Kernel(0, (24, 32), needs=_fft),
        "CUSTOM:SignalOverlapAdd": Kernel(0, (24, 32), needs=_overlap_add),
        "CUSTOM:SignalPCAN": Kernel(0, 4),
        "CUSTOM:SignalRfft": Kernel(0, (32, 48), needs=_fft),
        "CUSTOM:SignalStacker": Kernel(0, (36, 56), needs=_stacker),
        "CUSTOM:SignalWindow": Kernel(0, 8),
        "CUSTOM:TFLM_DECODE": Kernel(needs=_decode),
        "CUSTOM:TFLite_Detection_PostProcess": Kernel(0, 112, "i", _detection),
        "CUSTOM:ethos-u": Kernel(0, 12, "0", _ethos_u),
    }
)
