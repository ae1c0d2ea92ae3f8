"""The examples and the library are clean, as written and after every rewrite."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from fetchadd._passes.cpu.tactics import Kind, Tactic

import fetchadd as fa
from fetchadd._checker.watching import Watcher
from fetchadd._ir.expressions import Memory, Position
from fetchadd._ir.rewrite import substitute
from fetchadd._model.dtypes import INT32, INT64, UINT64
from fetchadd._model.grid import Grid, as_grid
from fetchadd._ops.call import Call
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.cpu import pipeline as cpu
from fetchadd._passes.cpu.rows import updates_rows
from fetchadd._passes.emulation import emulate_atomics
from fetchadd._passes.gpu import pipeline as gpu
from fetchadd._passes.gpu.tactics import Tactic as GpuTactic
from fetchadd._runtime.gpu.schedule import plain_launch
from tests.ops.test_containers import everything
from tests.support import examples


def library():
    everything(np.array, np.array)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Call, "on_cores", False)
        everything(np.array, np.array)
        fa.argwhere(np.ones((70, 2), bool)[:, :1])
    fa.index_reduce(np.ones((3, 2), np.float16), [2, 0, 2], np.ones((3, 2), np.float16), "sum")
    fa.index_reduce(np.ones(3, np.int64), [2, 0, 2], [1, 2, 3], "mean")
    fa.scatter_add(np.ones(3, np.float32), [2, 0, 2], [1, np.inf, 3], exact=True)


WORK = {name: partial(examples.run_small, name, None) for name in examples.NAMES} | {"library": library}


@cache
def launches(name):
    return examples.launches(WORK[name])


def specialised(name, target):
    for kernel, size, args, group in launches(name):
        arguments = kernel._bind(
            [each.copy() if isinstance(each, np.ndarray) and each.flags.c_contiguous else each for each in args]
        )
        special = kernel._specialize(arguments, target)
        yield special, special.arrange(as_grid(size, group, 1024)), arguments.values


def assert_clean(program, grid, values, lanes):
    sightings = Watcher(1, False, False, lambda: None).watch(program, grid, values, lanes, 0).sightings
    # Back ends clear private arrays, and the compiler's own rely on that.
    harmless = [
        key
        for key, seen in sightings.items()
        if key[0] == "uninitialized" and seen.statements[0].place.array.memory is Memory.PRIVATE
    ]
    assert {key: seen for key, seen in sightings.items() if key not in harmless} == {}, program.name


@pytest.mark.parametrize("name", WORK)
def test_as_written(name):
    for kernel, size, args, group in launches(name):
        assert kernel.check(size, *args, group_size=group) == []


@pytest.mark.parametrize(
    "target", [fa.target("sm_90"), fa.target("gfx908"), replace(fa.target("spirv"), _shuffles=False)], ids=str
)
@pytest.mark.parametrize("name", WORK)
def test_after_the_gpu_passes(name, target):
    for number, (kernel, grid, values) in enumerate(specialised(name, target)):
        tactics = (
            [GpuTactic(copies=True)]
            if grid.group
            else [GpuTactic(True, True, copies=number % 2), GpuTactic(True, bins=512)]
        )
        tactics += [GpuTactic(delayed=True)] * (target._family == "spirv" and not grid.group)
        for tactic in tactics if kernel.operations else tactics[:1]:
            small = [
                array for array in kernel.operations if not tactic.bins or values[kernel.positions[array]].size <= 256
            ]
            plain = plain_launch(grid, 64)
            variant = plain.variant._replace(tactics=tuple((kernel.positions[array], tactic) for array in small))
            scratch = []
            for sink in gpu.sinks_of(kernel.program, kernel.operations, kernel.options, variant, target):
                slots = values[kernel.positions[sink.reduction.target]].size
                scratch += [2, *[np.zeros((2, slots), sink.reduction.dtype.numpy)] * tactic.copies]
            task = gpu.make_task(kernel.program, kernel.operations, kernel.options, variant, target).lowered()
            copies = [
                each.copy() if isinstance(each, np.ndarray) and each.flags.c_contiguous else each for each in values
            ]
            arguments = (*copies, *scratch, *np.zeros((2, 4), np.int32), 0, *plain.numbers, plain.blocks, 0)
            assert_clean(
                task.program, Grid((plain.blocks * variant.threads,), (variant.threads,)), arguments, target._lanes
            )


@pytest.mark.parametrize(
    ("target", "kind"), [("x86-64", Kind.PRIVATE), ("aarch64", Kind.PARTITION), ("x86-64", Kind.OWNERS)]
)
@pytest.mark.parametrize("name", WORK)
def test_after_the_cpu_passes(name, target, kind):
    """Two work-items stand for two threads."""
    for kernel, grid, values in specialised(name, fa.target(target)):
        counts = tuple(a // b for a, b in zip(grid.size, grid.group, strict=True)) if grid.group else grid.size
        places, variant = [kernel.positions[array] for array in kernel.operations], cpu.Variant(len(counts), grid.group)
        rows = bool(places) and not grid.group and updates_rows(kernel.program.body, len(counts))
        if kind is not Kind.OWNERS:
            variant = variant._replace(tactics=tuple((at, Tactic(kind)) for at in places), rows=rows)
        elif rows:
            variant = variant._replace(owners=True, unshared=tuple(places))
        else:
            continue
        scratch = []
        for at, sink in zip(places, cpu.sinks_of(kernel.program, kernel.operations, variant), strict=False):
            slots, words = values[at].size, getattr(sink, "words", 0)
            buckets = [
                np.zeros((2, 1, 4096 * words), UINT64.numpy),
                np.zeros((2, 1), INT64.numpy),
                np.zeros((1, 1), INT32.numpy),
                40,
            ]
            scratch += buckets if words else [np.zeros((2, slots + 1), sink.table.dtype.numpy)]
        task = cpu.make_task(kernel.program, kernel.operations, kernel.options, variant, 32)
        me, units = Position("global_id"), 2 if variant.owners else int(np.prod(counts[: len(counts) - rows]))
        known = {"thread": me, "first": me * units // 2, "last": (me + 1) * units // 2, "total": me * 0 + units}
        body = substitute(
            task.body, lambda node, known=known: known.get(node.kind) if isinstance(node, Position) else None
        )
        task = replace(task, body=emulate_atomics(flatten_places(body), kernel.target))
        assert_clean(task, Grid((2,), (1,)), (*values, *scratch, *counts[: len(counts) * (len(counts) > 1)]), 32)
