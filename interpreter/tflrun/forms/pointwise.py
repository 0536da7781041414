"""Forms of element-wise operators and reductions. Operands broadcast to the output's shape."""

from collections.abc import Callable

from tflrun.numerics.requantize import Requantization
from tflrun.prepare import Array, Form, Operand


class Elementwise(Form):
    """The base of the forms that can be links of a Chain."""


class Link(Form):
    form: Elementwise
    operands: tuple[Operand, ...]
    output: Operand


class Chain(Form):
    """Links with outputs of one shape. Each but the first reads the output of the one before."""

    links: tuple[Link, ...]


class FloatMap(Elementwise):
    """A float32 function of the operands, clipped. A bound may be infinite."""

    function: str  # the operator's schema name, "GELU_TANH", "POW_2", "POW_3", or "IDENTITY" for a clamp
    low: float = float("-inf")
    high: float = float("inf")
    alpha: float = 0.0  # LEAKY_RELU's


class IntegerMap(Elementwise):
    """A function of stored integers or truth values. It wraps round, and a divisor is positive."""

    function: str  # the operator's schema name


class Cast(Elementwise):
    """Integers wrap round. Floats are truncated and saturated, and NaN becomes the highest integer."""


class Compare(Elementwise):
    """Of the operands as they are stored."""

    name: str  # the operator's


class Select(Elementwise):
    """The second operand where the first is true, else the third."""


class Formula(Elementwise):
    """The kernel's own NumPy code, from the operands' arrays to the output's.

    It treats all elements alike. The compiler follows it step by step, or else declines.
    """

    function: Callable[..., Array]


class Split(Form):
    """In each run of `length` results, one formula gives the first `count` and another the rest.

    Along a run, each operand has neighbouring elements or repeats one.
    """

    length: int
    count: int
    first: Formula
    rest: Formula

    @property
    def parts(self) -> tuple[tuple[Formula, range], ...]:
        return (self.first, range(self.count)), (self.rest, range(self.count, self.length))


class Guarded(Form):
    """Another form, for which it is an error if one integer operand has a value from `low` to `high`."""

    form: Form
    position: int
    low: int
    high: int


class Lookup(Form):
    """Any function of one 8- or 16-bit operand."""

    table: Callable[[], Array]  # all results, of the output's type, indexed by the operand's bits, unsigned
    position: int = 0  # of that operand; any other is a constant of one element


class QuantizedSum(Form):
    """`requantization(rescale(a) + sign * rescale(b))` on 8-bit operands.

    `rescale(x)` is `fixed_point.multiply((x - zero_point) << left_shift, multiplier, shift)`.
    The last step rounds in the same way, and no shift is positive. Zero points lie within 255 of 0.
    """

    sign: int
    left_shift: int
    zero_points: tuple[int, int]
    multipliers: tuple[int, int]
    shifts: tuple[int, int]
    requantization: Requantization


class Quantize(Elementwise):
    """float32 `x / scale`, halves away from zero, plus the zero point, saturated. NaN gives the lowest."""

    scale: float
    zero_point: int


class Dequantize(Elementwise):
    """`float32(scale * (x - zero_point))`."""

    scale: float
    zero_point: int


class Softmax(Form):
    """float32, over the last axis."""

    beta: float


class LogSoftmax(Form):
    """float32, over the last axis."""


class QuantizedSoftmax(Form):
    """A softmax of 8- or 16-bit rows, or its logarithm.

    An element's distance below the greatest of its row picks its term. A row's total is the sum of the terms'
    addends, as int64, or in float32 from first to last.
    """

    terms: Callable[[], Array]  # by distance; int16, int32 or float32, and none negative
    result: Formula  # of the term, total, distance and greatest
    addend: Formula


class Reduce(Form):
    """A reduction over sorted, distinct axes."""

    function: str  # "sum", "mean" (float32 only), "max" or "min"
    axes: tuple[int, ...]
    finish: Formula | Split | None = None  # of a quantised sum: from that of the stored values, as int64


class Fold(Form):
    """A reduction over sorted, distinct axes that takes the elements in order, through an int32 state."""

    axes: tuple[int, ...]
    first: Formula  # the state, from the first element
    next: Formula  # from the state and the next element
    finish: Formula


class RunningSum(Form):
    """Of float32, int32 or int64, one term after another."""

    axis: int
    exclusive: bool
    reverse: bool


class ArgExtreme(Form):
    """The first position of the extreme along an axis. NaN is passed over; where all are NaN, it is 0."""

    function: str  # "max" or "min"
    axis: int


class TopK(Form):
    """The greatest values along the last axis, and their positions. Equals keep their order; NaN is last."""


class Rotate(Form):
    """float32 `x * cos + partner * sin`, of operands x, sin and cos. A later partner is negated."""

    in_halves: bool  # an element's partner is in the other half of its row, or else next to it


class RmsNormalize(Form):
    """float32 `x / sqrt(mean(x * x) + epsilon)` over the last axis, times the second operand."""

    epsilon: float


class L2Normalize(Form):
    """float32 `x / max(sqrt(sum(x * x)), epsilon)`, over the last axis."""

    epsilon: float


class RowStep(Form):
    """An Elementwise, a Chain, an Alias, a Reduce or Concatenate of rows, or Views of a part of each."""

    form: Form
    operands: tuple[Operand, ...]
    output: Operand


class Rows(Form):
    """float32 steps whose results all have this many rows, each of which follows from the same row before."""

    count: int
    steps: tuple[RowStep, ...]
