"""Every operation, type, order, scope and space under contention, and proof that the suite can fail."""

from dataclasses import replace

import pytest

import fetchadd as fa
from fetchadd._backends import specialization
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.rewrite import rewrite
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, types_of
from fetchadd._passes.emulation import without_atomicity
from fetchadd._selftest.suite import Suite
from tests.support.devices import is_slow


def suite_for(device, dtype, native_floats=True):
    """Simulated retry loops take quadratic time, so there only 32-bit types get groups of several sub-groups."""
    if not is_slow(device):
        return replace(Suite.sized_for(device), native_floats=native_floats)
    group = device.target._lanes + 8 if dtype.bits == 32 else 8
    return Suite(device, 2 * group, group, native_floats)


def failures(suite, dtype, space, ops=tuple(Op)):
    outcomes = list(suite.run(dtype, fa.Space(space), ops))
    assert outcomes
    return [f"{each.case}: {each.problem}" for each in outcomes if each.problem]


@pytest.mark.parametrize("space", fa.Space)
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.sampled(1, hip=3, intel=3, pocl=3)
def test_device(device, dtype, space):
    assert not failures(suite_for(device, dtype), dtype, space)


@pytest.mark.parametrize("dtype", [dtypes.BOOL, dtypes.UINT16, dtypes.BFLOAT16, dtypes.FLOAT32], ids=str)
@pytest.mark.parametrize("target", ["x86-64", "aarch64", "sm_90", "gfx942", "spirv"])
def test_emulations_in_the_interpreter(target, dtype):
    suite = Suite.sized_for(fa.device("interpreter", target=target))
    assert not failures(suite, dtype, "global") + failures(suite, dtype, "local", (Op.ADD, Op.MAX, Op.XOR))


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
@pytest.mark.sampled(2)
def test_without_native_floats(gpu, dtype):
    suite, ops = suite_for(gpu, dtype, native_floats=False), (Op.ADD, Op.SUB, Op.MIN, Op.NANMAX)
    assert not failures(suite, dtype, "global", ops) + failures(suite, dtype, "local", ops)


def plant(monkeypatch, op, fault):
    """Rewrites each atomic of one kind as the front end hands it over."""
    clean = specialization.remove_dead_code

    def change(each):
        own = Op.UPDATE if isinstance(each, s.Update) else each.op if isinstance(each, s.Atomic) else None
        return fault(each) if own is op else None

    monkeypatch.setattr(specialization, "remove_dead_code", lambda body: rewrite(clean(body), change))


@pytest.mark.parametrize("op", [op for op in Op if op not in (Op.LOAD, Op.STORE)])
def test_it_catches_an_update_that_is_not_atomic(monkeypatch, op):
    plant(monkeypatch, op, without_atomicity)
    for dtype in {types_of(op)[0], types_of(op)[-1]}:
        assert failures(Suite(fa.device("interpreter"), 256, 64), dtype, "global", (op,))


def test_it_catches_a_non_atomic_add_in_compiled_code(monkeypatch):
    plant(monkeypatch, Op.ADD, without_atomicity)
    suite = Suite(fa.device("cpu"), 1 << 17, 64)
    assert any(failures(suite, dtypes.INT32, "global", (Op.ADD,)) for _ in range(30))


def test_it_catches_a_returned_new_value(monkeypatch, device):
    def fault(add):
        return add, *(s.Assign(old, old + value) for old, value in zip(add.results, add.operands, strict=False))

    plant(monkeypatch, Op.ADD, fault)
    assert "form no sequence" in failures(suite_for(device, dtypes.INT32), dtypes.INT32, "global", (Op.ADD,))[0]


def test_it_catches_a_clobbered_neighbour(monkeypatch, device):
    def fault(atomic):
        code, (row, slot) = Builder(), atomic.place.indices
        code.store(replace(atomic.place, indices=(row, slot | 3)), 0)
        return atomic, *code.body

    plant(monkeypatch, Op.XOR, fault)
    found = failures(suite_for(device, dtypes.UINT8), dtypes.UINT8, "global", (Op.XOR,))
    assert any("a neighbouring element changed" in each for each in found)
