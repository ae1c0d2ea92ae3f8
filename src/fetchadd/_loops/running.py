"""The launches of a compiled loop. This is all traced."""

from collections.abc import Callable
from itertools import pairwise

from fetchadd._arrays.views import AnyArray, Values
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import Error
from fetchadd._ir.statements import Program
from fetchadd._kernel.exact import launch_exactly
from fetchadd._kernel.site import Site
from fetchadd._loops.counters import SortedVisits
from fetchadd._loops.ways import ChunkKernels, Way, Ways
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._model.grid import Grid
from fetchadd._passes.loops.chunks import Chunks
from fetchadd._passes.loops.counters import Window
from fetchadd._plan.settings import get_num_threads
from fetchadd._plan.tracing import observe, once

# Their number does not follow the threads, so that a float sum is the same on any number of those.
CHUNKS_ON_CORES, CHUNKS_ON_GPUS = 256, 1 << 17
LONGEST_ON_GPUS = 16  # rounds in a chunk, so that a sub-group reads a few cache lines
FAN = 32  # rows of a GPU's table that one work-item goes through
MOST_COPIES = 4096  # of an array of cursors
CURSOR_ROOM = 1  # the cursors of all chunks together, for each round
_ONE = Grid((1,))
_MAY_MEET = "the places that its counters hand out overlap, or count from the end"


class Run:
    def __init__(self, ways: Ways, device: Device, values: Values) -> None:
        self.ways, self.device, self.values, self.site = ways, device, values, Site.beside(device, values)

    def start(self, way: Way) -> Way:
        """Runs the loop, and returns the way that it took in the end."""
        if way.grid:
            try:
                if not (obstacle := self._in_parallel(way, way.grid)):
                    return way
                way = Way(obstacle)
            except Error:
                raise
            except Exception as error:
                return self._after_failure(way, error)
        self.launch(self.ways.whole, _ONE, self.values)
        return way

    def _after_failure(self, way: Way, error: Exception) -> Way:
        """Another round may have failed first. And a loop that only reads may have looked where Python would not."""
        if kernel := once(self.ways.first_error, bool(way.reason)):
            try:
                self.launch(kernel, _ONE, self.values)
            except Exception as first:
                raise first from None
        if self.ways.written:
            raise error
        return way

    def launch(self, kernel: Specialization, grid: Grid, values: Values, is_exact: bool = False) -> None:
        if not (is_exact and launch_exactly(self.device, kernel, grid, values, True)):
            self.device._run(kernel, grid, values)
        if self.site.queue and kernel.program.guards and not self.site.capturing:
            self.site.queue.settle()

    def _in_parallel(self, way: Way, grid: Grid) -> str:
        """Says why it could not be done, if so. Nothing has changed then."""
        if way.chunks:
            return self._in_chunks(way.chunks, grid.size[0])
        assert way.kernel
        self.launch(way.kernel, grid, self.values, self.ways.is_exact)
        return ""

    def _in_chunks(self, kernels: ChunkKernels, rounds: int) -> str:
        site, verdict = self.site, kernels.chunks.verdict
        if verdict.visiting and not (site.on_cores or site.capturing):
            kernels = once(getattr, kernels, "by_sorting")
        wanted = CHUNKS_ON_CORES if site.on_cores else max(CHUNKS_ON_GPUS, rounds // LONGEST_ON_GPUS)
        cursors: list[AnyArray] = [self.values[self.ways.whole.positions[each]] for each in kernels.chunks.cursors]
        if verdict.counting and site.device is None:
            if (threads := observe(get_num_threads)) == 1:
                return "it would take two passes, and there is only one thread"
            wanted = threads if cursors else wanted
        if cursors:
            room = CURSOR_ROOM * rounds // (sum(each.shape[0] for each in cursors) + 1)
            if (wanted := min(wanted, room, MOST_COPIES)) < 2:
                return "it has nearly as many counters as rounds"
        return _Chunked(self, kernels, rounds, -(-rounds // wanted), cursors).start()


class _Chunked:
    """The launches of a loop that runs in chunks."""

    def __init__(self, run: Run, kernels: ChunkKernels, rounds: int, length: int, cursors: list[AnyArray]) -> None:
        self.run, self.site, self.kernels, self.length = run, run.site, kernels, length
        site, chunks, count = run.site, kernels.chunks, -(-rounds // length)
        self.grid, self.tables = Grid((count,)), [site.empty((count, chunks.width), UINT64)]
        while not (site.on_cores or cursors) and (rows := self.tables[-1].shape[0]) > FAN:
            self.tables.append(site.empty((-(-rows // FAN), chunks.width), UINT64))
        # Rows of cursors lie apart, so that no two threads write one cache line.
        spacing = 1 + 32 // (min(each.shape[0] for each in cursors) + 1) if cursors and site.on_cores else 1
        sums = [site.zeros((1,), cell.dtype) for cell in chunks.sums]
        copies = [
            site.empty((count * spacing, a.shape[0]), b.dtype) for a, b in zip(cursors, chunks.cursors, strict=True)
        ]
        self.rest = rounds, spacing, *sums, *copies
        self.listed = [site.empty((1,), UINT64), site.zeros((1,), INT64)] if kernels.visits else []

    def _values(self, table: AnyArray, length: int) -> Values:
        return *self.run.values, *self.listed, table, 0, length, *self.rest

    def _on_chunks(self, kernel: Specialization, is_exact: bool = False) -> None:
        self.run.launch(kernel, self.grid, self._values(self.tables[0], self.length), is_exact)

    def _on_top(self, program: Callable[[Chunks], Program]) -> None:
        self.run.launch(once(self.kernels.get, program), _ONE, self._values(self.tables[-1], self.length))

    def _on_levels(self, program: Callable[[Chunks], Program], direction: int = 1) -> None:
        for below, above in list(pairwise(self.tables))[::direction]:
            self.run.launch(once(self.kernels.get, program), Grid(above.shape[:1]), (*self._values(below, FAN), above))

    def _may_meet(self, ordered: SortedVisits, windows: list[Window]) -> bool:
        values, positions = self.run.values, self.kernels.whole.positions
        own = all(
            e.rows and values[positions[e.rows[0]]].shape[e.rows[1]] == ordered.counters.shape[0] for e in windows
        )
        return ordered.may_meet(windows[0].direction, min(each.shift for each in windows), not own)

    def start(self) -> str:
        """Says why it could not be done, if so. Nothing has changed then."""
        chunks, visits, ordered = self.kernels.chunks, self.kernels.visits, None
        if chunks.verdict.counting:
            try:
                self._on_chunks(once(self.kernels.get, Chunks.counting))
            except (ArithmeticError, LookupError, ValueError):
                return "a round fails"
            self._on_levels(Chunks.summing)
            self._on_top(Chunks.scanning)
            if chunks.verdict.windows and self.site.read(self.tables[-1], chunks.width - 1):
                return _MAY_MEET
            self._on_levels(Chunks.spreading, -1)
        if visits and (count := self.site.read(self.listed[1])):
            self.listed = [self.site.empty((count,), UINT64), self.site.empty((count,), INT64)]
            self._on_chunks(once(self.kernels.get, Chunks.listing, visits.listing))
            ordered = SortedVisits(self.site, self.run.values[self.kernels.whole.positions[visits.array]], *self.listed)
            if visits.windows and self._may_meet(ordered, visits.windows):
                return _MAY_MEET
        self._on_chunks(self.kernels.main, self.run.ways.is_exact)
        if ordered:
            ordered.advance()
        self._on_levels(Chunks.folding)
        self._on_top(Chunks.merging)
        return ""
