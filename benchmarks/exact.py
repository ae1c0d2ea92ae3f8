"""`exact=True`, beside our own default and inexact NumPy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import fetchadd as fa
from benchmarks.inputs import indices, normal, short
from benchmarks.kernels import COUNT
from benchmarks.timing import Row, best_times, check


def _times(slots: int, index: Any, values: Any) -> dict[str, float]:
    def add(exact: bool) -> Any:
        out.fill(0)
        return fa.scatter_add(out, index, values, exact=exact)

    out, some = np.zeros(slots, values.dtype), index[:8]
    expected = np.array([math.fsum(values[index == slot].tolist()) for slot in some]).astype(values.dtype)
    check("exact=True", add(True)[some], expected)
    return best_times(
        {"exact": lambda: add(True), "default": lambda: add(False), "np.add.at": lambda: np.add.at(out, index, values)},
        rounds=3,
    )


def run() -> Iterator[Row]:
    single, double = normal(COUNT), np.random.default_rng(1).standard_normal(COUNT)
    for slots in (256, 1 << 16, 1 << 24):
        index, work = indices("uniform", slots, COUNT), f"20M float32 into {short(slots)}"
        times = _times(slots, index, single)
        if slots < 1 << 24:
            yield Row(work, times["exact"], {"np.add.at": times["np.add.at"]}, 1)
        yield Row(
            f"{work}, over our default",
            times["exact"] / times["default"],
            {},
            3 if slots < 1 << 24 else 5,
            "x",
            f"{times['exact'] * 1e3:.0f} ms",
        )
        yield Row(
            "the same in float64, over float32", _times(slots, index, double)["exact"] / times["exact"], {}, 2, "x"
        )
        spread = np.ldexp(single, np.random.default_rng(2).integers(-149, 110, COUNT, np.int32))
        yield Row("the same with every exponent of float32", _times(slots, index, spread)["exact"], {})
