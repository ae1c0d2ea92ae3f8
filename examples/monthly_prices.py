"""Turns four years of daily share prices, from Matplotlib's sample data, into a row for each month."""

from typing import Any

import numpy as np
from matplotlib.cbook import get_sample_data

import fetchadd as fa


def run(device: Any = None, step: int = 1) -> str:
    days = get_sample_data("goog.npz")["price_data"][::step]
    codes, months = fa.factorize(days["date"].astype("datetime64[M]"), device=device)
    funcs = ["first", "last", "min", "max", "std", "argmax"]
    first, last, low, high, spread, peak = fa.aggregate(codes, days["close"], funcs, device=device)
    volume = fa.aggregate(codes, days["volume"], "sum", device=device)

    for k, month in enumerate(months):
        own = days[days["date"].astype(months.dtype) == month]
        close = own["close"]
        assert [first[k], last[k], low[k], high[k]] == [close[0], close[-1], close.min(), close.max()]
        assert np.isclose(spread[k], close.std()) and volume[k] == own["volume"].sum()
        assert days["date"][peak[k]] == own["date"][close.argmax()]

    best = (last / first).argmax()
    return (
        f"{len(days):,} days in {len(months)} months. The best was {months[best]}, from {first[best]} to {last[best]}, "
        f"with its peak on {days['date'][peak[best]]}. NumPy agrees."
    )


if __name__ == "__main__":
    print(run())
