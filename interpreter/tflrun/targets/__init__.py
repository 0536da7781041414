"""The runtimes whose integer arithmetic we reproduce.

The definitions in `tflrun.ops` are the reference. Each module here is one other target: it has the target's
name, and a `TARGET` that holds all that differs. Each difference was measured on the real runtime;
docs/numerics.md says how.
"""

import pkgutil

from tflrun.prepare.target import REFERENCE, load_target

TARGETS = (REFERENCE, *sorted(module.name for module in pkgutil.iter_modules(__path__)))

# These hand tensors on, or report on them, and compute nothing from the values: no target can differ.
_PASS_DATA = """
    ASSIGN_VARIABLE CALL DENSIFY IF RANK READ_VARIABLE SHAPE STABLEHLO_CASE STABLEHLO_COMPOSITE
    STABLEHLO_WHILE WHILE
"""


def is_matched(target: str, operator: str, type: str) -> bool:
    """Whether our result is known to equal the target's, bit for bit."""
    return (
        target == REFERENCE
        or operator in _PASS_DATA.split()
        or (operator, type) in load_target(target).matched
    )
