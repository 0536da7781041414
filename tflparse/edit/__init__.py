"""Changes to a model. Each function returns a new IR, and leaves the one it was given as it was."""

from tflparse.edit.batch import set_batch_size
from tflparse.edit.descriptions import drop_packed_files
from tflparse.edit.extraction import extract
from tflparse.edit.float_io import strip_float_io
from tflparse.edit.tensors import declare_shapes, rename_tensor, replace_weight

__all__ = [
    "declare_shapes",
    "drop_packed_files",
    "extract",
    "rename_tensor",
    "replace_weight",
    "set_batch_size",
    "strip_float_io",
]
