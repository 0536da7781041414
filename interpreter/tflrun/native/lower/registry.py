"""Finds a form's lowering."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tflrun.prepare import Form
from tflrun.prepare.node import Node

Lower = TypeVar("Lower", bound=Callable[..., None])

# The forms that each module lowers. A model imports only the modules that it needs.
_FORMS = {
    "attention.kernel": "Attention",
    "control": "InlineBranch InlineLoop",
    "linear.bottleneck": "Bottleneck",
    "linear.convolution": "Convolution Depthwise TransposedConvolution",
    "linear.matmul": "Dense MatrixProduct",
    "linear.pooling": "Pool",
    "movement.indexing": "Gather OneHot Overwrite Unpool",
    "movement.layout": "Alias Views Regroup Concatenate ReadVariable AssignVariable",
    "movement.padding": "Pad",
    "movement.resampling": "Take Bilinear",
    "movement.stored_rows": "StoredRows",
    "pointwise.elementwise": "Chain Split Formula FloatMap IntegerMap Cast Compare Select Quantize "
    "Dequantize",
    "pointwise.guards": "Guarded",
    "pointwise.lookup": "Lookup",
    "pointwise.normalization": "Softmax LogSoftmax L2Normalize RmsNormalize",
    "pointwise.quantized_softmax": "QuantizedSoftmax",
    "pointwise.quantized_sum": "QuantizedSum",
    "pointwise.reductions": "Reduce Fold RunningSum ArgExtreme",
    "pointwise.rotation": "Rotate",
    "pointwise.rows": "Rows",
    "pointwise.top_k": "TopK",
    "recurrent.basic": "BasicLstm",
    "recurrent.scan": "Recurrence",
    "recurrent.svdf": "Svdf",
}
_MODULES = {name: module for module, names in _FORMS.items() for name in names.split()}


class Lowering(NamedTuple):
    lower: Callable[..., None]
    accepts: Callable[[Node, Any], bool]
    skips_empty: bool


_LOWERINGS: dict[type, Lowering] = {}
_import_once = cache(importlib.import_module)


def lowers(
    *forms: type[Form],
    accepts: Callable[[Node, Any], bool] = lambda *_: True,
    skips_empty: bool = False,
) -> Callable[[Lower], Lower]:
    """Register `lower(program, node, form)` for the nodes that `accepts(node, form)` agrees to.

    Only nodes with static shapes, no empty tensor and no variable tensor as output are offered.
    One that `skips_empty` constants, such as a scalar's shape, is offered nodes with those too.
    """

    def register(lower: Lower) -> Lower:
        _LOWERINGS.update(dict.fromkeys(forms, Lowering(lower, accepts, skips_empty)))
        return lower

    return register


def has_lowering(node: Node) -> bool:
    return type(node.form).__name__ in _MODULES


def lowering_of(node: Node) -> Lowering:
    form = type(node.form)
    # Even if the form is registered: another thread may be only half way through its module.
    _import_once(f"{__package__}.{_MODULES[form.__name__]}")
    return _LOWERINGS[form]
