"""On a GPU: `python -m benchmarks.gpu` runs the self-test, times fetchadd beside its peers, and writes a results file.

It needs PyTorch for CUDA or ROCm. Triton, CuPy, Numba and torchvision join in where they are installed.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

import fetchadd as fa
from benchmarks import gpu_programs as whole
from benchmarks.gpu_bench import Bench, has
from benchmarks.timing import Row
from fetchadd._selftest.suite import PARTS, Suite

SUITES = ["selftest", "kernels", "library", "overhead", "groupby", "graphs", "gradients", "programs", "loops", "exact"]
PATIENCE = 360  # seconds, after which a part starts nothing new, so that it ends within eight minutes


def contests(bench: Bench) -> list[tuple[str, Callable[[], Row]]]:
    """Each with its part, the most telling first, since a run may be cut short."""
    kernel, library, loop = bench.kernel, bench.scatter, partial(whole.loop, bench)
    return [
        ("kernels", partial(kernel, 256, "uniform", torch.float32, 5)),
        ("library", bench.rows),
        ("groupby", partial(whole.group_by, bench, 10)),
        ("graphs", partial(whole.propagate, bench, False)),
        ("programs", partial(whole.heat, bench)),
        ("loops", partial(loop, "compaction")),
        ("gradients", partial(whole.deposit_gradient, bench)),
        ("overhead", bench.overhead),
        ("library", partial(library, 1 << 24, "uniform")),
        ("library", partial(library, 1 << 16, "Zipf")),
        ("kernels", partial(kernel, 256, "uniform", torch.float16, 10)),
        *(("library", each) for each in (bench.bincount, bench.histogram, bench.argwhere)),
        *[("library", bench.nms)] * has("torchvision"),
        *(("groupby", partial(whole.group_by, bench, groups)) for groups in (100, bench.count // 100)),
        *(("groupby", partial(whole.distinct, bench, keys)) for keys in (1000, bench.count // 10)),
        ("gradients", partial(whole.propagate, bench, True)),
        ("programs", partial(whole.gravity, bench)),
        *(("loops", partial(loop, name)) for name in ("running sum", "argmin", "counting sort")),
        ("library", partial(library, 256, "uniform")),
        ("library", partial(library, 1 << 16, "sorted")),
        ("kernels", partial(kernel, 1 << 24, "uniform", torch.float32, 1)),
        *(("kernels", partial(kernel, 1 << 16, each, torch.float32, 5)) for each in ("Zipf", "sorted")),
        ("kernels", partial(kernel, 256, "uniform", torch.bfloat16, 10)),
        *(("exact", partial(bench.exact, slots)) for slots in (256, 1 << 16, 1 << 24)),
    ]


def self_test(name: str, parts: int) -> str:
    suite, start, outcomes = Suite.sized_for(fa.device(name)), time.monotonic(), []
    for dtype, space in PARTS[:parts]:
        if time.monotonic() - start > PATIENCE:
            return f"self-test: {len(outcomes)} cases passed, and there was no time for {dtype} and the rest"
        outcomes += suite.run(dtype, space)
        for each in (each for each in outcomes if each.problem):
            raise SystemExit(f"the self-test failed, so nothing was timed: {each.case}: {each.problem}")
    return f"self-test: {len(outcomes)} cases passed"


def summary(rows: dict[str, list[Row]]) -> Iterator[str]:
    yield "| Part | Contests | Geometric mean | Worst |\n| --- | --: | --: | --- |"
    for suite, found in (*rows.items(), ("all", [row for each in rows.values() for row in each])):
        if found:
            mean, worst = statistics.geometric_mean(e.ratio for e in found), min(found, key=lambda e: e.ratio)
            yield f"| {suite} | {len(found)} | {mean:.2f}x | {worst.ratio:.2f}x, {worst.work} |"


def report(bench: Bench, chosen: list[str]) -> Iterator[str]:
    is_real, start = bench.place.type != "cpu", time.monotonic()
    machine = torch.cuda.get_device_name() if is_real else "A rehearsal on the CPU"
    heading = [f"{machine}, fetchadd {fa.__version__}, torch {torch.__version__}, Python {platform.python_version()}"]
    yield heading[0]
    if "selftest" in chosen:
        name = "cpu" if not is_real else "hip:0" if torch.version.hip else "cuda:0"
        heading.append(self_test(name, len(PARTS) if is_real else 1))
        yield heading[-1]
    rows, spent, failures = {suite: [] for suite in chosen}, Counter(), 0
    for suite, contest in (each for each in contests(bench) if each[0] in chosen):
        if spent[suite] > PATIENCE:
            yield f"a contest of {suite} was left out for time"
            continue
        began = time.monotonic()
        try:
            rows[suite].append(contest())
            yield str(rows[suite][-1])
        except Exception:
            failures += 1
            yield f"a contest of {suite} FAILED\n{traceback.format_exc()}"
        spent[suite] += time.monotonic() - began
    yield from ("", *heading, "", *summary(rows), "", f"{failures} failed, in {time.monotonic() - start:.0f} s")
    if failures:
        raise SystemExit(f"{failures} contests failed")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--results", type=Path, default=Path("output/gpu.txt"))
    parser.add_argument("--rehearse", action="store_true", help="go through it all on the CPU, with small inputs")
    given = parser.parse_args()
    if not (given.rehearse or torch.cuda.is_available()):
        raise SystemExit("PyTorch sees no GPU here")
    bench = Bench("cpu", 100_000) if given.rehearse else Bench("cuda:0", 100_000_000)
    given.results.parent.mkdir(parents=True, exist_ok=True)
    with given.results.open("w") as results, tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("FETCHADD_CACHE_DIR", cache)
        for line in report(bench, given.parts):
            print(line, file=results, flush=True)
            print(line, flush=True)


if __name__ == "__main__":
    main()
