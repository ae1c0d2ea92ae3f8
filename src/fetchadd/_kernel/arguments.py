"""Brings what users pass into the few forms that kernels take."""

import operator
from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Any

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.frames import has_mask, without_nulls
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign, is_contiguous
from fetchadd._backends import devices
from fetchadd._backends.device import Device
from fetchadd._frontend.interface import ArgumentType, ArrayType, ScalarType
from fetchadd._model import dtypes
from fetchadd._plan.symbols import value_of
from fetchadd._plan.tracing import as_integer, formula, host_array, is_tracing, once, pinned, step

Where = Device | str | None
_NUMBERS = (np.generic, int, float)


def _complex_error(name: str) -> TypeError:
    return TypeError(f"'{name}' is complex, as only complex64 or complex128 weights, terms and totals of sums can be")


def dtype_of(name: str, value: AnyArray | np.generic) -> dtypes.DType:
    if dtype := dtypes.find_dtype(value.dtype):
        return dtype
    if value.dtype.kind == "c":
        raise _complex_error(name)
    raise TypeError(f"'{name}' has the type {value.dtype}, which is not supported; use one of {dtypes.NAMES}")


def as_array(name: str, value: Foreign) -> tuple[AnyArray, str]:
    """Gives `value` as an aligned array in native byte order, and why a kernel cannot write to it, if it cannot."""
    obstacle, array = "", value
    if isinstance(value, _NUMBERS):
        obstacle, array = f"is a {value.__class__.__name__}, not an array", host_array(np.asarray, value)
    elif value.__class__ is not np.ndarray and value.__class__ is not DeviceArray:
        adapter = adapter_of(value)
        if is_tracing() and not adapter.is_traceable:
            return step(as_array, name, value)
        if has_mask(value):
            raise TypeError(f"'{name}' is a masked array, whose mask would be ignored; use .filled() or .compressed()")
        if isinstance(value, list | tuple | range):
            obstacle = f"is a {type(value).__name__}, not an array"
        if package := adapter.waiting_on(value):
            raise TypeError(
                f"'{name}' is a lazy or traced array of {package}, which has no memory that a kernel could use"
            )
        if hasattr(value.__class__, "dtype") and adapter.is_complex(value):
            raise _complex_error(name)
        plain = without_nulls(name, value) if adapter.holds_columns(value) else value
        try:
            array = adapter.view(plain)
        except (TypeError, ValueError, RuntimeError, OverflowError, BufferError) as error:
            raise TypeError(f"'{name}' cannot be used as an array: {error}") from None
    size = dtype_of(name, array).size
    if isinstance(array, DeviceArray):
        if not array.dtype.isnative or reduce(operator.or_, array.strides, array.address) % size:
            raise ValueError(f"'{name}' is misaligned or byte-swapped on {array.queue.device}; pass a clean copy")
        return array, "" if array.writable else "is read-only"
    if not array.flags.writeable:
        obstacle = "is read-only"
    if not array.dtype.isnative or not array.flags.aligned:
        obstacle = "is not aligned in memory" if array.dtype.isnative else "is not in this machine's byte order"
        array = array.astype(array.dtype.newbyteorder("="))
    return array, obstacle


def require_writable(name: str, value: object, array: AnyArray, obstacle: str) -> None:
    """Refuses an argument that a kernel cannot write. `array` and `obstacle` are what `as_array` gave for `value`."""
    listed = obstacle.endswith("not an array")
    if not listed and obstacle in ("", "is read-only") and not adapter_of(value).owns(value, array):
        listed, obstacle = True, f"is a {value.__class__.__name__} that shows only a copy of its values"
    if obstacle:
        raise (TypeError if listed else ValueError)(
            f"'{name}' {obstacle}, so it cannot be written to; pass a writable copy, such as np.array({name}, ...)"
        )


def refuse_gradient(name: str, value: object, instead: str = "") -> None:
    """Refuses an argument whose gradient the call would lose. `instead` names what keeps it."""
    if adapter_of(value).needs_gradient(value):
        advice = f"use {instead}, or " if instead else ""
        raise ValueError(f"'{name}' needs a gradient, which this call would lose; {advice}pass {name}.detach()")


def as_scalar(name: str, value: np.generic | float) -> tuple[np.generic | float, ScalarType]:
    if isinstance(value, np.generic):
        return value, ScalarType(dtype_of(name, value), False)
    if isinstance(value, bool):
        return value, ScalarType(dtypes.BOOL, True)
    if isinstance(value, float):
        return value if value.__class__ is float else formula(float, value), ScalarType(dtypes.FLOAT64, True)
    if not -(1 << 63) <= value < 1 << 63:
        if not 0 < value < 1 << 64:
            raise ValueError(f"'{name}' does not fit in 64 bits")
        return formula(np.uint64, value), ScalarType(dtypes.UINT64, True)
    return as_integer(value), ScalarType(dtypes.INT64, True)


def choose_device(arrays: dict[str, AnyArray], wanted: Where) -> Device:
    """Finds where the arrays live. Those in the host's memory go anywhere that is `wanted`."""
    device = None if wanted is None else once(devices.device, pinned(wanted))
    first = f"device= is {device}"
    for name, array in arrays.items():
        if isinstance(array, DeviceArray):
            if device is None:
                device, first = array.queue.device, f"'{name}' is on {array.queue.device}"
            elif array.queue.device is not device:
                raise ValueError(f"{first}, but '{name}' is on {array.queue.device}; move them to one device")
    for name, array in arrays.items() if wanted is None and device else ():
        if not isinstance(array, DeviceArray):
            raise ValueError(
                f"{first}, but '{name}' is in the host's memory; move it, or pass device='{device}' to copy it"
            )
    return device or devices.cpu()


class Arguments:
    def __init__(self, names: Sequence[str], given: Sequence[Any]) -> None:
        self.given = dict(zip(names, given, strict=True))
        self.types: dict[str, ArgumentType] = {}
        self.obstacles: dict[str, str] = {}  # to writing
        self.arrays: dict[str, AnyArray] = {}  # without lists and the like, which go wherever the rest are
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.by_name: dict[str, Any] = {}  # each is an array, a number or None
        for name, value in self.given.items():
            if value is None:
                self.types[name] = None
            elif isinstance(value, _NUMBERS):
                value, self.types[name] = as_scalar(name, value)
            elif isinstance(value, (str, dict, set)) or callable(value_of(value)):
                takes = "arrays, numbers, None, plain functions, named tuples, dicts, dataclasses and plain objects"
                raise TypeError(f"'{name}' is a {value.__class__.__name__}; a kernel takes {takes}")
            else:
                listed = isinstance(value, (list, tuple, range))
                value, self.obstacles[name] = as_array(name, value)
                self.types[name] = ArrayType(dtype_of(name, value), value.ndim, is_contiguous(value))
                self.shapes[name] = value.shape
                if not listed:
                    self.arrays[name] = value
            self.by_name[name] = value
        self.all = tuple(self.by_name.values())
        self.values = tuple(each for each in self.all if each is not None)  # one for each parameter of the program

    def of_this_call(self) -> "Arguments":
        """Gives a copy that holds this call's own values in the place of any stand-ins."""
        real = copy(self)
        vars(real).update({name: value_of(each) for name, each in vars(self).items()})
        return real

    def prepare_to_write(self, names: Sequence[str]) -> None:
        """Refuses those that cannot be written, and tells the others' libraries that they will change."""
        for name in names:
            require_writable(name, self.given[name], self.by_name[name], self.obstacles[name])
        for name in names:
            adapter_of(self.given[name]).changed(self.given[name])
