"""The host's side of GPU calls, on a compiled driver that does nothing, over PyTorch's CPU `scatter_add_` of four."""

import ctypes
import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

import fetchadd as fa
from benchmarks.inputs import boxes, scatter
from benchmarks.timing import ROUNDS, Row, best_times
from fetchadd._backends.cuda import driver as cuda
from fetchadd._codegen import llvm

_ONE = "store i64 1, ptr %a"
_COUNT = (
    "%at = getelementptr i64, ptr @counts, i64 {}\n%n = load i64, ptr %at\n%m = add i64 %n, 1\nstore i64 %m, ptr %at"
)
_BODIES = {
    "occupancy": "store i32 4, ptr %a",
    "count": "store i32 1, ptr %a",
    "version": "store i32 13000, ptr %a",
    "attribute": "%minor = icmp eq i32 %b, 76\n%v = select i1 %minor, i32 0, i32 9\n"
    "%local = icmp eq i32 %b, 81\n%w = select i1 %local, i32 233472, i32 %v\nstore i32 %w, ptr %a",
    "allocate_host": "store ptr @records, ptr %a",
    "download": "call void @llvm.memset.p0.i64(ptr %a, i8 0, i64 %c, i1 false)\nstore i8 1, ptr %a",
    "launch": _COUNT.format(0),
    "set_words": _COUNT.format(1),
    "wait": _COUNT.format(2),
} | dict.fromkeys(("retain", "current", "load", "function", "allocate", "map_host"), _ONE)


def _install() -> Any:
    """CPU tensors pose as the device's, at the cost of real ones. Returns the counts of launches, fills and waits."""
    text = "@counts = global [3 x i64] zeroinitializer\n@records = global [16384 x i8] zeroinitializer, align 16\n"
    symbols = [symbol for symbol, _ in cuda.Cuda.signatures.values()]
    for name, symbol in zip(cuda.Cuda.signatures, symbols, strict=True):
        text += f"define i32 @{symbol}(ptr %a, i32 %b, i64 %c) {{\n{_BODIES.get(name, '')}\nret i32 0\n}}\n"
    counts, *addresses = llvm.link(llvm.emit(text, llvm.host(), "object")[0], "counts", *symbols)
    library = {name: ctypes.CFUNCTYPE(ctypes.c_int)(at) for name, at in zip(symbols, addresses, strict=True)}
    cuda.load_library = lambda: SimpleNamespace(**library)
    base = torch._C.TensorBase
    torch.Tensor.is_cuda, torch.Tensor.is_cpu, torch.Tensor.get_device = base.is_cpu, base.is_cuda, base.storage_offset
    torch._C._cuda_getCurrentRawStream = abs
    return (ctypes.c_int64 * 3).from_address(counts)


def _rows(repeats: int) -> Iterator[Row]:
    counts, out, index, values = _install(), torch.zeros(4), torch.arange(4), torch.ones(4)
    table, many, terms = torch.zeros(1 << 16), torch.zeros(100_000, dtype=torch.int64), torch.ones(100_000)
    rows, corners, scores = torch.zeros(4, 64), *map(torch.from_numpy, boxes(20_000))
    mask, row_values = torch.ones(4096, 4096, dtype=torch.bool), rows.clone()
    sizes = itertools.count(40_000)
    parts = itertools.cycle([(many[:size], terms[:size]) for size in range(70_000, 80_000)])
    calls: dict[str, tuple[Callable[[], Any], float | None]] = {
        "kernel.launch": (lambda: scatter.launch(4, out, index, values), 4),
        "kernel.launch, 100k": (lambda: scatter.launch(100_000, table, many, terms), 4),
        "kernel.launch, a new size": (lambda: scatter.launch(next(sizes), table, many, terms), None),
        "scatter_add, dropping": (lambda: fa.scatter_add(out, index, values, mode="drop"), 8),
        "scatter_add, dropping, 100k": (lambda: fa.scatter_add(table, many, terms, mode="drop"), 8),
        "index_add of rows, dropping": (lambda: fa.index_add(rows, index, row_values, mode="drop"), 8),
        "scatter_add": (lambda: fa.scatter_add(out, index, values), None),
        "scatter_add, 100k": (lambda: fa.scatter_add(table, many, terms), None),
        "scatter_add, a new size": (lambda: fa.scatter_add(table, *next(parts)), None),
        "mean": (lambda: fa.scatter_reduce(table, many, terms, "mean"), None),
        "histogram with a range": (lambda: fa.histogram(terms, 1000, (0, 2)), None),
        "argwhere": (lambda: fa.argwhere(mask), None),
        "aggregate": (lambda: fa.aggregate(many, terms, "mean", size=1000), None),
        "propagate": (lambda: fa.propagate(table, many, many), None),
        "nms of 20,000": (lambda: fa.nms(corners, scores, 0.5), None),
    }
    for name, (call, goal) in calls.items():
        call()
        counts[:] = 0, 0, 0
        call()
        note = "{} launches, {} fills, {} waits".format(*counts)
        times = best_times(
            {"ours": call, "unit": lambda: out.scatter_add_(0, index, values)}, repeats, min(repeats, ROUNDS)
        )
        yield Row(name, times["ours"] / times["unit"], {}, goal, "x", f"{times['ours'] * 1e6:.1f} µs, {note}")


def run() -> Iterator[str]:
    """In a process of its own, since it changes PyTorch."""
    yield from subprocess.check_output([sys.executable, "-m", __name__, "200"], text=True).splitlines()


if __name__ == "__main__":
    print(*_rows(int(sys.argv[1])), sep="\n")
