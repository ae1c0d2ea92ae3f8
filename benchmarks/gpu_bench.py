"""How `benchmarks.gpu` times a contest, and its contests of scatters and searches."""

import importlib.util
import statistics
import timeit
from collections.abc import Mapping
from dataclasses import replace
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
        self.cupy = importlib.import_module("cupy") if place != "cpu" and has("cupy") else None
        self.has_numba = place != "cpu" and has("numba") and importlib.import_module("numba.cuda").is_available()

    def random(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, device=self.place, dtype=torch.float64)

    def tensor(self, result: Any) -> torch.Tensor:
        """Several results are stacked."""
        if isinstance(result, list | tuple):
            return torch.stack([self.tensor(each) for each in result])
        return torch.as_tensor(result, device=self.place)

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
        times, inexact, failed = {}, [], []
        for name, run in {"fetchadd": ours, **peers}.items():
            try:
                result = self.tensor(run())
            except Exception as error:
                if name == "fetchadd":
                    raise
                failed.append(f"{name} failed with {type(error).__name__}")
                continue
            if result.shape != expected.shape or not ((result.double() - expected).abs() <= tolerance).all():
                if name == "fetchadd":
                    raise ValueError(f"fetchadd gave a wrong result on {work}")
                inexact.append(name)
            first = self.seconds(run)
            times[name] = statistics.median([first, *(self.seconds(run) for _ in range(min(int(0.5 / first), 14)))])
        note = f"outside the tolerance: {', '.join(inexact)}" * bool(inexact)
        return Row(work, times.pop("fetchadd"), times, goal, note="; ".join(filter(None, [note, *failed])))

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
        if (cupy := self.cupy) and values.dtype == torch.float32:
            arrays = [cupy.from_dlpack(each) for each in (fourth, index, values)]
            peers["CuPy"] = lambda: (cupy.add.at(*arrays), fourth)[1]
        return peers

    def kernel(self, slots: int, pattern: str, dtype: Any, goal: float) -> Row:
        index, values, expected, tolerance = self.sums(slots, pattern, dtype)
        out, name = (
            values.new_zeros(slots),
            f"kernel, {short(self.count)} {str(dtype)[6:]} into {short(slots)}, {pattern}",
        )

        def ours() -> Any:
            scatter.launch(self.count, out, index, values)
            return out

        row = self.race(name, ours, self.adders(slots, index, values), expected, goal, tolerance)
        copy = min(self.seconds(index.clone) for _ in range(5))  # which moves each byte twice
        share = (index.nbytes + values.nbytes) / row.ours / (2 * index.nbytes / copy)
        return replace(row, note=f"{share:.0%} of the bandwidth of a copy  {row.note}")

    def overhead(self) -> Row:
        out, index, values = torch.zeros(4, device=self.place), self.indices("", 4, 4), torch.ones(4, device=self.place)
        peers = self.adders(4, index, values)
        peers = {name: run for name, run in peers.items() if name == "Triton"} or peers
        runs = {"fetchadd": lambda: scatter.launch(4, out, index, values), **peers}
        times = {name: min(timeit.repeat(run, number=500, repeat=5)) / 500 for name, run in runs.items()}
        return Row("launch on tiny arrays", times.pop("fetchadd"), times, 1, "µs")

    def rows(self) -> Row:
        rows = self.count // 100
        index, values = self.indices("", rows // 10, rows), torch.randn(rows, 64, device=self.place)
        mine, theirs = torch.zeros(2, rows // 10, 64, device=self.place)
        expected, peers = (
            theirs.double().index_add_(0, index, values.double()),
            {"torch": lambda: theirs.index_add_(0, index, values)},
        )
        return self.race("index_add, rows of 64", lambda: fa.index_add(mine, index, values), peers, expected, 1, 1e-4)

    def bincount(self) -> Row:
        data = self.indices("", 256, self.count // 2).to(torch.uint8)
        return self.race("bincount of bytes", lambda: fa.bincount(data), {"torch": data.bincount}, data.bincount(), 1)

    def histogram(self) -> Row:
        real = torch.randn(self.count // 5, device=self.place, dtype=torch.float64)
        expected = torch.as_tensor(np.histogram(real.cpu().numpy(), 1000, (-4, 4))[0], device=self.place)
        peers = {"torch": lambda: real.histc(1000, -4, 4)}
        return self.race("histogram, 1,000 bins", lambda: fa.histogram(real, 1000, (-4, 4))[0], peers, expected, 1)

    def argwhere(self) -> Row:
        mask = torch.rand(4096, 4096, device=self.place) < 0.1
        return self.race("argwhere, 4096 x 4096", lambda: fa.argwhere(mask), {"torch": mask.nonzero}, mask.nonzero(), 1)

    def nms(self) -> Row:
        corners, scores = (torch.as_tensor(each, device=self.place) for each in boxes(20_000))
        peers = {"torchvision": lambda: importlib.import_module("torchvision.ops").nms(corners, scores, 0.5)}
        return self.race("nms, 20,000 boxes", lambda: fa.nms(corners, scores, 0.5), peers, peers["torchvision"](), 1)

    def exact(self, slots: int) -> Row:
        return Bench(str(self.place), self.count // 5).scatter(slots, "uniform", True)

    def scatter(self, slots: int, pattern: str, exact: bool = False) -> Row:
        index, values, expected, tolerance = self.sums(slots, pattern, torch.float32)
        out, goal = values.new_zeros(slots), 1 if not exact else 10 if slots == 256 else 3
        peers = {name: run for name, run in self.adders(slots, index, values).items() if "torch" in name}
        work = f"{'exact ' * exact}scatter_add, {short(self.count)} into {short(slots)}, {pattern}"
        torch.use_deterministic_algorithms(exact)  # only now, since it forbids the weighted bincount above
        try:
            return self.race(
                work, lambda: fa.scatter_add(out, index, values, exact=exact), peers, expected, goal, tolerance
            )
        finally:
            torch.use_deterministic_algorithms(False)
