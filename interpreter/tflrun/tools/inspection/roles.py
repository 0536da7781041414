"""What each operand of an operator is for."""

from tflrun.prepare.registry import find
from tflrun.tools.inspection.summary import OperatorSummary
from tflrun.tools.survey.parts import by_name


def _gates(part: str, gates: str = "input forget cell output") -> list[str]:
    return [f"{gate} gate's {part}" for gate in gates.split()]


def _both_ways(roles: list[str]) -> list[str]:
    return [f"{way} {role}" for way in ("forward", "backward") for role in roles]


_CELL = [
    *_gates("weights"),
    *_gates("recurrent weights"),
    *_gates("peephole", "input forget output"),
    *_gates("bias"),
    "projection weights",
    "projection bias",
]
_STATES = ["output state", "cell state"]
_BASIC_LSTM = ["input", "output state", "weights", "bias", "cell state"]
# A definition's parameters name all other inputs.
_INPUTS = by_name(
    {
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": ["input", *_CELL, *_STATES, *_gates("layer norm")],
        "BIDIRECTIONAL_SEQUENCE_LSTM": [
            "input",
            *_both_ways(_CELL),
            *_both_ways(_STATES),
            "auxiliary input",
            *_both_ways(_gates("auxiliary weights")),
        ],
        "CUSTOM:ethos-u": ["command stream", "weights", "scratch", "fast scratch"],
    }
)
_OUTPUTS = by_name(
    {
        "TOPK_V2 UNIQUE CUSTOM:MaxPoolingWithArgmax2D": ["values", "indices"],
        "CUSTOM:TFLite_Detection_PostProcess": ["boxes", "classes", "scores", "count"],
        "NON_MAX_SUPPRESSION_V4": ["indices", "count"],
        "NON_MAX_SUPPRESSION_V5": ["indices", "scores", "count"],
        "HASHTABLE_LOOKUP": ["values", "hits"],
    }
)


def input_roles(operator: OperatorSummary) -> list[str]:
    return _filled(_named_inputs(operator), len(operator.inputs), "input")


def output_roles(operator: OperatorSummary) -> list[str]:
    return _filled(_OUTPUTS.get(operator.name, []), len(operator.outputs), "output")


def _named_inputs(operator: OperatorSummary) -> list[str]:
    if operator.name == "LSTM" and operator.options.get("kernel_type") == "BASIC":
        return _BASIC_LSTM
    if operator.name in _INPUTS:
        return _INPUTS[operator.name]
    if not (definition := find(operator.name)):
        return []
    names = definition.prepare.__code__.co_varnames[1 : 1 + definition.named]
    if names == ("first",):  # of any number that are alike
        return []
    return ["input" if name == "x" and "y" not in names else name.replace("_", " ") for name in names]


def _filled(named: list[str], count: int, side: str) -> list[str]:
    """Those without a name go by their position."""
    return named[:count] + [
        f"{side} {position}" if count > 1 else side for position in range(len(named), count)
    ]
