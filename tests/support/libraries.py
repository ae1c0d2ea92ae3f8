"""Array libraries behind one interface, so that a test is written once for the stand-ins and for a real card."""

import importlib.util
from contextlib import contextmanager

import numpy as np
import pytest

import fetchadd as fa
from tests.standins.arrays import install_cupy
from tests.support import devices, tools

REAL = ["torch", "cupy", "jax", "numba"]
NAMES = [*(f"{kind}-stand-in" for kind in devices.STAND_INS), "torch-cpu", "jax-cpu", *REAL]


class Library:
    """`put` and `get` move an array. `rows` is enough of them for every strategy."""

    rows = 3_000_000

    def get(self, array):
        return array.get()

    def overwrite(self, array, at, value):
        array[at] = value


class StandIn(Library):
    rows = 2400

    def __init__(self, monkeypatch, driver, kind):
        self.driver, self.device = driver, fa.device(kind)
        devices.make_eager(monkeypatch, self.device)
        self.cupy = install_cupy(monkeypatch, driver)
        self.put = self.cupy.array

    def overwrite(self, array, at, value):
        array.get()[at] = value

    @contextmanager
    def new_stream(self):
        self.cupy.stream = self.driver.new_stream()
        yield
        self.cupy.stream = 0

    @contextmanager
    def capture(self):
        with self.new_stream(), self.driver.capture(self.cupy.stream) as replay:
            yield replay
        self.driver.finish()


class Torch(Library):
    def __init__(self, torch, place):
        self.torch, self.place = torch, place
        self.device = fa.device(place if place == "cpu" or not torch.version.hip else "hip")

    def put(self, array):
        return self.torch.tensor(np.asarray(array), device=self.place)

    def get(self, array):
        return array.detach().cpu().numpy()

    @contextmanager
    def new_stream(self):
        (stream := self.torch.cuda.Stream()).wait_stream(self.torch.cuda.current_stream())
        with self.torch.cuda.stream(stream):
            yield

    @contextmanager
    def capture(self):
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            yield graph.replay


class CuPy(Library):
    def __init__(self, cupy):
        self.cupy, self.put, self.device = cupy, cupy.array, fa.device("hip" if cupy.cuda.runtime.is_hip else "cuda")

    @contextmanager
    def new_stream(self):
        self.device.synchronize()
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            yield stream

    @contextmanager
    def capture(self):
        with self.new_stream() as stream:
            stream.begin_capture()
            try:
                yield lambda: graph.launch()
            finally:
                graph = stream.end_capture()


class Jax(Library):
    def __init__(self, jax, platform):
        self.jax, self.place = jax, jax.devices(platform)[0]

    def put(self, array):
        return self.jax.device_put(np.asarray(array), self.place)

    def get(self, array):
        assert array.devices() == {self.place}
        return np.asarray(array)


class Numba(Library):
    def __init__(self, cuda):
        self.cuda, self.stream, self.device = cuda, 0, fa.device("cuda")

    def put(self, array):
        return self.cuda.to_device(np.asarray(array), self.stream)

    def get(self, array):
        return array.copy_to_host()

    @contextmanager
    def new_stream(self):
        self.stream = self.cuda.stream()
        yield
        self.stream = 0


def _real(name):
    if not {*devices.HARDWARE} & {*map(str, fa.devices())} or not importlib.util.find_spec(name):
        pytest.skip(f"this needs a GPU and {name}")
    return importlib.import_module(name)


@contextmanager
def opened(monkeypatch, name):
    kind, _, where = name.partition("-")
    if where == "stand-in":
        with devices.standing_in(kind) as driver:
            yield StandIn(monkeypatch, driver, kind)
        return
    module = tools.module(kind) if where else _real(kind)
    if kind == "jax":
        with module.enable_x64(True):
            yield Jax(module, where or "gpu")
    elif kind == "torch":
        yield Torch(module, where or "cuda")
    else:
        yield CuPy(module) if kind == "cupy" else Numba(importlib.import_module("numba.cuda"))


def only(*names):
    return pytest.mark.parametrize("library", names, indirect=True)


with_graphs = only(*NAMES[:2], "torch", "cupy")
with_streams = only(*NAMES[:2], "torch", "cupy", "numba")
