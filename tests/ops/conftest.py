import pytest

from tests.operator_page import listed_as_compiled, watching_nodes
from tflrun.native.compiler import can_compile


@pytest.fixture(scope="session")
def _compiled_operators():
    return listed_as_compiled()


@pytest.fixture(autouse=True)
def _the_manual_knows_what_compiles(_compiled_operators):
    """Each operator's own tests show whether docs/operators.md is right to say that it is not compiled."""

    def check(node):
        name = node.op.operator.label
        if name not in _compiled_operators and node.kernel.form is not None:
            assert not can_compile(node), f"{name} compiles: add a sample of it to tests/operator_page.py"

    with watching_nodes(check):
        yield
