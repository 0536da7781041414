"""The operators, types and limits of TFLite Micro's reference kernels."""

from tflrun.tools.survey.parts import CHANNEL_AXIS, by_name

_SIGNAL = """
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSquareRoot FilterBankSpectralSubtraction
    Framer Irfft OverlapAdd PCAN Rfft Stacker Window
"""
# MicroMutableOpResolver's methods are named after their operators, except for these.
METHODS = {f"CUSTOM:Signal{name}": name for name in _SIGNAL.split()} | {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "CUSTOM:BasicClassifier": "BasicClassifier",
    "CUSTOM:CIRCULAR_BUFFER": "CircularBuffer",
    "CUSTOM:TFLM_DECODE": "Decode",
    "CUSTOM:TFLite_Detection_PostProcess": "DetectionPostprocess",
    "CUSTOM:ethos-u": "EthosU",
}
# Every operator, with the types of its main input; empty where it takes any, or its types are fixed.
TYPES: dict[str, str] = dict.fromkeys(METHODS, "") | by_name(
    {
        "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE "
        "CUSTOM:TFLite_Detection_PostProcess": "f32",
        "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER "
        "GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN "
        "RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF": "f32 i8",
        "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED "
        "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 "
        "SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM": "f32 i8 i16",
        "DIV FILL": "f32 i8 i32",
        "ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB "
        "UNPACK": "f32 i8 i16 i32",
        "SLICE STRIDED_SLICE": "f32 i8 i16 i32 bool",
        "CAST": "f32 i8 i16 i32 u32 bool",
        "GREATER MAXIMUM MINIMUM PACK": "f32 i8 i16 i32 i64",
        "CONCATENATION": "f32 i8 i16 i32 i64 bool",
        "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE": "f32 i8 i32 i64",
        "EQUAL NOT_EQUAL": "f32 i8 i32 i64 bool",
        "REVERSE_V2": "f32 i8 u8 i16 i32 i64 bool",
        "QUANTIZE": "f32 i8 u8 i16 i32",
        "DEQUANTIZE": "i8 u8 i16",
        "CUSTOM:BasicClassifier": "i32",
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL": "bool",
        "ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SHAPE SQUEEZE "
        "VAR_HANDLE WHILE": "",
    }
)
# Inputs that decide an output's shape, and must therefore be stored in the file.
CONSTANT_INPUTS = by_name(
    {
        "PAD PADV2 TRANSPOSE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR EXPAND_DIMS BROADCAST_TO": (1,),
        "SPLIT FILL": (0,),
        "SPLIT_V": (2,),
        "STRIDED_SLICE": (1, 2, 3),
    }
)
# Those that only this runtime reads as INT32.
INT32_INPUTS = by_name({"ARG_MAX ARG_MIN EXPAND_DIMS GATHER GATHER_ND PAD PADV2": (1,)})
HIGHEST_RANKS = by_name(
    {
        "L2_NORMALIZATION STRIDED_SLICE": 4,
        "BATCH_MATMUL BROADCAST_TO PAD PADV2 SLICE TRANSPOSE": 5,
        "CONCATENATION DYNAMIC_UPDATE_SLICE REVERSE_V2": 6,
        "EXPAND_DIMS": 7,
        "SQUEEZE": 8,
    }
)
SAFE_RANK = 6  # past it RuntimeShape overruns, which many kernels survive if assertions are off
HIGHEST_BROADCAST = 7
MOST_CONCATENATED = 10
MOST_COORDINATES = 5  # in each of GATHER_ND's indices
OUTPUT_TYPES = by_name(
    {"ARG_MAX ARG_MIN SHAPE": ("INT32",), "CAST": ("FLOAT32", "INT8", "INT16", "INT32", "UINT32", "BOOL")}
)
WEIGHTED = (*CHANNEL_AXIS, "BATCH_MATMUL", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
# In INT16 these refuse a zero point.
SYMMETRIC = (
    *("ABS", "BATCH_MATMUL", "CONCATENATION", "LOGISTIC", "MUL", "RELU", "RSQRT", "SOFTMAX"),
    *("SQUARED_DIFFERENCE", "TANH"),
)
# How far the output's scale may be from the input's.
COPYING = by_name({"AVERAGE_POOL_2D MAX_POOL_2D": 1e-6, "REDUCE_MAX REDUCE_MIN": 0})
LSTM_GATES = (*range(1, 9), *range(12, 16))
LSTM_EXTRAS = (9, 10, 11, 16, 17, *range(20, 24))
# These work out their output's shape, as RESHAPE does a size of -1. All others go by the declared one.
RESHAPING = ("DEPTH_TO_SPACE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH")
# Every type that a tensor may have, with the bytes of an element in the arena.
WIDTHS = by_name(
    {
        "BOOL FLOAT8_E4M3FN FLOAT8_E5M2 INT4 INT8 UINT8": 1,
        "BFLOAT16 FLOAT16 INT16 UINT16": 2,
        "FLOAT32 INT32 UINT32 RESOURCE": 4,
        "COMPLEX64 FLOAT64 INT64 UINT64": 8,
        "COMPLEX128": 16,
    }
)
