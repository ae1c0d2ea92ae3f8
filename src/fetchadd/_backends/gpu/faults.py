"""A fault on a device names its kernel and that launch's shapes by a number."""

import itertools
import struct

from fetchadd._backends.specialization import Specialization
from fetchadd._model.grid import Shape

Site = tuple[Specialization, tuple[Shape, ...]]

_REMEMBERED = 1 << 16  # drivers queue far fewer launches than this
_counter = itertools.count()
_numbers: dict[Site, int] = {}
_sites: dict[int, Site] = {}
_captured: dict[int, Site] = {}  # kept for good, since a graph may be replayed at any time


def number_of(kernel: Specialization, shapes: tuple[Shape, ...], is_captured: bool) -> int:
    """Gives the number that a launch reports a fault with."""
    if (number := _numbers.get(site := (kernel, shapes))) is None:
        number = next(_counter) % (1 << 31)
        _sites[number], _numbers[site] = site, number
        if oldest := _sites.pop((number - _REMEMBERED) % (1 << 31), None):
            _numbers.pop(oldest, None)
    if is_captured:
        _captured[number] = site
    return number


def error_of(record: bytes) -> Exception:
    guard, number, value = struct.unpack("iiq", record)
    if site := _sites.get(number) or _captured.get(number):
        kernel, shapes = site
        return kernel.fault(guard - 1, value, dict(zip(kernel.positions, shapes, strict=True)))
    return IndexError(f"a check of the value {value} failed in a launch long ago")
