"""Reads what a model carries beside its graphs, however damaged."""

from typing import Any

from tflparse import Limits, TflError, ir, metadata
from tflrun.tools.survey.parts import Problem, problem


def read_extras(
    model: ir.Model, limits: Limits
) -> tuple[dict[str, Any] | None, dict[str, int], list[Problem]]:
    """The metadata, the packed files' sizes, and what is damaged in them. A model runs without either."""
    described, files, damage = None, {}, []
    try:
        described = metadata.read_metadata(model, limits)
    except TflError as error:
        damage.append(problem("warning", "structure", str(error)))
    try:
        files = metadata.packed_files(model)
    except TflError as error:
        damage.append(problem("warning", "structure", str(error)))
    return described, files, damage
