"""Takes apart the arguments that a program has no one parameter for: structures, complex numbers and functions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from fetchadd._arrays.adapters import NUMPY, adapter_of, as_pairs, is_complex_array
from fetchadd._arrays.claims import hold
from fetchadd._arrays.overlap import overlap
from fetchadd._arrays.views import HostArray
from fetchadd._frontend.interface import PLAIN, Form, is_dispatcher, is_plain_class
from fetchadd._kernel.arguments import Arguments
from fetchadd._kernel.mentions import Mentions
from fetchadd._plan.symbols import value_of
from fetchadd._plan.tracing import attribute, host_array, observe, pinned

_PLAIN = {int, float, bool, type(None)}
_FUNCTIONS = (FunctionType, BuiltinFunctionType, np.ufunc, type, np.dtype, type(np.sum))
_DEEPEST = 16  # structures within structures
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__", "__cuda_array_interface__", "nnz")


def is_function(value: object) -> bool:
    return isinstance(value, _FUNCTIONS) or is_dispatcher(value) or value.__class__.__name__ == "DUFunc"


def is_plain_object(value: object) -> bool:
    """Tells whether a value is no more than its attributes, and no array."""
    kind = value.__class__
    if not is_plain_class(kind) or is_function(value) or adapter_of(value) is not NUMPY or issubclass(kind, Sequence):
        return False
    is_array = any(hasattr(kind, each) for each in _ARRAY_PROTOCOLS)
    return not (is_array or hasattr(value, "__array_interface__"))


def _attribute_names(value: object, wanted: frozenset[str]) -> tuple[str, ...]:
    slots = [name for name in wanted if isinstance(getattr(type(value), name, None), MemberDescriptorType)]
    return tuple(
        sorted({*wanted.intersection(getattr(value, "__dict__", ())), *filter(partial(hasattr, value), slots)})
    )


class Unpacked:
    def __init__(self, names: Sequence[str], args: Sequence[object], function: FunctionType | None = None) -> None:
        """Of plain objects, only the parts that the kernel's `function` could mention are taken."""
        self._mentions = Mentions(function, args)
        self._around: list[object] = []  # the dicts and plain objects that are being taken apart
        self.leaves: dict[str, Any] = {}
        self.stand_ins: list[tuple[HostArray, HostArray]] = []  # misaligned fields of records, and their copies
        self.forms = tuple((name, self._form(name, each, 0)) for name, each in zip(names, args, strict=True))
        for at, (field, copy) in reversed(list(enumerate(self.stand_ins))):
            others = [*self.leaves.values(), *(each for each, _ in self.stand_ins if each is not field)]
            if any(overlap(field, each) for each in others):  # copies would drift apart, so it can only be read
                self.leaves = {name: field if each is copy else each for name, each in self.leaves.items()}
                del self.stand_ins[at]

    @property
    def is_plain(self) -> bool:
        return all(form is PLAIN for _, form in self.forms)

    def _form(self, name: str, value: Any, depth: int) -> Form:
        if depth > _DEEPEST:
            raise ValueError(f"'{name}' is nested past the limit of {_DEEPEST} structures")
        form = PLAIN
        kind = value.__class__
        if kind in _PLAIN or (kind is np.ndarray and value.dtype.kind in "biuf"):
            pass
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return Form("structure", kind, self._parts(name, zip(kind._fields, value, strict=True), depth))
        elif is_dataclass(kind) and not isinstance(value, type) and not hasattr(value, "dtype"):
            names = [each.name for each in fields(kind)]
            own: tuple[str, ...] = observe(tuple, attribute(value, "__dict__")) if "__dict__" in dir(kind) else ()
            names += [key for key in own if hasattr(kind, key) and key not in names]  # these hide the class's
            return Form("structure", kind, self._parts(name, [(each, attribute(value, each)) for each in names], depth))
        elif isinstance(value, complex | np.complex64):
            return Form("complex", None, self._parts(name, (("real", value.real), ("imag", value.imag)), depth))
        elif isinstance(value, np.ndarray | np.void) and value.dtype.names and not hasattr(kind, "mask"):
            records = value if kind is np.ndarray else host_array(np.asarray, value)
            parts = [(each, self._aligned(records[each])) for each in records.dtype.names or ()]
            return Form("records", records.ndim, self._parts(name, parts, depth))
        elif is_function(value) or (depth and isinstance(value, str)):
            return Form("constant", pinned(value))
        elif issubclass(kind, dict) and not hasattr(kind, "__array__"):
            keys = observe(tuple, value)
            if not all(isinstance(key, str) for key in keys):
                raise TypeError(f"'{name}' is a dict, and a kernel takes only one whose keys are strings")
            return Form("structure", dict, self._loose_parts(name, value, [(e, value[e]) for e in keys], depth))
        elif is_plain_object(value):
            present = observe(_attribute_names, value, frozenset(self._mentions.with_class(kind)))
            attributes = [(each, attribute(value, each)) for each in present]
            return Form("structure", kind, self._loose_parts(name, value, attributes, depth))
        elif is_complex_array(value):
            form, value = Form("pairs"), as_pairs(name, value)
        self.leaves[name] = value
        return form

    def _parts(self, name: str, parts: Iterable[tuple[str, object]], depth: int) -> tuple[tuple[str, Form], ...]:
        return tuple((part, self._form(f"{name}.{part}", each, depth + 1)) for part, each in parts)

    def _loose_parts(
        self, name: str, owner: object, parts: Iterable[tuple[str, object]], depth: int
    ) -> tuple[tuple[str, Form], ...]:
        """As `_parts`, but one that no kernel can take is refused only if it is used."""
        if any(value_of(owner) is each for each in self._around):
            raise ValueError(f"'{name}' refers to an object that holds it")
        self._around.append(value_of(owner))
        forms = []
        for part, value in parts:
            known = set(self.leaves)
            try:
                form = self._form(f"{name}.{part}", value, depth + 1)
                for leaf in self.leaves.keys() - known:
                    Arguments([leaf], [self.leaves[leaf]])
            except (TypeError, ValueError) as error:
                form, self.leaves = Form("unusable", str(error)), {e: self.leaves[e] for e in self.leaves if e in known}
            forms.append((part, form))
        self._around.pop()
        return tuple(forms)

    def _aligned(self, field: HostArray) -> HostArray:
        if field.dtype.names or not field.flags.writeable or (field.flags.aligned and field.dtype.isnative):
            return field
        self.stand_ins.append((field, copy := field.astype(field.dtype.newbyteorder("="))))
        return copy

    @contextmanager
    def written_back(self) -> Iterator[None]:
        """Other threads' launches on the records wait meanwhile, or their updates would be written over."""
        fields = [field for field, _ in self.stand_ins]
        with hold(fields, range(len(fields))) if fields else nullcontext():
            for field, copy in self.stand_ins:
                copy[...] = field
            before = [copy.copy() for _, copy in self.stand_ins]
            try:
                yield
            finally:
                for (field, copy), old in zip(self.stand_ins, before, strict=True):
                    if copy.tobytes() != old.tobytes():
                        field[...] = copy
