"""The disk cache never costs a result."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fetchadd._codegen.cache import cached
from tests.support.programs import run_script

SCRIPT = """
import sys
VALUE = float(sys.argv[1])

@fa.kernel
def write(a):
    a[0] = VALUE

write.launch(1, a := np.ones(1))
print(a[0])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FETCHADD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_hit_builds_nothing(folder):
    assert cached(lambda: b"one", 1) == cached(pytest.fail, 1) == b"one"
    assert cached(lambda: b"two", 1.0) == b"two"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss(folder, damage):
    cached(lambda: b"code", "key")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(lambda: b"again", "key") == cached(pytest.fail, "key") == b"again"


def test_an_unwritable_folder_is_a_miss(folder):
    folder.write_text("a file is in the way")
    assert [cached(lambda code=code: code, "key") for code in (b"one", b"two")] == [b"one", b"two"]


def test_processes_share_it(folder, tmp_path):
    values = ["0.0", "-0.0"] * 3
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda value: run_script(tmp_path, SCRIPT, value).strip(), values)) == values

    def machine_code():  # the other entries are pickled translations, under each script's own name
        return {entry: entry.stat().st_mtime_ns for entry in folder.iterdir() if entry.read_bytes()[32] != 0x80}

    before = machine_code()
    assert len(before) == 3  # the pool, and one kernel for each value
    assert run_script(tmp_path, SCRIPT, "-0.0") == "-0.0\n"
    assert before == machine_code()
