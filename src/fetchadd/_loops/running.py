"""The launches of a compiled loop. This is all traced."""

from fetchadd._arrays.views import AnyArray, Values
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import Error
from fetchadd._kernel.exact import launch_exactly
from fetchadd._kernel.site import Site
from fetchadd._loops.ways import ChunkKernels, Way, Ways
from fetchadd._model.dtypes import UINT64
from fetchadd._model.grid import Grid
from fetchadd._plan.settings import get_num_threads
from fetchadd._plan.tracing import observe, once

# Their number does not follow the threads, so that a float sum is the same on any number of those.
CHUNKS_ON_CORES, CHUNKS_ON_GPUS = 256, 4096
CURSOR_ROOM = 1  # the cursors of all chunks together, for each round
_ONE = Grid((1,))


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
        self._launch(self.ways.whole, _ONE, self.values)
        return way

    def _after_failure(self, way: Way, error: Exception) -> Way:
        """Another round may have failed first. And a loop that only reads may have looked where Python would not."""
        if kernel := once(self.ways.first_error, bool(way.reason)):
            try:
                self._launch(kernel, _ONE, self.values)
            except Exception as first:
                raise first from None
        if self.ways.written:
            raise error
        return way

    def _launch(self, kernel: Specialization, grid: Grid, values: Values, is_exact: bool = False) -> None:
        if not (is_exact and launch_exactly(self.device, kernel, grid, values, True)):
            self.device._run(kernel, grid, values)
        if self.site.queue and kernel.program.guards and not self.site.capturing:
            self.site.queue.settle()

    def _in_parallel(self, way: Way, grid: Grid) -> str:
        """Says why it could not be done, if so. Nothing has changed then."""
        if way.chunks:
            return self._in_chunks(way.chunks, grid.size[0])
        assert way.kernel
        self._launch(way.kernel, grid, self.values, self.ways.is_exact)
        return ""

    def _in_chunks(self, kernels: ChunkKernels, rounds: int) -> str:
        site, chunks, verdict = self.site, kernels.chunks, kernels.chunks.verdict
        wanted = CHUNKS_ON_CORES if site.on_cores else CHUNKS_ON_GPUS
        cursors: list[AnyArray] = [self.values[self.ways.whole.positions[each]] for each in chunks.cursors]
        if verdict.counting and site.device is None:
            if (threads := observe(get_num_threads)) == 1:
                return "it would take two passes, and there is only one thread"
            wanted = threads if cursors else wanted
        if cursors and (wanted := min(wanted, CURSOR_ROOM * rounds // (sum(e.shape[0] for e in cursors) + 1))) < 2:
            return "it has nearly as many counters as rounds"
        length = -(-rounds // wanted)
        count = -(-rounds // length)
        # Rows of cursors lie apart, so that no two threads write one cache line.
        spacing = 1 + 32 // (min(each.shape[0] for each in cursors) + 1) if cursors and site.on_cores else 1
        table = site.empty((count, chunks.width), UINT64)
        sums = [site.zeros((1,), cell.dtype) for cell in chunks.sums]
        rows = [
            site.empty((count * spacing, a.shape[0]), b.dtype) for a, b in zip(cursors, chunks.cursors, strict=True)
        ]
        values, grid = (*self.values, table, 0, length, rounds, spacing, *sums, *rows), Grid((count,))
        if verdict.counting:
            counting, scanning = once(lambda: kernels.ahead)
            try:
                self._launch(counting, grid, values)
            except (ArithmeticError, LookupError, ValueError):
                return "a round fails"
            self._launch(scanning, _ONE, values)
            if verdict.windows and site.read(table, chunks.width - 1):
                return "the places that its counters hand out overlap, or count from the end"
        self._launch(kernels.main, grid, values, self.ways.is_exact)
        self._launch(kernels.merging, _ONE, values)
        return ""
