"""Kernels for other processes, which need the source as well as the function."""

import linecache
import pickle
import sys
from functools import lru_cache
from types import FunctionType
from typing import Any

from fetchadd._frontend.source import Text, snapshot
from fetchadd._kernel.kernel import Kernel


def reduce_kernel(kernel: Kernel) -> Any:
    """By name if another process can import it. Else by value, which takes cloudpickle; Dask brings that along."""
    function = kernel._function
    named = getattr(sys.modules.get(function.__module__), function.__qualname__, None) is kernel
    if named and (function.__module__ != "__main__" or "cloudpickle" not in sys.modules):
        return function.__qualname__
    try:
        import cloudpickle
    except ImportError:
        raise pickle.PicklingError(
            f"{kernel!r} is not at the top of a module; to pickle it, pip install cloudpickle"
        ) from None
    texts = {snapshot(each) for each in _reachable(function, set())} - {kernel._source}
    return _restore, (cloudpickle.dumps(function), kernel._options, (kernel._source, *texts))


def _reachable(function: FunctionType, found: set[FunctionType]) -> set[FunctionType]:
    """The functions that it may call, other than ours."""
    found.add(function)
    codes, values = [function.__code__], [cell.cell_contents for cell in function.__closure__ or ()]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, type(code))]
        values += map(function.__globals__.get, code.co_names)
    for each in values:
        if isinstance(each, FunctionType) and each not in found and not each.__module__.startswith("fetchadd"):
            _reachable(each, found)
    return found


@lru_cache(maxsize=64)  # a worker gets the same kernel with every task
def _restore(function: bytes, options: Any, texts: tuple[Text, ...]) -> Kernel:
    for text in texts:
        if text.lines and not linecache.getlines(text.file):
            linecache.cache[text.file] = 0, None, list(text.lines), text.file
    kernel = Kernel(pickle.loads(function), options)
    kernel._source = texts[0]
    return kernel
