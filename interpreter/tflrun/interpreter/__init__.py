"""Stands in for `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`."""

from tflrun.interpreter._imports import install
from tflrun.interpreter._interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "install", "load_delegate"]
