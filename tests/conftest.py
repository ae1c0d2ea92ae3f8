import gc
import os
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from unittest import mock

import pytest

from fetchadd._arrays import claims
from fetchadd._kernel import stored
from fetchadd._plan.cache import forget_plans
from tests.support import devices, libraries, tools

# More threads than this machine may have cores, so that the tests contend everywhere.
os.environ["FETCHADD_NUM_THREADS"] = "4"
os.environ.pop("FETCHADD_NATIVE_FLOATS", None)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the card is shared with PyTorch and CuPy
# The wheel's own .icd file names a folder that does not exist.
os.environ.setdefault("OCL_ICD_FILENAMES", f"{sys.prefix}/lib/libintelocl.so")
os.environ.setdefault("OCL_ICD_VENDORS", str(tools.CONDA / "etc/OpenCL/vendors"))
os.environ.setdefault("ROCM_PATH", str(tools.CONDA))
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["FETCHADD_CACHE_DIR"] = os.environ["POCL_CACHE_DIR"] = _cache.name


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="only the CPU and the interpreter, and an eighth of the cases"
    )
    parser.addoption("--cards", action="store_true", help="only what runs on a real GPU")


def _quick(items):
    seen = Counter()
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        if item.get_closest_marker("slow"):
            continue
        if given.get("device", "cpu") in ("cpu", "interpreter") and not {"gpu", "driver", "library"} & given.keys():
            seen[key := (item.function, given.get("device"))] += 1
            if seen[key] % 8 == 1:
                yield item


def pytest_collection_modifyitems(config, items):
    """Simulated and OpenCL devices take a second for each kernel, so they share out the cases of a `sampled` test."""
    seen, kept = Counter(), []
    for item in items:
        marker, given = item.get_closest_marker("sampled"), getattr(getattr(item, "callspec", None), "params", {})
        name = given.get("device") or given.get("gpu") or given.get("library")
        if (thinned := item.get_closest_marker("thinned")) and not tools.FULL:
            seen[item.function] += 1
            if seen[item.function] % thinned.args[0] != 1:
                continue
        if marker and name in devices.COSTLY and not tools.FULL:
            seen[item.function, name] += 1
            every = marker.kwargs.get(name.split("-")[0], marker.args[0])
            if (seen[item.function, name] + devices.COSTLY.index(name)) % every:
                continue
        if name in (*devices.HARDWARE, *libraries.REAL) or not config.getoption("cards"):
            kept.append(item)
    items[:] = _quick(kept) if config.getoption("quick") else kept
    # With PyTorch and JAX loaded, full collections would take longer than compiling does.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def no_outsiders():
    """Once Numba has compiled an atomic, no launch beside other threads has its arrays to itself."""
    yield
    claims.running.pop(claims.OUTSIDERS, None)


@pytest.fixture(autouse=True)
def patches_reach_translations(request):
    """The key of a stored translation covers the compiler's source, and not what a test has patched in it."""
    with (
        mock.patch.object(stored, "Entry", lambda *key: None)
        if "monkeypatch" in request.fixturenames
        else nullcontext()
    ):
        yield


@pytest.fixture(autouse=True, scope="session")
def patches_reach_plans():
    """No guard watches fetchadd's own constants and functions, so plans are traced again whenever one is patched."""
    with pytest.MonkeyPatch.context() as outer:
        for name in ("setattr", "undo"):
            method = getattr(pytest.MonkeyPatch, name)
            outer.setattr(pytest.MonkeyPatch, name, lambda *a, method=method, **k: (method(*a, **k), forget_plans())[0])
        yield


@pytest.fixture(params=devices.NAMES)
def device(request):
    """Each way of running a kernel."""
    with devices.opened(request.param) as opened:
        yield opened


@pytest.fixture(params=devices.GPUS)
def gpu(request):
    with devices.opened(request.param) as opened:
        yield opened


@pytest.fixture(params=libraries.NAMES)
def library(request, monkeypatch):
    with libraries.opened(monkeypatch, request.param) as opened:
        yield opened


@pytest.fixture(params=devices.STAND_INS)
def driver(request):
    """A stand-in for a driver library. Its `kind` starts the names of its devices."""
    with devices.standing_in(request.param) as driver:
        driver.kind = request.param
        yield driver
