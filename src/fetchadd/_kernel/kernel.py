"""Specialises a Python function for its arguments' types, and launches it."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import update_wrapper
from types import FunctionType
from typing import Any, overload

from fetchadd import _targets
from fetchadd._checker.finding import Finding
from fetchadd._errors import CompileError
from fetchadd._frontend.context import Dialect
from fetchadd._frontend.source import snapshot
from fetchadd._frontend.translate import ScalarType, translate
from fetchadd._ir.statements import Options
from fetchadd._kernel.compiled import Compiled, compile_for
from fetchadd._model.dtypes import FLOAT32, FLOAT64
from fetchadd._model.grid import USUAL_GROUP, Grid, as_grid, as_group
from fetchadd._runtime import devices
from fetchadd._runtime.arguments import Arguments, choose_device, refuse_nulls, require_writable, warn_of_lost_gradients
from fetchadd._runtime.cpu.native import native
from fetchadd._runtime.device import Device, Shortcut
from fetchadd._runtime.libraries import library_of
from fetchadd._runtime.settings import native_floats_allowed
from fetchadd._runtime.specialization import Specialization
from fetchadd._targets.interpreter import INTERPRETER
from fetchadd._targets.rules import Target

Size = int | tuple[int, ...]


class Kernel:
    """A function that `@fetchadd.kernel` has made launchable."""

    __module__ = "fetchadd"

    def __init__(self, function: Callable[..., None], options: Options) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"@kernel takes a Python function, not a {type(function).__name__}")
        self._signature = inspect.signature(function, follow_wrapped=False)
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                raise TypeError(f"a kernel's parameters are positional, but {function.__name__} has '{parameter}'")
        update_wrapper(self, function, updated=())
        self._function, self._options, self._source = function, options, snapshot(function)
        self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self._rest = inspect.getfullargspec(function).varargs
        self._specializations: dict[object, Specialization] = {}
        # For arguments that need no conversion. The key has the addresses of their types, so the entry keeps those.
        self._known: dict[object, tuple[Specialization, Shortcut | None, list[type]]] = {}

    def __repr__(self) -> str:
        return f"<fetchadd kernel {self._function.__qualname__}>"

    def __reduce__(self) -> Any:
        from fetchadd._kernel.pickling import reduce_kernel

        return reduce_kernel(self)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise TypeError(f"a kernel is launched, not called: write {self._function.__name__}.launch(size, ...)")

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
            return self._launch(size, args, group_size, device, exact, None)
        known = self._known.get(key := native().describe(args))
        if known is None or not known[0].unchanged():
            return self._launch(size, args, group_size, None, False, key)
        kernel, shortcut, _ = known
        if shortcut and group_size is None and shortcut(size, args):
            return None
        values = tuple([a for a in args if a is not None])
        return _run(devices.cpu(), kernel, as_grid(size, group_size, kernel.target._group_limit), values)

    def _launch(self, size: Size, args: tuple[Any, ...], group_size: Any, where: Any, exact: bool, key: object) -> None:
        arguments = self._bind(args)
        device = choose_device(arguments.arrays, where)
        grid = as_grid(size, group_size, device.target._group_limit)
        kernel = self._specialize(arguments, device.target)
        for array in kernel.written:
            name = array.name
            require_writable(
                name, arguments.given[name], arguments.values[kernel.positions[array]], arguments.obstacles[name]
            )
        warn_of_lost_gradients(arguments.given)
        values = arguments.values
        present = [a for a in args if a is not None]
        if (
            key
            and device is devices.cpu()
            and len(args) == len(arguments.given)
            and all(map(operator.is_, values, present))
        ):
            self._known[key] = kernel, device._shortcut(kernel, args), [*map(type, args)]
        for array in kernel.written:
            library_of(given := arguments.given[array.name]).changed(given)
        if exact or any(library_of(each).wants_repeatable_sums() for each in args):
            from fetchadd._kernel.exact import launch_exactly

            if launch_exactly(device, kernel, grid, values, exact):
                return
        _run(device, kernel, grid, values)

    def compile(
        self, *example_args: Any, target: Target | str | None = None, group_size: Size | None = None
    ) -> Compiled:
        """Compiles for arguments of these types, with one instruction or loop for each atomic. Needs no device.

        `target` defaults to this machine's processor.
        """
        rules = devices.cpu().target if target is None else _targets.target(target)
        kernel = self._specialize(self._bind(example_args, "(compile takes no size)"), rules)
        group = None if group_size is None else as_group(group_size, rules._group_limit)
        size = group or (*(1,) * (kernel.rank - 1), USUAL_GROUP)
        return compile_for(kernel, kernel.arrange(Grid(size, group)))

    def explain(
        self, size: Size, *args: Any, group_size: Size | None = None, target: Target | str | None = None
    ) -> str:
        """Says what a launch would make of each atomic, and why nothing faster was chosen. Runs nothing."""
        from fetchadd._kernel.explain import explain

        arguments = self._bind(args)
        rules = choose_device(arguments.arrays, None).target if target is None else _targets.target(target)
        kernel = self._specialize(arguments, rules)
        return explain(kernel, kernel.arrange(as_grid(size, group_size, rules._group_limit)), arguments.values)

    def check(self, size: Size, *args: Any, group_size: Size | None = None, seed: int = 0) -> list[Finding]:
        """Runs on copies of the arguments, in the interpreter, and returns the races and other faults that it finds."""
        from fetchadd._kernel.check import check

        arguments = self._bind(args)
        kernel = self._specialize(arguments, INTERPRETER)
        return check(kernel, as_grid(size, group_size, INTERPRETER._group_limit), arguments.values, seed)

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


def _run(device: Device, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
    grid = kernel.arrange(grid)
    if grid.total:
        device._launch(kernel, grid, values)


@overload
def kernel(function: Callable[..., None], /) -> Kernel: ...


@overload
def kernel(
    *, bounds_check: bool = True, native_floats: bool = True, privatize: bool = True
) -> Callable[[Callable[..., None]], Kernel]: ...


def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    bounds_check: bool = True,
    native_floats: bool = True,
    privatize: bool = True,
) -> Kernel | Callable[[Callable[..., None]], Kernel]:
    """Makes a function a kernel, which is compiled at its first launch for the types of its arguments.

    `bounds_check=False` drops index checks: an index out of range then corrupts memory.
    `native_floats=False` replaces hardware float atomics with retry loops.
    `privatize=False` performs every atomic as written, with no updates combined.
    """
    options = Options(bool(bounds_check), bool(native_floats), bool(privatize))
    return (lambda function: Kernel(function, options)) if function is None else Kernel(function, options)
