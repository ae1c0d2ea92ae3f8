"""How many threads a launch may use."""

import pytest

import fetchadd as fa
from fetchadd._plan import settings
from tests.support import tools


def test_setting_the_threads(monkeypatch):
    monkeypatch.setattr(settings.Threads, "chosen", 0)
    assert fa.get_num_threads() == 4
    fa.set_num_threads(3)
    assert fa.get_num_threads() == 3
    for bad, error in ((0, ValueError), (1025, ValueError), (2.0, TypeError)):
        with pytest.raises(error):
            fa.set_num_threads(bad)
    assert fa.get_num_threads() == 3


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        (
            "4:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1024),
    ],
)
def test_a_quota(tmp_path, group, files, cores):
    for name, text in {"proc/self/cgroup": group, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert settings.quota(tmp_path) == cores


def test_the_default_respects_the_quota_and_dask(monkeypatch):
    dask = tools.module("dask")
    monkeypatch.delenv("FETCHADD_NUM_THREADS")
    monkeypatch.setattr(settings, "processors", lambda: set(range(64)))
    monkeypatch.setattr(settings, "quota", lambda: 6)
    assert fa.get_num_threads() == 6
    assert dask.delayed(fa.get_num_threads)().compute(scheduler="threads") == 1
