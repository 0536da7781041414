"""Forms of recurrent layers. Their parameters are constants."""

from collections.abc import Callable
from typing import NamedTuple

from tflrun.forms.linear import Math
from tflrun.prepare import Array, Form, Operand

# An LSTM's gates, counted from the end, so that they index whether or not there is an input gate.
INPUT, FORGET, CELL, OUTPUT = range(-4, 0)
VARIANCE_FLOOR = 1e-8  # added in a float layer norm
BASIC_ZERO_POINT = 128  # the basic kernel's uint8 activations are in [-1, 1), whatever their tensors say

Squash = Callable[[Array], Array]  # from int16 values, in any integer type, to Q0.15 in int64


class Multiplier(NamedTuple):
    rounding: str  # the name of a function in `numerics.requantize`, or "rounding_shift" for that alone
    multiplier: int
    shift: int


class Product(NamedTuple):
    """`bias + matrix @ (vector - zero_point)`, for each gate.

    Integer vectors give exact sums. Float vectors are quantised to meet bytes, which count as signed.
    """

    type: str  # of the vectors
    matrices: tuple[Operand, ...]  # [units, depth], or several gates' rows in one; [units] is a diagonal
    biases: tuple[Operand, ...] = ()
    zero_point: int = 0
    asymmetric: bool = False  # that quantisation


class RnnMath(NamedTuple):
    """`h = activation(sum)`"""

    activation: str


class GruMath(NamedTuple):
    """Each product has three gates. With `keep` and `reset` the logistic of the first two sums:

    h = keep * h + (1 - keep) * tanh(fed[2] + reset * recurred[2])
    """


class LstmMath(NamedTuple):
    """In float32. With three gates, `admit` is `1 - forget`. The output gate's peephole sees the new `c`.

    admit, forget, candidate, emit = logistic or activation of normalize(sum + peephole * c)
    c = clip(forget * c + admit * candidate)
    h = emit * activation(c), or else clip(projection of that)
    """

    activation: str
    cell_clip: float  # 0 where nothing is clipped
    projection_clip: float


class IntegerLstmMath(NamedTuple):
    """The same, with int16 gates and cell state. Each rescaled term saturates, as does each sum."""

    inputs: tuple[Multiplier, ...]  # for each gate, of the input's product
    recurrent: tuple[Multiplier, ...]
    recurrent_bits: int  # to which that is saturated
    kept: Multiplier  # of `forget * c`
    added: Multiplier  # of `admit * candidate`
    cell_clip: int
    hidden: Multiplier  # of `emit * tanh(c)`
    hidden_zero_point: int
    peepholes: tuple[Multiplier | None, ...] = ()
    norms: tuple[Multiplier, ...] = ()
    variance_guards: tuple[int, ...] = ()  # stand in for a variance of 0
    projection: Multiplier | None = None
    zero_point: int = 0  # of that
    projection_clip: int = 0


class Detour(NamedTuple):
    """A product that is saturated to int8 on its way to a gate's sum."""

    zero_point: int
    onwards: Multiplier


class ByteLstmMath(NamedTuple):
    """An integer LSTM whose products make a detour and whose layer norm is in float32. It projects int16."""

    common: IntegerLstmMath
    inputs: tuple[Detour, ...]  # for each gate
    recurrent: tuple[Detour, ...]
    norm_scales: tuple[float, ...]
    # What a layer norm gives for a result that is not finite, or that is too large for int64.
    undefined: int
    overflowed: int


class Cell(NamedTuple):
    """One step: the products of the inputs and of the output state `h`, and what `math` makes of them."""

    math: RnnMath | GruMath | LstmMath | IntegerLstmMath | ByteLstmMath
    units: int
    inputs: tuple[Product, ...]
    recurrent: Product
    projection: Product | None = None
    peepholes: Array | None = None  # [1 or batch, gates, units]
    norms: Array | None = None  # [gates, 2, units]: each gate's factors and biases
    # An integer cell's functions of int16: the gates' logistic and tanh, and the cell state's tanh.
    squashes: tuple[Squash, ...] = ()


class Scan(Form):
    """A cell, run over the steps of its inputs. Each step's `h` is its output."""

    cell: Callable[[], Cell]  # it reads the parameters' values
    inputs: tuple[Operand, ...]  # the main one, and any auxiliary one
    states: tuple[Operand, ...]  # `h`, and an LSTM's `c`, with a row for each sequence
    backwards: bool
    remembers: bool  # whether states that are variables keep their last values


class Recurrence(Form):
    """One scan or two. Each has an output, or their rows lie side by side in one.

    An output is laid out like the inputs, or holds only the last step.
    """

    scans: tuple[Scan, ...]
    steps: int
    batch: int
    time_major: bool


class BasicLstm(Form):
    """One step, from `x, h, weights, bias, c` to the next `h` and `c`, `x` joined with `h`, and the sums."""

    product: Math  # of the dense layer that gives the sums
    math: LstmMath | IntegerLstmMath
    squashes: Callable[[], tuple[Squash, ...]]  # as a cell's


class IntegerSvdfMath(NamedTuple):
    to_state: Multiplier  # of `features @ x`, which is saturated before it gets its zero point
    state_zero_point: int
    to_output: Multiplier
    zero_point: int


class Svdf(Form):
    """The state is a variable."""

    input: Operand  # [batch, depth]
    features: Product  # one matrix, [filters, depth]
    times: Operand  # [filters, memory], in the state's type, or bytes that stand for floats
    bias: Operand | None  # [units]
    state: Operand  # [batch, filters * memory], oldest first
    math: IntegerSvdfMath | str  # for floats, the activation


WITH_STATE = (Recurrence, BasicLstm, Svdf)
