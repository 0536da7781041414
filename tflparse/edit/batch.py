"""Changing the batch size."""

from tflparse.arguments import checked
from tflparse.edit import indices
from tflparse.edit.batch_rules import BatchWalk
from tflparse.errors import InputError, UnsupportedError, ValidationError
from tflparse.ir import Model
from tflparse.references import MEMORY_PLAN


@checked
def set_batch_size(model: Model, size: int) -> Model:
    """The model for `size` samples at a time. Axis 0 of every input, scalars aside, is the batch."""
    if size < 1:
        raise InputError(f"the batch size must be at least 1, not {size}")
    edited = indices.tidy_copy(model)
    graph = indices.find_subgraph(edited, 0)
    batched = {i for i in graph.inputs if graph.tensors[i].shape and not len(edited.data(graph.tensors[i]))}
    sizes = sorted({graph.tensors[index].shape[0] for index in batched})
    if len(sizes) != 1 or sizes[0] < 1:
        raise UnsupportedError(f"the inputs share no batch: their first axes have sizes {sizes}")
    walk = BatchWalk(edited, batched, sizes[0], int(size))
    for number, operator in enumerate(graph.operators):
        if batched.intersection(operator.inputs):
            try:
                walk.follow(operator)
            except (UnsupportedError, ValidationError) as error:
                where = f"operator {number} ({operator.label})"
                raise type(error)(f"cannot change the batch size at {where}: {error}") from None
    for tensor in (graph.tensors[index] for index in batched):
        tensor.shape = (walk.scaled(tensor.shape[0]), *tensor.shape[1:])
        if tensor.shape_signature and tensor.shape_signature[0] != -1:
            tensor.shape_signature = (tensor.shape[0], *tensor.shape_signature[1:])
    # A memory plan made for the old sizes would make tensors overlap.
    edited.metadata = [entry for entry in edited.metadata if entry.name != MEMORY_PLAN]
    indices.drop_unused_buffers(edited)
    return edited
