"""How the values of a loop's variables get back to Python: as numbers in arrays of results, with a layout."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fetchadd._arrays.views import Foreign
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.choices import Choice
from fetchadd._frontend.context import Context
from fetchadd._frontend.intrinsics import class_of
from fetchadd._frontend.storage import FIXED_LIMIT
from fetchadd._frontend.values import (
    Complex,
    Function,
    Listed,
    Maybe,
    Rejected,
    Scalar,
    Strength,
    Unbound,
    Value,
    describe,
)
from fetchadd._frontend.views import View
from fetchadd._ir.builder import element
from fetchadd._ir.expressions import Array, Expr, const
from fetchadd._model.dtypes import BOOL, INT64, DType


class Found(NamedTuple):
    """What a loop has left."""

    numbers: Sequence[Foreign]  # the arrays of results, in the host's memory
    arrays: Sequence[Foreign]  # the same in the library of the loop's arrays, for what is not Python's own number
    inputs: Sequence[object]


Reader = Callable[[Found], Foreign]
Slot = tuple[int, int]  # which array of results, and where in it


class Outcome:
    """The layouts of one translation. There is one for each place where the loop can be left."""

    def __init__(self) -> None:
        self.arrays: dict[DType, Array] = {}
        self.lengths: Counter[DType] = Counter()
        self.ways: list[tuple[int, list[Reader]]] = []
        self.has_choice = False  # the first result is then the number of the layout

    def read(self, found: Found) -> tuple[object, ...]:
        """Gives the way out, and each output's value. `Unbound` stands for one that is as it was."""
        way, readers = self.ways[found.numbers[0].item(0) if self.has_choice else 0]
        return way, *[reader(found) for reader in readers]


class Writer:
    """Stores the outputs at one place."""

    def __init__(self, context: Context, outcome: Outcome, inputs: Sequence[Value]) -> None:
        self.context, self.outcome, self.inputs, self.used = context, outcome, inputs, Counter[DType]()
        if outcome.has_choice:
            self._store(const(len(outcome.ways), INT64))

    def _store(self, value: Expr) -> Slot:
        arrays, dtype, at = self.outcome.arrays, value.dtype, self.used[value.dtype]
        array = arrays.setdefault(dtype, Array(f"<{dtype} results>", dtype, 1))
        self.context.code.store(element(array, at), value)
        self.used[dtype] += 1
        self.outcome.lengths |= self.used
        return list(arrays).index(dtype), at

    def reader(self, name: str, value: Value, is_fresh: bool) -> Reader:
        """Stores a value, and gives what makes it again. An array that `is_fresh` may come back as a copy."""
        for at, given in enumerate(self.inputs):
            if value is given and not isinstance(value, int | float | Function):
                return lambda found: found.inputs[at]
        if value is Unbound or isinstance(value, int | float | complex | str | np.generic | None):
            return lambda found: value
        if isinstance(value, Scalar):
            return self._number(value)
        if isinstance(value, Complex):
            real, imag = self._number(value.real), self._number(value.imag)
            kind = class_of(self.context, value)
            return lambda found: kind(complex(real(found), imag(found)))
        if isinstance(value, Maybe):
            with self.context.code.when(value.present.expr):
                inner = self.reader(name, value.value, is_fresh)
            return _either(self._store(value.present.expr), inner, lambda found: value.missing)
        if isinstance(value, tuple) and not isinstance(value, Listed):
            parts, kind_of_tuple = [self.reader(name, each, False) for each in value], type(value)
            return lambda found: tuple.__new__(kind_of_tuple, [part(found) for part in parts])
        if isinstance(value, View) and isinstance(value.storage, Choice) and value.locate is tuple:
            options = [self.reader(name, each, False) for each in value.storage.options]
            which, place = self._store(value.storage.selector)
            return lambda found: options[found.numbers[which].item(place)](found)
        if isinstance(value, View) and is_fresh and not value.element.complex and (reader := self._array(value)):
            return reader
        raise Rejected(f"it leaves {describe(value)} in '{name}' for the code after it", "")

    def unless_kept(self, reader: Reader, is_replaced: Value) -> Reader:
        """Leaves a variable its own array, and not a copy, if the loop has not replaced that."""
        return _either(self._store(n.cast(self.context, is_replaced, BOOL)), reader, lambda found: Unbound)

    def _number(self, value: Scalar) -> Reader:
        which, at = self._store(value.expr)

        def python(found: Found) -> object:
            return found.numbers[which].item(at)

        usual: Reader = (lambda found: found.arrays[which][at]) if value.strength is Strength.STRONG else python
        if not value.other:
            return usual
        other = self._number(value.other.value) if value.other.value else python
        return _either(self._store(value.other.when), other, usual)

    def _array(self, view: View) -> Reader | None:
        shape = v.settled_shape(self.context, view.shape)
        size = v.size_of(self.context, shape)
        if not (isinstance(size, int) and 0 < size <= FIXED_LIMIT):
            return None
        cells = v.cells(self.context, view, v.known_shape(self.context, view))
        (which, first), *_ = [self._store(n.cast(self.context, each, view.element.dtype)) for each in cells]
        return lambda found: found.arrays[which][first : first + size].reshape(shape)


def _either(flag: Slot, yes: Reader, no: Reader) -> Reader:
    which, at = flag
    return lambda found: yes(found) if found.numbers[which].item(at) else no(found)
