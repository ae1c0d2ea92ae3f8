"""A launch as a function from arrays to new arrays, which is how PyTorch and JAX see one. All of it can be traced."""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass

import numpy as np

from fetchadd._arrays.adapters import as_pairs, is_complex_array
from fetchadd._arrays.overlap import might_overlap, overlap
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._backends import devices
from fetchadd._ir.rewrite import find
from fetchadd._ir.statements import Load
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.kernel import Kernel
from fetchadd._kernel.launcher import Size
from fetchadd._kernel.structures import Unpacked, is_plain_object
from fetchadd._kernel.versions import Versions
from fetchadd._plan.tracing import once

Layout = tuple[Foreign, ...]  # its kind, then a constant's value, or a structure's class and its parts by name
_OPTIONS = ("group_size", "device", "exact")


def take_apart(
    args: Sequence[Foreign], keywords: dict[str, Foreign], is_array: Callable[[Foreign], bool], traces_numbers: bool
) -> tuple[Layout, list[Foreign], list[Foreign]]:
    """Splits a call into its layout, its arrays and its numbers, in code that PyTorch can trace."""
    arrays, numbers = [], []

    def layout(value: Foreign) -> Layout:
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


def with_own_constants(layout: Layout) -> Layout:
    """Copies the NumPy arrays and lists in it, for a launch that runs later, when the caller may have changed them."""
    by_position, by_name = layout
    return tuple(map(_copied, by_position)), tuple([(name, _copied(each)) for name, each in by_name])


@dataclass(frozen=True)
class Roles:
    """What a kernel does with the arrays of a job, by their places."""

    names: tuple[str, ...]  # as a launch calls them
    written: tuple[int, ...]  # in the order of the kernel's parameters
    unread: frozenset[int]
    unchanged: Callable[[], bool]  # whether all that the kernel reads from outside is as it was


class _Place:
    def __init__(self, at: int) -> None:
        self.at = at


class Job:
    key = ""  # by which an operator, which can take only text, finds it

    def __init__(self, kernel: Kernel, layout: Layout) -> None:
        self.kernel, self.layout = kernel, layout

    def _arguments(self, arrays: Sequence[Foreign], numbers: Sequence[Foreign]) -> tuple[Foreign, ...]:
        (by_position, by_name), sources = self.layout, {"array": iter(arrays), "number": iter(numbers)}
        args = tuple([_built(each, sources) for each in by_position])
        named = {name: _built(each, sources) for name, each in by_name if name not in _OPTIONS}
        return self.kernel._complete(args, named)

    def _options(self, names: Collection[str] = _OPTIONS) -> dict[str, Foreign]:
        return {name: each[1] for name, each in self.layout[1] if name in names}

    def roles(self, rank: int, placeholders: Sequence[HostArray], numbers: Sequence[Foreign]) -> Roles:
        flat, arguments = self.kernel._flattened(self._arguments(placeholders, numbers), {})
        versions = flat._choose_translation(arguments, devices.cpu().target, rank)
        return once(_roles, versions, self.kernel, self.layout, len(placeholders), len(numbers))

    def forward(self, size: Size, arrays: Sequence[Foreign], numbers: Sequence[Foreign]) -> None:
        self.kernel.launch(size, *self._arguments(arrays, numbers), **self._options())

    def backward(
        self,
        size: Size,
        arrays: Sequence[Foreign],
        numbers: Sequence[Foreign],
        gradients: dict[int, Foreign],
        roles: Roles,
        used: Collection[int],
        copy: Callable[[Foreign], Foreign],
    ) -> None:
        """An array that is written may also be another argument, since the forward launch had a copy of it.

        Those that are not `used` stay out of it if they can, since their zeros could meet an infinite derivative.
        """
        views = [
            as_array(name, as_pairs(name, each) if is_complex_array(each) else each)[0]
            for name, each in zip(roles.names, arrays, strict=True)
        ]
        arrays = list(arrays)
        for at in roles.written:
            others = views[:at] + views[at + 1 :]
            if might_overlap([views[at]], others) and any(overlap(views[at], each) for each in others):
                arrays[at] = copy(arrays[at])
        idle = {*roles.written} & roles.unread - {*used}
        named = {roles.names[at]: each for at, each in gradients.items() if at not in idle}
        options = self._options(("device", "exact"))
        self.kernel.backward(size, *self._arguments(arrays, numbers), gradients=named, **options)


def _roles(versions: Versions, kernel: Kernel, layout: Layout, arrays: int, numbers: int) -> Roles:
    args = Job(kernel, layout)._arguments([*map(_Place, range(arrays))], [0] * numbers)
    leaves = Unpacked(*kernel._named(args, "after the size"), kernel._function).leaves
    by_place = {each.at: name for name, each in leaves.items() if isinstance(each, _Place)}
    names = tuple(by_place[at] for at in range(arrays))
    written = [array.name for array in versions.arrays if array in versions.written]
    for name in written:
        if name not in names:
            raise TypeError(f"the kernel writes '{name}', which must be an array of this framework")
    loaded = {each.place.array.name for each in find(versions.program.body, Load)}
    unread = frozenset(at for at, name in enumerate(names) if name not in loaded)
    return Roles(names, tuple(map(names.index, written)), unread, versions.translation.constants.unchanged)


def _copied(layout: Layout) -> Layout:
    if layout[0] == "structure":
        return (*layout[:2], tuple((name, _copied(each)) for name, each in layout[2]))
    return ("constant", deepcopy(layout[1])) if isinstance(layout[-1], (np.ndarray, list)) else layout


def _built(layout: Layout, sources: dict[str, Iterator[Foreign]]) -> Foreign:
    if layout[0] == "constant" and (isinstance(layout[1], dict) or is_plain_object(layout[1])):
        kind = type(layout[1]).__name__  # whose arrays the framework would not see
        raise TypeError(f"a launch as an operator cannot take a {kind}; pass a dataclass or a named tuple")
    if layout[0] != "structure":
        return layout[1] if layout[0] == "constant" else next(sources[layout[0]])
    kind, parts = layout[1], {name: _built(each, sources) for name, each in layout[2]}
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    value = object.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(value, name, part)
    return value
