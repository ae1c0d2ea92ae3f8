import os
import tempfile

import pytest

from tests.support import devices

# More threads than this machine may have cores, so that the tests contend everywhere.
os.environ["FETCHADD_NUM_THREADS"] = "4"
os.environ.pop("FETCHADD_NATIVE_FLOATS", None)
_cache = tempfile.TemporaryDirectory()
os.environ["FETCHADD_CACHE_DIR"] = _cache.name


@pytest.fixture(params=devices.NAMES)
def device(request):
    """Each way of running a kernel."""
    with devices.opened(request.param) as opened:
        yield opened
