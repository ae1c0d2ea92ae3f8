"""arguments.ll reads CPython's and NumPy's objects directly. Here is the test that they are as it thinks, and the way
around it if they are not."""

import ctypes
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

HEADER = object.__basicsize__


def _fields(thing: object, form: str, offset: int = HEADER) -> tuple[Any, ...]:
    if offset + struct.calcsize(form) > type(thing).__basicsize__:
        return ()
    return struct.unpack(form, ctypes.string_at(id(thing) + offset, struct.calcsize(form)))


def is_as_expected() -> bool:
    """A pointer is followed only once all the fields around it have been found where they should be."""
    base = np.zeros((4, 6), np.int16)
    view = base[::2, ::2]
    found, dtype = _fields(view, "PiPPPPi"), view.dtype
    around = view.ctypes.data, 2, id(base), id(dtype), view.flags.num
    return (
        found[:2] + found[4:] == around
        and _fields(view, "P", HEADER - 8) == (id(np.ndarray),)
        and [struct.unpack("2q", ctypes.string_at(each, 16)) for each in found[2:4]] == [view.shape, view.strides]
        and _fields(dtype, "P4ciqq")[:2] == (id(np.int16), b"i")
        and _fields(dtype, "P4ciqq")[5::2] == (dtype.num, 2)
        and all(_fields(each, form) == (5,) for each, form in ((5.0, "d"), (np.float32(5), "f"), (np.int8(5), "b")))
        and (base.flags.num & 7, base.T.flags.num & 7) == (5, 2)  # owns its data, and C's and Fortran's order
    )


def as_words(values: tuple[Any, ...]) -> Iterator[int]:
    for each in values:
        if isinstance(each, np.ndarray):
            yield from (each.ctypes.data, *each.shape, *each.strides)
        elif each is not None:
            yield int.from_bytes(np.asarray(each).tobytes().ljust(8, b"\0"), "little", signed=True)
