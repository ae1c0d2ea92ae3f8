"""Products of vectors and matrices, norms, and small systems."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, indexing, reductions
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.indexing import Slice
from fetchadd._frontend.reductions import Terms
from fetchadd._frontend.storage import Index
from fetchadd._frontend.values import Element, Rejected, Result, Value, describe, is_static
from fetchadd._frontend.views import Indices, View
from fetchadd._model.dtypes import BOOL, accumulator

_LARGEST = 4  # rows of a matrix to solve or invert
_ALL = Slice(None, None, None)
Rows = list[list[Value]]


def matmul(context: Context, x1: Value, x2: Value) -> Result:
    a, b = v.as_view(context, x1), v.as_view(context, x2)
    if not (a.ndim and b.ndim):
        raise Rejected("a matrix product needs two arrays", "Use * to multiply by a number.")
    inner = v.same_length(context, a.shape[-1], b.shape[-min(b.ndim, 2)], "the inner axes of this product differ")
    b = b.transposed([*range(b.ndim - 2), b.ndim - 1, b.ndim - 2]) if b.ndim > 1 else b
    left, right = (v.known_shape(context, replace(each, shape=each.shape[:-1])) for each in (a, b))
    if isinstance(inner, int) and (left or right):  # so that each element is read once
        a, b = (e if e.is_small or not arrays.is_brief(e.shape) else v.copied(context, e) for e in (a, b))
    batch, element = v.broadcast_shapes(left[:-1], right[:-1]), v.common_element(context, a, b)
    wide = element._replace(dtype=accumulator(element.dtype))
    brief, sure = arrays.is_brief([inner], a, b), all(isinstance(each.shape[-1], int) for each in (a, b))

    def cell(at: tuple[int, ...]) -> Result:
        def load(view: View, own: tuple[int, ...], last: int, k: Index) -> Result:
            lead = [min(each, size - 1) for each, size in zip(at[: len(batch)][::-1], own[-2::-1], strict=False)]
            indices = [*map(Index, [*lead[::-1], at[last]] if own else []), k._replace(sure=sure)]
            return c.cast(context, view.load(context, indices), wide)

        def product(k: Indices) -> Result:
            return c.arithmetic(context, "multiply", load(a, left, len(batch), k[0]), load(b, right, -1, k[0]))

        return c.cast(context, Terms(context, [inner], wide, product, brief).total(wide), element)

    shape = (*batch, *left[-1:], *right[-1:])
    return reductions.tabulate(context, shape, cell, shape)


def _dot(context: Context, a: Value, b: Value) -> Result:
    a, b = v.as_view(context, a), v.as_view(context, b)
    if min(a.ndim, b.ndim) > 1 and b.ndim > 2:
        raise Rejected("np.dot cannot take a second array of more than two axes", "Use @ for stacks of matrices.")
    return matmul(context, a, b) if a.ndim and b.ndim else arrays.arithmetic(context, "multiply", a, b)


def _outer(context: Context, a: Value, b: Value) -> Result:
    return arrays.arithmetic(context, "multiply", arrays.reshape(context, a, -1, 1), arrays.reshape(context, b, -1))


def _cross(context: Context, a: Value, b: Value) -> Result:
    pair = [v.copied(context, v.as_view(context, each)) for each in (a, b)]
    if {each.shape[-1:] for each in pair} not in ({(2,)}, {(3,)}):
        raise Rejected("a cross product takes two vectors of 3 elements, or two of 2", "Check the shapes.")

    def product(i: Value, j: Value) -> Result:
        x, y = indexing.subscript(context, pair[0], (..., i)), indexing.subscript(context, pair[1], (..., j))
        return arrays.arithmetic(context, "multiply", x, y)

    i, j = (0, 1) if pair[0].shape[-1] == 2 else ((1, 2, 0), (2, 0, 1))
    return arrays.arithmetic(context, "subtract", product(i, j), product(j, i))


def _diagonal(context: Context, a: Value) -> View:
    view = v.as_view(context, a)
    if view.ndim != 2:
        raise Rejected(f"expected a matrix, not {describe(view)}", "Pass an array of two axes.")
    return view.through([min(v.known_shape(context, view))], [None], lambda at: [at[0], at[0]])


def _diag(context: Context, a: Value) -> Result:
    if (view := v.as_view(context, a)).ndim != 1:
        return arrays.stand_in(context, _diagonal(context, view))
    (size,) = v.known_shape(context, view)
    return context.apply(np.where, context.apply(np.eye, size), view, c.cast(context, 0, view.element))


def _floating(context: Context, element: Element) -> Element:
    return element if element.dtype.is_float else Element(context.dialect.float)


def _norm(context: Context, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Result:
    def norm(terms: Terms) -> Result:
        element, get = _floating(context, terms.element), terms.get
        usual = (None, "fro") if len(terms.shape) == 2 else (None, 2, 1, math.inf) if len(terms.shape) == 1 else (None,)
        if not is_static(ord) or ord not in usual:
            raise Rejected(f"this norm cannot have ord={describe(ord)}", f"Use one of {usual}.", "ord")

        def term(at: Indices) -> Result:
            value = c.cast(context, get(at), element)
            if ord in (1, math.inf):
                return c.arithmetic(context, "absolute", value)
            squares = [n.arithmetic(context, "multiply", part, part) for part in c.split(value)]
            return n.arithmetic(context, "add", *squares) if element.complex else squares[0]

        terms.get, terms.element = term, Element(element.dtype)
        if ord == math.inf:
            zero = c.cast(context, 0, terms.element)
            (most,) = terms.fold([zero], lambda most, at: [n.arithmetic(context, "maximum", most, term(at))])
            return terms.shared_by_ties(most) if context.dialect.gradients else most
        total = terms.total(terms.element)
        if ord == 1:
            return total
        # The choice changes no value, but makes the gradient at zero 0, as PyTorch's is.
        return n.choose(context, n.compare(context, "eq", total, 0), 0, context.apply(np.sqrt, total))

    return reductions.along(context, norm, x, axis, keepdims)


def _rows(context: Context, view: View, element: Element) -> Rows:
    count, width = v.known_shape(context, view)
    cells = [c.cast(context, each, element) for each in v.cells(context, view, (count, width))]
    return [cells[k * width : (k + 1) * width] for k in range(count)]


def _square(context: Context, a: Value, *others: View) -> tuple[Rows, Element]:
    view = v.as_view(context, a)
    shape = v.known_shape(context, view)
    if len(shape) != 2 or not 1 <= shape[0] == shape[1] <= _LARGEST:
        problem = f"expected a square matrix of up to {_LARGEST} x {_LARGEST}, not the shape {shape}"
        raise Rejected(problem, "Pass one matrix at a time, as in a[i].", "a")
    every = [_floating(context, each.element) for each in (view, *others)]
    if any(each.dtype.is_half for each in every):
        raise Rejected("np.linalg does not take halves", "Convert with .astype(np.float32).")
    element = Element(max((e.dtype for e in every), key=lambda e: e.size), any(each.complex for each in every))
    return _rows(context, view, element), element


def _det(context: Context, a: Value) -> Result:
    """Elimination takes out what the rows have in common, which would cancel. Minors then do the rest, since their
    gradient is right for a singular matrix too."""
    rows, element = _square(context, a)
    compute, is_even = partial(c.arithmetic, context), True
    for k in range(len(rows) - 2):
        for swap in _pivot(context, rows, k, 0):
            is_even = n.compare(context, "ne", is_even, swap)
        pivot = c.choose(context, c.compare(context, "eq", rows[k][k], 0), 1, rows[k][k])
        for row in rows[k + 1 :]:
            factor = compute("divide", row[k], pivot)
            row[:] = [compute("subtract", x, compute("multiply", factor, y)) for x, y in zip(row, rows[k], strict=True)]
    minors: dict[tuple[int, ...], Value] = {(k,): each for k, each in enumerate(rows[-1])}

    def minor(columns: tuple[int, ...]) -> Result:
        if columns not in minors:
            for at, k in enumerate(columns):
                term = compute("multiply", rows[-len(columns)][k], minor(columns[:at] + columns[at + 1 :]))
                minors[columns] = compute(("add", "subtract")[at % 2], minors[columns], term) if at else term
        return minors[columns]

    size = minor(tuple(range(len(rows))))
    signed = size if is_even is True else c.choose(context, is_even, size, compute("negative", size))
    return c.cast(context, signed, element)


def _pivot(context: Context, rows: Rows, k: int, first: int) -> list[Value]:
    """Brings up the row with the largest element of column `k`, from column `first` on. Returns the swaps."""

    def weight(value: Value) -> Result:
        parts = [c.arithmetic(context, "absolute", part) for part in c.split(value)]
        return c.arithmetic(context, "add", *parts) if len(parts) > 1 else parts[0]

    swaps = []
    for r in range(k + 1, len(rows)):
        swaps.append(swap := n.compare(context, "gt", weight(rows[r][k]), weight(rows[k][k])))
        for j in range(first, len(rows[k])):
            a, b = rows[k][j], rows[r][j]
            rows[k][j], rows[r][j] = c.choose(context, swap, b, a), c.choose(context, swap, a, b)
    return swaps


def _eliminate(context: Context, left: Rows, right: Rows) -> Rows:
    """Gauss's method, with partial pivoting."""
    compute, size = partial(c.arithmetic, context), len(left)
    rows = [a + b for a, b in zip(left, right, strict=True)]

    for k in range(size):
        _pivot(context, rows, k, k)
        regular = n.cast(context, c.compare(context, "ne", rows[k][k], 0), BOOL)
        context.require(regular, np.linalg.LinAlgError, "the matrix is singular")
        for r in range(k + 1, size):
            factor = compute("divide", rows[r][k], rows[k][k])
            for j in range(k + 1, len(rows[k])):
                rows[r][j] = compute("subtract", rows[r][j], compute("multiply", factor, rows[k][j]))
    for k in reversed(range(size)):
        for j in range(size, len(rows[k])):
            for r in range(k + 1, size):
                rows[k][j] = compute("subtract", rows[k][j], compute("multiply", rows[k][r], rows[r][j]))
            rows[k][j] = compute("divide", rows[k][j], rows[k][k])
    return [each[size:] for each in rows]


def _solve(context: Context, a: Value, b: Value) -> View:
    given = v.as_view(context, b)
    left, element = _square(context, a, given)
    shape = v.known_shape(context, given)
    if shape[:1] != (len(left),) or len(shape) > 2:
        raise Rejected(f"a system of {len(left)} cannot have a right side of the shape {shape}", "Check it.", "b")
    right = _rows(context, given if len(shape) == 2 else indexing.indexed(context, given, (_ALL, None))[0], element)
    return v.small(context, shape, element, [cell for row in _eliminate(context, left, right) for cell in row])


def _inv(context: Context, a: Value) -> View:
    with context.code.aside():
        left, element = _square(context, a)
    return _solve(context, a, context.apply(np.identity, len(left), element.numpy))


HANDLERS: dict[Any, Handler] = {
    np.matmul: matmul,
    np.dot: _dot,
    np.vdot: lambda context, a, b: matmul(
        context, context.apply(np.conj, context.apply(np.ravel, a)), context.apply(np.ravel, b)
    ),
    np.outer: _outer,
    np.cross: _cross,
    np.diag: _diag,
    np.trace: lambda context, a: context.apply(np.sum, _diagonal(context, a)),
    np.linalg.norm: _norm,
    np.linalg.det: _det,
    np.linalg.inv: _inv,
    np.linalg.solve: _solve,
}
