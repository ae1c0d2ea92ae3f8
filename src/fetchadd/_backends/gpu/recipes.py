"""A call on CUDA or HIP arrays is noted as the driver calls that it makes. One like it then repeats just those.

Calls are alike if all but their arrays' addresses, and a kernel's Python floats, are equal. Each thread has its own
recipes, since repeating one writes the new addresses into it.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fetchadd._arrays.libraries import Library, library_of_type
from fetchadd._arrays.views import DeviceArray, bounds
from fetchadd._model.dtypes import UINT8
from fetchadd._plan.settings import native_floats_allowed

if TYPE_CHECKING:
    from fetchadd._backends.gpu.streams import Stream

_REMEMBERED = 256
_MOST_SCRATCH = 32 << 20  # bytes; a call that needs more takes so long that the host's time does not count
_Patch = tuple[Any, int, int, float]  # words, which of them, the number of its source, and what to add


class _Notes(threading.local):
    taking: Recipe | None = None

    def __init__(self) -> None:
        self.recipes: dict[object, Recipe] = {}


notes = _Notes()


@cache
def _lender(kind: Any) -> Library | None:
    """Subclasses may behave in any way."""
    ordinary = [
        getattr(sys.modules.get(module), name, None) for module, name in (("torch", "Tensor"), ("cupy", "ndarray"))
    ]
    return library_of_type(kind) if kind in ordinary else None


class Outline:
    """Of a call's arguments. `sources` are its arrays' addresses, and its floats where those may vary."""

    __slots__ = ("args", "first", "key", "library", "sources")
    args: tuple[Any, ...]
    first: Any
    key: tuple[Any, ...]
    library: Library
    sources: list[Any]


def outline(what: object, args: tuple[Any, ...], floats_vary: bool = False) -> Outline | None:
    key, sources, first = [what], [], None
    array: Any = None
    library: Any = None
    for each in args:
        source: Any = 0
        kind: Any = type(each)
        if kind is array or (array is None and (library := _lender(kind))):
            if not (found := library.outline(each)) or not (source := found[0]):
                return None
            array, first = kind, each
            key += (found[1], source & 15)
        elif kind is float:
            source = each
            key.append(float if floats_vary else each.hex())
        elif each is None or kind is int or kind is bool:
            key += (kind, each)
        elif isinstance(each, np.generic):
            key += (kind, each.tobytes())
        else:
            return None
        sources.append(source)
    if array is None or (stream := library.situation(first)) is None:
        return None
    made = Outline()
    made.args, made.first, made.key, made.library, made.sources = args, first, (stream, array, *key), library, sources
    return made


def repeat(call: Outline) -> bool:
    """Returns False, with the arguments unchanged, if the call must take the long way."""
    recipe = notes.recipes.get(call.key)
    return recipe is not None and recipe.repeat(call)


@contextmanager
def noting(call: Outline | None, floats_vary: bool = False) -> Iterator[Recipe | None]:
    """The call must be made with the recipe's `args`, if there is one."""
    if call is None or notes.taking:
        yield None
        return
    recipe = notes.taking = Recipe(call, floats_vary)
    try:
        yield recipe
        if notes.taking is recipe and recipe.finish():
            if len(notes.recipes) >= _REMEMBERED:
                notes.recipes.clear()
            notes.recipes[call.key] = recipe
    finally:
        notes.taking = None


class Recipe:
    def __init__(self, call: Outline, floats_vary: bool) -> None:
        # Each float becomes an object of its own, by which it is recognised among a launch's values.
        self.args = tuple([each * 1.0 if type(each) is float and floats_vary else each for each in call.args])
        self.floats = {id(each): at for at, each in enumerate(self.args) if type(each) is float and floats_vary}
        self.sources = call.sources
        self.spans: dict[int, tuple[int, int]] = {}  # of each array's bytes, from its address
        for at, each in enumerate(self.args):
            if self.sources[at] and type(each) is not float:
                low, high = bounds(call.library.view(each))
                self.spans[at] = low - self.sources[at], high - self.sources[at]
        self.pairs = [(a, b, self.spans[b][0] - self.spans[a][1], self.spans[b][1] - self.spans[a][0])
                      for a in self.spans for b in self.spans if a < b]  # fmt: skip
        self.blocks: list[tuple[int, int, int, Any]] = []  # address, size, place in the one scratch block, owner
        self.scratch = 0
        self.patches: list[_Patch] = []
        self.steps: list[tuple[str, Callable[[], int]]] = []
        self.grains: dict[int, bool] = {}
        self.written: list[int] = []
        native_floats = native_floats_allowed()
        self.tests: list[Callable[[], bool]] = [
            lambda: native_floats_allowed() is native_floats
        ]  # that must still hold
        self.kept: list[Any] = []
        self.queues: set[Stream] = set()

    def _source(self, address: int) -> tuple[int, int] | None:
        for start, size, place, _ in self.blocks:
            if start <= address < start + size:
                return len(self.sources), place + address - start
        for at, (low, high) in self.spans.items():
            if low <= address - self.sources[at] < high:
                return at, address - self.sources[at]
        return None

    def reserved(self, address: int, size: int, owner: Any) -> None:
        self.blocks.append((address, size, self.scratch, owner))
        self.scratch += size
        if self.scratch > _MOST_SCRATCH:
            self.blocks.clear()
            notes.taking = None

    def relies_on_grain(self, address: int, coarse: bool) -> None:
        if source := self._source(address):
            self.grains[source[0]] = coarse

    def _step(self, queue: Stream, name: str, arguments: Sequence[Any]) -> list[Any]:
        """With its arguments converted beforehand, ctypes takes half the time."""
        function = queue.driver.functions[name]
        typed = [kind(each) for kind, each in zip(function.argtypes, arguments, strict=True)]
        self.steps.append((name, partial(ctypes.cast(function, ctypes.CFUNCTYPE(ctypes.c_int)), *typed)))
        self.queues.add(queue)
        return typed

    def launched(self, queue: Stream, arguments: Sequence[Any], memory: Any, values: Mapping[int, Any]) -> None:
        self._step(queue, "launch", arguments)
        words, reals = (memoryview(memory).cast("B").cast(kind) for kind in ("Q", "d"))
        for at, value in values.items():
            if id(value) in self.floats:
                self.patches.append((reals, at, self.floats[id(value)], -0.0))
            elif type(value) is not DeviceArray:
                self.kept.append(value)
            elif source := self._source(value.address):
                self.patches.append((words, at, *source))
        self.kept.append(memory)

    def set_words(self, queue: Stream, address: int, word: int, count: int) -> None:
        cell = self._step(queue, "set_words", (address, word, count, queue.handle))[0]
        if source := self._source(address):
            self.patches.append((memoryview(cell).cast("B").cast("Q"), 0, *source))

    def settled(self, queue: Stream) -> Recipe:
        """Nothing that the caller can see may have been written by now."""
        self._step(queue, "wait", (queue.handle,))
        return self

    def _overlaps(self, sources: list[Any]) -> bool:
        for a, b, least, most in self.pairs:  # noqa: SIM110
            if least < sources[a] - sources[b] < most:
                return True
        return False

    def finish(self) -> bool:
        usable = len(self.queues) == 1 and not self._overlaps(self.sources)
        self.args, self.blocks = (), []
        if usable := usable and any(name == "launch" for name, _ in self.steps):
            (self.queue,) = self.queues
            self.fault_words = self.queue.fault_words()
        return usable and not self.queue.is_recording()

    def repeat(self, call: Outline) -> bool:
        queue, sources, (faults, own, captured) = self.queue, call.sources, self.fault_words
        for test in self.tests:
            if not test():
                return False
        if faults[own] or faults[captured] or self._overlaps(sources) or (queue.handle and queue.is_recording()):
            return False
        token = queue.enter()
        try:
            for at, coarse in self.grains.items():
                if queue.device._is_coarse(*[sources[at] + each for each in self.spans[at]]) != coarse:
                    return False
            if self.scratch:
                scratch = queue.empty((self.scratch,), UINT8, call.first)
                sources = [*sources, scratch.address]
            for words, at, source, offset in self.patches:
                words[at] = sources[source] + offset
            for name, step in self.steps:
                if status := step():
                    queue.driver.check(name, status)
                if name == "wait" and (faults[own] or faults[captured]):
                    return self._failed()
        finally:
            queue.leave(token)
        for at in self.written:
            call.library.changed(call.args[at])
        return True

    def _failed(self) -> bool:
        """The long way finds this call's own fault again, and has better words for it."""
        from fetchadd._backends.gpu.faults import error_of, ticket_of

        faults, own, _ = self.fault_words
        is_from_graph = not faults[own]  # whose launches may have the same tickets
        record = self.queue.take_fault()
        if record and (is_from_graph or not any(each is ticket_of(record) for each in self.kept)):
            raise error_of(record)
        return False
