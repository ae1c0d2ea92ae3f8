"""The library as users call it. Complex, lazy and labelled arrays are recognised here, and handed on."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

import numpy as np

from fetchadd._arrays.adapters import adapter_of, is_complex_array
from fetchadd._arrays.views import Foreign
from fetchadd._interop import complex_sums, xarray
from fetchadd._plan.cache import Plans, planned
from fetchadd._plan.tracing import observe, opaque

F = TypeVar("F", bound=Callable[..., object])
_NUMBERS = {int, float, bool}
_SEQUENCES = ("index", "group_idx", "a", "sample", "keys", "bins", "range")  # these may be sequences of arrays


def public(function: F) -> F:
    """Makes the call that users see of one of the library's functions."""
    name, signature = function.__name__, inspect.signature(function)

    def enter(*args: object, **keywords: object) -> Foreign:
        named = *zip(signature.parameters, args, strict=False), *keywords.items()
        if any(_needs_translation(*each) for each in named):
            return opaque(translate, args, keywords)
        return function(*args, **keywords)

    def translate(args: tuple[Foreign, ...], keywords: dict[str, Foreign]) -> Foreign:
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        given = bound.arguments
        if xarray.is_among([*given.values()]):
            given = xarray.lined_up(name, given)
        if complex_sums.are_asked_for(given):
            return complex_sums.by_parts(call, given, name.startswith("scatter"))
        if not (package := _lazy_package(given)):
            return direct(**given)
        try:
            return importlib.import_module(f"fetchadd._interop.{package}").defer(call, given)
        except (TypeError, ValueError) as error:
            error.args = (f"fetchadd.{name}: {error}",)
            raise

    @wraps(function)
    def call(*args: object, **keywords: object) -> Foreign:
        if (compiler := sys.modules.get("torch.compiler")) and compiler.is_compiling():
            from fetchadd._arrays.torch_internals import break_graph

            break_graph(f"fetchadd.{name} cannot be traced; fetchadd.torch has the scatters and nms as operators")
            return compiler.disable(call)(*args, **keywords)
        return run((*args, *keywords.values()), (*keywords,)) if keywords else run(args)

    run, direct = Plans(enter).run, planned(function)
    call.__module__ = "fetchadd"
    return cast(F, call)


def _needs_translation(name: str, value: object) -> bool:
    """Tells whether an argument is complex, lazy or labelled, or holds such an array."""
    if value is None or isinstance(value, int | float | str) or name == "func":
        return False
    if isinstance(value, np.ndarray) or adapter_of(value).is_traceable:
        return name in complex_sums.DECIDING and is_complex_array(value)
    return observe(_is_special, value, name in complex_sums.DECIDING)


def _is_special(value: Foreign, may_be_complex: bool) -> bool:
    if may_be_complex and is_complex_array(value):
        return True
    if type(value) in (list, tuple) and (len(value) > 64 or _NUMBERS.issuperset(map(type, value))):
        return False
    return xarray.is_among([value]) or any(map(_waiting_on, _parts(value)))


def _lazy_package(given: dict[str, Foreign]) -> str:
    """Names the package that has yet to compute some argument, if there is one."""
    for name, value in given.items():
        for each in _parts(value) if name in _SEQUENCES else [value]:
            if package := _waiting_on(each):
                return package
    return ""


def _waiting_on(value: object) -> str:
    return adapter_of(value).waiting_on(value)


def _parts(value: object) -> list[object]:
    """Looks two levels into short sequences."""
    return [each for part in xarray.spread(value) for each in xarray.spread(part)]
