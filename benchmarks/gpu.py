"""On a GPU: `python -m benchmarks.gpu` runs the self-test, times fetchadd beside its peers, and writes a results file.

It needs PyTorch for CUDA or ROCm. Triton, CuPy and torchvision join in where they are installed.
"""

import argparse
import importlib.util
import platform
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fetchadd as fa
from benchmarks.inputs import boxes, scatter, short
from benchmarks.timing import Contestant, Row


def has(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


class Bench:
    def __init__(self, place: str, count: int) -> None:
        self.place, self.count = torch.device(place), count
        torch.manual_seed(0)

    def seconds(self, run: Contestant) -> float:
        """By the device's own clock."""
        if self.place.type == "cpu":
            return timeit.timeit(run, number=1)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    def race(
        self,
        work: str,
        ours: Contestant,
        peers: Mapping[str, Contestant],
        expected: Any,
        goal: float,
        tolerance: Any = 0,
    ) -> Row:
        """Ours must be right. A peer that is not, as when a sum of halves stalls, is still timed, and is named."""
        times, inexact = {}, []
        for name, run in {"fetchadd": ours, **peers}.items():
            result = torch.as_tensor(run(), device=self.place)
            if result.shape != expected.shape or not ((result.double() - expected).abs() <= tolerance).all():
                if name == "fetchadd":
                    raise SystemExit(f"fetchadd gave a wrong result on {work}")
                inexact.append(name)
            first = self.seconds(run)
            times[name] = statistics.median([first, *(self.seconds(run) for _ in range(min(int(0.5 / first), 14)))])
        note = f"outside the tolerance: {', '.join(inexact)}" * bool(inexact)
        return Row(work, times.pop("fetchadd"), times, goal, note=note)

    def indices(self, pattern: str, slots: int, count: int) -> Any:
        if pattern == "Zipf":
            ranks = (
                (1 - torch.rand(count, device=self.place, dtype=torch.float64)).pow(-1 / 0.3).clamp(max=2.0**62).long()
            )
            return torch.randperm(slots, device=self.place)[(ranks - 1) % slots]
        uniform = torch.randint(slots, (count,), device=self.place)
        return uniform.sort().values if pattern == "sorted" else uniform

    def sums(self, slots: int, pattern: str, dtype: Any) -> tuple[Any, Any, Any, Any]:
        """Indices, values, their sums in float64, and a tolerance."""
        index, values = self.indices(pattern, slots, self.count), torch.randn(self.count, device=self.place).to(dtype)
        expected, counts = torch.bincount(index, values.double(), slots), torch.bincount(index, minlength=slots)
        return index, values, expected, 1e-5 + 1e-6 * counts + 2 * torch.finfo(dtype).eps * expected.abs()

    def adders(self, slots: int, index: Any, values: Any) -> dict[str, Contestant]:
        first, second, third, fourth = (values.new_zeros(slots) for _ in range(4))
        peers = {
            "torch scatter_add_": lambda: first.scatter_add_(0, index, values),
            "torch index_add_": lambda: second.index_add_(0, index, values),
        }
        if self.place.type != "cpu" and has("triton") and values.dtype != torch.bfloat16:
            from benchmarks.triton_peer import add

            peers["Triton"] = lambda: add(third, index, values)
        if self.place.type != "cpu" and has("cupy") and values.dtype == torch.float32:
            cupy = importlib.import_module("cupy")
            arrays = [cupy.from_dlpack(each) for each in (fourth, index, values)]
            peers["CuPy"] = lambda: (cupy.add.at(*arrays), fourth)[1]
        return peers

    def kernels(self) -> Iterator[Row]:
        work = [(1 << 24, "uniform", torch.float32, 1), (256, "uniform", torch.float32, 5)]
        work += [(1 << 16, pattern, torch.float32, 5) for pattern in ("Zipf", "sorted")]
        work += [(256, "uniform", dtype, 10) for dtype in (torch.float16, torch.bfloat16)]
        for slots, pattern, dtype, goal in work:
            index, values, expected, tolerance = self.sums(slots, pattern, dtype)
            out, name = (
                values.new_zeros(slots),
                f"kernel, {short(self.count)} {str(dtype)[6:]} into {short(slots)}, {pattern}",
            )
            ours = lambda: (scatter.launch(self.count, out, index, values), out)[1]  # noqa: B023, E731
            row = self.race(name, ours, self.adders(slots, index, values), expected, goal, tolerance)
            copy = min(self.seconds(index.clone) for _ in range(5))  # which moves each byte twice
            share = (index.nbytes + values.nbytes) / row.ours / (2 * index.nbytes / copy)
            yield replace(row, note=f"{share:.0%} of the bandwidth of a copy  {row.note}")

    def overhead(self) -> Iterator[Row]:
        out, index, values = torch.zeros(4, device=self.place), self.indices("", 4, 4), torch.ones(4, device=self.place)
        peers = self.adders(4, index, values)
        peers = {name: run for name, run in peers.items() if name == "Triton"} or peers
        runs = {"fetchadd": lambda: scatter.launch(4, out, index, values), **peers}
        times = {name: min(timeit.repeat(run, number=500, repeat=5)) / 500 for name, run in runs.items()}
        yield Row("launch on tiny arrays", times.pop("fetchadd"), times, 1, "µs")

    def library(self) -> Iterator[Row]:
        for slots, pattern in ((256, "uniform"), (1 << 16, "Zipf"), (1 << 16, "sorted"), (1 << 24, "uniform")):
            yield self._scatter(slots, pattern, False)
        rows = self.count // 100
        index, values = self.indices("", rows // 10, rows), torch.randn(rows, 64, device=self.place)
        mine, theirs = torch.zeros(2, rows // 10, 64, device=self.place)
        expected, peers = (
            theirs.double().index_add_(0, index, values.double()),
            {"torch": lambda: theirs.index_add_(0, index, values)},
        )
        yield self.race("index_add, rows of 64", lambda: fa.index_add(mine, index, values), peers, expected, 1, 1e-4)
        data = self.indices("", 256, self.count // 2).to(torch.uint8)
        yield self.race("bincount of bytes", lambda: fa.bincount(data), {"torch": data.bincount}, data.bincount(), 1)
        real = torch.randn(self.count // 5, device=self.place, dtype=torch.float64)
        expected = torch.as_tensor(np.histogram(real.cpu().numpy(), 1000, (-4, 4))[0], device=self.place)
        peers = {"torch": lambda: real.histc(1000, -4, 4)}
        yield self.race("histogram, 1,000 bins", lambda: fa.histogram(real, 1000, (-4, 4))[0], peers, expected, 1)
        mask = torch.rand(4096, 4096, device=self.place) < 0.1
        yield self.race("argwhere, 4096 x 4096", lambda: fa.argwhere(mask), {"torch": mask.nonzero}, mask.nonzero(), 1)
        if has("torchvision"):
            corners, scores = (torch.as_tensor(each, device=self.place) for each in boxes(20_000))
            peers = {"torchvision": lambda: importlib.import_module("torchvision.ops").nms(corners, scores, 0.5)}
            yield self.race("nms, 20,000 boxes", lambda: fa.nms(corners, scores, 0.5), peers, peers["torchvision"](), 1)

    def exact(self) -> Iterator[Row]:
        torch.use_deterministic_algorithms(True)
        smaller = Bench(str(self.place), self.count // 5)
        yield from (smaller._scatter(slots, "uniform", True) for slots in (256, 1 << 16, 1 << 24))
        torch.use_deterministic_algorithms(False)

    def _scatter(self, slots: int, pattern: str, exact: bool) -> Row:
        index, values, expected, tolerance = self.sums(slots, pattern, torch.float32)
        out, goal = values.new_zeros(slots), 1 if not exact else 10 if slots == 256 else 3
        peers = {name: run for name, run in self.adders(slots, index, values).items() if "torch" in name}
        work = f"{'exact ' * exact}scatter_add, {short(self.count)} into {short(slots)}, {pattern}"
        return self.race(
            work, lambda: fa.scatter_add(out, index, values, exact=exact), peers, expected, goal, tolerance
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("output/gpu.txt"))
    parser.add_argument("--rehearse", action="store_true", help="go through it all on the CPU, with small inputs")
    given, start = parser.parse_args(), time.monotonic()
    if not (given.rehearse or torch.cuda.is_available()):
        raise SystemExit("PyTorch sees no GPU here")
    name = "cpu" if given.rehearse else "hip:0" if torch.version.hip else "cuda:0"
    bench = Bench("cpu", 100_000) if given.rehearse else Bench("cuda:0", 100_000_000)
    given.results.parent.mkdir(parents=True, exist_ok=True)
    with given.results.open("w") as results:

        def say(line: object) -> None:
            for stream in (sys.stdout, results):
                print(line, file=stream, flush=True)

        say(
            f"{name if given.rehearse else torch.cuda.get_device_name()}, "
            f"torch {torch.__version__}, Python {platform.python_version()}"
        )
        if not given.rehearse:
            test = subprocess.run(
                [sys.executable, "-m", "fetchadd", "selftest", "--device", name], stdout=subprocess.PIPE, text=True
            )
            say(test.stdout if test.returncode else test.stdout.splitlines()[-1])
            if test.returncode:
                raise SystemExit("the self-test failed, so nothing was timed")
        for suite in (bench.kernels, bench.overhead, bench.library, bench.exact):
            ratios = []
            for row in suite():
                say(row)
                ratios.append(row.ratio)
            say(f"geometric mean of {suite.__name__}: {statistics.geometric_mean(ratios):.2f}x\n")
        say(f"finished in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
