"""How tools watch a call. They see the file's own operators and tensors, since no pass rewrites it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from tflrun.prepare import Array
from tflrun.prepare.node import Node


class Event(NamedTuple):
    """An operator that has just run. The arrays are valid only while the observer looks at them."""

    node: Node
    backend: str  # "numpy", "native" or "folded"
    inputs: Sequence[Array | None]
    outputs: Sequence[Array]
    seconds: float


class Observer(Protocol):
    """Watches a call, operator by operator, in every subgraph. It ends the call early by raising."""

    @property
    def overrides(self) -> Mapping[tuple[int, int], Array]:
        """Values that readers get instead, by subgraph and tensor."""

    def enter(self, subgraph: int, values: Mapping[int, Array]) -> None:
        """A subgraph starts, with these inputs, overrides, variables and constants."""

    def see(self, event: Event) -> None: ...
