"""Shows that linear constraints have no solution, by Fourier and Motzkin's elimination.

Coefficients may be symbols of the launch. Where a step needs to know the sign of one, it takes that of the launch at
hand, and the result holds on that condition.
"""

from collections import Counter
from collections.abc import Iterable

from fetchadd._passes.dependence.launch import Conditions, Symbols
from fetchadd._passes.dependence.polynomials import Polynomial

_MOST_CONSTRAINTS = 200  # each step can square their number


def refute(symbols: Symbols, zeros: Iterable[Polynomial], naturals: Iterable[Polynomial]) -> Conditions | None:
    """The conditions on which `zeros` cannot all be zero while none of `naturals` is negative. None if they can."""
    system: dict[Polynomial, Conditions] = {
        each.tightened(): frozenset() for each in _without_equations(list(zeros), list(naturals))
    }
    best: Conditions | None = None
    while system:
        for each in [each for each in system if not each.unknowns]:
            needs, negative = system.pop(each), symbols.not_negative(-each - 1)
            if negative is not None and (best is None or len(needs | negative) < len(best)):
                best = needs | negative
        if best == frozenset() or len(system) > _MOST_CONSTRAINTS:
            break
        uses = Counter(unknown for each in system for unknown in each.unknowns)
        if uses:
            system = _eliminate(symbols, system, min(uses, key=lambda unknown: (uses[unknown], unknown)))
    return best


def _without_equations(zeros: list[Polynomial], naturals: list[Polynomial]) -> list[Polynomial]:
    """Solves each equation for an unknown whose coefficient is 1 or -1, or else makes two inequalities of it."""
    while zeros:
        zero = zeros.pop()
        unknown = next((each for each in sorted(zero.unknowns) if zero.coefficient(each).number in (1, -1)), None)
        if unknown is None:
            naturals += (zero, -zero)
            continue
        unit = zero * zero.coefficient(unknown)
        zeros, naturals = (
            [each - unit * each.coefficient(unknown) if unknown in each.unknowns else each for each in constraints]
            for constraints in (zeros, naturals)
        )
    return naturals


def _eliminate(symbols: Symbols, system: dict[Polynomial, Conditions], unknown: int) -> dict[Polynomial, Conditions]:
    """Adds each lower bound of the unknown to each upper bound, scaled so that it cancels."""
    rest: dict[Polynomial, Conditions] = {}
    lower: list[tuple[Polynomial, Polynomial, Conditions]] = []
    upper: list[tuple[Polynomial, Polynomial, Conditions]] = []
    for each, needs in system.items():
        coefficient = each.coefficient(unknown)
        if not coefficient.terms:
            rest[each] = needs
        elif (sign := symbols.not_negative(coefficient)) is not None:
            lower.append((each, coefficient, needs | sign))
        elif (sign := symbols.not_negative(-coefficient)) is not None:
            upper.append((each, -coefficient, needs | sign))
    for low, up_by, low_needs in lower:
        for high, down_by, high_needs in upper:
            total = (low + high if up_by == down_by else low * down_by + high * up_by).tightened()
            if total not in rest or len(low_needs | high_needs) < len(rest[total]):
                rest[total] = low_needs | high_needs
    return rest
