"""What CUDA and HIP share: HIP's module API is CUDA's driver API under other names."""

import atexit
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, ClassVar, Protocol

from fetchadd._backends.gpu.queue import OutOfMemory, Process, Queue
from fetchadd._errors import DeviceError
from fetchadd._plan.tracing import do, opaque


class Card(Protocol):
    """What a driver needs of its devices."""

    _faults: Any

    def _all_faults(self) -> Iterator[Exception]: ...


OUT_OF_MEMORY, NO_DEVICE, NOT_SUPPORTED = 2, 100, 801

Signatures = dict[str, tuple[str, tuple[Any, ...]]]


def shared_signatures(*symbols: str) -> Signatures:
    """Our name for each call that both drivers have, with the driver's own from `symbols`, and its parameters."""
    pointer = c_void_p
    parameters = {
        "init": (c_uint,),
        "count": (pointer,),
        "allocate": (pointer, c_size_t),
        "free": (c_uint64,),
        "allocate_host": (pointer, c_size_t, c_uint),
        "map_host": (pointer, pointer, c_uint),
        "upload": (c_uint64, pointer, c_size_t, pointer),
        "download": (pointer, c_uint64, c_size_t, pointer),
        "function": (pointer, pointer, c_char_p),
        "launch": (pointer, *(c_uint,) * 7, pointer, pointer, pointer),
        "wait": (pointer,),
        "wait_all": (),
        "recording": (pointer, pointer),
        "capture_mode": (pointer,),
        "set_words": (c_uint64, c_uint, c_size_t, pointer),
        "allocate_in_order": (pointer, c_size_t, pointer, pointer),
        "free_in_order": (c_uint64, pointer),
        "make_pool": (pointer, pointer),
        "set_pool": (pointer, c_int, pointer),
        "occupancy": (pointer, pointer, c_int, c_size_t),
    }
    return {name: (symbol, types) for (name, types), symbol in zip(parameters.items(), symbols, strict=True)}


class Driver(ABC):
    name: ClassVar[str]
    signatures: ClassVar[Signatures]
    parameters_end: ClassVar[int]
    most_threads: ClassVar[int] = Queue.most_threads

    def __init__(self, library: CDLL) -> None:
        self.functions: dict[str, Any] = {}
        for name, (symbol, types) in self.signatures.items():
            if name.endswith(("in_order", "pool")) and not hasattr(library, symbol):  # before CUDA 11.2
                self.functions[name] = lambda *_: NOT_SUPPORTED
                continue
            self.functions[name] = function = getattr(library, symbol)
            function.argtypes, function.restype = types, c_int
        self.process = Process(self.name.upper())
        self.devices: dict[int, Card] = {}
        self._opening = threading.Lock()
        status = self.functions["init"](0)
        if status != NO_DEVICE:
            self.check("init", status)
        self.count = 0 if status else self.fetch(c_int, "count")
        atexit.register(self.report_faults)

    @abstractmethod
    def describe(self, status: int) -> str: ...

    @abstractmethod
    def open(self, ordinal: int) -> Card: ...

    @abstractmethod
    def load(self, binary: bytes) -> int:
        """Returns the module."""

    def report_faults(self) -> None:
        """Prints the faults that no launch and no `synchronize` has raised."""
        for device in self.devices.values() if not self.process.forked else ():
            with suppress(DeviceError):
                for error in device._all_faults() if device._faults else ():
                    print(f"fetchadd: a launch on {device} failed, and nothing raised its error:", file=sys.stderr)
                    print(f"{type(error).__name__}: {error}", file=sys.stderr)

    def check(self, name: str, status: int) -> None:
        if status:
            error = OutOfMemory if status == OUT_OF_MEMORY else DeviceError
            raise error(f"{self.signatures[name][0]} failed: {self.describe(status)}")

    def call(self, name: str, *arguments: object) -> None:
        if status := opaque(self.functions[name], *arguments):
            do(self.check, name, status)

    def fetch(self, kind: type[c_int | c_uint64 | c_void_p], name: str, *arguments: object) -> int:
        """Makes a call whose first parameter receives the result, and returns that."""
        result = kind()
        self.call(name, byref(result), *arguments)
        return result.value or 0

    def device(self, ordinal: int) -> Card:
        self.process.check()
        if ordinal not in self.devices:
            if not 0 <= ordinal < self.count:
                raise DeviceError(f"there is no device '{self.name}:{ordinal}': the driver sees {self.count} GPUs")
            with self._opening:
                if ordinal not in self.devices:
                    self.devices[ordinal] = self.open(ordinal)
        return self.devices[ordinal]
