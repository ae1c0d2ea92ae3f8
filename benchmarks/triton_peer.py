"""The three-line kernel in Triton."""

from typing import Any

import triton
import triton.language as tl


@triton.jit
def _add(out: Any, index: Any, values: Any, count: Any, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.atomic_add(out + tl.load(index + at, inside), tl.load(values + at, inside), inside, sem="relaxed")


def add(out: Any, index: Any, values: Any) -> Any:
    _add[(triton.cdiv(len(index), 1024),)](out, index, values, len(index), BLOCK=1024)
    return out
