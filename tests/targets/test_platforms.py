"""What can be shown about Arm and macOS from their code alone."""

import re
import struct

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu import lowering as cpu
from fetchadd._backends.cpu import tasks
from fetchadd._codegen import llvm
from fetchadd._native import builtins as native
from fetchadd._targets.cpu import AARCH64_WITHOUT_LSE
from tests.ops.test_containers import everything
from tests.platforms import tour
from tests.support import examples
from tests.support.programs import kernel_of, run_python, run_script
from tests.support.strategies import force

ARM, MAC = cpu.BASELINES["aarch64"], llvm.Machine("arm64-apple-darwin23.0.0", "apple-m1")
# Each is among the exports in libSystem.tbd, of which Zig has a copy.
LIB_SYSTEM = {
    *llvm.C_MEMORY,
    *(name + suffix for name in llvm.C_MATHS for suffix in ("", "f")),
    *("bzero", "memset_pattern16", "__sincos_stret", "__sincosf_stret", "__exp10", "__exp10f", "__chkstk_darwin"),
}


def undefined(code):
    """In a 64-bit Mach-O object, less the underscore that C's names get."""
    magic, commands = struct.unpack_from("<I12xI", code)
    assert magic == 0xFEEDFACF
    at = 32
    for _ in range(commands):
        kind, size, symbols, count, strings = struct.unpack_from("<5I", code, at)
        if kind == 2:
            entries = struct.iter_unpack("<IB11x", code[symbols : symbols + 16 * count])
            return {
                code[strings + name : code.index(0, strings + name)].decode()[1:]
                for name, flags in entries
                if flags == 1
            }
        at += size
    raise AssertionError("there is no symbol table")


def test_on_a_mac_every_module_needs_only_the_system_library(monkeypatch, tmp_path):
    def work():
        everything(np.array, np.array)
        for stop in (tour.maths, tour.library, tour.large_stacks):
            stop(tmp_path)

    recorded, needed = examples.launches(work), set()
    monkeypatch.setitem(cpu.BASELINES, "aarch64", MAC)
    for kernel, size, args, group in recorded:
        needed |= undefined(kernel.compile(*args, target="aarch64", size=size, group_size=group).binary)
    assert {"hypotf", "malloc"} <= needed <= LIB_SYSTEM
    text = native.source(MAC)
    given = {"ndarray", "int", "none", "tuple", "new_array", "set_base", *re.findall(r"@(_?Py\w+)", text)}
    assert undefined(llvm.emit(text, MAC, "object", optimize=False)[0]) - given <= LIB_SYSTEM


def test_the_pool_orders_its_memory_on_arm():
    text = llvm.emit(native.source(ARM), ARM, "assembly", optimize=False)[0].decode()
    orders = r"\b(?:ldar|ldapr|stlr|swpa?l?|casa?l?|isb)\b"
    found = {name: re.findall(orders, code) for name, code in re.findall(r"(?ms)^(\w+):(.*?)^\.Lfunc_end", text)}
    # An offer and a worker's note that it sleeps are each stored before the other is read, in one total order.
    assert sorted(found["serve"]) == ["casal", "ldar", "stlr", "stlr", "swpal"]
    assert found["wake"] == ["swpal"]
    # The job is released with the offer, and a worker's results are acquired with its state.
    assert {"stlr", "ldar"} <= set(found["share"]) and found["spin"] == ["isb"]
    assert sorted(found["perform"]) == ["casa", "stlr"]


def test_a_range_is_applied_under_an_acquired_lock_on_arm(monkeypatch):
    force(monkeypatch, "partitioning", 2)
    kernel, index = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), np.zeros(100_000, int)
    text = kernel.compile(np.zeros(1 << 20), index, target="aarch64", size=len(index)).assembly
    assert len(re.findall(r"\bswpa\b", text)) == len(re.findall(r"\bisb\b", text)) > 0 and "stlr" in text


def test_arm_without_lse(monkeypatch):
    machine = llvm.Machine("aarch64-unknown-linux-gnu", "cortex-a72")
    monkeypatch.setattr(llvm, "host", lambda: machine)
    assert tasks.host_target.__wrapped__() is AARCH64_WITHOUT_LSE
    monkeypatch.undo()
    monkeypatch.setitem(cpu.BASELINES, "aarch64", machine)
    kernel, a = kernel_of("a", "fa.atomic.add(a, 0, 1, scope='system')"), np.zeros(1, np.int32)
    assert "emulated, a retry loop on ldxr and stxr" in kernel.explain(1, a, target=AARCH64_WITHOUT_LSE)
    assembly = kernel.compile(a, target=AARCH64_WITHOUT_LSE).assembly
    assert (
        "ldxr" in assembly
        and "ldadd" not in assembly
        and fa.target("aarch64").atomic("add", "int32").instruction == "ldadd"
    )


def test_the_tour():
    assert run_python(tour.__file__).endswith("the tour passed\n")


@pytest.mark.parametrize("stop", ["types", "library"])
def test_objects_that_are_laid_out_otherwise_take_the_long_way(tmp_path, stop):
    script = f"""
from fetchadd._native import layout
from fetchadd._native import builtins as native
from tests.platforms import tour
assert layout.is_as_expected()
layout.HEADER = native.HEADER = layout.HEADER + 8
layout._fields.__defaults__ = (layout.HEADER,)
assert not layout.is_as_expected() and native.native().describe((1,)) == b""
tour.{stop}(None)
"""
    run_script(tmp_path, script)
