"""The numbers of a launch that a proof may rest on, and the test of whether another launch bears that proof out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, cast

from fetchadd._ir.expressions import Array, Var
from fetchadd._model.dtypes import BOOL, DType
from fetchadd._model.grid import Grid, Shape
from fetchadd._model.records import record
from fetchadd._passes.dependence.polynomials import Polynomial, variable
from fetchadd._passes.dependence.terms import IN_PYTHON, SIZES, Term, widens

AnyArgument = Any  # an array of any device, a number or None
Conditions = frozenset[Polynomial]  # of symbols alone; none of them may be negative
Test = Callable[
    [Shape, Shape | None, Sequence[AnyArgument]], bool
]  # takes a launch's size, its group and its arguments
_HELPERS: dict[str, object] = {
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "grouped": lambda size, group: group or Grid(size).grouped().group,
}


@dataclass
class Grounds:
    """What some proofs rest on."""

    conditions: set[Polynomial] = field(default_factory=set)
    pointers: set[Array] = field(default_factory=set)  # which must rise

    def add(self, other: Grounds) -> None:
        self.conditions |= other.conditions
        self.pointers |= other.pointers


@record()
class Launch:
    grid: Grid
    shapes: Mapping[Array, Shape]
    integers: Mapping[Var, int]
    same: Mapping[Array, Array] = field(default_factory=dict)  # takes all names for one view to one of them
    # The pairs that overlap in any other way, both ways round. One that overlaps itself is paired with itself.
    overlapping: frozenset[tuple[Array, Array]] = frozenset()
    rises: Callable[[Array], bool] = lambda pointers: False  # whether no element is negative, or below the one before

    def leaf(self, term: Term) -> int:
        """The value of a leaf that is known on the host."""
        if term.op == "const":
            return cast(int, term.detail)
        if term.op == "argument":
            return self.integers[cast(Var, term.detail)]
        if term.op == "extent":
            array, axis = cast(tuple[Array, int], term.detail)
            return self.shapes[array][axis]
        axis, (size, group) = cast(int, term.detail), self.grid.grouped()
        assert group
        return {"global_size": size[axis], "group_size": group[axis], "group_count": size[axis] // group[axis]}[term.op]

    def value(self, term: Term) -> int:
        return compute(term, *map(self.value, term.args)) if term.args else self.leaf(term)


def _spelling(op: str, source: DType, dtype: DType, args: Sequence[str]) -> str:
    """Python for one operation, whose result wraps as a device's does."""
    text = IN_PYTHON[op].format(*args)
    if dtype is BOOL:
        return f"(not {args[0]})" if op == "invert" else f"({text} != 0)" if op == "cast" else text
    if op in ("select", "minimum", "maximum", "remainder", "right_shift") or (op == "cast" and widens(source, dtype)):
        return text
    low = dtype.limits[0]
    return f"(({text} - {low}) % {1 << dtype.bits} + {low})"


@cache
def _function(op: str, source: DType, dtype: DType, count: int) -> Callable[..., int]:
    names = "abc"[:count]
    function: Callable[..., int] = eval(f"lambda {', '.join(names)}: {_spelling(op, source, dtype, names)}", _HELPERS)
    return function


def compute(term: Term, *args: int) -> int:
    """The result of an integer operation."""
    return _function(term.op, term.args[0].dtype, term.dtype, len(args))(*args)


def _spelt(term: Term, places: Mapping[Array | Var, int]) -> str:
    """Python for a term that the host knows, in which `args`, `size` and `group` are those of a launch."""
    if term.args:
        return _spelling(term.op, term.args[0].dtype, term.dtype, [_spelt(each, places) for each in term.args])
    if term.op == "argument":
        return f"int(args[{places[cast(Var, term.detail)]}])"
    if term.op == "extent":
        array, axis = cast(tuple[Array, int], term.detail)
        return f"args[{places[array]}].shape[{axis}]"
    size, group = f"size[{term.detail}]", f"grouped(size, group)[{term.detail}]"
    sizes = {"global_size": size, "group_size": group, "group_count": f"({size} // {group})"}
    return sizes.get(term.op, f"({term.detail})")


def on_host(term: Term, places: Mapping[Array | Var, int]) -> Callable[[Sequence[AnyArgument]], int]:
    """Compiles a term of the arguments alone. `places` has where each parameter's argument is."""
    function: Callable[[Sequence[AnyArgument]], int] = eval(f"lambda args: {_spelt(term, places)}", _HELPERS)
    return function


class Symbols:
    """Numbers the terms that the host knows. With no launch, only what holds for every launch is known."""

    def __init__(self, launch: Launch | None) -> None:
        self._launch = launch
        self._numbers: dict[Term, int] = {}
        self._values: dict[int, int] = {}
        self._least: dict[int, int] = {}  # of those that cannot be negative
        self.missed: set[Polynomial] = set()  # conditions on which a proof that failed would fail again

    def of(self, term: Term) -> Polynomial:
        if term not in self._numbers:
            number = self._numbers[term] = len(self._numbers)
            if term.op in SIZES or term.op == "extent":
                self._least[number] = int(term.op in SIZES)
            if self._launch:
                self._values[number] = self._launch.value(term)
        return variable(self._numbers[term])

    def are_sizes(self, value: Polynomial) -> bool:
        """Whether its symbols are all sizes and extents."""
        return all(symbol in self._least for monomial in value.terms for symbol in monomial)

    def not_negative(self, value: Polynomial) -> Conditions | None:
        """What it takes for a polynomial of symbols not to be negative. None if it is negative in this launch."""
        if self._always(value):
            return frozenset()
        if self._launch and value.at(self._values) >= 0:
            return frozenset({value.tightened()})
        if not self._always(-value - 1):
            self.missed.add((-value - 1).tightened())
        return None

    def _always(self, value: Polynomial) -> bool:
        rises = self.are_sizes(value) and all(factor > 0 for monomial, factor in value.terms.items() if monomial)
        return rises and value.at(self._least) >= 0

    def test(self, conditions: Iterable[Polynomial], places: Mapping[Array | Var, int]) -> Test:
        """Compiles the conditions, since each launch tests them. `places` has where each parameter's argument is."""
        terms = list(self._numbers)

        def condition(value: Polynomial) -> str:
            products = ([str(by), *(_spelt(terms[k], places) for k in symbols)] for symbols, by in value.terms.items())
            return " + ".join(" * ".join(each) for each in products) + " >= 0"

        tightest: dict[Polynomial, Polynomial] = {}
        for each in sorted(conditions, key=lambda each: -each.terms.get((), 0)):
            tightest[each - each.terms.get((), 0)] = each
        text = " and ".join(map(condition, tightest.values())) or "True"
        test: Test = eval(f"lambda size, group, args: {text}", _HELPERS)
        return test
