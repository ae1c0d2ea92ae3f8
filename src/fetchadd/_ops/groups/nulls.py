"""What nulls mean for a result of `aggregate`, beyond being skipped."""

from collections.abc import Callable, Sequence

import numpy as np

from fetchadd._arrays.views import Foreign
from fetchadd._ops.groups.functions import RUNNING, has_natural_fill
from fetchadd._ops.groups.requests import Output
from fetchadd._plan.tracing import as_step


def needs_mask(output: Output, fill_value: object) -> bool:
    """Whether a missing entry would pass for a real 0."""
    return fill_value is None and output.dtype.kind in "iub" and not has_natural_fill(output.name)


def with_null_groups(
    results: Sequence[Foreign],
    func: object,
    outputs: Sequence[Output],
    fill_value: object,
    of_nulls: Callable[..., Foreign],
    masked: Callable[[Foreign, Foreign], Foreign],
) -> list[Foreign]:
    """`size` counts nulls too, and a group of only nulls is masked. `of_nulls` aggregates which values are null."""
    mended = []
    for result, asked, output in zip(results, func if isinstance(func, list | tuple) else [func], outputs, strict=True):
        if asked in ("size", np.size):
            result = of_nulls("len", fill_value=output.fill, dtype=output.dtype)
        elif needs_mask(output, fill_value) and output.name not in (*RUNNING, "sort"):
            result = masked(result, of_nulls("all"))
        mended.append(result)
    return mended


@as_step
def masked_if_any(result: Foreign, missing: Foreign) -> Foreign:
    missing = np.asarray(missing)
    if not missing.any():
        return result
    missing = missing.reshape(*missing.shape, *[1] * (result.ndim - missing.ndim))  # for `topk`
    return np.ma.masked_array(np.asarray(result), np.broadcast_to(missing, result.shape).copy())
