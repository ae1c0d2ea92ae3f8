"""Forces each optimisation on at sizes that plain Python can check, and counts where it took effect."""

from dataclasses import dataclass, field

import numpy as np

from fetchadd._backends.cpu import runner, scheduler, tasks
from fetchadd._backends.cpu.passes import batches, checks, lanes, pipeline
from fetchadd._backends.cpu.passes.strategies.tables import Tables
from fetchadd._backends.gpu import backend as gpu_backend
from fetchadd._frontend import scratch
from tests.support.devices import make_eager
from tests.support.mixed_kernels import LONG_ROWS, SHORT_ROWS, SLOTS
from tests.support.strategies import force

SCALARS = ("scalars", "memory", "memory")
ROWS = (*SCALARS, "row", "row")
EVERYDAY = ("scalars", "everyday", "everyday")
SHARED = (*SCALARS, "shared", "shared")
UPDATE = ("sums[index[i], 2] += 1",)
ROW_UPDATE = ("for column in range(sums.shape[1]):", "    sums[index[i], column] += table[i % 9, column]")
TICKET = ("ranks[i] = fa.atomic.add(counts, index[i], 1)",)


@dataclass
class Optimisation:
    """How to force it, how to see it, and the kernels that give it something to do."""

    seen: object  # a module, the name of a function of it, and a test of that function's result and arguments
    strategy: str = "plain atomics"
    threads: int = 2
    patches: list = field(default_factory=list)  # for `monkeypatch.setattr`
    kinds: tuple = SCALARS
    first: tuple = ()
    widths: tuple = SHORT_ROWS
    launch: str = "flat"
    size: int = 1056
    kernels: int = 6

    def force_on(self, monkeypatch, device):
        """Returns a list that grows whenever the optimisation takes effect."""
        for patch in self.patches:
            monkeypatch.setattr(*patch)
        if device.name == "cpu":
            force(monkeypatch, self.strategy, self.threads)
        else:
            make_eager(monkeypatch, device)
        (module, name, test), effects = self.seen, []
        function = getattr(module, name)

        def watched(*arguments):
            result = function(*arguments)
            if test(result, *arguments):
                effects.append(name)
            return result

        monkeypatch.setattr(module, name, watched)
        return effects


def changes(module, name):
    return module, name, lambda result, body, *rest: tuple(result) != tuple(body)


def in_variant(test):
    return tasks, "for_kernel", lambda task, kernel, variant: test(variant)


def in_strategy(name, test=lambda strategy: True):
    return in_variant(lambda variant: any(each.name == name and test(each) for each in variant.strategies))


def strategy(name, threads=3, test=lambda strategy: True, **details):
    return Optimisation(in_strategy(name, test), name, threads, **{"kinds": SHARED, "first": UPDATE, **details})


def halves_of_the_target(demand, threads):
    """Windows that many updates miss."""
    return np.array([(thread * demand.slots // threads, demand.slots // threads) for thread in range(threads)])


def only_windows(offer):
    return lambda reduction, demand, terms, windows=None: (
        windows is not None and offer(reduction, demand, terms, windows)
    )


def on_gpu(test, **details):
    seen = gpu_backend, "schedule_launch", lambda schedule, *rest: test(schedule.variant)
    return Optimisation(seen, **{"size": 288, "kernels": 2, **details})


def tactic(name):
    return lambda variant: any(getattr(each, name) for _, each in variant.tactics)


IN_LANES = [(lanes, "_MARGIN", 1e9), (lanes, "_LARGEST", 5000), (pipeline, "_LARGEST", 5000)]
LANES = batches, "in_lanes", lambda loop, *rest: loop is not None
NO_LANES = [(lanes, "_MARGIN", 0)]
SMALL_CACHE = [(runner, "own_cache", lambda: 64)]
ON_CPU = {
    "vector lanes": Optimisation(LANES, patches=IN_LANES, kernels=30),
    "vector lanes with short rows": Optimisation(LANES, patches=IN_LANES, kinds=ROWS, kernels=8),
    "vector lanes with long rows": Optimisation(LANES, patches=IN_LANES, kinds=ROWS, widths=LONG_ROWS, size=96),
    "vector lanes with atomics": Optimisation(LANES, patches=IN_LANES, kinds=SHARED),
    "scratch arrays": Optimisation(
        (scratch, "allocate", lambda *_: True), kinds=EVERYDAY, widths=(3, 17, 40, 300), size=96, kernels=16
    ),
    "batches": Optimisation(
        (batches._Batch, "write", lambda *_: True), "private copies", 2, IN_LANES, SHARED, UPDATE, kernels=10
    ),
    "hoisted checks": Optimisation(
        (checks, "without_checks", lambda found, code, loop: found[0] != loop.body),
        patches=NO_LANES,
        kinds=ROWS,
        first=ROW_UPDATE,
        widths=(*SHORT_ROWS, *LONG_ROWS),
        size=96,
    ),
    "hoisted invariants": Optimisation(
        changes(pipeline, "hoist_invariants"), patches=NO_LANES, kinds=ROWS, first=ROW_UPDATE
    ),
    "unrolling": Optimisation(changes(pipeline, "unroll"), first=("for k in range(2):", "    x += own_y[i] * k")),
    "unswitching": Optimisation(
        changes(pipeline, "unswitch"),
        patches=NO_LANES,
        first=(
            "picked = index if i % 3 else index[::-1]",
            "for k in range(i % 20):",
            "    p += picked[k]",
        ),
    ),
    "unrolled tables": Optimisation(
        changes(pipeline, "unroll"),
        first=(
            "for k in range(7):",
            "    p += (3, 1, 4, 1, 5, 9, 2)[k] * index[(i + (0, -1, 1, 2, -2, 0, 5)[k]) % 90]",
        ),
    ),
    "the row of a frontier fetched ahead": Optimisation(
        in_variant(lambda variant: variant.fetches_rows),
        patches=SMALL_CACHE,
        kinds=("arithmetic",),
        first=("first = abs(index[index[i]])", "for k in range(first, first + i % 4):", "    counts[index[k]] += 1"),
    ),
    "copies for short loops": Optimisation(
        changes(pipeline, "by_length"),
        patches=NO_LANES,
        first=("for k in range(i % rows.shape[1]):", "    p += k * np.int64(own_r[i])"),
        widths=(5, 40),
    ),
    "rows of the launch": Optimisation(in_variant(lambda variant: variant.rows), kinds=SHARED, launch="rows"),
    "a position that is divided": Optimisation(in_variant(lambda v: v.rank == 2), kinds=SHARED, launch="divided"),
    "rows fetched ahead": Optimisation(
        in_variant(lambda variant: variant.fetches_rows), patches=SMALL_CACHE, first=ROW_UPDATE, kinds=("scalars",)
    ),
    "grid-stride loops in step": Optimisation(changes(pipeline, "run_in_lockstep"), kinds=SHARED, launch="striding"),
    "a sample of the indices": Optimisation(
        (runner.Runner, "_samples", lambda samples, *rest: bool(samples)),
        "private copies",
        patches=[*SMALL_CACHE, (scheduler, "_WORTH_SAMPLING", -1e30), (scheduler, "_ENOUGH_TO_SAMPLE", 0)],
        kinds=("scalars",),
        first=UPDATE,
    ),
    "direct updates": strategy("direct updates", 1, kinds=(*SHARED, "shared_row")),
    "direct updates fetched ahead": strategy(
        "direct updates", 1, lambda each: each.fetches_ahead, patches=[(scheduler.Demand, "is_far", lambda *_: True)]
    ),
    "private copies": strategy("private copies", kinds=(*SHARED, "shared_row")),
    "interleaved copies": strategy(
        "private copies", 2, lambda each: each.copies > 1, first=("least[0] = min(least[0], q)",), size=SLOTS * 64
    ),
    "a copy that is the target": strategy("private copies", 3, lambda each: each.in_place, patches=SMALL_CACHE),
    "windows": strategy(
        "private copies",
        test=lambda each: each.windowed,
        patches=[(Tables, "windows_for", halves_of_the_target), (Tables, "offer", only_windows(Tables.offer))],
    ),
    "partitioning": strategy("partitioning", kinds=(*SHARED, "shared_row")),
    "row owners": strategy("row owners", kinds=(*SHARED, "shared_row")),
    "reserved ranges": strategy("reserved ranges", first=TICKET),
}
ON_GPU = {
    "runs": on_gpu(tactic("runs"), kinds=SHARED, first=UPDATE),
    "merging in a sub-group": on_gpu(tactic("merge"), kinds=SHARED, first=UPDATE),
    "bins": on_gpu(tactic("bins"), first=("least[index[i]] = min(least[index[i]], q)",), size=3840, kernels=1),
    "copies": on_gpu(tactic("copies"), first=("least[index[i]] = min(least[index[i]], q)",), size=2432, kernels=1),
    "proven checks": on_gpu(lambda variant: variant.proven, kinds=ROWS),
    "a position that is divided": on_gpu(lambda variant: variant.rank == 2, first=UPDATE, launch="divided"),
}
