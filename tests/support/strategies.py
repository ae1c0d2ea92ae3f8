"""Makes the scheduler choose a strategy wherever that is legal, whatever it would cost."""

from dataclasses import replace

from fetchadd._backends.cpu import runner, scheduler
from fetchadd._backends.cpu.passes.strategies.atomics import Atomics
from fetchadd._backends.cpu.passes.strategies.buckets import Buckets
from fetchadd._backends.cpu.passes.strategies.direct import Direct
from fetchadd._backends.cpu.passes.strategies.ordered import Ordered
from fetchadd._backends.cpu.passes.strategies.owners import Owners
from fetchadd._backends.cpu.passes.strategies.reservations import Reservations
from fetchadd._backends.cpu.passes.strategies.tables import Tables

KINDS = {kind.name: kind for kind in (Atomics, Buckets, Direct, Ordered, Owners, Tables, Reservations)}


def force(monkeypatch, name, threads):
    offer, options = KINDS[name].offer, scheduler._Job.options

    def cheaply(*arguments):
        offered = offer(*arguments)
        return offered and replace(offered, cost=offered.cost - 1e12)

    def learning(self, key, *rest, learn=runner.Runner._learn):
        learn(self, key, *rest)
        if key in self.slowness:  # which the negative cost has made negative
            self.slowness[key] = abs(self.slowness[key])

    monkeypatch.setattr(runner.Runner, "_learn", learning)
    monkeypatch.setattr(KINDS[name], "offer", cheaply)
    monkeypatch.setattr(scheduler._Job, "options", lambda job, _: options(job, min(threads, job.items)))
    monkeypatch.setattr(scheduler, "SMALL_WORK", 0)
    monkeypatch.setenv("FETCHADD_NUM_THREADS", str(threads))


def chosen(text):
    """The strategies that `explain` names."""
    return {line.split(": ")[1] for line in text.splitlines() if line.startswith("  contention: ")}
