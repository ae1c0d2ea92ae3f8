"""Specialises a Python function for its arguments' types, and launches it."""

import importlib
import inspect
import operator
import sys
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any, NamedTuple, Self, TypeGuard

from fetchadd._arrays.libraries import library_of, plain_views
from fetchadd._backends import devices
from fetchadd._backends.backend import backend_of
from fetchadd._backends.device import Device, Shortcut
from fetchadd._backends.gpu.recipes import Outline, noting, outline, repeat
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import warn
from fetchadd._frontend.context import Dialect
from fetchadd._frontend.source import snapshot
from fetchadd._frontend.translate import Example, Form, ScalarType, Translation, translate
from fetchadd._ir.statements import Options
from fetchadd._kernel.arguments import Arguments, choose_device, require_writable
from fetchadd._kernel.structures import Unpacked
from fetchadd._kernel.versions import Version, Versions
from fetchadd._model.dtypes import FLOAT32, FLOAT64
from fetchadd._model.grid import Grid, Shape, as_grid, as_shape
from fetchadd._native.builtins import native
from fetchadd._passes.dependence.launch import Test
from fetchadd._plan.settings import native_floats_allowed
from fetchadd._targets.rules import Target

Size = int | tuple[int, ...]

_REMEMBERED = 64  # forms of arguments, and shapes for one set of types
_PATIENCE = 4  # changes of outside values before a warning


class Purpose(Enum):
    """What a kernel is compiled for. Only an ordinary launch may use `fastmath`."""

    LAUNCH = auto()
    EXACT = auto()
    GRADIENT = auto()


class _Known(NamedTuple):
    """What serves CPU launches of one rank on arguments of given types, which need no conversion and do not overlap."""

    kernel: Specialization
    shortcut: Shortcut | None
    serves: Test | None  # unless it serves every such launch
    written: list[int]  # the places of those arguments
    types: list[type]  # kept alive, since the key has their addresses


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
        self._known: tuple[dict[bytes, _Known], ...] = tuple({} for _ in range(4))  # by rank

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
        shape: Shape = (size,) if type(size) is int else size if _is_shape(size) else as_shape(size, "size")
        known, plain = self._known[len(shape)].get(native().describe(args)), args
        if known is None:
            if call := outline((self, size, group_size), args, True):
                return self._launch_on_gpu(call, size, group_size)
            if views := plain_views(args):
                known, plain = self._known[len(shape)].get(native().describe(views)), views
        if known is None:
            return self._launch_anything(size, args, group_size, None, False, plain)
        kernel, shortcut, serves, written, _ = known
        group = None if group_size is None else as_grid(size, group_size, kernel.target._group_limit).group
        if not kernel.unchanged() or (serves and not serves(shape, group, plain)):
            return self._launch_anything(size, args, group_size, None, False, plain)
        if plain is not args:
            for at in written:
                library_of(args[at]).changed(args[at])
        if shortcut and group_size is None and shortcut(size, plain, plain is not args):
            return None
        values = tuple([a for a in plain if a is not None])
        if kernel.options.race_check and kernel.overlaps(values):
            return self._launch_anything(size, args, group_size, None, False)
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
        known = self._known[1 if type(size) is int else len(size)].get(native().describe(args))  # type: ignore[arg-type]
        if not (known and known.shortcut and not known.serves and known.shortcut(size, args, True)):
            self.launch(size, *args)

    def _launch(
        self, size: Size, args: tuple[Any, ...], group_size: Any, where: Any, exact: Any, plain: tuple[Any, ...] = ()
    ) -> Specialization:
        """`plain` are the same arguments, as they will be looked up next time."""
        arguments = self._bind(args)
        device = choose_device(arguments.arrays, where)
        grid = as_grid(size, group_size, device.target._group_limit)
        repeatable = any(library_of(each).wants_repeatable_sums() for each in args)
        wanted = exact or repeatable
        version, versions = self._specialize(
            arguments, device.target, grid, Purpose.EXACT if wanted else Purpose.LAUNCH
        )
        kernel = versions.repeatable(version) if repeatable else version.kernel
        given, values, log = arguments.given, arguments.values, kernel.translation.log
        changed = [array for array in kernel.written if array.name in given]
        for array in changed:
            require_writable(
                array.name, given[array.name], values[kernel.positions[array]], arguments.obstacles[array.name]
            )
        for array in changed:
            library_of(given[array.name]).changed(given[array.name])
        if recorded := any(library_of(each).needs_gradient(each) for each in args):
            self._record(size, arguments, device, bool(exact), [array.name for array in changed])
        if (
            device is devices.cpu()
            and not (log or wanted or recorded or any(version.aliases))
            and grid.total
            and len(plain) == len(given)
            and (key := native().describe(plain))
        ):
            unconverted = values if plain is args else self._bind(plain).values
            if all(map(operator.is_, unconverted, [a for a in plain if a is not None])):
                written = [at for at, name in enumerate(given) if any(name == array.name for array in kernel.written)]
                known = _Known(
                    kernel, device._shortcut(kernel), versions.test_for(kernel), written, [*map(type, plain)]
                )
                self._known[len(grid.size)][key] = known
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

    def _record(self, size: Size, arguments: Arguments, device: Device, exact: bool, written: list[str]) -> None:
        """Tells autograd of a launch that is about to run."""
        from fetchadd._kernel.backward import BackwardPass  # whose own kernels are launchers

        recording = importlib.import_module("fetchadd._interop.torch.recording")
        recording.record(arguments, written, partial(BackwardPass, self, size, arguments, device, exact))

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

    def _versions(self, arguments: Arguments, target: Target, rank: int, purpose: Purpose = Purpose.LAUNCH) -> Versions:
        """The translation for these types and shapes."""
        options = self._options if native_floats_allowed() else replace(self._options, native_floats=False)
        options = replace(options, fastmath=False) if purpose is not Purpose.LAUNCH and options.fastmath else options
        key = target, options, rank, purpose is Purpose.GRADIENT, *arguments.types.values()
        known, size = self._translations.setdefault(key, []), (1,) * rank
        for at, versions in enumerate(known):
            if not versions.fits or versions.fits(size, None, arguments.all):
                if versions.translation.constants.unchanged():
                    return versions
                self._note_change(versions.translation.constants.changed)
                del known[at : at + 1]
                break
        versions = Versions(self._translate(arguments, target, rank, purpose), options, target, list(arguments.types))
        known[:] = versions, *known[:_REMEMBERED]
        if versions.fits:
            versions.fits(size, None, arguments.all)  # which refuses arrays that overlap
        return versions

    def _specialize(
        self, arguments: Arguments, target: Target, grid: Grid, purpose: Purpose = Purpose.LAUNCH
    ) -> tuple[Version, Versions]:
        """The version that serves this launch. A kernel with a race that can be proved is refused."""
        versions = self._versions(arguments, target, len(grid.size), purpose)
        return versions.for_launch(grid, arguments.all), versions

    def _translate(self, arguments: Arguments, target: Target, rank: int, purpose: Purpose) -> Translation:
        dialect = Dialect(
            float=FLOAT64 if target.has("float64") else FLOAT32,
            lanes=target._lanes,
            packs=backend_of(target).packs,
            checks=self._options.bounds_check and not self._is_ours,
            gradients=purpose is Purpose.GRADIENT,
        )
        python_float = ScalarType(FLOAT64, True)
        types = {
            name: ScalarType(dialect.float, True) if kind == python_float else kind
            for name, kind in arguments.types.items()
        }
        return translate(self._function, types, dialect, self._source, Example(arguments.shapes, rank, self._forms))

    def _note_change(self, name: str) -> None:
        self._changes += 1
        if self._changes == _PATIENCE:
            warn(
                f"{self._function.__name__} is compiled again each time that something it reads from outside changes, "
                f"as {name!r} keeps doing; pass that as an argument"
            )


def with_log(kernel: Specialization, values: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*values, kernel.translation.log.blank()) if kernel.translation.log else values


def _is_shape(size: object) -> TypeGuard[Shape]:
    return (
        type(size) is tuple
        and 0 < len(size) < 4
        and type(size[0]) is type(size[-1]) is type(size[len(size) // 2]) is int
    )


def _are_integers(size: Any) -> bool:
    """As a key, 1.0 equals 1, but it must be refused."""
    return all(type(each) is int for each in (size if type(size) is tuple else (size,)))


def _run(device: Device, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
    grid = kernel.arrange(grid)
    if grid.total:
        device._launch(kernel, grid, values)
