"""Decides whether and when a plan is compiled."""

from __future__ import annotations

from tflparse import Limits
from tflrun.engine.analysis import Analysis
from tflrun.engine.plan import Compiler
from tflrun.prepare.state import State

BACKENDS = ("auto", "numpy", "native")


class Backend:
    def __init__(self, name: str, threads: int, state: State, limits: Limits) -> None:
        self.name = name

    def calls_before_compiling(self, analysis: Analysis, plans_made: int, is_called: bool) -> int:
        return -1

    def compiler(self, analysis: Analysis, fused: bool) -> Compiler | None:
        return None
