"""The library as users call it: arrays that have no memory yet are handed to their own package's module."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from fetchadd._arrays.libraries import Deferred
from fetchadd._interop import complex_sums, xarray
from fetchadd._kernel.arguments import ComplexArray
from fetchadd._ops import counting, histograms, scatter, searching, suppression
from fetchadd._ops.graphs import messages
from fetchadd._ops.groups import aggregate as aggregation
from fetchadd._ops.groups import distinct

F = TypeVar("F", bound=Callable[..., Any])


def _by_name(function: Callable[..., object], args: tuple[object, ...], keywords: dict[str, object]) -> dict[str, Any]:
    given = inspect.signature(function).bind(*args, **keywords)
    given.apply_defaults()
    return given.arguments


def _public(function: F) -> F:
    name = function.__name__

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if (compiler := sys.modules.get("torch.compiler")) and compiler.is_compiling():
            reason = f"fetchadd.{name} cannot be traced; fetchadd.torch has the scatters and nms as operators"
            sys.modules["torch._dynamo"].graph_break(msg=reason)
            return compiler.disable(function)(*args, **keywords)
        if "xarray" in sys.modules and xarray.is_among((*args, *keywords.values())):
            args, keywords = (), xarray.lined_up(name, _by_name(function, args, keywords))
        try:
            return function(*args, **keywords)
        except (Deferred, ComplexArray) as error:
            obstacle = error
        given = _by_name(function, args, keywords)
        if complex_sums.are_asked_for(given):
            return complex_sums.by_parts(call, given, name.startswith("scatter"))
        if not isinstance(obstacle, Deferred):
            raise TypeError(str(obstacle))
        try:
            return importlib.import_module(f"fetchadd._interop.{obstacle.package}").defer(function, given)
        except (TypeError, ValueError) as error:
            error.args = (f"fetchadd.{name}: {error}",)
            raise

    call.__module__ = "fetchadd"
    return cast(F, call)


scatter_add = _public(scatter.scatter_add)
scatter_reduce = _public(scatter.scatter_reduce)
index_add = _public(scatter.index_add)
index_reduce = _public(scatter.index_reduce)
bincount = _public(counting.bincount)
histogram = _public(histograms.histogram)
histogram2d = _public(histograms.histogram2d)
histogramdd = _public(histograms.histogramdd)
argwhere = _public(searching.argwhere)
nonzero = _public(searching.nonzero)
propagate = _public(messages.propagate)
nms = _public(suppression.nms)
aggregate = _public(aggregation.aggregate)
factorize = _public(distinct.factorize)
unique = _public(distinct.unique)
