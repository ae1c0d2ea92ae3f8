"""The examples and the library are clean, as written and after every rewrite."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu.launch import Launch, Storage
from fetchadd._backends.cpu.passes import pipeline as cpu
from fetchadd._backends.cpu.passes.costs import Cores
from fetchadd._backends.cpu.scheduler import Facts, Scheduler
from fetchadd._backends.gpu.passes import pipeline as gpu
from fetchadd._backends.gpu.passes.tactics import Tactic as GpuTactic
from fetchadd._backends.gpu.schedule import plain_launch
from fetchadd._checker.watching import Watcher
from fetchadd._ir.expressions import Memory, Position, const
from fetchadd._ir.rewrite import substitute
from fetchadd._model.grid import Grid, as_grid
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.emulation import emulate_atomics
from tests.ops.test_containers import as_on_a_gpu, everything
from tests.support import examples
from tests.support.strategies import force


def library():
    everything(np.array, np.array)
    with pytest.MonkeyPatch.context() as patch:
        as_on_a_gpu(patch)
        everything(np.array, np.array)
        fa.argwhere(np.ones((70, 2), bool)[:, :1])
    fa.index_reduce(np.ones((3, 2), np.float16), [2, 0, 2], np.ones((3, 2), np.float16), "sum")
    fa.index_reduce(np.ones(3, np.int64), [2, 0, 2], [1, 2, 3], "mean")
    fa.scatter_add(np.ones(3, np.float32), [2, 0, 2], [1, np.inf, 3], exact=True)


WORK = {name: partial(examples.run_small, name, None) for name in examples.ALL} | {"library": library}


@cache
def launches(name):
    return examples.launches(WORK[name])


def specialised(name, target):
    for kernel, size, args, group in launches(name):
        arguments = kernel._bind(
            [each.copy() if isinstance(each, np.ndarray) and each.flags.c_contiguous else each for each in args]
        )
        special = kernel._specialize(arguments, target, grid := as_grid(size, group, 1024))[0].kernel
        yield special, special.arrange(grid), arguments.values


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
@pytest.mark.thinned(2)
def test_after_the_gpu_passes(name, target):
    for number, (kernel, grid, values) in enumerate(specialised(name, target)):
        if name == "library" and grid.group and target._lanes != 32:  # its sizes were worked out for the CPU's lanes
            continue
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
            arguments = (*copies, *scratch, *np.zeros((3, 4), np.int32), 0, 0, *plain.numbers, plain.blocks, 0)
            assert_clean(
                task.program, Grid((plain.blocks * variant.threads,), (variant.threads,)), arguments, target._lanes
            )


COMBINING = ["hough", "block_histogram", "word_count", "material_points", "photon_transport", "library"]
CPU_CASES = [
    *((name, "x86-64", "private copies") for name in COMBINING),  # cloud_in_cell's would take long to interpret
    *((name, "aarch64", "partitioning") for name in (*COMBINING, "cloud_in_cell")),
    ("library", "x86-64", "reserved ranges"),
]


@pytest.mark.parametrize(("name", "target", "strategy"), CPU_CASES)
@pytest.mark.thinned(2)
def test_after_the_cpu_passes(monkeypatch, name, target, strategy):
    """Two work-items stand for two threads."""
    launches(name)
    force(monkeypatch, strategy, 2)
    checked = 0
    for kernel, grid, values in specialised(name, fa.target(target)):
        facts = Facts(
            grid,
            kernel.shapes(values),
            kernel.guess(grid, values),
            kernel.overlaps(values),
            True,
            Cores(2, own_cache=1 << 30),
        )
        if kernel.program.reducer:  # its first copy is reached through another array, which the interpreter refuses
            continue
        plan = Scheduler(kernel).schedule(facts)
        if not any(each.name == strategy for each in plan.variant.strategies):
            continue
        checked += 1
        task, run = (
            cpu.make_task(kernel.program, kernel.options, plan.variant, cpu.Processor()),
            Launch(kernel, plan, grid, values, False),
        )
        arguments, (before, main, after), me = (
            values + Storage(run, values).arguments + run.counts,
            run.spans(),
            Position("global_id"),
        )
        for span in (*before, main, *(each._replace(last=min(each.last, 2048)) for each in after)):
            share = -(-span.last // (span.threads * run.row)) * run.row
            known = {"thread": me, "first": (me * share).apply("minimum", span.last), "step": const(span.phase)}
            known["last"] = ((me + 1) * share).apply("minimum", span.last)
            body = substitute(
                task.body, lambda node, known=known: known.get(node.kind) if isinstance(node, Position) else None
            )
            step = replace(task, body=emulate_atomics(flatten_places(body), kernel.target))
            assert_clean(step, Grid((span.threads,), (1,)), arguments, 32)
    assert checked
