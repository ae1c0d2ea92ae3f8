"""What users get from `@kernel`."""

import importlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload
from weakref import WeakValueDictionary

from fetchadd import _targets
from fetchadd._arrays.views import AnyArray, Foreign, Values
from fetchadd._backends import devices
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._checker.finding import Finding
from fetchadd._errors import CompileError
from fetchadd._ir.statements import Options
from fetchadd._kernel.arguments import Arguments, Where, choose_device
from fetchadd._kernel.compiled import Compiled, compile_for
from fetchadd._kernel.launcher import Exactness, Launcher, Size, with_hidden
from fetchadd._model.grid import USUAL_GROUP, Grid, as_grid, as_group
from fetchadd._passes.positions import rank_of
from fetchadd._plan.cache import Plans
from fetchadd._plan.tracing import pinned
from fetchadd._targets.interpreter import INTERPRETER
from fetchadd._targets.rules import Target

BY_TOKEN: "WeakValueDictionary[str, Kernel]" = WeakValueDictionary()  # for traced graphs, which can hold only text


class Kernel(Launcher):
    """A function that `@fetchadd.kernel` has made launchable."""

    __module__ = "fetchadd"
    launch = Launcher.launch  # so that the reference lists it

    def __init__(self, function: Callable[..., None], options: Options = Options()) -> None:  # noqa: B008
        super().__init__(function, options)
        self._other_plans: dict[Callable[..., object], Plans] = {}
        self._token = os.urandom(8).hex()
        BY_TOKEN[self._token] = self

    def __repr__(self) -> str:
        return f"<fetchadd kernel {self._function.__qualname__}>"

    def __reduce__(self) -> Any:
        from fetchadd._kernel.pickling import reduce_decorated

        return reduce_decorated(self, self._function, (self._options,), self._source)

    def __get__(self, instance: object, owner: type | None = None) -> "Kernel | BoundKernel":
        return self if instance is None else BoundKernel(self, instance)

    def __call__(self, *args: object, **keywords: object) -> None:
        raise TypeError(f"a kernel is launched, not called: write {self._function.__name__}.launch(size, ...)")

    def _launch_exactly(
        self, device: Device, kernel: Specialization, grid: Grid, values: Values, how: Exactness
    ) -> bool:
        from fetchadd._kernel.exact import launch_exactly

        return launch_exactly(device, kernel, grid, values, how)

    def _record(self, size: Size, args: tuple[Foreign, ...], device: Device, exact: bool, written: list[str]) -> None:
        """Tells autograd of a launch that is about to run."""
        from fetchadd._kernel.backward import BackwardPass

        recording, arguments = importlib.import_module("fetchadd._interop.torch.recording"), self._bind(args)
        recording.record(arguments, written, partial(BackwardPass.of, self, size, arguments, device, exact))

    @staticmethod
    def _pointers_rise(pointers: AnyArray) -> bool:
        from fetchadd._kernel.pointers import rises

        return rises(pointers)

    def backward(
        self,
        size: Size,
        *args: object,
        gradients: Mapping[str, object],
        device: Device | str | None = None,
        exact: bool = False,
        **keywords: object,
    ) -> None:
        """The reverse mode of a launch. The arguments are as they were before it, and are left unchanged.

        `gradients` has arrays by the names of float arguments. That of an array which the kernel writes holds the
        incoming gradient, and is left with the gradient of the array's earlier values. To the others, theirs is added.
        With `exact`, the result is the same on every run.
        """
        given = size, device, exact, tuple(gradients), *gradients.values(), *args, *keywords.values()
        self._plans_of(Kernel._backward).run(given, tuple(keywords))

    def _plans_of(self, function: Callable[..., object]) -> Plans:
        """Gives the plans of a function that takes this kernel first. They live as long as the kernel does."""
        return self._other_plans.get(function) or self._other_plans.setdefault(function, Plans(partial(function, self)))

    def _backward(
        self, size: Size, where: Where, exact: bool, names: tuple[str, ...], /, *rest: object, **keywords: object
    ) -> None:
        """What a backward pass's plan is traced from. `rest` has a gradient for each name, and then the arguments."""
        from fetchadd._kernel.backward import backward

        gradients, args = dict(zip(pinned(names), rest, strict=False)), rest[len(names) :]
        flat, arguments = self._flattened(args, keywords)
        backward(flat, size, arguments, gradients, where, bool(exact))

    def compile(
        self,
        *example_args: object,
        target: Target | str | None = None,
        group_size: Size | None = None,
        size: Size | None = None,
    ) -> Compiled:
        """Compiles for arguments of these types, with one instruction or loop for each atomic. Needs no device.

        With `size`, it is the variant that such a launch on these arguments would run, strategies included.
        `target` defaults to this machine's processor.
        """
        rules = devices.cpu().target if target is None else _targets.target(target)
        flat, arguments = self._flattened(example_args, {}, "(compile takes no size before them)")
        if size is not None and (grid := as_grid(size, group_size, rules._group_limit)).total:
            kernel = flat._specialize(arguments, rules, grid)[0].kernel
            return compile_for(kernel, kernel.arrange(grid), with_hidden(kernel, arguments.values))
        group = None if group_size is None else as_group(group_size, rules._group_limit)
        errors = []
        for rank in (len(group),) if group else (1, 2, 3):  # as many axes as `global_ids` is unpacked into
            try:
                program = flat._versions(arguments, rules, rank).program
                break
            except CompileError as error:
                errors.append(error)
        else:
            raise errors[0]
        usual = group or (*(1,) * (rank_of(program) - 1), USUAL_GROUP)
        several = Grid(tuple(2 * each for each in usual), group)  # so that what work-items could share counts as shared
        kernel = flat._versions(arguments, rules, len(usual)).for_types(several, arguments.all)
        return compile_for(kernel, kernel.arrange(Grid(usual, group)))

    def explain(
        self,
        size: Size,
        *args: object,
        group_size: Size | None = None,
        target: Target | str | None = None,
        **keywords: object,
    ) -> str:
        """Says how a launch would run, what it would make of each atomic, and what could be faster. Changes nothing."""
        from fetchadd._kernel.explain import explain

        if "exact" in keywords and "exact" not in self._names:
            raise TypeError(
                "an exact launch takes several steps; fa.explain(kernel.launch, ..., exact=True) lists them"
            )
        flat, arguments = self._flattened(args, keywords)
        rules = choose_device(arguments.arrays, None).target if target is None else _targets.target(target)
        grid = as_grid(size, group_size, rules._group_limit)
        version = flat._specialize(arguments, rules, grid)[0]
        kernel = version.kernel
        return explain(kernel, kernel.arrange(grid), with_hidden(kernel, arguments.values), version.decision.notes)

    def check(
        self, size: Size, *args: object, group_size: Size | None = None, seed: int = 0, **keywords: object
    ) -> list[Finding]:
        """Runs on copies of the arguments, in the interpreter, and returns the races and other faults that it finds.

        It judges what a launch would run, and also runs a kernel that a launch would refuse for a race.
        """
        from fetchadd._kernel.check import check

        flat, arguments = self._flattened(args, keywords)
        grid = as_grid(size, group_size, INTERPRETER._group_limit)
        version = flat._versions(arguments, INTERPRETER, len(grid.size)).for_check(grid, arguments.all)
        return check(version.kernel, grid, with_hidden(version.kernel, arguments.values), seed, version.decision.flags)

    def _flattened(
        self, args: Values, keywords: Mapping[str, object], where: str = "after the size"
    ) -> tuple[Launcher, Arguments]:
        """Binds a call's arguments to this kernel, or to its copy that takes the parts of their structures."""
        args = self._complete(args, keywords) if keywords else args
        if not (found := self._unpack(args, where)):
            return self, self._bind(args, where)
        flat, unpacked = found
        return flat, flat._bind(tuple(unpacked.leaves.values()))


class BoundKernel:
    """A kernel that is a method, with the object that it takes first."""

    def __init__(self, kernel: Kernel, instance: object) -> None:
        self._kernel, self._instance = kernel, instance

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name not in ("launch", "backward", "explain", "check", "compile"):
            raise AttributeError(name)
        method = getattr(self._kernel, name)
        if name == "compile":
            return partial(method, self._instance)
        return lambda size, /, *args, **keywords: method(size, self._instance, *args, **keywords)

    def __call__(self, *args: object, **keywords: object) -> None:
        self._kernel()


@overload
def kernel(function: Callable[..., None], /) -> Kernel: ...


@overload
def kernel(
    *,
    bounds_check: bool = True,
    native_floats: bool = True,
    privatize: bool = True,
    fastmath: bool = False,
    race_check: bool = True,
) -> Callable[[Callable[..., None]], Kernel]: ...


def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    bounds_check: bool = True,
    native_floats: bool = True,
    privatize: bool = True,
    fastmath: bool = False,
    race_check: bool = True,
) -> Kernel | Callable[[Callable[..., None]], Kernel]:
    """Makes a function a kernel, which is compiled at its first launch for the types of its arguments.

    `bounds_check=False` drops index checks: an index out of range then corrupts memory.
    `native_floats=False` replaces hardware float atomics with retry loops.
    `privatize=False` performs every atomic as written, with no updates combined.
    `fastmath=True` lets float arithmetic be fused, reordered and done by reciprocals, except in an exact launch.
    `race_check=False` leaves plain accesses as written: an update of an element that work-items share may be lost.
    """
    options = Options(bool(bounds_check), bool(native_floats), bool(privatize), bool(fastmath), bool(race_check))
    return (lambda function: Kernel(function, options)) if function is None else Kernel(function, options)
