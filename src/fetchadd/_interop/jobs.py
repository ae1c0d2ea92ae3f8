"""A launch as a function from arrays to new arrays, which is how PyTorch and JAX see one."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from fetchadd._arrays.adapters import as_pairs, is_complex_array
from fetchadd._arrays.overlap import overlap
from fetchadd._backends import devices
from fetchadd._ir.rewrite import find
from fetchadd._ir.statements import Load
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.kernel import Kernel
from fetchadd._kernel.structures import Unpacked

Layout = tuple[Any, ...]  # its kind, then a constant's value, or a structure's class and its parts by name
_OPTIONS = ("group_size", "device", "exact")


def take_apart(
    args: Sequence[Any], keywords: dict[str, Any], is_array: Callable[[Any], bool], traces_numbers: bool
) -> tuple[Layout, list[Any], list[Any]]:
    """The layout, arrays and numbers of a call, in code that PyTorch can trace."""
    arrays, numbers = [], []

    def layout(value: Any) -> Layout:
        if is_array(value):
            arrays.append(value)
            return ("array",)
        if traces_numbers and isinstance(value, (int, float)) and not isinstance(value, (bool, np.generic)):
            numbers.append(value)
            return ("number",)
        if isinstance(value, tuple) and hasattr(type(value), "_fields"):
            names = [*type(value)._fields]  # type: ignore[attr-defined]
        elif is_dataclass(value) and not isinstance(value, type):
            names = [each.name for each in fields(value)]
            own = getattr(value, "__dict__", {})
            names += [name for name in own if name not in names and hasattr(type(value), name)]
        else:
            return ("constant", value)
        return ("structure", type(value), tuple([(name, layout(getattr(value, name))) for name in names]))

    by_position = tuple([layout(each) for each in args])
    by_name = tuple([(name, ("constant", e) if name in _OPTIONS else layout(e)) for name, e in keywords.items()])
    return (by_position, by_name), arrays, numbers


def ghost(shape: Sequence[int], dtype: Any) -> Any:
    """An array with no memory to speak of."""
    return np.ndarray(tuple(shape), dtype, bytearray(16), strides=(0,) * len(shape))


class _Place:
    def __init__(self, at: int) -> None:
        self.at = at


class Job:
    def __init__(self, kernel: Kernel, layout: Layout) -> None:
        self.kernel, (self.by_position, by_name) = kernel, layout
        self.options = {name: each[1] for name, each in by_name if name in _OPTIONS}
        self.by_name = [(name, each) for name, each in by_name if name not in _OPTIONS]

    def keep_constants(self) -> None:
        """For a job that runs later, when its caller may have changed a NumPy array or a list."""
        self.by_position = tuple(map(_copied, self.by_position))
        self.by_name = [(name, _copied(each)) for name, each in self.by_name]

    def _arguments(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any, ...]:
        sources = {"array": iter(arrays), "number": iter(numbers)}
        args = tuple([_built(each, sources) for each in self.by_position])
        return self.kernel._complete(args, {name: _built(each, sources) for name, each in self.by_name})

    def written(self, rank: int, ghosts: Sequence[Any], numbers: Sequence[Any]) -> list[int]:
        """The places of the arrays that the kernel writes, in the order of its parameters."""
        flat, arguments = self.kernel._flattened(self._arguments(ghosts, numbers))
        versions = flat._versions(arguments, devices.cpu().target, rank)
        names, found = self._names(len(ghosts), len(numbers)), []
        loaded = {each.place.array.name for each in find(versions.program.body, Load)}
        self.unread = {at for at, name in enumerate(names) if name not in loaded}
        self.unchanged = versions.translation.constants.unchanged
        for name in (array.name for array in versions.arrays if array in versions.written):
            if name not in names:
                raise TypeError(f"the kernel writes '{name}', which must be an array of this framework")
            found.append(names.index(name))
        return found

    def _names(self, arrays: int, numbers: int) -> list[str]:
        """Of the arrays, as a launch calls them."""
        args = self._arguments([*map(_Place, range(arrays))], [0] * numbers)
        leaves = Unpacked(*self.kernel._named(args, "after the size")).leaves
        names = {each.at: name for name, each in leaves.items() if isinstance(each, _Place)}
        return [names[at] for at in range(arrays)]

    def forward(self, size: Any, arrays: Sequence[Any], numbers: Sequence[Any]) -> None:
        self.kernel.launch(size, *self._arguments(arrays, numbers), **self.options)

    def backward(
        self,
        size: Any,
        arrays: Sequence[Any],
        numbers: Sequence[Any],
        gradients: dict[int, Any],
        written: Sequence[int],
        used: Sequence[int],
        copy: Callable[[Any], Any],
    ) -> None:
        """An array that is written may also be another argument, since the forward launch had a copy of it.

        Those that are not `used` stay out of it if they can, since their zeros could meet an infinite derivative.
        """
        names, arrays = self._names(len(arrays), len(numbers)), list(arrays)
        views = [
            as_array(name, as_pairs(name, e) if is_complex_array(e) else e)[0]
            for name, e in zip(names, arrays, strict=True)
        ]
        for at in written:
            if any(overlap(views[at], each) for other, each in enumerate(views) if other != at):
                arrays[at] = copy(arrays[at])
        options = {name: each for name, each in self.options.items() if name != "group_size"}
        named = {names[at]: each for at, each in gradients.items() if at not in {*written} & self.unread - {*used}}
        self.kernel.backward(size, *self._arguments(arrays, numbers), gradients=named, **options)


def _copied(layout: Layout) -> Layout:
    if layout[0] == "structure":
        return (*layout[:2], tuple((name, _copied(each)) for name, each in layout[2]))
    return ("constant", deepcopy(layout[1])) if isinstance(layout[-1], np.ndarray | list) else layout


def _built(layout: Layout, sources: dict[str, Iterator[Any]]) -> Any:
    if layout[0] != "structure":
        return layout[1] if layout[0] == "constant" else next(sources[layout[0]])
    kind, parts = layout[1], {name: _built(each, sources) for name, each in layout[2]}
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    value = object.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(value, name, part)
    return value
