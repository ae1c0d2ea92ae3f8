"""Arrays in a stand-in's memory, with the surfaces of the libraries that would own them."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from tests.standins.driver import SHIFT


class Resident:
    """`host` shows the bytes as they are now, without waiting for any queued work."""

    def __init__(self, driver, array, card=0, fine=False):
        array = np.asarray(array)
        data = bytearray(array.tobytes() + bytes(-array.nbytes % 4))
        self.driver, self.card, self.memory = driver, card, driver.memories[card]
        self.address = self.memory.add(data)
        self.memory.fine |= {self.address >> SHIFT} if fine else set()
        self.host = np.ndarray(array.shape, array.dtype, data)

    def __del__(self):
        """Libraries free in the order of their stream, which here is after all that is queued."""
        blocks, number = self.memory.blocks, self.address >> SHIFT
        self.driver.dropped.append(lambda: blocks.pop(number))

    def get(self):
        self.driver.finish()
        return self.host


class Exported(Resident):
    """Has only DLPack. NumPy writes the capsule, which is then pointed at the device."""

    def __dlpack_device__(self):
        return 10 if self.driver.END else 2, self.card

    def __dlpack__(self, *, stream, max_version=None):
        assert stream == (0 if self.driver.END else 1), "this is not the default stream"
        capsule = self.host.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_uint64.from_address(pointer(capsule, b"dltensor")).value = self.address
        return capsule


class Interfaced(Resident):
    """Has only `__cuda_array_interface__`, as Numba's device arrays do."""

    def __init__(self, driver, array, card=0, **entries):
        super().__init__(driver, array, card)
        layout = {"shape": self.host.shape, "typestr": self.host.dtype.str, "data": (self.address, False)}
        self.__cuda_array_interface__ = layout | {"version": 3} | entries


def install_cupy(monkeypatch, driver):
    """As much of CuPy as fetchadd uses. `stream` is the current one."""

    class Card(nullcontext):
        def __enter__(self):
            cupy.card = self.id

    class ndarray(Resident):
        __module__ = "cupy"

        def __init__(self, array, card=0, fine=False):
            super().__init__(driver, array, card, fine)
            self.shape, self.strides, self.dtype = self.host.shape, self.host.strides, self.host.dtype
            self.data, self.device = SimpleNamespace(ptr=self.address), Card()
            self.device.id = card

        def __len__(self):
            return self.shape[0]

    cupy = SimpleNamespace(stream=0, card=0, ndarray=ndarray, array=ndarray)
    cupy.empty = lambda shape, dtype: ndarray(np.full(shape, 77).astype(dtype), cupy.card)
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(is_hip=bool(driver.END)),
        get_current_stream=lambda card: SimpleNamespace(ptr=cupy.stream),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy
