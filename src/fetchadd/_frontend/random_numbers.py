"""`fa.rng`: the Philox 4x64-10 generator of Salmon and others (2011), with its words used in NumPy's order."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, making
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.groups import flat_id
from fetchadd._frontend.values import (
    Dynamic,
    Element,
    Rejected,
    Result,
    Scalar,
    Strength,
    Value,
    describe,
    is_number,
    is_static,
)
from fetchadd._frontend.views import View
from fetchadd._ir.expressions import FALSE, Expr, Var, const, select
from fetchadd._language.random import rng
from fetchadd._model.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType

_MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
_KEY_STEPS = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
_LOW = 0xFFFF_FFFF


class Generator(Dynamic):
    """Its state is in variables that each draw changes in place."""

    def __init__(self, context: Context, seed: Value, stream: Value = None) -> None:
        code, zero = context.code, const(0, UINT64)
        for name, value in (("seed", seed), ("stream", 0 if stream is None else stream)):
            if not is_number(value) or n.type_of(context, value).dtype.is_float:
                raise Rejected(f"the {name} must be an integer, not {describe(value)}", "Use int(...).", name)
        given = seed, Scalar(flat_id(context)) if stream is None else stream
        self.key = [code.variable(n.cast(context, each, UINT64), "key") for each in given]
        self.drawn, self.words = code.variable(zero, "drawn"), [code.variable(zero, "word") for _ in range(4)]
        self.half, self.has_half = code.variable(zero, "half"), code.variable(FALSE)

    def describe(self) -> str:
        return "a random generator"

    def word(self, context: Context) -> Expr:
        code, words = context.code, self.words
        with code.when((self.drawn & 3).eq(0)):
            code.assign(words[0], (self.drawn >> 2) + 1)
            for word in words[1:]:
                code.assign(word, 0)
            with code.count(0, 10, "round", "unroll") as k:
                keys = [key + k.to(UINT64) * step for key, step in zip(self.key, _KEY_STEPS, strict=True)]
                pairs = list(zip(words[::2], _MULTIPLIERS, strict=True))
                highs = [code.let(a.apply("high_product", b)) for a, b in pairs]
                lows = [code.let(a * b) for a, b in pairs]
                new = highs[1] ^ words[1] ^ keys[0], lows[1], highs[0] ^ words[3] ^ keys[1], lows[0]
                _copy_state(context, words, new)
        first = code.variable(words[0])
        _copy_state(context, words[:-1], words[1:])
        code.assign(self.drawn, self.drawn + 1)
        return first

    def half_word(self, context: Context) -> Expr:
        """The low half of a word, and at the next call its high half."""
        code = context.code
        result = code.variable(self.half)
        with code.when(~self.has_half):
            word = self.word(context)
            code.assign(result, word & _LOW)
            code.assign(self.half, word >> 32)
        code.assign(self.has_half, ~self.has_half)
        return result

    def fraction(self, context: Context, dtype: DType) -> Scalar:
        if dtype is FLOAT32:
            return Scalar(context.code.let((self.half_word(context) >> 8).to(INT32).to(dtype) * 2.0**-24))
        dtype = context.dialect.float
        digits = 53 if dtype is FLOAT64 else 24  # cut rather than rounded, so as to stay below 1
        whole = (self.word(context) >> 64 - digits).to(INT64)
        return Scalar(context.code.let(whole.to(dtype) * 2.0**-digits), Strength.WEAK)

    def up_to(self, context: Context, most: Expr) -> Expr:
        """Draws an integer from 0 to `most` by Lemire's method, which has no bias and seldom divides."""
        code = context.code
        result, span, narrow = code.variable(const(0, UINT64)), code.let(most + 1), code.let(most <= _LOW)
        with code.when(most.ne(0)), code.loop() as done:
            word = code.variable(self.half)
            with code.when(~(narrow & self.has_half)):
                code.assign(word, self.word(context))
                code.assign(self.half, select(narrow, word >> 32, self.half))
            code.assign(self.has_half, self.has_half ^ narrow)
            product = code.let(select(narrow, word & _LOW, word) * span)
            code.assign(
                result, select(narrow, product >> 32, select(span.eq(0), word, word.apply("high_product", span)))
            )
            rest = code.let(select(narrow, product & _LOW, product))
            code.leave(done, rest >= span)
            code.leave(done, rest >= select(narrow, most.like(_LOW) - most, ~most) % span)
        return result


def _copy_state(context: Context, variables: Sequence[Var], values: Sequence[Expr]) -> None:
    for variable, value in zip(variables, values, strict=True):
        context.code.assign(variable, value)


def many(context: Context, size: Value, draw: Callable[..., Value], *parameters: Value) -> Result:
    """Draws once for each element of `size`, or of the parameters."""
    if size is None and not any(map(v.is_array, parameters)):
        return draw(*parameters)
    given = [v.as_view(context, each) if v.is_array(each) else context.freeze(each) for each in parameters]
    shapes = [each.shape for each in given if isinstance(each, View)]
    shape = v.common_shape(context, shapes) if size is None else making.shape_of(context, size)
    readers = [arrays.reader(context, each, shape) for each in given]
    return v.settled(context, v.tabulate(context, shape, lambda at: draw(*(read(at) for read in readers))))


def _float_type(context: Context, dtype: Value) -> DType:
    if (element := c.static_element(context, dtype)) not in (Element(FLOAT32), Element(FLOAT64)):
        raise Rejected(f"random floats cannot be {element}", "Use np.float32 or np.float64.", "dtype")
    return element.dtype


def _random(context: Context, self: Generator, size: Value = None, dtype: Value = np.float64) -> Result:
    return many(context, size, partial(self.fraction, context, _float_type(context, dtype)))


def _scaled(context: Context, start: Value, scale: Value, value: Value, problem: str) -> Result:
    scale = context.apply(float, scale)
    negative = n.compare(context, "lt", scale, 0)
    if negative is not False:
        context.require(~n.cast(context, negative, BOOL), ValueError, problem)
    return n.arithmetic(context, "add", context.apply(float, start), n.arithmetic(context, "multiply", scale, value))


def _uniform(context: Context, self: Generator, low: Value = 0.0, high: Value = 1.0, size: Value = None) -> Result:
    def draw(low: Value, high: Value) -> Result:
        span = n.arithmetic(context, "subtract", context.apply(float, high), context.apply(float, low))
        return _scaled(context, low, span, self.fraction(context, FLOAT64), "uniform needs low <= high")

    return many(context, size, draw, low, high)


def _waiting_time(fraction: float) -> float:
    return 0.0 - math.log(1 - fraction)


def _gaussian(first: float, second: float) -> float:
    """Box and Muller's."""
    return math.sqrt(2 * _waiting_time(first)) * math.cos(2 * math.pi * second)


def _standard_normal(context: Context, self: Generator, size: Value = None, dtype: Value = np.float64) -> Result:
    def draw() -> Result:
        value = context.apply(_gaussian, self.fraction(context, FLOAT64), self.fraction(context, FLOAT64))
        return c.cast(context, value, Element(FLOAT32)) if _float_type(context, dtype) is FLOAT32 else value

    return many(context, size, draw)


def _normal(context: Context, self: Generator, loc: Value = 0.0, scale: Value = 1.0, size: Value = None) -> Result:
    def draw(loc: Value, scale: Value) -> Result:
        return _scaled(context, loc, scale, _standard_normal(context, self), "the scale cannot be negative")

    return many(context, size, draw, loc, scale)


def _exponential(context: Context, self: Generator, scale: Value = 1.0, size: Value = None) -> Result:
    def draw(scale: Value) -> Result:
        time = context.apply(_waiting_time, self.fraction(context, FLOAT64))
        return _scaled(context, 0.0, scale, time, "the scale cannot be negative")

    return many(context, size, draw, scale)


def _integers(
    context: Context,
    self: Generator,
    low: Value,
    high: Value = None,
    size: Value = None,
    dtype: Value = np.int64,
    endpoint: Value = False,
) -> Result:
    element = c.static_element(context, dtype)
    if element.dtype.is_float or not is_static(endpoint):
        raise Rejected("integers takes an integer type, and a constant for endpoint", "Check the arguments.")

    def draw(low: Value, high: Value) -> Result:
        least, most = element.dtype.limits
        if any(n.type_of(context, each).dtype.is_float for each in (low, high)):
            raise Rejected("the bounds of integers must be integers", "Convert them with int(...).")
        for holds, problem in (
            (n.compare(context, "le" if endpoint else "lt", low, high), "integers was given an empty range"),
            (n.compare(context, "ge", low, least), f"low does not fit in {element}"),
            (n.compare(context, "le", high, most + (not endpoint)), f"high does not fit in {element}"),
        ):
            if holds is not True:
                context.require(n.cast(context, holds, BOOL), ValueError, problem)
        first, last = n.cast(context, low, UINT64), n.cast(context, high, UINT64)
        offset = self.up_to(context, context.code.let(last - first - int(not endpoint)))
        return Scalar(context.code.let((first + offset).to(element.dtype)))

    return many(context, size, draw, *((0, low) if high is None else (low, high)))


METHODS: dict[str, Handler] = {
    each.__name__[1:]: each for each in (_random, _uniform, _integers, _normal, _standard_normal, _exponential)
}
IN_LIBRARY = (
    *("beta", "binomial", "chisquare", "choice", "gamma", "geometric", "lognormal", "permutation", "poisson"),
    *("shuffle", "standard_exponential", "standard_gamma"),
)
HANDLERS: dict[Any, Handler] = {rng: lambda context, seed, stream=None: Generator(context, seed, stream)}
