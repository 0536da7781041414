"""The registry is complete, and the manual's list of operators is the registry."""

import ai_edge_litert.schema_py_generated as schema

from tests.operator_page import PAGE, render
from tflrun.prepare.registry import definitions

# Codes that name no computation.
NOT_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES", "STABLEHLO_CUSTOM_CALL"}


def test_every_builtin_of_the_schema_is_defined():
    builtins = {name for name in vars(schema.BuiltinOperator) if name.isupper()}
    assert builtins - definitions().keys() == NOT_OPERATORS


def test_the_page_of_operators_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run `python -m tests.operator_page`"
