"""The cost model's inputs. Times are nanoseconds on a server core; only their ratios decide anything."""

from typing import NamedTuple

from numpy.typing import NDArray

INSTRUCTION = 0.15
UPDATE = 0.6  # a load, an operation and a store that hit the first cache
LOCKED = 8.0  # an atomic instruction on a cache line that the core has already
HANDOVER = 40.0  # of a cache line between cores, during which no other can have it
STREAMED = 0.12  # a byte that is read or written in order
WAKING = 12_000.0  # for a launch on several threads that is just like the one before
PREPARING = 70_000.0  # more for one with other sizes, whose steps and scratch memory are worked out anew
ARRANGING = 12_000.0  # of scratch memory, and a step of its own
FIRST_CACHE = 32 << 10


class Cores(NamedTuple):
    threads: int  # that the launch may use
    own_cache: int = 1 << 20  # bytes for each core
    shared_cache: int = 8 << 20  # bytes that a launch can count on

    def miss(self, footprint: float) -> float:
        """What it adds to touch a cache line at random among so many bytes, with several such misses under way."""
        levels = ((FIRST_CACHE, 0.4), (self.own_cache, 1.6), (self.shared_cache, 6.5))
        return sum(cost * (1 - size / footprint) for size, cost in levels if footprint > size)


class Sample(NamedTuple):
    """Where a few short stretches of the work-items, evenly spaced, made their updates."""

    lows: NDArray  # type: ignore[type-arg]
    highs: NDArray  # type: ignore[type-arg]
    span: float  # the slots that one stretch usually ranges over
    cold: float  # the share of work-items that went where no other of the sample did
    jumps: float  # the share of work-items that went far from a neighbourhood which those before them had kept to


class Demand(NamedTuple):
    """What a launch asks of one array."""

    slots: int
    updates: float
    touches: float  # of cache lines; fewer than the updates where those go along rows
    locked: float  # the updates that would take a locked instruction
    sample: Sample | None = None
    ease: float = 1  # below 1 where whole vectors are updated at a time
    streams: bool = True  # the updates' values may be read in the order of the work-items, and not gathered

    @property
    def applying(self) -> float:
        """The time of the updates if none misses a cache. Those of a lone slot are merged in registers."""
        return self.updates * UPDATE * self.ease * (0.1 if self.slots == 1 else 1)

    def misses(self, machine: Cores, size: int) -> float:
        """The time lost to caches by all updates, in a table whose slots take `size` bytes."""
        if not self.sample:
            return self.touches * machine.miss(self.slots * size)
        _, _, span, cold, jumps = self.sample
        nearby, fresh = cold * machine.miss(min(span, self.slots) * size), min(jumps * (span * size / 64 + 1), 1)
        return self.touches * max(nearby, fresh * machine.miss(self.slots * size))

    def is_far(self, machine: Cores, size: int) -> bool:
        """Whether enough updates miss the core's caches for prefetching to pay."""
        return self.misses(machine, size) > 0.45 * self.touches


class Terms(NamedTuple):
    """What a strategy has to work with."""

    machine: Cores
    threads: int
    items: int
    exclusive: bool  # no other launch or process touches the arrays
    room: int  # bytes of scratch memory
