"""What is known of an integer's range, from how it was worked out. A test that this decides needs no guard."""

import math
from collections.abc import Callable

Bounds = tuple[float, float]

ANY: Bounds = -math.inf, math.inf
EXTENT: Bounds = 0, (1 << 63) - 1
_TESTS: dict[str, Callable[[float, float], bool]] = {"<": lambda a, b: a < b, "<=": lambda a, b: a <= b}


def after(sign: str, left: Bounds, right: Bounds) -> Bounds:
    """Bounds the result of an operation."""
    (a, b), (c, d) = left, right = _modest(left), _modest(right)
    if sign == "+":
        return a + c, b + d
    if sign == "-":
        return a - d, b - c
    if math.inf in (-a, b, -c, d):
        return ANY
    if sign == "*" or (sign == "//" and c > 0):
        corners = [x * y if sign == "*" else x // y for x in left for y in right]
        return min(corners), max(corners)
    return (0, d - 1) if sign == "%" and c > 0 else ANY


def _modest(bounds: Bounds) -> Bounds:
    """Gives up bounds that are too large to help, before they overflow beside an infinite one."""
    return bounds[0] if abs(bounds[0]) < 1 << 200 else -math.inf, bounds[1] if abs(bounds[1]) < 1 << 200 else math.inf


def decided(sign: str, left: Bounds, right: Bounds) -> bool | None:
    """Gives the outcome of a comparison, if the bounds alone settle it."""
    if sign in (">", ">="):
        return decided(sign.replace(">", "<"), right, left)
    if sign in ("==", "!="):
        return sign == "!=" if left[1] < right[0] or right[1] < left[0] else None
    if _TESTS[sign](left[1], right[0]):
        return True
    return None if _TESTS[sign](left[0], right[1]) else False


def narrowed(sign: str, outcome: bool, own: Bounds, other: int) -> Bounds:
    """Takes in the outcome of a guard that compared a value with a constant."""
    if not outcome:
        sign = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}[sign]
    low = {">": other + 1, ">=": other, "==": other}.get(sign, -math.inf)
    high = {"<": other - 1, "<=": other, "==": other}.get(sign, math.inf)
    return max(own[0], low), min(own[1], high)
