"""The devices that the shared tests run on."""

import atexit
import gc
import importlib
from contextlib import contextmanager
from dataclasses import replace

import pytest

import fetchadd as fa
from fetchadd._targets.rules import Hardware
from tests.support import tools

STAND_INS = ["cuda", "hip"]
OPENCL = {"intel": "Intel(R) OpenCL)", "pocl": "Portable Computing Language"}
HARDWARE = [f"{kind}:0" for kind in STAND_INS]
COSTLY = [*(f"{kind}-stand-in" for kind in STAND_INS), *OPENCL]
GPUS = [*COSTLY, *HARDWARE]
NAMES = ["cpu", "interpreter", *GPUS]


@contextmanager
def standing_in(kind):
    """Puts a stand-in in the place of a driver library, and checks afterwards that it was used properly."""
    runtime = importlib.import_module(f"fetchadd._backends.{kind}.driver")
    driver = getattr(importlib.import_module(f"tests.standins.{kind}"), kind.title())()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "load_library", lambda: driver.library)
        runtime.driver.forget()
        try:
            yield driver
        finally:
            if runtime.driver.made:
                atexit.unregister(runtime.driver().report_faults)
            runtime.driver.forget()
            if driver.problems:
                raise driver.problems[0]
    assert driver.undisturbed


def leaked(driver, device):
    """The allocations that are left, other than the two for faults."""
    gc.collect()
    driver.finish()
    return len(driver.memories[device._ordinal].blocks) - 2


def opencl(name):
    return next((each for each in fa.devices() if OPENCL[name] in each._description), None) or tools.missing(name)


@contextmanager
def opened(name):
    if name.endswith("stand-in"):
        with standing_in(kind := name.split("-")[0]):
            device = fa.device(f"{kind}:0")
            device.simulated = True
            yield device
    elif name in OPENCL:
        device = opencl(name)
        with pytest.MonkeyPatch.context() as patch:
            # Halves are converted in software, so they can be tested even where the driver has none.
            patch.setattr(device, "target", replace(device.target, _aspects=device.target._aspects | {"float16"}))
            yield device
    elif name in HARDWARE and name not in map(str, fa.devices()):
        pytest.skip(f"this needs the GPU {name}")
    else:
        yield fa.device(name)


def is_slow(device):
    return device.name == "interpreter" or hasattr(device, "simulated")


def make_eager(monkeypatch, device, is_cpu=False):
    """Has the device use its strategies on launches that are small enough to simulate."""
    monkeypatch.setattr(device, "target", replace(device.target, _hardware=Hardware(1, is_cpu, 1)))
