"""Launches that have been worked out, in the form in which native code runs them again."""

import ctypes
import struct
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from threading import get_ident
from time import perf_counter_ns
from typing import NamedTuple

from fetchadd._arrays.claims import running
from fetchadd._arrays.views import Values
from fetchadd._backends.cpu.launch import SMALL_SCRATCH, Launch, Storage
from fetchadd._backends.cpu.pool import CompiledTask, Prepared
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.expressions import words_of
from fetchadd._plan.settings import RECENT, Threads

DECLINED = -1  # from native code, which has run nothing
NEVER = (1 << 63) - 1  # nanoseconds
_MOST_HOLDERS = 16  # launches in the whole process that keep much scratch memory


class Repeat(NamedTuple):
    """launches.ll reads these by their positions."""

    record: bytes
    scratch: Values
    thread: int
    chosen_threads: int
    running: object
    targets: Sequence[int]
    may_wait: bool
    storage: Storage | None  # whose lock the record points to


class Terms(NamedTuple):
    keeps_gil: bool
    expires: bool  # so that Python looks again at what the machine allows, and at whether sizes repeat
    shortest: float  # nanoseconds; a launch that takes less than this, or more than `longest`, is reported
    longest: float


class Repeats(dict[bytes, Repeat]):
    """Those of one kernel, by their class."""

    def __init__(self, kernel: Specialization, targets: Sequence[int]) -> None:
        super().__init__()
        self._kernel, self._targets = kernel, targets

    def of_any_size(self, task: CompiledTask, slices: tuple[int, int], terms: Terms) -> Repeat:
        """Makes one for a single thread, with nothing before or after the kernel."""
        return self._packed(task, Prepared((0, 0, 0, 0, 0, 0, *slices, 0), 1), {}, None, terms)

    def of_launch(self, key: bytes, task: CompiledTask, launch: Launch, values: Values, terms: Terms) -> Repeat | None:
        """Makes one for the sizes of `launch`, unless that must have fresh scratch memory each time."""
        earlier = launch.kept
        if not (storage := launch.keep_storage(values)):
            return None
        if storage.owned > SMALL_SCRATCH and storage is not earlier:
            _note_holder(self, key, launch)
        expected = dict(enumerate(launch.counts, task.words - len(launch.counts)))
        starts = [0, *accumulate(map(words_of, self._kernel.program.parameters))]
        for at, shape in launch.shapes:
            expected.update(enumerate(shape, starts[at] + 1))  # an array's address comes first
        return self._packed(task, launch.steps.prepared(), expected, storage if launch.needs_storage else None, terms)

    def _packed(
        self, task: CompiledTask, steps: Prepared, expected: dict[int, int], storage: Storage | None, terms: Terms
    ) -> Repeat:
        until = perf_counter_ns() + int(RECENT * 1e9) if terms.expires else 0
        times = int(min(terms.shortest, NEVER)), int(min(terms.longest, NEVER))
        lock = ctypes.addressof(storage.lock) if storage else 0
        words = [*task, terms.keeps_gil, until, *times, lock, steps.pool, steps.team, steps.steps, len(expected)]
        words += (*steps.words, *(word for pair in expected.items() for word in pair))
        record, scratch = struct.pack(f"{len(words)}q", *words), storage.arguments if storage else ()
        return Repeat(
            record, scratch, get_ident(), Threads.chosen, running, self._targets, self._kernel.may_wait, storage
        )


_holders: deque[tuple[Repeats, bytes, Launch]] = deque()


def _note_holder(repeats: Repeats, key: bytes, launch: Launch) -> None:
    """Has the oldest of the launches that keep much scratch memory give theirs up for good, if there are too many."""
    _holders.append((repeats, key, launch))
    if len(_holders) > _MOST_HOLDERS:
        repeats, key, launch = _holders.popleft()
        launch.kept, launch.is_reusable = None, False
        repeats.pop(key, None)
