"""The CPU tables against the assembly."""

import re

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu import lowering as cpu
from fetchadd._codegen import llvm
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from tests.support.programs import kernel_of
from tests.support.table import FIRST_MARK, call, compile_lines, entries, trace

ATOMIC = {
    "x86-64": r"lock\s+[a-z]+|xchg[bwlq](?=.*\()",
    "aarch64": r"\b(?:ldar|ldapr|stlr|swp|cas|ld(?:add|clr|set|eor|[su]min|[su]max)|lda?xr|stl?xr)[albh]*\b",
}


@pytest.fixture(autouse=True)
def _one_function(monkeypatch):
    """So that the assembly can be followed from each mark to the next."""
    monkeypatch.setattr("fetchadd._backends.cpu.pieces.LONG", 1 << 30)


def pieces(assembly, count):
    lines = [line.strip() for line in assembly.splitlines() if re.match(r"\s+[a-z]|\.LBB", line)]
    labels = {line.split(":")[0]: at for at, line in enumerate(lines) if line.startswith(".LBB")}
    stores = [re.match(r"(?:movl\s+%\w+, |str\s+w\d+, \[x\d+, #)(\d{4})[(\]](?!%rsp)", line) for line in lines]
    marks = {at: int(found[1]) // 4 - FIRST_MARK for at, found in enumerate(stores) if found}
    jumps = [re.match(r"(?:(jmp|b)|j\w+|b\.\w+|[ct]bn?z)\s.*(\.LBB\w+)", line) for line in lines]
    return trace(lines, marks, [jump and (labels[jump[2]], bool(jump[1])) for jump in jumps], count)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("name", ATOMIC)
def test_global_memory(name, dtype):
    target, table = fa.target(name), list(entries(dtype))
    assembly = compile_lines([call(*entry) for entry in table], dtype, "global", target).assembly
    for (op, order, scope, used), (code, looped) in zip(table, pieces(assembly, len(table)), strict=True):
        plan = target.atomic(op, dtype.numpy, order=order, scope=scope, old_value=used)
        found = [re.sub(r"\s+", " ", each) for each in re.findall(ATOMIC[name], code)]
        found = {each[:-1] if name == "x86-64" else each for each in found}
        context = f"{op} {order} {scope} {used} {plan}\n{code}"
        assert looped == (plan.strategy == "emulated"), context
        assert found == set() if re.match("mov|ldr|str", plan.instruction) else found == {plan.instruction}, context


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("name", ATOMIC)
def test_local_memory_needs_no_atomic_instruction(name, dtype):
    table = list(entries(dtype, ["work_group", "device"]))
    assembly = compile_lines([call(*entry) for entry in table], dtype, "local", name).assembly
    assert not re.search(ATOMIC[name], assembly)
    assert not any(looped for _, looped in pieces(assembly, len(table)))
    assert {fa.target(name).atomic(op, dtype, space="local", order=o).strategy for op, o, _, _ in table} == {"native"}


@pytest.mark.parametrize("machine", [llvm.Machine("x86_64-unknown-linux-gnu", "x86-64"), cpu.BASELINES["aarch64"]])
def test_only_the_c_library_is_called(monkeypatch, machine):
    """Compiler-rt's helpers, whose names start with underscores, are not there to link."""
    monkeypatch.setattr(llvm, "host", lambda: machine)
    monkeypatch.setitem(cpu.BASELINES, "x86-64", machine)
    names = [f"a{k}" for k in range(len(dtypes.ALL))]
    body = [f"{to}[{k}] = {source}[i] * {source}[0] // {source}[1]" for to in names for k, source in enumerate(names)]
    arrays = [np.zeros(1, dtype.numpy) for dtype in dtypes.ALL]
    assembly = (
        kernel_of(", ".join(names), "\n".join(body))
        .compile(*arrays, target=machine.triple[:7].replace("x86_64-", "x86-64"))
        .assembly
    )
    called = set(re.findall(r"^\s+(?:callq?|bl)\s+\*?([\w.]+)", assembly, re.M))
    assert "fmod" in called and not [name for name in called if name.startswith("_")]


def test_queries():
    target = fa.target("x86-64")
    assert target.has("atomic64") and target.orders == tuple(fa.Order) and target.scopes == tuple(fa.Scope)
    assert target.atomic(Op.INC, "float32").strategy == "unsupported"
    assert fa.device("cpu") in fa.devices() and fa.device("cpu").has("float64")
    for question, allowed in [
        (lambda: fa.target("z80"), "x86-64, aarch64"),
        (lambda: target.has("wings"), "'atomic64', 'float16', 'float64'"),
        (lambda: target.atomic("divide", "int32"), "'load', 'store'"),
        (lambda: target.atomic("add", "int32", order="firm"), "'relaxed', 'acquire'"),
        (lambda: target.atomic("add", "int32", scope="block"), "'work_item', 'sub_group'"),
        (lambda: target.atomic("add", "int32", space="shared"), "'global', 'local'"),
        (lambda: target.atomic("load", "int32", order="release"), "relaxed, acquire, seq_cst"),
    ]:
        with pytest.raises(ValueError, match=allowed):
            question()


def test_no_gather_or_scatter_instruction_is_used():
    """LLVM makes these of some strided loops, which then take several times as long."""
    text = """
define void @move(<8 x ptr> %from, <8 x ptr> %to) {
  %all = call <8 x float> @llvm.masked.gather(<8 x ptr> align 4 %from, <8 x i1> splat (i1 true), <8 x float> poison)
  call void @llvm.masked.scatter(<8 x float> %all, <8 x ptr> align 4 %to, <8 x i1> splat (i1 true))
  ret void
}"""
    (assembly,) = llvm.emit(text, llvm.Machine("x86_64-unknown-linux-gnu", "icelake-server"), "assembly")
    assert not re.search(rb"\bvp?(gather|scatter)", assembly)
