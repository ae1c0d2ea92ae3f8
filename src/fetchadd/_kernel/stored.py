"""Translations on disk, so that a new process need not import or run the front end.

An entry has the trail of all that its translation read from outside, with a description of each value. It is used only
if the same reads give values with the same descriptions. Whatever cannot be described in full is never stored.
"""

import builtins
import dataclasses
import hashlib
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from types import CodeType, FunctionType, ModuleType

import numpy as np

from fetchadd._codegen.cache import Entry
from fetchadd._frontend.constants import FETCHES, MISSING, Constants, cell_contents
from fetchadd._frontend.interface import Translation
from fetchadd._ir.expressions import FALSE, TRUE
from fetchadd._model.dtypes import DType

_VARIANTS = 8  # of one function for the same types
_FIXED = {"builtins", "cmath", "fetchadd", "functools", "itertools", "math", "ml_dtypes", "numpy", "_operator"}
_SINGLETONS = (TRUE, FALSE)  # which the passes tell by identity

Step = tuple[int, int, str, bool, str]  # how, from which owner, the name, whether it is watched, and what it gave


class _Indescribable(Exception):
    pass


class _Describer:
    """Spells values so that equal text means equal behaviour. It numbers the objects that can be read from."""

    def __init__(self) -> None:
        self.owners: list[object] = []
        self.numbers: dict[int, int] = {}
        self._is_new(vars(builtins))

    def _is_new(self, owner: object) -> bool:
        if id(owner) in self.numbers:
            return False
        self.numbers[id(owner)] = len(self.owners)
        self.owners.append(owner)
        return True

    def __call__(self, value: object) -> str:
        kind = type(value)
        if value is None or value is ... or kind in (bool, str, bytes, range, DType):
            return repr(value)
        if value is MISSING:
            return "missing"
        if kind is int:
            return f"{value:x}h"
        if kind in (float, complex) or (isinstance(value, np.number | np.bool) and _name(kind)):
            return f"{kind.__name__}:{np.array(value).tobytes().hex()}"
        if isinstance(value, np.dtype) and value.isbuiltin:
            return repr(value)
        if isinstance(value, Enum):
            return f"{self(kind)}.{value.name}"
        if isinstance(value, tuple):
            return f"{self(kind)}({self._all(*value)})"
        if isinstance(value, CodeType):
            return f"code({_digest(value)},{self(value.co_consts)})"
        if isinstance(value, frozenset):  # as in `x in {1, 2}`
            return f"set({sorted(map(self, value))})"
        return self._first_seen(value) if self._is_new(value) else f"#{self.numbers[id(value)]}"

    def _all(self, *values: object) -> str:
        return ",".join(map(self, values))

    def _first_seen(self, value: object) -> str:
        if isinstance(value, FunctionType):
            return self._function(value)
        if type(value) is ModuleType:
            return f"module {value.__name__}"
        if type(value) is list:
            return f"[{self._all(*value)}]"
        if type(value) is dict:
            return f"{{{self._all(*value.items())}}}"
        if type(value) is slice:
            return f"slice({self._all(value.start, value.stop, value.step)})"
        if type(value) is np.ndarray:  # its contents are a read of their own
            return f"array({self._all(value.shape, value.strides, value.dtype)})"
        if type(value) is partial:
            return f"partial({self._all(value.func, value.args, value.keywords)})"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return f"{self(type(value))}({self._all(*(getattr(value, e.name) for e in dataclasses.fields(value)))})"
        if name := _name(value):
            return name
        raise _Indescribable

    def _function(self, function: FunctionType) -> str:
        code, cells, module = function.__code__, function.__closure__ or (), function.__globals__.get("__name__")
        for owner in (function.__globals__, *cells):
            self._is_new(owner)
        if module and module.startswith("numpy"):
            if name := _name(function):
                return name
            raise _Indescribable
        lines = []
        if not (module and module.startswith("fetchadd.")):  # messages quote them
            last = max(line or 0 for *_, line in code.co_lines())
            lines = linecache.getlines(code.co_filename, function.__globals__)[code.co_firstlineno - 1 : last]
        contents = (cell_contents(cell, "", MISSING) for cell in cells)
        names = module, function.__name__, self.numbers[id(function.__globals__)], "".join(lines)
        return f"def({self._all(*names, code, function.__defaults__, function.__kwdefaults__, *contents)})"


def _digest(code: CodeType) -> str:
    """Covers all but its constants. Later versions of `marshal` depend on what else is alive."""
    return hashlib.sha256(marshal.dumps(code.replace(co_consts=()), 2)).hexdigest()


def _name(value: object) -> str:
    """Gives the full name of a class or function that only another release could change, or else nothing."""
    if not (isinstance(value, type) or type(value).__module__.partition(".")[0] in _FIXED):
        return ""  # and a user's own `__getattr__`, which may raise anything, is not run
    module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and module.partition(".")[0] in _FIXED):
        return ""
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    return f"{module}.{name}" if found is value else ""


class _Writer(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return 0 if value is TRUE else 1 if value is FALSE else None


class _Reader(pickle.Unpickler):
    def persistent_load(self, number: int) -> object:
        return _SINGLETONS[number]


class Stored:
    """The translations of one function, for what else the front end is `given`."""

    def __init__(self, function: FunctionType, given: tuple[object, ...], is_ours: bool) -> None:
        self._roots, self._is_ours, self._entry = (function, given), is_ours, None
        self._variants: list[tuple[list[Step], bytes]] = []
        with suppress(_Indescribable, RecursionError):
            settings = sys.version, np.__version__, np.get_printoptions()["legacy"]
            self._entry = Entry("translation", *settings, _Describer()(self._roots))
        if self._entry and (found := self._entry.read()):
            self._variants = pickle.loads(found)

    def current(self) -> Iterator[Translation]:
        """Gives those whose reads still give the same."""
        for trail, pickled in self._variants:
            if constants := self._retraced(trail):
                yield dataclasses.replace(_Reader(io.BytesIO(pickled)).load(), constants=constants)

    def _retraced(self, trail: list[Step]) -> Constants | None:
        describe, constants = _Describer(), Constants()
        describe(self._roots)
        for how, number, name, is_watched, expected in trail:
            value, owner = MISSING, describe.owners[number]
            with suppress(LookupError):
                value = (constants if is_watched else constants.unwatched()).read(FETCHES[how], owner, name)
            try:
                if describe(value) != expected:
                    return None
            except (_Indescribable, RecursionError):
                return None
        return constants

    def add(self, translation: Translation) -> None:
        if not (self._entry and translation.is_storable):
            return
        # An AttributeError is how pickle refuses a local function.
        with suppress(_Indescribable, RecursionError, pickle.PicklingError, AttributeError):
            trail = self._trail(translation.constants)
            _Writer(pickled := io.BytesIO()).dump(dataclasses.replace(translation, constants=None))  # type: ignore[arg-type]
            self._entry.write(pickle.dumps([(trail, pickled.getvalue()), *self._variants][:_VARIANTS]))

    def _trail(self, constants: Constants) -> list[Step]:
        describe, trail = _Describer(), []
        describe(self._roots)
        for fetch, owner, name, value in constants.trail.values():
            is_watched = constants.is_watched(owner, name)
            if id(owner) in describe.numbers:
                trail.append((FETCHES.index(fetch), describe.numbers[id(owner)], name, is_watched, describe(value)))
            elif is_watched and not self._is_ours:
                raise _Indescribable
            # Otherwise the compiler itself led there, as to its own `np.sort`, and the key covers the compiler.
        return trail
