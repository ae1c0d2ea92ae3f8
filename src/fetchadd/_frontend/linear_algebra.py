"""Products of vectors and matrices, and norms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, formulas, reductions
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.reductions import Terms
from fetchadd._frontend.storage import Indices, Length
from fetchadd._frontend.values import Element, Rejected, Result, Value, describe, is_static
from fetchadd._frontend.views import View
from fetchadd._model.dtypes import accumulator


def matmul(context: Context, x1: Value, x2: Value) -> Result:
    a, b = v.as_view(context, x1), v.as_view(context, x2)
    if not (a.ndim and b.ndim):
        raise Rejected("a matrix product needs two arrays", "Use * to multiply by a number.")
    inner = v.same_length(context, a.shape[-1], b.shape[-min(b.ndim, 2)], "the inner axes of this product differ")
    batch, element = v.common_shape(context, [a.shape[:-2], b.shape[:-2]]), v.common_element(context, a, b)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    shape = v.settled_shape(context, (*batch, *rows, *columns))
    if columns and not batch and not element.dtype.is_half and not v.is_spelt([shape[-1], 3]):
        return context.library("linear.by_rows", a, b)
    b = b.transposed([*range(b.ndim - 2), b.ndim - 1, b.ndim - 2]) if columns else b
    if rows or columns:  # so that each element is read, or computed, once
        inner = v.settled_shape(context, [inner])[0] if v.is_spelt(shape) else inner
        a, b = (_at_hand(context, each, inner, is_reused) for each, is_reused in ((a, columns), (b, rows)))
    wide = element._replace(dtype=accumulator(element.dtype))
    brief = formulas.is_brief([inner], a, b)
    sure = all(isinstance(each.shape[-1], int) for each in (a, b))
    a, b = (v.broadcast_to(context, e, (*batch, *e.shape[-2:])) if batch and e.ndim > 2 else e for e in (a, b))

    def cell(at: Indices) -> Result:
        def load(view: View, own: Indices, k: Indices) -> Result:
            lead = at[: len(batch)] if view.ndim > 2 else []
            return c.cast(context, view.load(context, [*lead, *own, k[0]._replace(sure=sure)]), wide)

        def product(k: Indices) -> Result:
            row, column = at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
            return c.arithmetic(context, "multiply", load(a, row, k), load(b, column, k))

        return Terms(context, [inner], wide, product, brief).total(wide)

    return v.settled(context, v.tabulate(context, shape, cell, element))


def _at_hand(context: Context, view: View, inner: Length, is_reused: Sequence[Length]) -> View:
    view = replace(view, shape=(*view.shape[:-1], inner))
    if isinstance(view.storage, formulas.Formula) and is_reused:
        view.storage.note_reader(context, object())
    return v.copied(context, view) if not view.is_small and formulas.is_brief(view.shape) else view


def _dot(context: Context, a: Value, b: Value) -> Result:
    a, b = v.as_view(context, a), v.as_view(context, b)
    if min(a.ndim, b.ndim) > 1 and b.ndim > 2:
        raise Rejected("np.dot cannot take a second array of more than two axes", "Use @ for stacks of matrices.")
    return matmul(context, a, b) if a.ndim and b.ndim else arrays.arithmetic(context, "multiply", a, b)


def _norm(context: Context, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Result:
    def norm(terms: Terms) -> Result:
        element, get = terms.floating, terms.get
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


HANDLERS: dict[Any, Handler] = {np.matmul: matmul, np.dot: _dot, np.linalg.norm: _norm}
