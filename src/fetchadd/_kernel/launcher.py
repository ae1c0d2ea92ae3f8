"""Specialises a Python function for its arguments' types, and launches it."""

import inspect
import operator
import sys
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import update_wrapper
from types import FunctionType
from typing import Any, Self

from fetchadd._errors import CompileError, warn
from fetchadd._frontend.context import Dialect
from fetchadd._frontend.source import snapshot
from fetchadd._frontend.translate import Example, Form, ScalarType, Translation, translate
from fetchadd._ir.statements import Options
from fetchadd._kernel.structures import Unpacked
from fetchadd._model.dtypes import FLOAT32, FLOAT64
from fetchadd._model.grid import Grid, as_grid
from fetchadd._runtime import devices
from fetchadd._runtime.arguments import Arguments, choose_device, refuse_nulls, require_writable, warn_of_lost_gradients
from fetchadd._runtime.cpu.native import native
from fetchadd._runtime.device import Device, Shortcut
from fetchadd._runtime.libraries import library_of, plain_views
from fetchadd._runtime.overlap import overlap
from fetchadd._runtime.recipes import Outline, noting, outline, repeat
from fetchadd._runtime.settings import native_floats_allowed
from fetchadd._runtime.specialization import Specialization
from fetchadd._targets.rules import Target

Size = int | tuple[int, ...]
Fits = Callable[[Any, tuple[Any, ...]], bool]  # takes a launch's size and arguments

_REMEMBERED = 64  # forms of arguments, and shapes for one set of types
_PATIENCE = 4  # changes of outside values before a warning


class Launcher:
    """A kernel with no exact launches, as those that exact launches are made of."""

    def __init__(self, function: Callable[..., None], options: Options = Options()) -> None:  # noqa: B008
        if not isinstance(function, FunctionType):
            raise TypeError(f"@kernel takes a Python function, not a {type(function).__name__}")
        self._signature = inspect.signature(function, follow_wrapped=False)
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                raise TypeError(f"a kernel's parameters are positional, but {function.__name__} has '{parameter}'")
        update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._function, self._source = function, snapshot(function)
        self._options = replace(options, interruptible=not (function.__module__ or "").startswith("fetchadd."))
        self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self._rest = inspect.getfullargspec(function).varargs
        self._forms: dict[str, Form] | None = None
        self._forget()

    def _forget(self) -> None:
        self._specializations: dict[object, list[tuple[Specialization, Fits | None]]] = {}
        self._by_form: dict[object, Self] = {}
        self._changes = 0
        # For arguments that need no conversion. The key has the addresses of their types, so the entry keeps
        # those, and then has the positions of the arguments that are written.
        self._known: dict[object, tuple[Specialization, Shortcut | None, list[type], list[int], Fits | None]] = {}

    def launch(
        self,
        size: Size,
        *args: Any,
        group_size: Size | None = None,
        device: Device | str | None = None,
        exact: bool = False,
        **keywords: Any,
    ) -> None:
        """Runs exactly `size` work-items: an integer, or a tuple of up to three.

        The kernel's arguments follow, by position or by name.
        `size` must be a multiple of `group_size`. Without `device`, the kernel runs where the arrays live.
        With `exact`, each float sum is the exact real sum rounded once, whatever the order of its terms.
        """
        if keywords:
            args = self._complete(args, keywords)
        if device is not None or exact:
            return self._launch_anything(size, args, group_size, device, exact)
        known, plain = self._known.get(native().describe(args)), args
        if known is None:
            if call := outline((self, size, group_size), args, True):
                return self._launch_on_gpu(call, size, group_size)
            if views := plain_views(args):
                known, plain = self._known.get(native().describe(views)), views
        if known is None or not known[0].unchanged() or (known[4] and not known[4](size, plain)):
            return self._launch_anything(size, args, group_size, None, False, plain)
        kernel, shortcut, _, written, _ = known
        if plain is not args:
            for at in written:
                library_of(args[at]).changed(args[at])
        if shortcut and group_size is None and shortcut(size, plain, plain is not args):
            return None
        values = tuple([a for a in plain if a is not None])
        return _run(devices.cpu(), kernel, as_grid(size, group_size, kernel.target._group_limit), values)

    def _launch_on_gpu(self, call: Outline, size: Size, group_size: Size | None) -> None:
        plain = (type(size) is int or _are_integers(size)) and (group_size is None or _are_integers(group_size))
        if plain and repeat(call):
            return None
        if self._unpack(call.args):
            return self._launch_anything(size, call.args, group_size, None, False)
        with noting(call if plain else None, True) as recipe:
            kernel = self._launch(size, recipe.args if recipe else call.args, group_size, None, False)
            if recipe and kernel.translation.log:
                recipe.tests.append(lambda: False)
            elif recipe:
                recipe.tests.append(kernel.unchanged)
                given = [at for at, each in enumerate(call.args) if each is not None]
                recipe.written = [given[kernel.positions[array]] for array in kernel.written]
        return None

    def _launch_anything(
        self, size: Size, args: tuple[Any, ...], group_size: Any, where: Any, exact: Any, plain: tuple[Any, ...] = ()
    ) -> None:
        if not (found := self._unpack(args)):
            self._launch(size, args, group_size, where, exact, plain)
            return
        flat, unpacked = found
        with unpacked.written_back():
            flat.launch(size, *unpacked.leaves.values(), group_size=group_size, device=where, exact=exact)

    def _unpack(self, args: tuple[Any, ...], where: str = "after the size") -> tuple[Self, Unpacked] | None:
        """If there are structures: this kernel with their parts for parameters, and those parts."""
        if self._forms or (unpacked := Unpacked(*self._named(args, where))).is_plain:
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

    def _launch_vouched(self, size: Size, args: tuple[Any, ...]) -> None:
        """For what `plain_views` gave."""
        known = self._known.get(native().describe(args))
        if not (known and known[1] and not known[4] and known[1](size, args, True)):
            self.launch(size, *args)

    def _launch(
        self, size: Size, args: tuple[Any, ...], group_size: Any, where: Any, exact: Any, plain: tuple[Any, ...] = ()
    ) -> Specialization:
        """`plain` are the same arguments, as they will be looked up next time."""
        arguments = self._bind(args)
        device = choose_device(arguments.arrays, where)
        grid = as_grid(size, group_size, device.target._group_limit)
        wanted = exact or any(library_of(each).wants_repeatable_sums() for each in args)
        kernel, fits = self._specialize(arguments, device.target, len(grid.size), wanted)
        given, values, log = arguments.given, arguments.values, kernel.translation.log
        changed = [array for array in kernel.written if array.name in given]
        for array in changed:
            require_writable(
                array.name, given[array.name], values[kernel.positions[array]], arguments.obstacles[array.name]
            )
        warn_of_lost_gradients(given)
        if (
            device is devices.cpu()
            and not (log or wanted)
            and len(plain) == len(given)
            and (key := native().describe(plain))
        ):
            unconverted = values if plain is args else self._bind(plain).values
            if all(map(operator.is_, unconverted, [a for a in plain if a is not None])):
                written = [at for at, name in enumerate(given) if any(name == array.name for array in kernel.written)]
                self._known[key] = kernel, device._shortcut(kernel), [*map(type, plain)], written, fits
        for array in changed:
            library_of(given[array.name]).changed(given[array.name])
        values = with_log(kernel, values)
        try:
            if not (wanted and self._launch_exactly(device, kernel, grid, values, exact)):
                _run(device, kernel, grid, values)
        finally:
            if log:
                sys.stdout.write(log.text(values[-1]))
        return kernel

    def _launch_exactly(self, device: Device, kernel: Specialization, grid: Grid, values: Any, how: Any) -> bool:
        return False

    def _complete(
        self, args: tuple[Any, ...], keywords: dict[str, Any], where: str = "after the size"
    ) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(
                f"{self._function.__name__}({', '.join(self._names)}) was given {len(args) + len(keywords)} arguments "
                f"{where}: {error}"
            ) from None
        bound.apply_defaults()
        return bound.args

    def _named(self, args: tuple[Any, ...], where: str) -> tuple[tuple[str, ...], tuple[Any, ...]]:
        if self._rest and len(args) >= len(self._names):
            return (*self._names, *(f"{self._rest}[{k}]" for k in range(len(args) - len(self._names)))), args
        return self._names, args if len(args) == len(self._names) else self._complete(args, {}, where)

    def _bind(self, args: tuple[Any, ...], where: str = "after the size") -> Arguments:
        return Arguments(*self._named(args, where))

    def _specialize(
        self, arguments: Arguments, target: Target, rank: int, strict: bool = False
    ) -> tuple[Specialization, Fits | None]:
        """With the test of whether it serves another launch of these types, unless it serves them all."""
        options = self._options if native_floats_allowed() else replace(self._options, native_floats=False)
        options = replace(options, fastmath=False) if strict and options.fastmath else options
        known = self._specializations.setdefault((target, options, *arguments.types.values()), [])
        values = iter(arguments.values)
        args = tuple([None if kind is None else next(values) for kind in arguments.types.values()])
        for at, (kernel, fits) in enumerate(known):
            if not fits or fits((1,) * rank, args):
                if kernel.unchanged():
                    return kernel, fits
                self._note_change(kernel.translation.constants.changed)
                del known[at : at + 1]
                break
        translation = self._translate(arguments, target, rank)
        kernel = Specialization(translation, options, target)
        found = kernel, _test_for(translation, list(arguments.types), kernel.written)
        known[:] = found, *known[:_REMEMBERED]
        if found[1]:
            found[1]((1,) * rank, args)  # which refuses arrays that overlap
        return found

    def _translate(self, arguments: Arguments, target: Target, rank: int) -> Translation:
        dialect = Dialect(FLOAT64 if target.has("float64") else FLOAT32, target._lanes, target._family != "cpu")
        python_float = ScalarType(FLOAT64, True)
        types = {
            name: ScalarType(dialect.float, True) if kind == python_float else kind
            for name, kind in arguments.types.items()
        }
        try:
            return translate(self._function, types, dialect, self._source, Example(arguments.shapes, rank, self._forms))
        except CompileError:
            for name, value in arguments.given.items():
                refuse_nulls(name, value)
            raise

    def _note_change(self, name: str) -> None:
        self._changes += 1
        if self._changes == _PATIENCE:
            warn(
                f"{self._function.__name__} is compiled again each time that something it reads from outside changes, "
                f"as {name!r} keeps doing; pass that as an argument"
            )


def _test_for(translation: Translation, names: list[str], written: list[Any]) -> Fits | None:
    fixed = [(names.index(name), axis, size) for (name, axis), size in translation.fixed.items()]
    wide, rank = [(names.index(name), axis) for name, axis in translation.wide], translation.rank
    apart = [(names.index(a.name), names.index(b.name)) for a, b in translation.apart if a in written]

    def fits(size: Any, args: tuple[Any, ...]) -> bool:
        for at, axis, extent in fixed:
            if args[at].shape[axis] != extent:
                return False
        for at, axis in wide:
            if args[at].shape[axis] == 1:
                return False
        for a, b in apart:
            if overlap(args[a], args[b]):
                raise ValueError(
                    f"'{names[a]}' overlaps '{names[b]}', whose rows this kernel copies while it writes; pass a copy"
                )
        return not rank or rank == (len(size) if isinstance(size, tuple | list) else 1)

    return fits if fixed or wide or apart or rank else None


def with_log(kernel: Specialization, values: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*values, kernel.translation.log.blank()) if kernel.translation.log else values


def _are_integers(size: Any) -> bool:
    """As a key, 1.0 equals 1, but it must be refused."""
    return all(type(each) is int for each in (size if type(size) is tuple else (size,)))


def _run(device: Device, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
    grid = kernel.arrange(grid)
    if grid.total:
        device._launch(kernel, grid, values)
