"""What LiteRT 2.4's built-in kernels take, on the CPU and without a delegate."""

from collections.abc import Iterator

from tflparse.versions import required_version
from tflrun.tools.checking.runtimes.kernel_rules import Refusal, shared_refusals, type_refusals
from tflrun.tools.survey.parts import OperatorView, by_name
from tflrun.tools.survey.survey import SurveyedGraph

NEWEST_VERSIONS: dict[str, int] = by_name(
    {
        "ADD_N ASSIGN_VARIABLE ATAN2 BITCAST BITWISE_XOR BROADCAST_ARGS BUCKETIZE CALL_ONCE CEIL "
        "COMPLEX_ABS CONV_3D CONV_3D_TRANSPOSE CUMSUM CUSTOM:AudioSpectrogram CUSTOM:Mfcc "
        "CUSTOM:NumericVerify CUSTOM:TFLite_Detection_PostProcess CUSTOM:aeq.hadamard_rotation DENSIFY "
        "DILATE ELU EMBEDDING_LOOKUP_SPARSE EXPAND_DIMS FLOOR HARD_SWISH HASHTABLE HASHTABLE_FIND "
        "HASHTABLE_IMPORT HASHTABLE_LOOKUP HASHTABLE_SIZE IF IMAG L2_POOL_2D "
        "LOCAL_RESPONSE_NORMALIZATION LOGICAL_AND LOGICAL_NOT LOGICAL_OR LSH_PROJECTION MATRIX_DIAG "
        "MATRIX_SET_DIAG MULTINOMIAL NEG NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT POW "
        "PRELU RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANK READ_VARIABLE REAL REDUCE_ALL REDUCE_ANY "
        "REDUCE_WINDOW RELU_0_TO_1 RELU_N1_TO_1 RESHAPE REVERSE_SEQUENCE RFFT2D RIGHT_SHIFT ROUND "
        "SCATTER_ND SEGMENT_SUM SHAPE SKIP_GRAM SQUARE STABLEHLO_ADD STABLEHLO_AND STABLEHLO_CASE "
        "STABLEHLO_COMPOSITE STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY "
        "STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SCATTER "
        "STABLEHLO_SHIFT_LEFT UNIQUE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD "
        "UNSORTED_SEGMENT_SUM VAR_HANDLE WHILE ZEROS_LIKE": 1,
        "COS DEPTH_TO_SPACE DIV EXP FAKE_QUANT FLOOR_MOD L2_NORMALIZATION LEAKY_RELU LESS_EQUAL "
        "LOG LOG_SOFTMAX RANGE REDUCE_PROD SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT SQUARED_DIFFERENCE "
        "SQUEEZE SUM WHERE": 2,
        "ARG_MAX ARG_MIN AVERAGE_POOL_2D BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN GREATER "
        "FLOOR_DIV GELU GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN "
        "RELU RELU6 RNN RSQRT SPARSE_TO_DENSE SPLIT_V TANH TILE TOPK_V2 UNIDIRECTIONAL_SEQUENCE_RNN": 3,
        "BATCH_TO_SPACE_ND LSTM MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SOFTMAX SPACE_TO_BATCH_ND SVDF "
        "UNIDIRECTIONAL_SEQUENCE_LSTM": 4,
        "ABS BATCH_MATMUL BROADCAST_TO EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV": 5,
        "ADD DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND PAD PADV2 QUANTIZE UNPACK": 6,
        "CONCATENATION DEPTHWISE_CONV_2D": 7,
        "CONV_2D GATHER MUL SLICE STRIDED_SLICE": 8,
        "TRANSPOSE": 9,
        "CAST DEQUANTIZE": 10,
        "FULLY_CONNECTED": 17,
    }
)
_OLDEST_VERSIONS = {"BROADCAST_TO": 2}
# The types of the main input. Operators that are not here take any, or were not surveyed.
TYPES: dict[str, str] = by_name(
    {
        "CEIL CONV_3D CONV_3D_TRANSPOSE L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION RNN "
        "UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM": "f32",
        "ATAN2 COS FLOOR ROUND SIN": "f32 f16",
        "ADD_N POW SIGN": "f32 i32",
        "CUMSUM RANGE ZEROS_LIKE": "f32 i32 i64",
        "ELU SVDF": "f32 i8",
        "BATCH_MATMUL EXP LOG RSQRT SQRT UNIDIRECTIONAL_SEQUENCE_LSTM": "f32 i8 i16",
        "ABS FLOOR_DIV": "f32 i8 i16 i32",
        "SQUARED_DIFFERENCE": "f32 i8 i32",
        "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1 RELU_N1_TO_1": "f32 i8 u8",
        "AVERAGE_POOL_2D MAX_POOL_2D LEAKY_RELU PRELU RELU RELU6 RESIZE_BILINEAR CONV_2D "
        "DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED LSTM": "f32 i8 u8 i16",
        "DIV": "f32 i8 u8 i16 i32",
        "MEAN SUM REDUCE_MAX REDUCE_MIN PACK SPLIT SPLIT_V SUB TOPK_V2": "f32 i8 u8 i16 i32 i64",
        "ADD MUL MAXIMUM MINIMUM GREATER GREATER_EQUAL LESS LESS_EQUAL": "f32 f16 i8 u8 i16 i32 i64",
        "ARG_MAX ARG_MIN": "f32 i8 u8 i32 bool",
        "DEPTH_TO_SPACE SPACE_TO_DEPTH": "f32 i8 u8 i32 i64",
        "DENSIFY": "f32 f16 i8",
    }
)


def needed_version(graph: SurveyedGraph, op: OperatorView) -> int:
    """A runtime must know the version that the file declares, and have the features that are used."""
    return max(op.operator.version, required_version(graph.subgraph, op.operator))


def refusals(op: OperatorView) -> Iterator[Refusal]:
    if op.name not in NEWEST_VERSIONS:
        if op.name.startswith("CUSTOM:Flex"):
            yield "it is a TensorFlow operator, which needs the Flex delegate", None
        elif op.operator.name == "CUSTOM":
            yield "it is a custom operator, which the application must register", None
        else:
            yield "LiteRT has no such operator", None
        return
    oldest, newest = _OLDEST_VERSIONS.get(op.name, 1), NEWEST_VERSIONS[op.name]
    if not oldest <= op.operator.version <= newest:
        yield f"it declares version {op.operator.version}, and LiteRT has {oldest} to {newest}", None
    yield from type_refusals(op, TYPES, "LiteRT")
    yield from shared_refusals(op)
    option = op.options.get("output_type" if op.name.startswith("ARG_") else "out_type")
    if option not in (None, "INT32", "INT64") and op.name in ("ARG_MAX", "ARG_MIN", "SHAPE"):
        yield f"its options must give the output's type as INT32 or INT64, not {option}", op.output
    if op.name == "CONV_2D" and len(op.inputs) < 3:
        yield "it must list a bias", None
    if op.layer:
        x, weights, _, _ = op.layer
        if x.type == "UINT8" and op.name != "FULLY_CONNECTED" and weights.type != "UINT8":
            yield f"UINT8 input needs UINT8 weights, not {weights.type}", weights
        if x.type != "FLOAT32" and weights.type == "UINT8" and len(weights.scales) > 1:
            yield "UINT8 weights cannot be per-channel", weights
        if op.name == "CONV_2D" and x.type in ("INT8", "INT16") and any(weights.zero_points):
            yield "the weights' zero point must be 0", weights
