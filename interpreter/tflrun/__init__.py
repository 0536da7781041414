"""Run TFLite and Circle models: bit-exact, traceable and fast."""

import importlib
from typing import Any

from tflparse.forks import forks_postponed
from tflrun.model import Model, load_model

__all__ = [
    "Interpreter",
    "Model",
    "OpResolverType",
    "benchmark",
    "check_model",
    "compare",
    "compare_text",
    "diff_models",
    "evaluate",
    "extract_case",
    "generate",
    "inspect_model",
    "load_delegate",
    "load_model",
    "load_trace",
    "random_inputs",
    "read_input",
    "run_folder",
    "save_trace",
    "stream",
]

# What running a model does not need is imported on first use. List each name in __all__ too.
_MODULE_OF = {
    "benchmark": "tools.bench",
    "evaluate": "tools.evaluation.evaluate",
    "extract_case": "tools.cases",
    "generate": "tools.generation.generate",
    "run_folder": "tools.running.folder",
    "stream": "tools.running.stream",
    "random_inputs": "tools.io.inputs.generated",
    "read_input": "tools.io.inputs.reading",
    "check_model": "tools.checking.check",
    "inspect_model": "tools.inspection.inspect",
    "compare": "tools.comparison.compare",
    "compare_text": "tools.comparison.language",
    "diff_models": "tools.diffing.diff",
    "load_trace": "tools.io.traces.loading",
    "save_trace": "tools.io.traces.saving",
    "Interpreter": "interpreter",
    "OpResolverType": "interpreter",
    "load_delegate": "interpreter",
}


def __getattr__(name: str) -> Any:
    if name == "interpreter":
        with forks_postponed():
            return importlib.import_module("tflrun.interpreter")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tflrun' has no attribute {name!r}")
    with forks_postponed():
        return getattr(importlib.import_module(f"tflrun.{_MODULE_OF[name]}"), name)
