"""Where an array's elements are: in memory that the IR knows, or in the variables of a small array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context
from fetchadd._frontend.values import Complex, Element, Result, Scalar, Strength, Value
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr, Memory, const, index
from fetchadd._model.records import record

SMALL_LIMIT = 27  # elements of an array whose arithmetic is spelt out; a longer one gets loops
FIXED_LIMIT = 256  # elements up to which a kernel is compiled for each length of an argument's axis
_MOST_CHOICES = 16  # elements that a run-time index may choose among in registers


class Index(NamedTuple):
    """A place along one axis. Only with a guard may it be negative."""

    value: int | Expr
    guard: s.Guard | None = None
    sure: bool = True  # otherwise it is in range only if earlier checks passed, and on a GPU a failure may go on

    @property
    def number(self) -> int | Scalar:
        """As a kernel's code has it."""
        return self.value if isinstance(self.value, int) else Scalar(self.value, Strength.WEAK)


Length = int | Scalar
Indices = Sequence[Index]


@record(eq=False, slots=True)
class Mark(s.Statement):
    """For `aliasing`: an array of the compiler's is "made", "read" or "changed".

    It "stands" for the original that it was copied from, "follows" one that it reads later than NumPy would,
    "precedes" one that it reads sooner than Python would, or is a list that "holds" a copy of it.
    """

    event: str
    subject: Array
    original: Array | None = None
    site: object = None  # what to do otherwise on the next pass, if the difference could show


class Storage:
    """An argument, or a local or private array. Complex elements take one more axis."""

    is_shaped = True  # its axes are those of the IR's array, whose guards can then check an index
    head: object = None  # of the loop that carries it from round to round, and so overwrites it
    choice: object = None  # if it holds a copy where paths meet: what asks the next pass for a choice instead
    own_lengths: Sequence[Length] = ()  # and the lengths that are assigned with it
    frozen = ""  # why it cannot be written
    is_weak = False  # it stands for a list, whose items are Python's numbers

    def __init__(self, array: Array, element: Element) -> None:
        self.array, self.element = array, element

    @property
    def is_changing(self) -> bool:
        """Whether it belongs to a name, and will hold another array once that name does."""
        return bool(getattr(self.head, "is_open", False))

    def describe(self) -> str:
        return f"the array '{self.array.name}'" if self.array.name else "a small array"

    def places(self, context: Context, indices: Sequence[Index]) -> list[s.Place]:
        """Gives the place of each part of an element."""
        guards = tuple(
            each.guard or (None if each.sure else context.guard(False, array=self.array, axis=axis))
            for axis, each in enumerate(indices)
        )
        values = tuple(index(each.value) for each in indices)
        if self.element.complex:
            return [s.Place(self.array, (*values, const(part)), (*guards, None)) for part in (0, 1)]
        return [s.Place(self.array, values, guards)]

    def load(self, context: Context, indices: Sequence[Index]) -> Result:
        strength = Strength.WEAK if self.is_weak else Strength.STRONG
        parts = [Scalar(context.code.load(place), strength) for place in self.places(context, indices)]
        return Complex(*parts) if self.element.complex else parts[0]


def expression(length: Length) -> Expr:
    return length.expr if isinstance(length, Scalar) else index(length)


def flat_position(indices: Indices, shape: Sequence[Length]) -> int | Expr:
    flat: int | Expr = indices[0].value if indices else 0
    for at, length in zip(indices[1:], shape[1:], strict=True):
        if isinstance(flat, int) and isinstance(length, int) and isinstance(at.value, int):
            flat = flat * length + at.value
        else:
            flat = index(flat) * expression(length) + at.value
    return flat


class Small(Storage):
    """Its elements are plain values until it turns out to be written, or widely indexed. It then is a private array,
    from the next pass on, which `in_registers` undoes where every index is a constant."""

    cells: list[Value] | None = None

    def __init__(self, context: Context, shape: tuple[int, ...], element: Element, site: object = None) -> None:
        whole = tuple(max(each, 1) for each in ((*shape, 2) if element.complex else shape))
        super().__init__(Array("", element.dtype, len(whole), True, Memory.PRIVATE, whole), element)
        self.shape, self.site = shape, site or context.site
        self.in_memory = self.site in context.findings.in_memory
        context.small.add(self.array)

    def fill(self, context: Context, cells: list[Value]) -> None:
        """Sets its elements to numbers of its own type, which will not change."""
        context.code.emit(Mark("made", self.array))
        self.cells = cells
        for at, cell in zip(np.ndindex(self.shape), cells, strict=True) if self.in_memory else ():
            for place, part in zip(self.places(context, [*map(Index, at)]), c.split(cell), strict=True):
                context.code.store(place, n.cast(context, part, self.element.dtype))

    def places(self, context: Context, indices: Sequence[Index]) -> list[s.Place]:
        context.findings.in_memory.add(self.site)
        return super().places(context, indices)

    def load(self, context: Context, indices: Sequence[Index]) -> Result:
        choices = [size for size, each in zip(self.shape, indices, strict=True) if not isinstance(each.value, int)]
        if self.in_memory or not 0 < math.prod(choices) <= _MOST_CHOICES:
            return super().load(context, indices)
        context.code.emit(Mark("read", self.array, at=context.code.at))

        def among(axis: int, start: int) -> Result:
            if axis == len(indices):
                assert self.cells
                return self.cells[start]
            size, at = self.shape[axis], indices[axis].value
            if isinstance(at, int):
                return among(axis + 1, start * size + at)
            chosen = among(axis + 1, start * size)
            for k in range(1, size):
                chosen = c.choose(context, Scalar(at.eq(k)), among(axis + 1, start * size + k), chosen)
            return chosen

        return among(0, 0)
