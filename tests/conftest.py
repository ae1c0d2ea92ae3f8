import os
import sys
import tempfile

import pytest

from tests.support import devices, tools

# More threads than this machine may have cores, so that the tests contend everywhere.
os.environ["FETCHADD_NUM_THREADS"] = "4"
os.environ.pop("FETCHADD_NATIVE_FLOATS", None)
# The wheel's own .icd file names a folder that does not exist.
os.environ.setdefault("OCL_ICD_FILENAMES", f"{sys.prefix}/lib/libintelocl.so")
os.environ.setdefault("OCL_ICD_VENDORS", str(tools.CONDA / "etc/OpenCL/vendors"))
os.environ.setdefault("ROCM_PATH", str(tools.CONDA))
_cache = tempfile.TemporaryDirectory()
os.environ["FETCHADD_CACHE_DIR"] = os.environ["POCL_CACHE_DIR"] = _cache.name


@pytest.fixture(params=devices.NAMES)
def device(request):
    """Each way of running a kernel."""
    with devices.opened(request.param) as opened:
        yield opened


@pytest.fixture(params=devices.GPUS)
def gpu(request):
    with devices.opened(request.param) as opened:
        yield opened


@pytest.fixture(params=devices.STAND_INS)
def driver(request):
    """A stand-in for a driver library. Its `kind` starts the names of its devices."""
    with devices.standing_in(request.param) as driver:
        driver.kind = request.param
        yield driver
