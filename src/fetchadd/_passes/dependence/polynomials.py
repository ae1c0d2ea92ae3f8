"""Polynomials with integer coefficients. A variable is a number: negative for an unknown, else a launch's symbol."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

Monomial = tuple[int, ...]  # its variables, sorted, so that an unknown comes first


class Polynomial:
    """Immutable. No monomial has more than one unknown."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self._hash = hash(frozenset(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = dict(self.terms)
        for monomial, factor in _terms_of(other):
            terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        terms: dict[Monomial, int] = {}
        for theirs, their_factor in _terms_of(other):
            for mine, factor in self.terms.items():
                monomial = tuple(sorted(mine + theirs))
                terms[monomial] = terms.get(monomial, 0) + factor * their_factor
        return Polynomial(terms)

    @property
    def number(self) -> int | None:
        """Its value, if it is a constant."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def unknowns(self) -> set[int]:
        return {monomial[0] for monomial in self.terms if monomial and monomial[0] < 0}

    def coefficient(self, unknown: int) -> Polynomial:
        return Polynomial({monomial[1:]: factor for monomial, factor in self.terms.items() if unknown in monomial[:1]})

    def multiples(self, divisor: Polynomial) -> Polynomial:
        """The quotient of those terms that the divisor's leading term divides. A constant is rounded down."""
        lead = max(divisor.terms, key=len)
        quotient = {}
        for monomial, factor in self.terms.items():
            rest = list(monomial)
            for symbol in lead:
                if symbol in rest:
                    rest.remove(symbol)
            if len(rest) + len(lead) == len(monomial) and (not rest or factor % divisor.terms[lead] == 0):
                quotient[tuple(rest)] = factor // divisor.terms[lead]
        return Polynomial(quotient)

    def tightened(self) -> Polynomial:
        """The simplest polynomial that is not negative for just the same integers."""
        common = math.gcd(*(factor for monomial, factor in self.terms.items() if monomial))
        return (
            Polynomial({monomial: factor // common for monomial, factor in self.terms.items()}) if common > 1 else self
        )

    def at(self, values: Mapping[int, int]) -> int:
        return sum(factor * math.prod(values[each] for each in monomial) for monomial, factor in self.terms.items())


def _terms_of(value: Polynomial | int) -> Iterable[tuple[Monomial, int]]:
    return value.terms.items() if isinstance(value, Polynomial) else [((), value)]


def constant(value: int) -> Polynomial:
    return Polynomial({(): value})


def variable(number: int) -> Polynomial:
    return Polynomial({(number,): 1})
