"""Specialises a Python function for its arguments' types, and launches it."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any, Self

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.overlap import overlap
from fetchadd._arrays.views import AnyArray, Foreign, HostArray, Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import warn
from fetchadd._frontend.interface import ArgumentType, Dialect, Example, Form, ScalarType, Translation
from fetchadd._frontend.log import Log
from fetchadd._frontend.source import snapshot
from fetchadd._ir.statements import Options
from fetchadd._kernel.arguments import Arguments, Where, choose_device
from fetchadd._kernel.stored import Stored
from fetchadd._kernel.structures import Unpacked
from fetchadd._kernel.versions import Version, Versions
from fetchadd._model.dtypes import FLOAT32, FLOAT64
from fetchadd._model.grid import Grid, as_grid
from fetchadd._plan.cache import Plans
from fetchadd._plan.settings import native_floats_allowed
from fetchadd._plan.symbols import value_of
from fetchadd._plan.trace import under_way
from fetchadd._plan.tracing import as_integer, choose, do, host_array, is_tracing, observe, outside, pinned
from fetchadd._targets.rules import Target

Size = int | tuple[int, ...]
Types = dict[str, ArgumentType]

_REMEMBERED = 64  # forms of arguments, and shapes for one set of types
_PATIENCE = 4  # changes of outside values before a warning


class Purpose(Enum):
    """What a kernel is compiled for. Only an ordinary launch may use `fastmath`."""

    LAUNCH = auto()
    EXACT = auto()
    GRADIENT = auto()


class Rounding(Enum):
    TO_ODD = auto()  # so that a sum can be rounded again to a narrower type with no second error


class UnroundedSums:
    """Takes the sums of an exact launch's one float array, in place of that array."""

    def enter(self, first: int, width: int, limbs: HostArray, flags: HostArray | None, start: int, size: int) -> None:
        """Takes the slots from `start` on, of `size` in all. Limb k starts at the exponent `first + k * width`."""
        raise NotImplementedError


Exactness = bool | Rounding | UnroundedSums  # for `exact=`, where users have only the bool


class Launcher:
    """A kernel without what is itself made of kernels: exact sums, gradients, and the test of pointers."""

    _unpacking = Unpacked

    def __init__(self, function: Callable[..., None], options: Options = Options()) -> None:  # noqa: B008
        if not isinstance(function, FunctionType):
            raise TypeError(f"@kernel takes a Python function, not a {type(function).__name__}")
        self._signature = inspect.signature(function, follow_wrapped=False)
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                raise TypeError(f"a kernel's parameters are positional, but {function.__name__} has '{parameter}'")
        update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._function, self._source = function, snapshot(function)
        # The library's kernels arrange their own sharing, check their own numbers, and must not be left half done.
        self._is_ours = (function.__module__ or "").startswith("fetchadd.")
        self._options = replace(
            options, interruptible=not self._is_ours, race_check=options.race_check and not self._is_ours
        )
        self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self._rest = inspect.getfullargspec(function).varargs
        self._forms: dict[str, Form] | None = None
        self._forget()

    def _forget(self) -> None:
        self._translations: dict[object, list[Versions]] = {}
        self._by_form: dict[object, Self] = {}
        self._changes = 0
        self._plans = Plans(lambda *args, **keywords: self._launch(*args, **keywords))

    def launch(
        self,
        size: Size,
        *args: object,
        group_size: Size | None = None,
        device: Device | str | None = None,
        exact: bool = False,
        **keywords: object,
    ) -> None:
        """Runs exactly `size` work-items: an integer, or a tuple of up to three.

        The kernel's arguments follow, by position or by name.
        `size` must be a multiple of `group_size`. Without `device`, the kernel runs where the arrays live.
        With `exact`, each float sum is the exact real sum rounded once, whatever the order of its terms.
        """
        # Every step here shows in the time of a brief launch. Joining tuples is quicker than unpacking into one.
        given, plans = (size, group_size, device, exact) + args, self._plans  # noqa: RUF005
        if keywords:
            plans.run(given + tuple(keywords.values()), tuple(keywords))
        elif (plan := plans.by_key.get(plans.describe(given))) and not under_way:
            plan.run(given)
        else:
            plans.run(given)

    def _launch(
        self,
        size: Size,
        group_size: Size | None,
        where: Where,
        exact: Exactness,
        /,
        *args: object,
        **keywords: object,
    ) -> None:
        """What a launch's plan is traced from."""
        args = self._complete(args, keywords) if keywords else args
        if found := self._unpack(args):
            flat, unpacked = found
            with unpacked.written_back():
                return flat._launch(size, group_size, where, exact, *unpacked.leaves.values())
        arguments = self._bind(args)
        device = choose_device(arguments.arrays, where)
        grid = as_grid(with_plain_integers(size), pinned(with_plain_integers(group_size)), device.target._group_limit)
        adapters = [adapter_of(each) for each in args]
        is_repeatable = any(each.wants_repeatable_sums() for each in adapters)
        purpose = Purpose.EXACT if exact or is_repeatable else Purpose.LAUNCH
        version, versions = self._choose(arguments, device, grid, purpose)
        kernel = versions.repeatable(version) if is_repeatable else version.kernel
        written = [array.name for array in kernel.written if array.name in arguments.given]
        arguments.prepare_to_write(written)
        if any(adapter.needs_gradient(each) for adapter, each in zip(adapters, args, strict=True)):
            do(self._record, size, args, device, bool(exact), written)
        values, log = with_hidden(kernel, arguments.values), kernel.translation.log
        try:
            if not (purpose is Purpose.EXACT and self._launch_exactly(device, kernel, grid, values, exact)):
                device._run(kernel, grid, values)
        finally:
            if log:
                do(_print, log, values[-1])
        return None

    def _unpack(self, args: tuple[Any, ...], where: str = "after the size") -> tuple[Self, Unpacked] | None:
        """Takes any structures apart. Returns a copy of this kernel whose parameters are their parts, and the parts."""
        if self._forms or (unpacked := self._unpacking(*self._named(args, where), self._function)).is_plain:
            return None
        if (flat := self._by_form.get(unpacked.forms)) is None:
            if len(self._by_form) >= _REMEMBERED:
                self._by_form.clear()
            flat = copy(self)
            flat._names, flat._rest, flat._forms = tuple(unpacked.leaves), None, dict(unpacked.forms)
            flat._forget()
            self._by_form[unpacked.forms] = flat
        return flat, unpacked

    def __copy__(self) -> Self:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def _launch_exactly(
        self, device: Device, kernel: Specialization, grid: Grid, values: Values, how: Exactness
    ) -> bool:
        return False

    def _record(self, size: Size, args: tuple[Foreign, ...], device: Device, exact: bool, written: list[str]) -> None:
        raise TypeError("fetchadd's own kernels take no tensor that needs a gradient")

    @staticmethod
    def _pointers_rise(pointers: AnyArray) -> bool:
        return False

    def _complete(self, args: Values, keywords: Mapping[str, object], where: str = "after the size") -> Values:
        """Puts the keywords and the defaults in their places."""
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(
                f"{self._function.__name__}({', '.join(self._names)}) was given {len(args) + len(keywords)} arguments "
                f"{where}: {error}"
            ) from None
        for name, parameter in self._signature.parameters.items():
            if name not in bound.arguments and parameter.default is not parameter.empty:
                bound.arguments[name] = outside(parameter.default)
        return bound.args

    def _named(self, args: tuple[Any, ...], where: str) -> tuple[tuple[str, ...], tuple[Any, ...]]:
        if self._rest and len(args) >= len(self._names):
            return (*self._names, *(f"{self._rest}[{k}]" for k in range(len(args) - len(self._names)))), args
        return self._names, args if len(args) == len(self._names) else self._complete(args, {}, where)

    def _bind(self, args: tuple[Any, ...], where: str = "after the size") -> Arguments:
        return Arguments(*self._named(args, where))

    def _versions(self, arguments: Arguments, target: Target, rank: int, purpose: Purpose = Purpose.LAUNCH) -> Versions:
        """Finds or makes the translation for these types and shapes."""
        options = self._options if native_floats_allowed() else replace(self._options, native_floats=False)
        options = options if purpose is Purpose.LAUNCH else replace(options, fastmath=False)
        key = target, options, rank, purpose, *arguments.types.values()
        known = self._translations.setdefault(key, [])
        for at, versions in enumerate(known):
            if versions.fits(arguments.by_name):
                if versions.translation.constants.unchanged():
                    return versions
                self._note_change(versions.translation.constants.changed)
                del known[at : at + 1]
                break
        for translation in self._candidates(arguments, target, rank, purpose):
            versions = Versions(translation, options, target, list(arguments.types), self._pointers_rise)
            if versions.fits(arguments.by_name):  # which refuses arrays that overlap
                break
        known[:] = versions, *known[:_REMEMBERED]
        return versions

    def _specialize(
        self, arguments: Arguments, target: Target, grid: Grid, purpose: Purpose = Purpose.LAUNCH
    ) -> tuple[Version, Versions]:
        """Finds the version that serves this launch. A kernel with a race that can be proved is refused."""
        versions = self._versions(arguments, target, len(grid.size), purpose)
        return versions.for_launch(grid, arguments.all), versions

    def _choose(self, arguments: Arguments, device: Device, grid: Grid, purpose: Purpose) -> tuple[Version, Versions]:
        """As `_specialize`, in a plan. It keeps the version for as long as that serves."""
        if backend_of(device.target).has_float_atomics and is_tracing():
            observe(native_floats_allowed)

        def find() -> tuple[Version, Versions]:
            return self._specialize(arguments.of_this_call(), device.target, value_of(grid), purpose)

        def serves(found: tuple[Version, Versions]) -> bool:
            version, versions = found
            if not self._translation_serves(versions, arguments):
                return False
            is_plain = not version.kernel.uses_groups and len(version.kernel.program.parameters) == len(
                arguments.values
            )
            screen = partial(device._may_overlap, version.kernel, grid, arguments.values)
            return versions.serves(version, grid, arguments.all, screen if is_plain else lambda: True)

        return choose(find, serves)

    def _choose_translation(self, arguments: Arguments, target: Target, rank: int) -> Versions:
        """As `_versions`, in a plan."""
        return choose(
            lambda: self._versions(arguments.of_this_call(), target, rank),
            lambda versions: self._translation_serves(versions, arguments),
        )

    def _translation_serves(self, versions: Versions, arguments: Arguments) -> bool:
        is_current = self._is_ours or observe(versions.translation.constants.unchanged)
        return is_current and versions.fits(arguments.by_name)

    def _candidates(self, arguments: Arguments, target: Target, rank: int, purpose: Purpose) -> Iterator[Translation]:
        """Gives the translations for these types that may fit. The last is made for these arguments."""
        dialect = Dialect(
            float=FLOAT64 if target.has("float64") else FLOAT32,
            lanes=target._lanes,
            packs=backend_of(target).packs,
            checks=self._options.bounds_check and not self._is_ours,
            gradients=purpose is Purpose.GRADIENT,
            regroups=purpose is Purpose.LAUNCH and not self._is_ours,
            has_heap=target._has_heap,
        )
        python_float = ScalarType(FLOAT64, True)
        types = {
            name: ScalarType(dialect.float, True) if kind == python_float else kind
            for name, kind in arguments.types.items()
        }
        given = arguments.by_name
        integers = {name: int(each) for name, each in given.items() if isinstance(each, int | np.integer)}
        example = Example(arguments.shapes, rank, self._forms, integers, lambda a, b: overlap(given[a], given[b]))
        return self._translations_for(types, dialect, example)

    def _translations_for(self, types: Types, dialect: Dialect, example: Example) -> Iterator[Translation]:
        stored = Stored(self._function, (types, dialect, example.rank, example.forms), self._is_ours)
        yield from stored.current()
        from fetchadd._frontend.translate import translate  # which takes long to import

        stored.add(translation := translate(self._function, types, dialect, self._source, example))
        yield translation

    def _note_change(self, name: str) -> None:
        self._changes += 1
        if self._changes == _PATIENCE:
            warn(
                f"{self._function.__name__} is compiled again each time that something it reads from outside changes, "
                f"as {name!r} keeps doing; pass that as an argument"
            )


def with_hidden(kernel: Specialization, values: Values) -> Values:
    """Adds the large arrays that the kernel reads from outside, and the one that `print` fills."""
    translation = kernel.translation
    captured = [outside(each) for each in translation.captured.values()]
    return (*values, *captured, *([host_array(translation.log.blank)] if translation.log else []))


def with_plain_integers(size: object) -> object:
    """Turns other libraries' integers into Python's, without tying a plan to their values."""
    return tuple(map(_plain_integer, size)) if isinstance(size, tuple | list) else _plain_integer(size)


def _plain_integer(value: Foreign) -> object:
    with suppress(TypeError):  # `as_grid` has better words for it
        return as_integer(value) if hasattr(value.__class__, "__index__") else value
    return value


def _print(log: Log, rows: HostArray) -> None:
    sys.stdout.write(log.text(rows))
