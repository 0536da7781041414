from tests.support.graphs import assert_fuses, assert_unchanged, prepared
from tflparse import Builder
from tflrun.passes.fusion import fuse_lookups


def gate(by_itself):
    b = Builder()
    x, other = (b.input([2000], "INT8", scale=0.05, zero_point=7) for _ in range(2))
    squashed = b.add("LOGISTIC", x, scale=1 / 256, zero_point=-128)
    gated = b.add("MUL", squashed, x if by_itself else other, scale=0.04, zero_point=-90)
    return b, gated, b.add("TANH", gated, scale=1 / 128, zero_point=0)


def test_functions_of_one_byte_become_one_table():
    b, _, y = gate(by_itself=True)
    assert_fuses(fuse_lookups, prepared(b, y), "LOGISTIC+MUL+TANH")


def test_a_value_that_is_needed_elsewhere_ends_the_table():
    assert_fuses(fuse_lookups, prepared(*gate(by_itself=True)), "LOGISTIC+MUL", "TANH")


def test_a_product_with_another_tensor_is_no_table():
    b, _, y = gate(by_itself=False)
    assert_unchanged(fuse_lookups, prepared(b, y))
