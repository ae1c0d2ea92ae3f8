"""Kernels for other processes, which need the source as well as the function."""

import io
import linecache
import marshal
import pickle
import sys
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from fetchadd._frontend.source import Text


def reduce_decorated(
    kernel: object, function: FunctionType, settings: tuple[object, ...], source: Text
) -> str | tuple[object, ...]:
    """By name if another process can import it. Else by value, which takes cloudpickle; Dask brings that along.

    Its class makes it again from the function and the `settings`.
    """
    named = getattr(sys.modules.get(function.__module__), function.__qualname__, None) is kernel
    if named and (function.__module__ != "__main__" or "cloudpickle" not in sys.modules):
        return function.__qualname__
    try:
        import cloudpickle
    except ImportError:
        raise pickle.PicklingError(
            f"{kernel!r} is not at the top of a module; to pickle it, pip install cloudpickle"
        ) from None
    sources: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> Any:
            if not isinstance(thing, CodeType):
                return super().reducer_override(thing)
            # cloudpickle would drop the name of the file, by which the source is found.
            sources[thing.co_filename] = linecache.getlines(thing.co_filename)
            return marshal.loads, (marshal.dumps(thing),)

    Pickler(stream := io.BytesIO()).dump(function)
    texts = tuple(Text(file, tuple(lines)) for file, lines in sources.items())
    return _restore, (type(kernel), stream.getvalue(), settings, source, texts)


@lru_cache(maxsize=64)  # a worker gets the same kernel with every task
def _restore(
    kind: type, function: bytes, settings: tuple[object, ...], source: Text, texts: tuple[Text, ...]
) -> object:
    for text in texts:
        if text.lines and not linecache.getlines(text.file):
            linecache.cache[text.file] = 0, None, list(text.lines), text.file
    kernel = kind(pickle.loads(function), *settings)
    kernel._source = source
    return kernel
