"""Which options an operator takes, and their defaults."""

import warnings
from functools import cache
from typing import Any

from tflparse.errors import ValidationError
from tflparse.formats.schema import MODEL_FORMATS, Field, Schema, load_schema
from tflparse.ir import Operator
from tflparse.names import suggestion

# The IR uses TFLite's field names. These are Circle's for the same fields.
CIRCLE_FIELD_NAMES = {"BatchMatMulOptions": {"adj_x": "adjoint_lhs", "adj_y": "adjoint_rhs"}}

OPTIONS_UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options_2": "BuiltinOptions2"}

# The operators whose table is not simply named after them.
_OPERATORS_OF_TABLE = {
    "Pool2DOptions": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
    "L2NormOptions": "L2_NORMALIZATION",
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "MaximumMinimumOptions": "MAXIMUM MINIMUM",
    "RandomOptions": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
}


@cache
def _tables_by_operator(format: str) -> dict[str, str]:
    schema = load_schema(format)
    tables = {table.upper(): table for table in schema.tables}
    operators = schema.enums["BuiltinOperator"][1].values()
    named_alike = {name: tables.get(name.replace("_", "") + "OPTIONS", "") for name in operators}
    named_otherwise = {name: table for table, names in _OPERATORS_OF_TABLE.items() for name in names.split()}
    return named_alike | named_otherwise


def options_type(operator_name: str) -> str:
    """The name of the options table that an operator takes, or "" if it takes none."""
    format = "tflite" if operator_name in _tables_by_operator("tflite") else "circle"
    return _tables_by_operator(format).get(operator_name, "")


def stated_type(operator: Operator) -> str:
    """The table that its options are of. Those given in Python need not name it."""
    if operator.options_type or not operator.options:
        return operator.options_type
    table = options_type(operator.name)
    unknown = [name for name in operator.options if name not in default_options(table)]
    if table and unknown:
        _warn_of(operator, unknown[0], "its options are ignored")
    return "" if unknown else table


def _warn_of(operator: Operator, name: str, outcome: str) -> None:
    """It is misspelt, or an edit that changed the operator's kind has left it."""
    hint = suggestion(name, default_options(options_type(operator.name)))
    warnings.warn(f"{operator.name} has no option {name!r}, so {outcome}{hint}", stacklevel=2)


def _schema_with(table: str) -> Schema:
    tflite = load_schema("tflite")
    return tflite if not table or table in tflite.tables else load_schema("circle")


def default_options(options_type: str) -> dict[str, Any]:
    """Every field of an options table, at the schema's default."""
    return _schema_with(options_type).defaults(options_type).copy()


def options_of(operator: Operator) -> dict[str, Any]:
    """Every field of the operator's proper table: defaults, if the file has none or another kind."""
    table = options_type(operator.name)
    options = default_options(table)
    if not table or stated_type(operator) != table:
        return options
    fields = _schema_with(table).fields(table)
    for name, value in operator.options.items():
        if name not in fields:
            _warn_of(operator, name, "it is ignored")
            continue
        if (field := fields[name]).names:
            for item in (value or ()) if field.vector else (value,):
                _check_enum(field, item)
        if not field.deprecated:
            options[name] = value
    return options


def _check_enum(field: Field, value: Any) -> None:
    for schema in map(load_schema, MODEL_FORMATS) if isinstance(value, str) else ():
        if field.type in schema.enums and value in schema.numbers(field.type):
            return
    hint = suggestion(str(value), field.names.values())
    raise ValidationError(f"option {field.name} is {value!r}, which is not a known {field.type}{hint}")
