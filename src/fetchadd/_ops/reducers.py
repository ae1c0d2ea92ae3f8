"""The one table of reductions. Scatters, graphs, segments, group-by, their gradients and Dask all read it."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import BOOL, INT64, UINT64, DType, accumulator
from fetchadd._model.records import record


class Gradient(Enum):
    """How a result's gradient goes back to its terms."""

    LINEAR = auto()  # each gets all of it, divided by their number if the reducer averages
    PRODUCT = auto()  # each gets it times the product of the others
    WINNERS = auto()  # those that equal the result share it
    NONE = auto()


@record(eq=False)
class Reducer:
    """A total starts as `zero`. The atomic `op` takes a term into it, and merges two totals. `finish` comes last."""

    name: str
    op: str
    plain: Callable[[Scalar, Scalar], Scalar]  # what `op` does, for a total that one work-item has to itself
    gradient: Gradient
    on_bools: str | None  # the atomic that stands for `op` there, unless bools are refused
    empty: int | None = None  # the result for no terms, if there is a natural one
    averages: bool = False  # so the terms are counted
    takes_floats: bool = True

    @property
    def picks(self) -> bool:
        """Whether the result is one of the terms."""
        return self.gradient is Gradient.WINNERS

    @property
    def wraps(self) -> bool:
        """Whether integers may wrap on their way in, as they may not into a comparison or a mean."""
        return not (self.picks or self.averages)

    def rounds(self, dtype: DType) -> bool:
        """Tells whether the result depends on the order of the terms."""
        return dtype.is_float and not self.picks

    def operation(self, dtype: DType) -> str:
        """Names the atomic for terms of a type, and refuses a type that makes no sense."""
        op = self.on_bools if dtype is BOOL else self.op
        if op is None or (dtype.is_float and not self.takes_floats):
            raise TypeError(f"reduce={self.name!r} does not work on 'target', which holds {dtype}")
        return op

    def zero(self, dtype: DType) -> int | float:
        """Gives the total that the first term leaves as it is."""
        op = self.operation(dtype)
        if dtype.is_float:
            return {"add": -0.0, "mul": 1, "min": np.inf, "max": -np.inf}[op]
        low, high = dtype.limits
        return {"mul": 1, "min": high, "max": low, "and_": -1 if low else high}.get(op, 0)

    def total_type(self, dtype: DType, wide: DType | None = None) -> DType:
        """Gives the type that totals are kept in. With the device's `wide` float type, they lose the least they can.

        Otherwise halves are kept as float32, and `drift` says where that will not do.
        """
        if dtype.is_float:
            return wide if wide and not self.picks else accumulator(dtype)
        if self.picks or not (wide or self.averages):
            return dtype
        return UINT64 if dtype.kind == "u" else INT64

    @property
    def finish(self) -> Callable[[Scalar, Scalar], Scalar]:
        """For a kernel: the result, from a total and the number of its terms."""
        return average if self.averages else _total


def average(total: Scalar, count: Scalar) -> Scalar:
    """Divides in the total's type, and rounds integers down."""
    divisor = total.dtype.type(max(count, 1))
    return total // divisor if total.dtype.kind in "iu" else total / divisor


def _total(total: Scalar, count: Scalar) -> Scalar:
    return total


SUM = Reducer("sum", "add", np.add, Gradient.LINEAR, "or_", empty=0)
_ALL = (
    SUM,
    Reducer("prod", "mul", np.multiply, Gradient.PRODUCT, "and_", empty=1),
    Reducer("mean", "add", np.add, Gradient.LINEAR, None, averages=True),
    Reducer("min", "min", np.minimum, Gradient.WINNERS, "and_"),
    Reducer("max", "max", np.maximum, Gradient.WINNERS, "or_"),
    Reducer("and", "and_", np.bitwise_and, Gradient.NONE, "and_", takes_floats=False),
    Reducer("or", "or_", np.bitwise_or, Gradient.NONE, "or_", takes_floats=False),
    Reducer("xor", "xor", np.bitwise_xor, Gradient.NONE, "xor", takes_floats=False),
)
REDUCERS = {each.name: each for each in _ALL}
REDUCERS |= {"amin": REDUCERS["min"], "amax": REDUCERS["max"]}  # PyTorch's names


def reducer_named(name: object) -> Reducer:
    if not isinstance(name, str) or name not in REDUCERS:
        raise ValueError(f"unknown reduce {name!r}; use one of {', '.join(map(repr, REDUCERS))}")
    return REDUCERS[name]
