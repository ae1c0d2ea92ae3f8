"""SPIR-V modules against Khronos's validator and grammar, and Intel's GPU compiler."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.opencl.spirv import numbers
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from tests.support import examples, tools
from tests.support.programs import kernel_of
from tests.support.table import FIRST_MARK, call, compile_lines, entries

SCOPES = {"system": 0, "device": 1, "work_group": 2, "sub_group": 3, "work_item": 4}
ORDERS = {"relaxed": 0, "acquire": 2, "release": 4, "acq_rel": 8, "seq_cst": 0x10}


def validate(folder, compiled):
    """Returns Khronos's own reading of the bytes."""
    (folder / "code.spv").write_bytes(compiled.binary)
    tools.run("spirv-val", folder / "code.spv")
    return tools.run("spirv-dis", folder / "code.spv")


@pytest.mark.parametrize("space", fa.Space)
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_the_table(tmp_path, dtype, space):
    table, target = list(entries(dtype)), fa.target("spirv")
    text = validate(tmp_path, compile_lines([call(*entry) for entry in table], dtype, space, target))
    for number, (op, order, scope, used) in enumerate(table):
        start, end = (re.compile(rf"Chain.* %ulong_{FIRST_MARK + number + k}\n").search(text).start() for k in (0, 1))
        piece, text = text[text.index("\n", text.index("OpAtomicStore", start)) : end], text[end:]
        plan = target.atomic(op, dtype, space=space, order=order, scope=scope, old_value=used)
        *_, (name, where, semantics) = found = re.findall(r"(OpAtomic\w+) .*?%uint_(\d+) %uint_(\d+)", piece)
        storage = 0x300 if order != "relaxed" else 0x100 if space == "local" else 0x200
        assert (name, int(where), int(semantics)) == (plan.instruction, SCOPES[scope], ORDERS[order] | storage), piece
        assert all(int(each[1]) == SCOPES[scope] for each in found)
        if op is not Op.LOAD and plan.caveats[:1] != target.atomic("nanmax", "float32").caveats:
            assert (len(found) == 1 and "OpBranch" not in piece) == (plan.strategy == "native"), piece


def test_fences_and_barriers(tmp_path):
    pairs = [(order, scope) for order in list(ORDERS)[1:] for scope in SCOPES]
    body = "\n".join(f"fa.fence('{order}', '{scope}')" for order, scope in pairs) + "\nfa.barrier()"
    text = validate(tmp_path, kernel_of("", body).compile(target="spirv"))
    expected = [(str(SCOPES[scope]), str(ORDERS[order] | 0x300)) for order, scope in pairs]
    assert re.findall(r"OpMemoryBarrier %uint_(\d+) %uint_(\d+)", text) == expected
    assert "OpControlBarrier %uint_2 %uint_2 %uint_776" in text


def test_the_200th_module(tmp_path):
    kernel = kernel_of("a", "a[i] = fa.subgroup.sum(fa.atomic.add(a, 0, 1, order='release'))")
    modules = [kernel.compile(np.zeros(1, dtypes.NUMBERS[k % 12].numpy), target="spirv") for k in range(200)]
    assert all(each.binary == modules[k % 12].binary for k, each in enumerate(modules))
    for each in modules[-12:]:
        validate(tmp_path, each)


def test_the_text_says_what_the_bytes_do(tmp_path):
    for compiled in examples.compiled("cloud_in_cell", "spirv"):
        (tmp_path / "text").write_text(compiled.assembly)
        tools.run("spirv-as", "--target-env", "spv1.0", "text", "-o", "again.spv", folder=tmp_path)
        assert (
            validate(tmp_path, compiled).split("\n", 5)[5]
            == tools.run("spirv-dis", tmp_path / "again.spv").split("\n", 5)[5]
        )


def test_no_double_comes_in_where_there_is_none():
    target = replace(fa.target("spirv"), _aspects=frozenset())
    kernel = kernel_of("a, x", "fa.atomic.add(a, int(x / 3), math.sin(i / 7) * 0.1 + float(len(a)) + np.sqrt(i))")
    assert "f64" not in kernel.compile(np.zeros(1, np.float32), 0.5, target=target).assembly


@pytest.mark.parametrize("example", examples.NAMES)
@pytest.mark.parametrize("chip", ["pvc", "dg2"])
def test_examples_build_for_intel_gpus(tmp_path, example, chip):
    target = fa.target("spirv") if chip == "pvc" else replace(fa.target("spirv"), _aspects=frozenset({"atomic64"}))
    if chip == "dg2" and example in ("hough", "material_points", "photon_transport"):  # their data are doubles
        with pytest.raises(fa.UnsupportedError, match="float64"):
            examples.compiled(example, target)
        return
    for compiled in examples.compiled(example, target):
        validate(tmp_path, compiled)
        assert "Build succeeded" in tools.run(
            "ocloc", "compile", "-spirv_input", "-file", "code.spv", "-device", chip, folder=tmp_path
        )


def test_numbers_against_the_grammar():
    folder = tools.existing(tools.CONDA / "include/spirv/unified1")
    core, library = (
        json.loads((folder / f"{name}.grammar.json").read_text()) for name in ("spirv.core", "extinst.opencl.std.100")
    )
    assert numbers.OPCODES.items() <= {each["opname"][2:]: each["opcode"] for each in core["instructions"]}.items()
    assert numbers.LIBRARY.items() <= {each["opname"]: each["opcode"] for each in library["instructions"]}.items()
    kinds = {kind["kind"]: kind.get("enumerants") for kind in core["operand_kinds"]}
    for kind, ours in numbers.ENUMS.items():
        assert ours.items() <= {each["enumerant"]: int(str(each["value"]), 0) for each in kinds[kind]}.items()
