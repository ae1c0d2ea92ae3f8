"""What is particular to CUDA."""

import re

import pytest

import fetchadd as fa
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from fetchadd._runtime.gpu import cuda
from fetchadd._selftest.suite import Suite
from tests.support.devices import standing_in


@pytest.fixture
def driver():
    with standing_in("cuda") as driver:
        yield driver


def test_no_driver(driver, monkeypatch):  # in this order, or the stand-in would outlive the test
    monkeypatch.setattr(cuda, "load_library", lambda: cuda.ctypes.CDLL("libnothing.so"))
    assert "cuda:0" not in map(str, fa.devices())
    with pytest.raises(fa.DeviceError, match="no NVIDIA driver was found"):
        fa.device("cuda:0")


@pytest.mark.parametrize(
    ("capability", "release", "words"),
    [((7, 0), 13000, "too old: it is sm_70"), ((9, 0), 11080, "has CUDA 11.8, .* needs 12.1")],
)
def test_too_old(driver, capability, release, words):
    driver.capability, driver.release = capability, release
    with pytest.raises(fa.DeviceError, match=words):
        fa.device("cuda:0")
    assert "cuda:0" not in map(str, fa.devices())


@pytest.mark.parametrize(("capability", "target"), [((8, 7), "sm_86"), ((10, 3), "sm_100"), ((14, 0), "sm_120")])
def test_other_cards_get_the_nearest_architecture(driver, capability, target):
    driver.capability = capability
    assert fa.device("cuda:0").target.name == target and not driver.retained


@pytest.mark.parametrize(
    ("space", "pattern", "replacement"),
    [
        (
            "global",
            r"red\S+add.u32 (\S+), (\S+);",
            r"ld.global.u32 %r0, \1; add.u32 %r0, %r0, \2; st.global.u32 \1, %r0;",
        ),
        ("local", r"barrier.sync\s+0;", ""),
    ],
    ids=["an add that is not atomic", "no barriers"],
)
def test_the_stand_in_catches_a_planted_fault(driver, space, pattern, replacement):
    driver.tamper = lambda text: re.sub(pattern, replacement, text)
    assert any(each.problem for each in Suite(fa.device("cuda"), 96, 48).run(dtypes.UINT32, fa.Space(space), (Op.ADD,)))
