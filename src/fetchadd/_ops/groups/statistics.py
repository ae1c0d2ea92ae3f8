"""What is kept for each group while the rows go by. Any two such states can be merged."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._language.core import bitcast
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import FLOAT64, DType
from fetchadd._model.records import record
from fetchadd._ops.groups.keys import ONE, ZERO, Keys, keys_of, never
from fetchadd._ops.reducers import REDUCERS, SUM, Reducer

Function = Callable[..., Any]
State = Sequence[Scalar]


class Kind(NamedTuple):
    """The type of the values, and how they are read."""

    dtype: DType
    dates: bool
    wide: DType  # the float type of totals
    skips: bool = False  # NaN and NaT
    weighted: bool = False  # a value comes as a pair with its weight

    @property
    def keys(self) -> Keys:
        return keys_of(self.dtype, self.dates)

    @property
    def is_skipped(self) -> Function:
        if self.skips and self.weighted:
            return _has_no_value
        return self.keys.is_missing if self.skips else never


def _has_no_value(pair: State) -> Scalar:
    return pair[0] != pair[0]


@record(eq=False)
class Total:
    """One atomic operation on a term from each row. `term` takes the value, its position, and earlier totals."""

    update: Function
    zero: Any
    term: Function
    is_skipped: Function

    @property
    def rounds(self) -> bool:
        return self.update is atomic.add and self.zero.dtype.kind == "f"


@record(eq=False)
class Statistic:
    """A state is a tuple of numbers.

    Atomics find it as the totals `first` and then `second`, which see the former; the leading `helpers` are no part
    of it. A thread that has a state to itself can `step` it instead. `merge` takes the earlier rows' state first.
    """

    first: tuple[Total, ...]
    second: tuple[Total, ...]
    step: Function | None
    merge: Function
    helpers: int = 0
    changes: Function | None = None  # for a state that seldom does: whether a value could change it
    has_position: bool = False  # as its last number, inverted

    @property
    def totals(self) -> tuple[Total, ...]:
        return (*self.first, *self.second)[self.helpers :]


_PLAIN = {getattr(atomic, each.op): each.plain for each in REDUCERS.values()}


def term_of(total: Total, x: Any, *rest: Any) -> Any:
    term = total.zero.dtype.type(total.term(x, *rest))
    return term if total.is_skipped is never else np.where(total.is_skipped(x), total.zero, term)


def either(condition: bool, a: State, b: State) -> Any:
    return tuple([np.where(condition, p, q) for p, q in zip(a, b)])  # noqa: B905


def _simple(kind: Kind, update: Function, zero: np.generic, *terms: Function) -> Statistic:
    totals = tuple(Total(update, zero, term, kind.is_skipped) for term in terms)
    plain: Function = _PLAIN[update]

    def merge(a: State, b: State) -> Any:
        return tuple([plain(p, q) for p, q in zip(a, b)])  # noqa: B905

    return Statistic(totals, (), lambda a, x, i: merge(a, [term_of(each, x, i) for each in totals]), merge)


@cache
def count(kind: Kind) -> Statistic:
    return _simple(kind, atomic.add, np.int64(0), lambda x, i: 1)


@cache
def total(kind: Kind, wide: DType, reducer: Reducer = SUM, squares: bool = False) -> Statistic:
    number = wide.numpy.type
    term: Function = (lambda x, i: number(x) * number(x)) if squares else lambda x, i: x
    if kind.weighted:
        term = lambda pair, i: number(pair[0]) * number(pair[1])  # noqa: E731
    return _simple(kind, getattr(atomic, reducer.op), number(reducer.zero(wide) + 0), term)  # 0.0 for -0.0


@cache
def weight(kind: Kind) -> Statistic:
    return _simple(kind, atomic.add, kind.wide.numpy.type(0), lambda pair, i: pair[1])


@cache
def halves(kind: Kind) -> Statistic:
    """The sums of the upper and the lower 32 bits, which do not overflow."""
    return _simple(kind, atomic.add, np.int64(0), lambda x, i: x >> 32, lambda x, i: x & 0xFFFF_FFFF)


@cache
def witness(kind: Kind, of_missing: bool, sought: bool) -> Statistic:
    """2 if a value's truth, or its being missing, is as `sought`; else 1; and 0 with no rows."""
    test = kind.keys.is_missing if of_missing else lambda x: x != 0
    return _simple(kind, atomic.max, ZERO, lambda x, i: 1 + int(test(x) == sought))


def reversal(keys: Keys, reverse: bool) -> Function:
    """Turns keys so that the least is the greatest, but a missing one stays on top. It is its own inverse."""
    step = np.uint64(keys.has_missing)
    return lambda key: ~(key + step) if reverse else key


def _marks(keys: Keys, term: Function) -> tuple[Function, ...]:
    """Terms of which the last is never 0."""
    return (term, lambda x, i: 1) if keys.fill_the_range else (term,)


def _beats(keys: Keys, best: Total) -> Function:
    return lambda a, x: (term_of(best, x, 0) > a[0]) | (keys.fill_the_range and a[1] == 0)


@cache
def extreme(kind: Kind, least: bool) -> Statistic:
    keys, turn = kind.keys, reversal(kind.keys, least)
    plain = _simple(kind, atomic.max, ZERO, *_marks(keys, lambda x, i: turn(keys.of(x))))
    return replace(plain, changes=_beats(keys, plain.first[0]))


@cache
def position(kind: Kind, least: bool) -> Statistic:
    """The extreme key, and the inverse of its lowest position, which is never 0."""
    keys, turn, is_skipped = kind.keys, reversal(kind.keys, least), kind.is_skipped
    best = Total(atomic.max, ZERO, lambda x, i: turn(keys.of_equal(x)), is_skipped)
    at = Total(atomic.max, ZERO, lambda x, i, top: np.where(best.term(x, i) == top, ~np.uint64(i), ZERO), is_skipped)

    def merge(a: State, b: State) -> Any:
        return either((b[0] > a[0]) | (a[1] == 0) if keys.fill_the_range else b[0] > a[0], b, a)

    def step(a: State, x: Any, i: int) -> Any:
        return merge(a, (term_of(best, x, i), np.where(is_skipped(x), ZERO, ~np.uint64(i))))

    return Statistic((best,), (at,), step, merge, changes=_beats(keys, best), has_position=True)


def _is_empty(state: State, x: Any) -> Any:
    return state[-1] == 0


@cache
def end(kind: Kind, last: bool) -> Statistic:
    """The key of the first or the last value."""
    keys, is_skipped = kind.keys, kind.is_skipped
    at = Total(atomic.max, ZERO, lambda x, i: np.uint64(i) + ONE if last else ~np.uint64(i), is_skipped)
    marks = tuple(Total(atomic.max, ZERO, term, is_skipped) for term in _marks(keys, lambda x, i: keys.of(x)))

    def chosen(mark: Total) -> Total:
        return Total(
            atomic.max, ZERO, lambda x, i, top: np.where(at.term(x, i) == top, term_of(mark, x, i), ZERO), never
        )

    def merge(a: State, b: State) -> Any:
        return either(b[-1] != 0 if last else a[-1] == 0, b, a)

    def step(a: State, x: Any, i: int) -> Any:
        return merge(a, [term_of(each, x, i) for each in marks])

    return Statistic((at,), tuple(map(chosen, marks)), step, merge, 1, None if last else _is_empty)


class _Centres(NamedTuple):
    """How values are held as unsigned bits while their distances are taken."""

    sums: tuple[Total, ...]
    zero: np.generic
    bits_of: Function
    mean_of: Function  # takes the sums and the count
    between: Function  # the first less the second, as a float


def _float_centres(kind: Kind) -> _Centres:
    real, bits = kind.wide.numpy.type, np.uint64 if kind.wide is FLOAT64 else np.uint32
    return _Centres(
        total(kind, kind.wide).first,
        bits(0),
        lambda x: bitcast(real(x), bits),
        lambda whole, n: bitcast(whole / real(n), bits),
        lambda a, b: bitcast(a, real) - bitcast(b, real),
    )


def _integer_centres(kind: Kind) -> _Centres:
    """For integers that a float would round, such as time stamps. They are subtracted first."""
    real, key_of = kind.wide.numpy.type, kind.keys.of
    parts = _simple(kind, atomic.add, ZERO, lambda x, i: key_of(x) >> 32, lambda x, i: key_of(x) & 0xFFFF_FFFF)

    def mean_of(high: np.uint64, low: np.uint64, n: np.int64) -> Scalar:
        upper, carry = divmod(high, np.uint64(n))
        return (upper << 32) + ((carry << 32) + low) // np.uint64(n)

    return _Centres(parts.first, ZERO, key_of, mean_of, lambda a, b: np.where(a < b, -real(b - a), real(a - b)))


def _centres(kind: Kind) -> _Centres:
    rounds = kind.dtype.is_integer and kind.dtype.bits >= kind.wide.bits
    return _integer_centres(kind) if rounds else _float_centres(kind)


@cache
def spread(kind: Kind) -> Statistic:
    """The count, the bits of a centre, and the sums of the distances from it and of their squares.

    The centre is the mean, or for `step` the first value.
    """
    real, is_skipped = kind.wide.numpy.type, kind.is_skipped
    sums, zero, bits_of, mean_of, between = _centres(kind)

    def distance(x: Any, i: int, *totals: Any) -> Any:
        return between(bits_of(x), mean_of(*totals))

    def step(a: State, x: Any, i: int) -> Any:
        centre = np.where(a[0] == 0, bits_of(x), a[1])
        d = np.where(is_skipped(x), real(0), between(bits_of(x), centre))
        return a[0] + int(not is_skipped(x)), centre, a[2] + d, a[3] + d * d

    def merge(a: State, b: State) -> Any:
        a, b = either(a[0] >= b[0], a, b), either(a[0] >= b[0], b, a)
        d, n = np.where(b[0] == 0, real(0), between(b[1], a[1])), real(b[0])
        return a[0] + b[0], a[1], a[2] + (b[2] + n * d), a[3] + (b[3] + (2 * b[2] + n * d) * d)

    second = (
        Total(atomic.max, zero, lambda x, i, *totals: mean_of(*totals), is_skipped),
        Total(atomic.add, real(0), distance, is_skipped),
        Total(atomic.add, real(0), lambda *row: np.square(distance(*row)), is_skipped),
    )
    return Statistic((*sums, *count(kind).first), second, step, merge, helpers=len(sums))


@cache
def weighted_spread(kind: Kind) -> Statistic:
    """The sums of the weighted values, of the weights, and of the weighted squares of the distances from the mean."""
    real = kind.wide.numpy.type

    def square(pair: State, i: int, whole: Scalar, weights: Scalar) -> Scalar:
        return real(pair[1]) * np.square(real(pair[0]) - np.where(weights == 0, real(0), whole / weights))

    def merge(a: State, b: State) -> State:
        between = np.square(b[0] / b[1] - a[0] / a[1]) * (a[1] * b[1] / (a[1] + b[1]))
        return a[0] + b[0], a[1] + b[1], a[2] + b[2] + np.where((a[1] == 0) | (b[1] == 0), real(0), between)

    first = (*total(kind, kind.wide).first, *weight(kind).first)
    return Statistic(first, (Total(atomic.add, real(0), square, kind.is_skipped),), None, merge)


def shifted(count: Scalar, sums: State, by: Scalar) -> State:
    """Gives the sums of the first four powers of some distances, once `by` is added to each."""
    (a, b, c, d), n = sums, by.dtype.type(count)
    return (
        a + by * n,
        b + by * (2 * a + by * n),
        c + by * (3 * b + by * (3 * a + by * n)),
        d + by * (4 * c + by * (6 * b + by * (4 * a + by * n))),
    )


@cache
def moments(kind: Kind) -> Statistic:
    """As `spread`, with the sums of the third and the fourth powers too."""
    real, lower = kind.wide.numpy.type, spread(kind)
    between, distance = _centres(kind).between, lower.second[1].term

    def merge(a: State, b: State) -> State:
        a, b = either(a[0] >= b[0], a, b), either(a[0] >= b[0], b, a)
        moved = shifted(b[0], b[2:], np.where(b[0] == 0, real(0), between(b[1], a[1])))
        return a[0] + b[0], a[1], a[2] + moved[0], a[3] + moved[1], a[4] + moved[2], a[5] + moved[3]

    cubes = Total(atomic.add, real(0), lambda *row: distance(*row) ** 3, kind.is_skipped)
    fourths = Total(atomic.add, real(0), lambda *row: distance(*row) ** 4, kind.is_skipped)
    return Statistic(lower.first, (*lower.second, cubes, fourths), None, merge, lower.helpers)


@cache
def exponentials(kind: Kind) -> Statistic:
    """The key of the greatest value, and the sum of the exponentials of the values less that."""
    real, keys = kind.wide.numpy.type, keys_of(kind.wide)

    def scaled(key: np.uint64, top: np.uint64) -> Any:
        return np.where(key == top, real(1), np.exp(keys.value(key) - keys.value(top)))  # infinities are equal too

    def merge(a: State, b: State) -> Any:
        a, b = either(a[0] >= b[0], a, b), either(a[0] >= b[0], b, a)
        return a[0], a[1] + np.where(b[0] == 0, real(0), b[1] * scaled(b[0], a[0]))

    top = Total(atomic.max, ZERO, lambda x, i: keys.of(x), kind.is_skipped)
    rest = Total(atomic.add, real(0), lambda x, i, top: scaled(keys.of(x), top), kind.is_skipped)
    return Statistic((top,), (rest,), None, merge)  # with atomics, the exponentials are taken in vectors
