"""Sums, extremes and searches: spelt out for small arrays, and as loops for views of any length."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, formulas, making
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.storage import FIXED_LIMIT, Index, Indices, Length, expression, flat_position
from fetchadd._frontend.values import Complex, Element, Rejected, Result, Scalar, Value, describe, is_static
from fetchadd._ir.expressions import index, select
from fetchadd._model.dtypes import BOOL, INT64, UINT64, accumulator


class Terms:
    """Numbers of one type, with a shape."""

    def __init__(
        self, context: Context, shape: Sequence[Length], element: Element, get: Callable[[Indices], Value], brief: bool
    ) -> None:
        self.context, self.shape, self.element, self.get, self.brief = context, shape, element, get, brief

    @property
    def floating(self) -> Element:
        return self.element if self.element.dtype.is_float else Element(self.context.dialect.float)

    def fold(self, start: Sequence[Value], step: Callable[..., Sequence[Value]]) -> Sequence[Value]:
        """`step` takes the state so far and then the indices, and returns the next state."""
        state = start if self.brief else arrays.accumulators(self.context, start)
        for at in v.each_index(self.context, self.shape, self.brief):
            if self.brief:
                state = step(*state, at)
            else:
                arrays.update(self.context, state, step(*state, at))
        return state

    def first(self, name: str) -> Result:
        context, problem = self.context, f"an empty array has no {name}"
        if isinstance(size := v.size_of(context, self.shape), Scalar):
            context.require(size.expr > 0, ValueError, problem)
        elif not size:
            raise Rejected(problem, "Check its shape.")
        return self.get([Index(0, sure=self.brief)] * len(self.shape))

    def shared_by_ties(self, best: Value) -> Result:
        """A minimum or maximum, whose gradient goes in equal parts to the terms that equal it."""
        context = self.context
        zero = c.cast(context, 0, Element(accumulator(self.element.dtype)))

        def step(total: Value, count: Value, at: Indices) -> list[Value]:
            ties = n.compare(context, "eq", term := self.get(at), best)
            share = n.choose(context, ties, term, zero)
            return [n.arithmetic(context, "add", total, share), n.arithmetic(context, "add", count, ties)]

        return n.with_gradient_of(context, best, n.arithmetic(context, "divide", *self.fold([zero, zero], step)))

    def total(self, element: Element, op: str = "add") -> Result:
        context, dtype = self.context, element.dtype
        if dtype.is_float:  # a long sum in a narrow type would lose what NumPy's pairwise sum keeps
            widest = max(dtype, context.dialect.float, key=lambda each: each.size)
            size = math.prod(each if isinstance(each, int) else math.inf for each in self.shape)
            dtype = accumulator(dtype) if size <= FIXED_LIMIT or op != "add" else widest
        wide, combine = Element(dtype, element.complex), partial(c.arithmetic, context, op)
        if op == "add" and dtype.is_float and context.dialect.regroups and not self.brief:
            combine = partial(_loose_sum, context)

        def term(at: Indices) -> Result:
            return c.cast(context, c.cast(context, self.get(at), element), wide)

        start = c.cast(context, op == "multiply", wide)
        if self.brief:
            terms = [term(at) for at in v.each_index(context, self.shape, True)]
            result = _pairwise(combine, terms or [start]) if op == "add" else reduce(combine, terms or [start])
        else:
            (result,) = self.fold([start], lambda total, at: [combine(total, term(at))])
        return c.cast(context, result, element)


def _loose_sum(context: Context, total: Value, term: Value) -> Result:
    """Adds in whatever order suits a vector."""
    dtype, pairs = c.element_of(context, total).dtype, zip(c.split(total), c.split(term), strict=True)
    parts = [Scalar(n.compute(context, "sum", [n.cast(context, each, dtype) for each in pair])) for pair in pairs]
    return Complex(*parts) if len(parts) == 2 else parts[0]


def _pairwise(add: Callable[[Value, Value], Value], terms: list[Value]) -> Result:
    """Adds in eight running sums, so that no addition waits long for another."""
    if len(terms) < 8:
        return reduce(add, terms)
    whole = len(terms) - len(terms) % 8
    sums = [reduce(add, terms[k:whole:8]) for k in range(8)]
    while len(sums) > 1:
        sums = [*map(add, sums[::2], sums[1::2])]
    return reduce(add, terms[whole:], sums[0])


def _total(op: str, terms: Terms, dtype: Element | None) -> Result:
    own = terms.element
    usual = own if own.dtype.is_float else Element(UINT64 if own.dtype.kind == "u" else INT64)
    return terms.total(dtype or usual, op)


def _mean(terms: Terms, dtype: Element | None) -> Result:
    context, result = terms.context, dtype or terms.floating
    total = terms.total(result._replace(dtype=accumulator(result.dtype)))
    return c.cast(context, c.arithmetic(context, "divide", total, v.size_of(context, terms.shape)), result)


def _truth(op: str, terms: Terms) -> Result:
    context = terms.context

    def step(found: Value, at: Indices) -> list[Value]:
        return [n.arithmetic(context, op, found, context.apply(bool, terms.get(at)))]

    return c.cast(context, terms.fold([np.bool_(op == "bitwise_and")], step)[0], Element(BOOL))


def _extreme(op: str, terms: Terms) -> Result:
    context, first = terms.context, terms.first(op)

    def step(best: Value, at: Indices) -> list[Value]:
        is_first = flat_position(at, terms.shape) == 0
        return [best if is_first else c.arithmetic(context, op, best, terms.get(at))]

    def step_in_loop(best: Value, strange: Value, at: Indices) -> list[Value]:
        """Notes a NaN aside, so that each round waits for just one instruction."""
        term = terms.get(at)
        wins = n.compare(context, "lt" if op == "minimum" else "gt", term, best)
        is_nan = n.compare(context, "ne", term, term)
        return [n.choose(context, wins, term, best), n.arithmetic(context, "bitwise_or", strange, is_nan)]

    if terms.brief or terms.element.complex or not terms.element.dtype.is_float:
        best = c.cast(context, terms.fold([first], step)[0], terms.element)
    else:
        best, strange = terms.fold([first, np.False_], step_in_loop)
        best = n.choose(context, strange, math.nan, best)
    return terms.shared_by_ties(best) if context.dialect.gradients and terms.element.dtype.is_float else best


def _position(op: str, terms: Terms) -> Result:
    """Finds the position of an extreme: the first of equals, or the first NaN."""
    context = terms.context

    def step(where: Value, best: Value, at: Indices) -> list[Value]:
        value = terms.get(at)
        wins = n.cast(context, c.compare(context, op, value, best), BOOL)
        if terms.element.dtype.is_float:
            wins |= n.compare(context, "ne", value, value).expr & n.compare(context, "eq", best, best).expr
        here, better = Scalar(index(flat_position(at, terms.shape))), Scalar(context.code.let(wins))
        return [n.choose(context, better, here, where), n.choose(context, better, value, best)]

    return terms.fold([np.int64(0), terms.first("minimum" if op == "lt" else "maximum")], step)[0]


def along(context: Context, function: Callable[[Terms], Value], a: Value, axis: Value, keepdims: Value) -> Result:
    view = v.as_view(context, a)
    if not is_static(keepdims):
        raise Rejected(f"keepdims must be a constant, not {describe(keepdims)}", "Write True or False.", "keepdims")
    given = range(view.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    gone = sorted(making.axis_of(context, each, view.ndim) for each in given)
    if len(set(gone)) < len(gone):
        raise Rejected("an axis is named twice", "Name each axis once.", "axis")
    kept = [each for each in range(view.ndim) if each not in gone]
    turned = view.transposed([*kept, *gone])
    outer, inner = turned.shape[: len(kept)], turned.shape[len(kept) :]

    def result(at: Indices) -> Result:
        part = turned.through(inner, turned.axes[len(kept) :], lambda rest: [*at, *rest])
        brief = formulas.is_brief(inner, part)
        return function(Terms(context, inner, part.element, partial(part.load, context), brief))

    made = v.tabulate(context, outer, result)
    if keepdims:
        whole = [made.shape[kept.index(each)] if each in kept else 1 for each in range(view.ndim)]
        return made.through(whole, [None] * view.ndim, lambda at: [at[each] for each in kept])
    return v.settled(context, made)


def _typed(function: Callable[[Terms, Element | None], Value]) -> Handler:
    def handler(
        context: Context, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False
    ) -> Result:
        element = None if dtype is None else c.static_element(context, dtype)
        return along(context, lambda terms: function(terms, element), a, axis, keepdims)

    return handler


def _plain(function: Callable[[str, Terms], Value], op: str) -> Handler:
    return lambda context, a, axis=None, *, keepdims=False: along(context, partial(function, op), a, axis, keepdims)


def _search(context: Context, a: Value, v_: Value, side: Value = "left") -> Result:
    table, code = context.freeze(v.as_view(context, a)), context.code
    if table.ndim != 1 or side not in ("left", "right"):
        raise Rejected("searchsorted takes an array of one axis, and 'left' or 'right'", "Pass a row, as in a[i].")

    def find(value: Value) -> Result:
        value = c.cast(context, value, c.element_of(context, value))  # NumPy makes an array of it, so it is not weak
        low, high = code.variable(0), code.variable(expression(table.shape[0]))
        with code.loop() as done:
            code.leave(done, low >= high)
            middle = code.let(low + (high - low >> 1))
            pair = table.load(context, [Index(middle, sure=False)]), value
            first, second = pair if side == "left" else pair[::-1]
            before = c.compare(context, "lt", first, second).expr
            if c.element_of(context, *pair).dtype.is_float:  # NaN sorts last
                before |= n.compare(context, "ne", second, second).expr & n.compare(context, "eq", first, first).expr
            beyond = code.let(before if side == "left" else ~before)
            code.assign(low, select(beyond, middle + 1, low))
            code.assign(high, select(beyond, high, middle))
        return Scalar(low)

    return arrays.elementwise(context, find, v_)


HANDLERS: dict[Any, Handler] = {
    np.sum: _typed(partial(_total, "add")),
    np.prod: _typed(partial(_total, "multiply")),
    np.mean: _typed(_mean),
    np.any: _plain(_truth, "bitwise_or"),
    np.all: _plain(_truth, "bitwise_and"),
    np.argmin: _plain(_position, "lt"),
    np.argmax: _plain(_position, "gt"),
    np.searchsorted: lambda context, a, v, side="left": _search(context, a, v, side),
    **dict.fromkeys((np.min, np.amin), _plain(_extreme, "minimum")),
    **dict.fromkeys((np.max, np.amax), _plain(_extreme, "maximum")),
}
