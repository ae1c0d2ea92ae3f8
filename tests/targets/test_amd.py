"""The AMD tables against the assembly, and against the memory model in LLVM's guide to its AMDGPU back end."""

import re
import shutil

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.hip import rocm
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from tests.support import examples
from tests.support.programs import kernel_of
from tests.support.table import FIRST_MARK, call, compile_lines, share_of, trace

TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]
# By family, each for device and then system scope: what follows an acquire, precedes a release, and marks a load.
MODELS = {
    "gfx908": (["buffer_wbinvl1_vol"] * 2, [r"s_waitcnt vmcnt\(0\)"] * 2, [" glc"] * 2),
    "gfx90a": (["buffer_wbinvl1_vol", "buffer_invl2"], [r"s_waitcnt vmcnt\(0\)", "buffer_wbl2"], [" glc"] * 2),
    "gfx942": (
        ["buffer_inv sc1", "buffer_inv sc0 sc1"],
        ["buffer_wbl2 sc1", "buffer_wbl2 sc0 sc1"],
        ["(?<!sc0) sc1", " sc0 sc1"],
    ),
    "gfx1030": (["buffer_gl1_inv"] * 2, ["s_waitcnt_vscnt null, 0x0"] * 2, [" glc dlc"] * 2),
    "gfx1100": (["buffer_gl1_inv"] * 2, ["s_waitcnt_vscnt null, 0x0"] * 2, [" glc"] * 2),
    "gfx1201": (
        ["global_inv scope:SCOPE_DEV", "global_inv scope:SCOPE_SYS"],
        ["s_wait_storecnt", "global_wb scope:SCOPE_SYS"],
        ["SCOPE_DEV", "SCOPE_SYS"],
    ),
}
MODELS["gfx950"] = MODELS["gfx942"]


def pieces(assembly, count):
    lines = [line.split(";")[0].strip() for line in assembly.splitlines() if re.match(r"\t[a-z]|\.LBB", line)]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.startswith(".LBB")}
    stores = [re.match(r"global_store_(?:dword|b32) .* offset:(\d{4})", line) for line in lines]
    marks = {at: int(found[1]) // 4 - FIRST_MARK for at, found in enumerate(stores) if found}
    jumps = [re.match(r"s_(c?)branch\S* (\S+)", line) for line in lines]
    return trace(lines, marks, [jump and (labels[jump[2]], not jump[1]) for jump in jumps], count)


@pytest.mark.parametrize("space", fa.Space)
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_the_table(dtype, space):
    for name, table in share_of(dtype, TARGETS):
        compiled = compile_lines([call(*entry) for entry in table], dtype, space, name, 128)
        assert compiled.binary[16] == 3 and "flat_" not in " ".join(re.findall(r"^\t[a-z]\w+", compiled.assembly, re.M))
        for (op, order, scope, used), (code, looped) in zip(table, pieces(compiled.assembly, len(table)), strict=True):
            plan = fa.target(name).atomic(op, dtype, space=space, order=order, scope=scope, old_value=used)
            context = f"{name} {op} {order} {scope} {used} {plan}\n{code}"
            assert looped == (plan.strategy == "emulated"), context
            found = re.search(rf"^{plan.instruction}(_d16\w*)? .*", code, re.M)
            if op in (Op.LOAD, Op.STORE):
                found = found or re.search(
                    rf"^{re.sub('_[ub](?=[0-9])', '_(d16_)?(hi_)?[ub]', plan.instruction)} .*", code, re.M
                )
            else:
                assert looped or len(re.findall(r"^(global_atomic|ds_)", code, re.M)) == 1, context
            assert found, context
            if space == "global" and op not in (Op.LOAD, Op.STORE) and used:
                assert re.search(" glc| sc0|TH_ATOMIC_RETURN", found[0]), context
            if space == "global" and scope in ("device", "system"):
                acquire, release, load = (each[scope == "system"] for each in MODELS[name])
                before, after = code[: found.start()], code[found.end() :]
                assert bool(re.search(acquire, after)) == (
                    order not in ("relaxed", "release") and op is not Op.STORE
                ), context
                assert re.search(release, before) or order in ("relaxed", "acquire") or op is Op.LOAD, context
                assert op is not Op.LOAD or re.search(load, found[0]), context
                assert name != "gfx1201" or load in found[0], context
            elif scope not in ("device", "system"):
                assert not re.search("wbl2|inv sc1|gl1_inv|SCOPE_DEV", code.split("\nglobal_wb")[0]), context


@pytest.mark.parametrize(
    ("dtype", "width", "instruction", "chips"),
    [
        (dtypes.FLOAT32, 1, "global_atomic_add_f32", "908 90a 942 950 1100 1201"),
        (dtypes.FLOAT64, 1, "global_atomic_add_f64", "90a 942 950"),
        (dtypes.FLOAT16, 2, "global_atomic_pk_add_f16", "908 90a 942 950 1201"),
        (dtypes.BFLOAT16, 2, "global_atomic_pk_add_bf16", "942 950 1201"),
    ],
)
@pytest.mark.parametrize("name", TARGETS)
def test_float_adds(name, dtype, width, instruction, chips):
    value, target = "v" if width == 1 else "(v, w)", fa.target(name)
    add = f"fa.atomic.add(a, k, {value}"
    lines = [f"{add})", f"out[0] = {add}){'[1]' * (width - 1)}", f"{add}, scope='system')"]
    has = name[3:] in chips.split()
    expected = [has, has and name != "gfx908", False]
    assert [
        instruction in code for code, _ in pieces(compile_lines(lines, dtype, "global", name, 128).assembly, 3)
    ] == expected
    questions = [{"old_value": False}, {}, {"scope": "system"}]
    assert [
        target.atomic("add", dtype, width=width, **each).instruction == instruction for each in questions
    ] == expected
    if has:
        assert ("coarse-grained" in str(target.atomic("add", dtype, width=width, old_value=False))) == (
            name[3:] not in ("942", "950", "1201")
        )
    local = compile_lines(lines[:2], dtype, "local", name, 128).assembly
    assert target.atomic("add", dtype, space="local", width=width).instruction + " " in local


@pytest.mark.parametrize("name", TARGETS)
def test_waves_and_barriers(name):
    body = "a[i] = fa.subgroup.sum(a[i]) + fa.subgroup.ballot(a[i]) + fa.subgroup.size()\n"
    body += "fa.barrier()\na[i] += math.sin(a[0])"
    assembly = kernel_of("a", body).compile(np.zeros(1), target=name, group_size=128).assembly
    assert f".wavefront_size: {64 if name[3] == '9' else 32}" in assembly and "s_barrier" in assembly


@pytest.mark.parametrize("example", examples.NAMES)
@pytest.mark.thinned(2)
def test_no_example_spills(example):
    for name in TARGETS:
        for compiled in examples.compiled(example, name):
            assert ".private_segment_fixed_size: 0\n" in compiled.assembly and "\tflat_" not in compiled.assembly


def test_a_failed_link_is_reported(monkeypatch):
    monkeypatch.setattr(rocm, "find", lambda name: None)
    monkeypatch.setattr(rocm, "_linkers", lambda: [shutil.which("false")])
    with pytest.warns(UserWarning, match="unlinked object.* could not be linked for gfx950"):
        assert kernel_of("a", "a[i] = 1").compile(np.zeros(1), target="gfx950").binary[16] == 1
