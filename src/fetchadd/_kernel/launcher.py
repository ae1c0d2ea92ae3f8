"""Specialises a Python function for its arguments' types, and launches it."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import update_wrapper
from types import FunctionType
from typing import Any

from fetchadd._errors import CompileError
from fetchadd._frontend.context import Dialect
from fetchadd._frontend.source import snapshot
from fetchadd._frontend.translate import ScalarType, translate
from fetchadd._ir.statements import Options
from fetchadd._model.dtypes import FLOAT32, FLOAT64
from fetchadd._model.grid import Grid, as_grid
from fetchadd._runtime import devices
from fetchadd._runtime.arguments import Arguments, choose_device, refuse_nulls, require_writable, warn_of_lost_gradients
from fetchadd._runtime.cpu.native import native
from fetchadd._runtime.device import Device, Shortcut
from fetchadd._runtime.libraries import library_of, plain_views
from fetchadd._runtime.recipes import Outline, noting, outline, repeat
from fetchadd._runtime.settings import native_floats_allowed
from fetchadd._runtime.specialization import Specialization
from fetchadd._targets.rules import Target

Size = int | tuple[int, ...]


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
        self._function, self._options, self._source = function, options, snapshot(function)
        self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self._rest = inspect.getfullargspec(function).varargs
        self._specializations: dict[object, Specialization] = {}
        # For arguments that need no conversion. The key has the addresses of their types, so the entry keeps
        # those, and then has the positions of the arguments that are written.
        self._known: dict[object, tuple[Specialization, Shortcut | None, list[type], list[int]]] = {}

    def launch(
        self,
        size: Size,
        *args: Any,
        group_size: Size | None = None,
        device: Device | str | None = None,
        exact: bool = False,
    ) -> None:
        """Runs exactly `size` work-items: an integer, or a tuple of up to three.

        `size` must be a multiple of `group_size`. Without `device`, the kernel runs where the arrays live.
        With `exact`, each float sum is the exact real sum rounded once, whatever the order of its terms.
        """
        if device is not None or exact:
            self._launch(size, args, group_size, device, exact)
            return None
        known, plain = self._known.get(native().describe(args)), args
        if known is None:
            if call := outline((self, size, group_size), args, True):
                return self._launch_on_gpu(call, size, group_size)
            if views := plain_views(args):
                known, plain = self._known.get(native().describe(views)), views
        if known is None or not known[0].unchanged():
            self._launch(size, args, group_size, None, False, plain)
            return None
        kernel, shortcut, _, written = known
        if plain is not args:
            for at in written:
                library_of(args[at]).changed(args[at])
        if shortcut and group_size is None and shortcut(size, plain, plain is not args):
            return None
        values = tuple([a for a in plain if a is not None])
        return _run(devices.cpu(), kernel, as_grid(size, group_size, kernel.target._group_limit), values)

    def _launch_on_gpu(self, call: Outline, size: Size, group_size: Size | None) -> None:
        plain = (type(size) is int or _are_integers(size)) and (group_size is None or _are_integers(group_size))
        if not (plain and repeat(call)):
            with noting(call if plain else None, True) as recipe:
                kernel = self._launch(size, recipe.args if recipe else call.args, group_size, None, False)
                if recipe:
                    recipe.tests.append(kernel.unchanged)
                    given = [at for at, each in enumerate(call.args) if each is not None]
                    recipe.written = [given[kernel.positions[array]] for array in kernel.written]

    def _launch_vouched(self, size: Size, args: tuple[Any, ...]) -> None:
        """For what `plain_views` gave."""
        known = self._known.get(native().describe(args))
        if not (known and known[1] and known[1](size, args, True)):
            self.launch(size, *args)

    def _launch(
        self, size: Size, args: tuple[Any, ...], group_size: Any, where: Any, exact: Any, plain: tuple[Any, ...] = ()
    ) -> Specialization:
        """`plain` are the same arguments, as they will be looked up next time."""
        arguments = self._bind(args)
        device = choose_device(arguments.arrays, where)
        grid = as_grid(size, group_size, device.target._group_limit)
        kernel, given, values = self._specialize(arguments, device.target), arguments.given, arguments.values
        for array in kernel.written:
            require_writable(
                array.name, given[array.name], values[kernel.positions[array]], arguments.obstacles[array.name]
            )
        warn_of_lost_gradients(given)
        if device is devices.cpu() and len(plain) == len(given) and (key := native().describe(plain)):
            unconverted = values if plain is args else self._bind(plain).values
            if all(map(operator.is_, unconverted, [a for a in plain if a is not None])):
                written = [at for at, name in enumerate(given) if any(name == array.name for array in kernel.written)]
                self._known[key] = kernel, device._shortcut(kernel), [*map(type, plain)], written
        for array in kernel.written:
            library_of(given[array.name]).changed(given[array.name])
        wanted = exact or any(library_of(each).wants_repeatable_sums() for each in args)
        if not (wanted and self._launch_exactly(device, kernel, grid, values, exact)):
            _run(device, kernel, grid, values)
        return kernel

    def _launch_exactly(self, device: Device, kernel: Specialization, grid: Grid, values: Any, how: Any) -> bool:
        return False

    def _bind(self, args: tuple[Any, ...], where: str = "after the size") -> Arguments:
        if self._rest and len(args) >= len(self._names):
            return Arguments((*self._names, *(f"{self._rest}[{k}]" for k in range(len(args) - len(self._names)))), args)
        if len(args) != len(self._names):
            try:
                bound = self._signature.bind(*args)
            except TypeError as error:
                raise TypeError(
                    f"{self._function.__name__}({', '.join(self._names)}) was given {len(args)} arguments "
                    f"{where}: {error}"
                ) from None
            bound.apply_defaults()
            args = bound.args
        return Arguments(self._names, args)

    def _specialize(self, arguments: Arguments, target: Target) -> Specialization:
        options = self._options if native_floats_allowed() else replace(self._options, native_floats=False)
        key = (target, options, *arguments.types.values())
        kernel = self._specializations.get(key)
        if kernel is None or not kernel.unchanged():
            dialect = Dialect(FLOAT64 if target.has("float64") else FLOAT32, target._lanes)
            python_float = ScalarType(FLOAT64, True)
            types = {
                name: ScalarType(dialect.float, True) if kind == python_float else kind
                for name, kind in arguments.types.items()
            }
            try:
                translation = translate(self._function, types, dialect, self._source)
            except CompileError:
                for name, value in arguments.given.items():
                    refuse_nulls(name, value)
                raise
            kernel = self._specializations[key] = Specialization(translation, options, target)
        return kernel


def _are_integers(size: Any) -> bool:
    """As a key, 1.0 equals 1, but it must be refused."""
    return all(type(each) is int for each in (size if type(size) is tuple else (size,)))


def _run(device: Device, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
    grid = kernel.arrange(grid)
    if grid.total:
        device._launch(kernel, grid, values)
