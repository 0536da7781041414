"""Changes to a model. Each function returns a new IR, and leaves the one it was given as it was."""

from tflparse.edit.batch import set_batch_size
from tflparse.edit.extraction import extract
from tflparse.edit.tensors import declare_shapes, rename_tensor, replace_weight

__all__ = ["declare_shapes", "extract", "rename_tensor", "replace_weight", "set_batch_size"]
