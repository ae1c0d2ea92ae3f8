"""A fault names its kernel and that launch's shapes by a number."""

import itertools
import struct
from collections import deque
from weakref import WeakValueDictionary

from fetchadd._backends.specialization import Specialization
from fetchadd._ir.expressions import Array
from fetchadd._model.grid import Shape

_numbers = itertools.count()
_known: WeakValueDictionary[int, "Ticket"] = WeakValueDictionary()
_recent: deque["Ticket"] = deque(maxlen=1 << 16)  # drivers queue far fewer launches than this
captured: set["Ticket"] = set()  # a graph may be replayed at any time


class Ticket:
    def __init__(self, kernel: Specialization, shapes: dict[Array, Shape]) -> None:
        self.kernel, self.shapes, self.number = kernel, shapes, next(_numbers) % (1 << 31)
        _known[self.number] = self
        _recent.append(self)

    def __int__(self) -> int:
        return self.number


def ticket_of(record: bytes) -> Ticket | None:
    return _known.get(struct.unpack("iiq", record)[1])


def error_of(record: bytes) -> Exception:
    guard, _, value = struct.unpack("iiq", record)
    if ticket := ticket_of(record):
        return ticket.kernel.fault(guard - 1, value, ticket.shapes)
    return IndexError(f"a check of the value {value} failed in a launch long ago")
