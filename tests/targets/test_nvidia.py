"""The NVIDIA tables against PTX, and against the machine code that ptxas makes of it."""

import re
import struct

import numpy as np
import pytest

import fetchadd as fa
from benchmarks import instructions
from fetchadd._backends.cuda import driver as cuda
from fetchadd._backends.gpu import driver, streams
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from tests.standins.cuda import header
from tests.support import examples, tools
from tests.support.programs import kernel_of
from tests.support.table import FIRST_MARK, call, compile_lines, entries, share_of, trace

TARGETS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
SCOPES = {"work_item": "cta", "sub_group": "cta", "work_group": "cta", "device": "gpu", "system": "sys"}
MACHINE_SCOPES = {"cta": "(CTA|SM)", "gpu": "GPU", "sys": "SYS"}


def assemble(folder, ptx, target):
    (folder / "code.ptx").write_text(ptx)
    tools.run("ptxas", f"-arch={target}", "code.ptx", "-o", "code.cubin", folder=folder)


def with_pauses(ptx):
    """Marks become numbered pauses, since ptxas would rebase their addresses."""
    offsets = dict(re.findall(r"add\.s64\s+(%rd\d+), %rd\d+, (\d{4});", ptx))

    def pause(store):
        return f"nanosleep.u32 {int(offsets[store[1]]) // 4 - FIRST_MARK + 1};" if store[1] in offsets else store[0]

    return re.sub(r"st\.relaxed\.sys\.global\.b32 \[(%rd\d+)\], %r\d+;", pause, ptx)


def machine_code(folder, ptx, target, count):
    assemble(folder, with_pauses(ptx), target)
    text = tools.run("nvdisasm", "-c", "code.cubin", folder=folder)
    lines = [a or b for a, b in re.findall(r"^(\.L_\w+):|^\s+/\*\w+\*/\s+(.*?)\s*;", text, re.M)]
    labels = {line: at for at, line in enumerate(lines) if line.startswith(".L_")}
    marks = {at: int(line.split()[1], 16) - 1 for at, line in enumerate(lines) if line.startswith("NANOSLEEP")}
    jumps = [re.match(r"(@\S+ )?BRA\S* (.*)`\((\S+)\)", line) for line in lines]
    return trace(lines, marks, [jump and (labels[jump[3]], not (jump[1] or jump[2])) for jump in jumps], count)


@pytest.mark.parametrize("space", fa.Space)
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_the_table(tmp_path, dtype, space):
    table = list(entries(dtype))
    ptx = compile_lines([call(*entry) for entry in table], dtype, space, "sm_75", 32).assembly
    pieces = with_pauses(ptx).split("nanosleep")[1:]
    assert len(pieces) == len(table) + 1
    for (op, order, scope, used), piece in zip(table, pieces, strict=False):
        plans = {
            fa.target(name).atomic(op, dtype, space=space, order=order, scope=scope, old_value=used) for name in TARGETS
        }
        (plan,) = plans  # so the same PTX serves every architecture
        # nvcc's mapping: seq_cst is a fence, then an acquire, or a relaxed store.
        given = ("relaxed" if op is Op.STORE else "acquire") if order == "seq_cst" else order
        assert f".{given}.{SCOPES[scope]}.{'shared' if space == 'local' else 'global'}." in plan.instruction
        assert plan.instruction + " " in piece, (op, order, scope, piece)
        assert re.findall(r"fence\S+;", piece) == [f"fence.sc.{SCOPES[scope]};"] * (order == "seq_cst")
        assert plan.instruction.startswith("red") == (
            not used and given in ("relaxed", "release") and not re.search("cas|exch|^st", plan.instruction)
        )
    for name, some in share_of(dtype, TARGETS):
        ptx = compile_lines([call(*entry) for entry in some], dtype, space, name, 32).assembly
        for (op, order, scope, used), (code, looped) in zip(
            some, machine_code(tmp_path, ptx, name, len(some)), strict=True
        ):
            plan = fa.target(name).atomic(op, dtype, space=space, order=order, scope=scope, old_value=used)
            context, wide = f"{name} {op} {order} {scope} {plan}\n{code}", MACHINE_SCOPES[SCOPES[scope]]
            assert looped == (plan.strategy == "emulated"), context
            assert bool(re.search(rf"MEMBAR\.SC\.{wide}", code)) >= (order == "seq_cst"), context
            assert "MEMBAR" in code or order in ("relaxed", "acquire") or SCOPES[scope] == "cta", context
            assert not (order == "relaxed" and "MEMBAR" in code), context
            if space == "global":
                assert re.search(rf"\b(ATOM|RED|LD|ST)G?\.E\S*\.STRONG\.{wide}", code), context
                assert (
                    "CCTL.IVALL" in code or order in ("relaxed", "release") or op is Op.STORE or SCOPES[scope] == "cta"
                ), context
            if plan.strategy == "native" and op not in (Op.LOAD, Op.STORE):
                assert len(re.findall(r"\b(?:ATOM[GS]?|REDG?)\.", code)) == 1, context


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.thinned(2)
def test_packed_adds(tmp_path, name):
    hopper = int(name[3:]) >= 90
    for dtype, width, machine, available in [
        (dtypes.FLOAT16, 2, r"F16(x2)?\.RN", True),
        (dtypes.BFLOAT16, 2, "BF16x2", hopper),
        (dtypes.FLOAT16, 4, "F16x4" if hopper else r"F16(x2)?\.RN", True),
        (dtypes.FLOAT32, 2, "F32x2", hopper),
        (dtypes.FLOAT32, 4, "F32x4", hopper),
    ]:
        values = ", ".join("vwvw"[:width])
        lines = [f"fa.atomic.add(a, k, ({values}))", f"out[0] = fa.atomic.add(a, k, ({values}))[1]"]
        plan = fa.target(name).atomic("add", dtype, width=width)
        assert (plan.strategy == "native") == (available or dtype is dtypes.FLOAT32)
        for code, _ in machine_code(tmp_path, compile_lines(lines, dtype, "global", name, 32).assembly, name, 2):
            assert bool(re.search(rf"ADD\.{machine}", code)) == available, code


@pytest.mark.parametrize("example", examples.NAMES)
def test_examples_assemble(tmp_path, example):
    for name in TARGETS if tools.FULL else TARGETS[examples.NAMES.index(example) % 3 :: 3]:
        for compiled in examples.compiled(example, name):
            assemble(tmp_path, compiled.assembly, name)


@pytest.mark.parametrize("number", range(7))
def test_the_variants_that_large_launches_load(tmp_path, number):
    name, kernel, size, arguments, elements, updates = list(instructions.works())[number]
    for target in ("sm_75", "sm_120"):
        assemble(tmp_path, kernel.compile(*arguments, target=target, size=size).assembly, target)
    code = instructions.machine_code(kernel.compile(*arguments, target="sm_90", size=size).assembly)
    text = "\n".join(code)
    assert "LDG.E.128" in text and not re.search(r"CALL|\bD(ADD|MUL|FMA|SETP)|\b(LDL|STL)", text)
    if "rows" in name:
        assert re.search(r"REDG\S*F(32|16)x4", text) and not re.search("SHFL|VOTE", text)
        assert instructions.hot_path(code, updates) / elements < 20


def test_fences_and_caveats():
    body = "fa.fence('acquire', 'work_group')\na[0] = a[1] * a[2] + a[3]\nfa.fence('seq_cst', 'system')"
    ptx = kernel_of("a", body).compile(np.zeros(4, np.float32), target="sm_80").assembly
    assert re.findall(r"fence\S+;", ptx) == ["fence.acq_rel.cta;", "fence.sc.sys;"]
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx  # which ptxas does not fuse
    acquiring = kernel_of("a", "fa.atomic.add(a, 0, 1)\nfa.fence('acquire')").compile(np.zeros(1, int), target="sm_80")
    assert "atom.relaxed.gpu.global.add" in acquiring.assembly
    assert "subnormals" in fa.target("sm_80").atomic("add", "float32").caveats[0]


def test_native_floats_can_be_turned_off(monkeypatch):
    kernel, a = kernel_of("a", "fa.atomic.add(a, 0, 1)"), np.zeros(1, np.float32)
    assert "cas" not in kernel.compile(a, target="sm_90").assembly
    assert "cas" in kernel_of("a", "fa.atomic.add(a, 0, 1)", native_floats=False).compile(a, target="sm_90").assembly
    monkeypatch.setenv("FETCHADD_NATIVE_FLOATS", "0")
    assert "cas" in kernel.compile(a, target="sm_90").assembly


def test_constants_against_the_header():
    constants = {
        "CUDA_ERROR_OUT_OF_MEMORY": driver.OUT_OF_MEMORY,
        "CUDA_ERROR_NO_DEVICE": driver.NO_DEVICE,
        "CUDA_ERROR_NOT_SUPPORTED": driver.NOT_SUPPORTED,
        "CU_STREAM_CAPTURE_MODE_RELAXED": streams.CAPTURE_RELAXED,
        "CU_STREAM_LEGACY": streams.STREAM_LEGACY,
        "CU_JIT_ERROR_LOG_BUFFER": cuda.ERROR_LOG,
        "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES": cuda.ERROR_LOG_SIZE,
        "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": cuda.DEVICE_ORDINAL,
        "CU_MEMHOSTALLOC_PORTABLE": streams.HOST_PORTABLE,
        "CU_MEMHOSTALLOC_DEVICEMAP": streams.HOST_MAPPED,
        "CU_LAUNCH_PARAM_BUFFER_POINTER": streams.PARAMETER_BUFFER,
        "CU_LAUNCH_PARAM_BUFFER_SIZE": streams.PARAMETER_SIZE,
        "CU_LAUNCH_PARAM_END": cuda.Cuda.parameters_end,
        "CU_STREAM_PER_THREAD": streams.STREAM_PER_THREAD,
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": cuda.MULTIPROCESSOR_COUNT,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": cuda.CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": cuda.CAPABILITY_MINOR,
        "sizeof(CUmemPoolProps)": struct.calcsize(streams.POOL_PROPERTIES),
        "offsetof(CUmemPoolProps, allocType)": 0,
        "offsetof(CUmemPoolProps, handleTypes)": 4,
        "offsetof(CUmemPoolProps, location.type)": 8,
        "offsetof(CUmemPoolProps, location.id)": 12,
        "CU_MEM_ALLOCATION_TYPE_PINNED": streams.PINNED,
        "CU_MEM_HANDLE_TYPE_NONE": 0,
        "CU_MEM_LOCATION_TYPE_DEVICE": streams.ON_DEVICE,
        "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD": streams.RELEASE_THRESHOLD,
    }
    assert header().values(*constants) == list(constants.values())
