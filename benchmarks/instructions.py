"""Machine instructions for each element on sm_90, and the time that memory alone would take. These are not timings."""

import heapq
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fetchadd as fa
from benchmarks import bodies
from benchmarks.inputs import scatter
from benchmarks.timing import Row
from fetchadd._ops import binning, counting, scatter_kernels

TOOLS = Path(sysconfig.get_path("platlib")) / "nvidia/cu13/bin"
BANDWIDTH = 3.35e12  # bytes a second, of an H100 SXM


def machine_code(ptx: str) -> list[str]:
    """Instructions and labels."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.ptx").write_text(ptx)
        subprocess.run([TOOLS / "ptxas", "-arch=sm_90", "a.ptx", "-o", "a.cubin"], cwd=folder, check=True)
        text = subprocess.check_output([TOOLS / "nvdisasm", "-c", "a.cubin"], cwd=folder, text=True)
    return [a or b for a, b in re.findall(r"^(\.L_\w+):|^\s+/\*\w+\*/\s+(.*?)\s*;", text, re.M)]


def hot_path(code: list[str], updates: int) -> int:
    """The fewest instructions that make a wide load and so many updates: in one round of the loop, or else in all."""
    labels = {line: at for at, line in enumerate(code) if line.startswith(".L_")}
    load = next(at for at, line in enumerate(code) if "LDG.E.128" in line)

    def shortest(start: int, is_end: Any) -> int | None:
        queue, seen = [(0, start, 0, False)], set()
        while queue:
            cost, at, made, loaded = heapq.heappop(queue)
            if loaded and made == updates and is_end(at):
                return cost
            if (at, made, loaded) in seen or at >= len(code):
                continue
            seen.add((at, made, loaded))
            line, jump = code[at], re.match(r"(@\S+ )?BRA\S* (.*)`\((\S+)\)", code[at])
            following = [labels[jump[3]]] * bool(jump) if jump else []
            following += [at + 1] * (not (line == "EXIT" or (jump and not (jump[1] or jump[2]))))
            made = min(made + bool(re.search(r"\b(REDG|ATOMS)\.", line)), updates)
            for each in following:
                if not (each <= at and load not in range(each, at)):  # a retry loop goes round once
                    heapq.heappush(queue, (cost + (line not in labels), each, made, loaded or at == load))
        return None

    count = shortest(load, lambda at: at == load) or shortest(0, lambda at: code[at] == "EXIT")
    assert count
    return count


def works() -> Iterator[tuple[str, fa.Kernel, Any, tuple[Any, ...], int, int]]:
    """Each has a launch, and the elements and updates of a thread's turn. Zeros take no memory until they are read."""
    index, values, rows = np.zeros(100_000_000, "i8"), np.zeros(100_000_000, "f4"), np.zeros(1_000_000, "i8")
    table, terms = np.zeros((100_000, 64), "f4"), np.zeros((1_000_000, 64), "f4")
    by_loop = fa.kernel(lambda *arrays: bodies.rows_in_a_loop(fa.global_id(), *arrays))
    library = scatter_kernels.updater("add", 0, False, False, "")
    yield "index_add, 1M rows of 64 float32", library, terms.shape, (table, terms, None, None, None, rows), 4, 1
    yield "a kernel's loop over those rows", by_loop, len(rows), (table, rows, terms), 4, 1
    halves = np.zeros((2_000_000, 64), "f2"), rows, np.zeros((1_000_000, 64), "f2")
    yield "the same in float16, into 2M rows", by_loop, len(rows), halves, 8, 2
    yield "100M float32 into 256", scatter, len(index), (np.zeros(256, "f4"), index, values), 4, 4
    yield "100M float32 into 16M", scatter, len(index), (np.zeros(1 << 24, "f4"), index, values), 4, 4
    yield (
        "bincount of 100M bytes",
        counting._count,
        len(index),
        (np.zeros(256, "i8"), np.zeros(len(index), "u1"), None),
        16,
        16,
    )
    one = np.float32(1)
    axis = binning.Axis(values, binning.Rule(one, one, one, one, None, np.zeros(1001, "f4")))
    yield "histogram of 100M float32", binning.count, len(index), (np.zeros(1000, "i8"), None, axis), 4, 4


def run() -> Iterator[Row]:
    for name, kernel, size, arguments, elements, updates in works():
        code = machine_code(kernel.compile(*arguments, target="sm_90", size=size).assembly)
        target, *inputs = (each.nbytes for each in kernel._flattened(arguments)[1].arrays.values())
        floor = (sum(inputs) + 2 * min(target, max(inputs))) / BANDWIDTH
        yield Row(name, hot_path(code, updates) / elements, {}, None, "", f"memory floor {floor * 1e6:.0f} µs")
