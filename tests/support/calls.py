"""Calls of the library that a graph can capture."""

import numpy as np

import fetchadd as fa
from tests.support.programs import kernel_of

RANDOM = np.random.default_rng(0)
INDEX, VALUES = RANDOM.integers(0, 8, 600), RANDOM.integers(-40, 40, 600) / 8
ONES = kernel_of("a, index", "fa.atomic.add(a, index[i], 0.25)")


def target(array, dtype="f4", shape=8):
    return array(np.full(shape, 512, dtype))


def quarters(a, index):
    """One at a time, each would be rounded away."""
    if isinstance(a, np.ndarray):
        return fa.index_add(a, index, 0.25)
    ONES.launch(600, a, index)
    return a


# Each takes a maker of arrays, and gives the arguments and the call.
CALLS = {
    "kernel": lambda a: ((target(a, "f2"), a(INDEX)), quarters),
    "sum": lambda a: ((target(a), a(INDEX), a(VALUES.astype("f4"))), fa.scatter_add),
    "halves": lambda a: ((target(a, "f2"), a(INDEX), a(VALUES.astype("f2"))), fa.scatter_add),
    "few halves": lambda a: ((target(a, "f2", (600, 2)), a(INDEX[:9]), 0.25), fa.index_add),
    "mean": lambda a: ((target(a), a(INDEX), a(VALUES.astype("f4")), "mean"), fa.scatter_reduce),
    "afresh": lambda a: (
        (target(a, "i4"), a(INDEX), a(INDEX)),
        lambda *r: fa.index_reduce(*r, "max", include_self=False),
    ),
    "exact": lambda a: (
        (target(a), a(INDEX[:40]), a(VALUES[:40].astype("f4"))),
        lambda *r: fa.index_add(*r, exact=True),
    ),
    "a list": lambda a: ((target(a), [1, 1, 7], 2.0), fa.index_add),
    "histogram": lambda a: ((a(VALUES.astype("f4")), 7, (-3, 4.1)), fa.histogram),
    "its own range": lambda a: ((a(VALUES.astype("f4")), 7), fa.histogram),
    "exact bins": lambda a: ((a(VALUES[:30]),), lambda x: fa.histogram(x, 3, weights=x, exact=True)),
    "density": lambda a: ((a(INDEX), [0, 1, 4, 9], None, True), fa.histogram),
    "edges on the device": lambda a: ((a(VALUES), a(INDEX), [a(np.array([-9.0, 0, 2])), 3]), fa.histogram2d),
}


def listed(results):
    return results if isinstance(results, tuple) else (results,)
