"""LiteRT's `Interpreter`, and what goes with it."""

from __future__ import annotations

import enum
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

import tflparse
from tflparse import Limits, ir
from tflparse.arguments import check_choice, checked, whole
from tflparse.limits import DEFAULT_LIMITS
from tflrun.engine.backend import BACKENDS
from tflrun.interpreter._calls import Caller
from tflrun.interpreter._details import Details, integers, shown_type, tensor_details
from tflrun.interpreter._errors import DelegateError, error_as, raised_as
from tflrun.interpreter._subgraph import SubgraphMemory, unwrapped
from tflrun.targets import TARGETS


class OpResolverType(enum.Enum):
    """Whose integer arithmetic to reproduce."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


_RESOLVERS = {
    "BUILTIN": "xnnpack",
    "BUILTIN_REF": "reference",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "optimized",
}
_NO_DELEGATES = "tflrun runs on the CPU and takes no delegates"


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    """Always fails, with an error that is both a ValueError and an OSError, so that callers fall back."""
    raise DelegateError(f"Failed to load delegate from {library}\n{_NO_DELEGATES}")


class Interpreter:
    """LiteRT's interface to a model. Options that tune its delegates are accepted and change nothing.

    The last four keywords are `load_model`'s. A `target` takes the place of the resolver's.
    """

    _default_target = "reference"

    @checked
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backend: str = "auto",
        limits: Limits = DEFAULT_LIMITS,
        target: str | None = None,
        custom_ops: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        resolvers_target = self._target_of(experimental_op_resolver_type)
        target = resolvers_target if target is None else target
        with raised_as(ValueError):
            check_choice("backend", backend, BACKENDS)
            check_choice("target", target, TARGETS)
        threads = 1 if num_threads is None else num_threads
        if not isinstance(threads, int) or threads < 1:
            raise error_as(ValueError, f"num_threads should be an int >= 1, not {num_threads!r}")
        if experimental_delegates:
            raise DelegateError(_NO_DELEGATES)
        self._ir = _parse(model_path, model_content, limits)
        options = {"backend": backend, "threads": threads, "target": target, "custom_ops": custom_ops}
        caller = Caller(self._ir, experimental_preserve_all_tensors, limits, **options)
        self._subgraphs = [SubgraphMemory(caller, number) for number in range(len(self._ir.subgraphs))]
        self._main = self._subgraph(0)
        self._signatures = {signature.key: signature for signature in self._ir.signatures}
        self.experimental_compress_quantization_zero_points = experimental_compress_quantization_zero_points

    def _target_of(self, resolver: enum.Enum) -> str:
        # By name, so that LiteRT's own enum works too.
        target = (_RESOLVERS | {"AUTO": self._default_target}).get(getattr(resolver, "name", ""))
        if target is None:
            raise error_as(ValueError, f"Unrecognized op resolver type: {resolver!r}")
        is_arm = platform.machine().lower() in ("aarch64", "arm64")
        return "optimized_arm64" if target == "optimized" and is_arm else target

    def _subgraph(self, index: int) -> SubgraphMemory:
        if not 0 <= whole("subgraph_index", index) < len(self._subgraphs):
            raise error_as(
                ValueError, f"Invalid subgraph index {index}: the model has {len(self._subgraphs)}"
            )
        return self._subgraphs[index]

    def allocate_tensors(self) -> None:
        """Check the model on the present input shapes. After a resize, this also resets variable tensors."""
        self._main.release_views()
        self._main.allocate()

    @checked
    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """With `strict`, only the sizes that are -1 in the input's `shape_signature` may change."""
        self._main.release_views()
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise error_as(ValueError, f"Shape should be 1D, not {tensor_size!r}")
        self._main.resize(input_index, tuple(sizes.tolist()), strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy in a value, which must have the tensor's exact type and shape."""
        if not (type(tensor_index) is int and self._main.replace(tensor_index, value)):
            self._main.write(whole("tensor_index", tensor_index), value)

    def invoke(self) -> None:
        self._main.invoke(True)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of any tensor's value. An intermediate one has the value that it had in the last call."""
        if type(tensor_index) is type(subgraph_index) is int and not subgraph_index:
            return self._main.copy(tensor_index)
        return self._subgraph(subgraph_index).copy(whole("tensor_index", tensor_index))

    def tensor(self, tensor_index: int) -> Callable[[], Any]:
        """A function that gives a view of the tensor. Keep the function; let each view go before `invoke`."""
        index = whole("tensor_index", tensor_index)
        return lambda: unwrapped(self._main.view(index))

    def reset_all_variables(self) -> None:
        """Reset the variable tensors. As in LiteRT, resource variables keep their values."""
        self._main.reset_variables()

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[Details]:
        return [self._get_tensor_details(index) for index in self._main.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(index) for index in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """The details of every tensor that has a NumPy type."""
        details = []
        for index in range(len(self._subgraph(subgraph_index).tensors)):
            with suppress(ValueError):
                details.append(self._get_tensor_details(index, subgraph_index))
        return details

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in sides.items()}
            for key, sides in self._get_full_signature_list().items()
        }

    @checked
    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has just one signature."""
        if signature_key is None and len(self._signatures) == 1:
            (signature_key,) = self._signatures
        if signature_key is None or signature_key not in self._signatures:
            message = f"Invalid signature_key {signature_key!r}: the model has {list(self._signatures)}"
            raise error_as(ValueError, message)
        return SignatureRunner(self, signature_key)

    # These are private in LiteRT too, but its users call them.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        subgraph, index = self._subgraph(subgraph_index), whole("tensor_index", tensor_index)
        shape, compresses = subgraph.shape(index), self.experimental_compress_quantization_zero_points
        with raised_as(ValueError):
            return tensor_details(self._ir, subgraph.tensors, index, shape, compresses)

    def _get_ops_details(self) -> list[Details]:
        def types(indices: tuple[int, ...]) -> list[type[np.generic]]:
            return [shown_type(self._main.tensor(index)) for index in indices if index != -1]

        with raised_as(ValueError):
            return [
                {
                    "index": index,
                    "op_name": node.label.removeprefix("CUSTOM:"),
                    "inputs": integers(node.inputs),
                    "outputs": integers(node.outputs),
                    "operand_types": types(node.inputs),
                    "result_types": types(node.outputs),
                }
                for index, node in enumerate(self._main.graph.operators)
            ]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                "inputs": dict(sorted(found.inputs.items())),
                "outputs": dict(sorted(found.outputs.items())),
            }
            for key, found in self._signatures.items()
        }


class SignatureRunner:
    """Calls one signature with arrays by name, of any shapes that suit it, and gives its outputs by name."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        self._interpreter = interpreter
        self._number = interpreter._signatures[signature_key].subgraph
        self._subgraph = interpreter._subgraph(self._number)
        self._inputs, self._outputs = interpreter._get_full_signature_list()[signature_key].values()

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        if inputs.keys() != self._inputs.keys():
            message = f"Invalid inputs {list(inputs)}: the signature takes {list(self._inputs)}"
            raise error_as(ValueError, message)
        subgraph, indices = self._subgraph, self._inputs
        unlike = {}
        for name, value in inputs.items():
            if not subgraph.replace(index := indices[name], value):
                subgraph.resize(index, np.shape(value), strict=False)
                unlike[index] = value
        subgraph.allocate()
        for index, value in unlike.items():
            subgraph.write(index, value)
        subgraph.invoke(False)
        outputs = {}
        for name, index in self._outputs.items():
            outputs[name] = subgraph.copy(index)
        return outputs

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._outputs)

    def _details(self, tensors: dict[str, int]) -> dict[str, Details]:
        return {name: self._interpreter._get_tensor_details(x, self._number) for name, x in tensors.items()}


def _parse(path: str | os.PathLike[str] | None, content: bytes | None, limits: Limits) -> ir.Model:
    source = os.fsdecode(path) if path else content
    if not source or (path and content):
        raise error_as(ValueError, "Exactly one of `model_path` and `model_content` must be specified")
    with raised_as(ValueError):
        return tflparse.parse(source, limits=limits)
