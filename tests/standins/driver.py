"""A stand-in for a CUDA-like driver library, called through the C ABI with the prototypes of the vendor's header.

Its addresses mean nothing to the host. Work stays queued until something waits for it.
"""

import ctypes
import random
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

SHIFT = 36  # an address's upper bits number its allocation
FAILED = 999


def give(pointer, value, kind=ctypes.c_uint64):
    kind.from_address(pointer).value = value


class Memory:
    """One device's allocations. Every access is checked."""

    def __init__(self, ordinal):
        self.blocks, self.numbers = {}, iter(range(1 + (ordinal << 20), 1 << 27))
        self.fine, self.freed = set(), set()

    def add(self, data):
        self.blocks[number := next(self.numbers)] = memoryview(data).cast("B")
        return number << SHIFT

    def span(self, address, size):
        block, offset = self.blocks[address >> SHIFT], address & (1 << SHIFT) - 1
        assert offset + size <= len(block), f"{address:#x} is outside its allocation"
        return block[offset : offset + size]


def interleave(make_group, blocks):
    """Runs up to three groups at a time. `step()` returns whether its runner can go on, and may wake others."""
    draw, pending = random.Random(0).random, list(range(blocks))[::-1]
    ready, groups = [], []
    while pending or groups:
        while pending and len(groups) < 3:
            groups.append(runners := make_group(pending.pop(), ready))
            ready.extend(runners)
        assert ready, "a barrier is never reached by everyone"
        for _ in range(2000):
            if not ready:
                break
            at = int(draw() * len(ready))
            ready[at], ready[-1] = ready[-1], ready[at]
            runner = ready.pop()
            for _ in range(1 if draw() < 0.5 else 12):
                if not runner.step():
                    break
            else:
                ready.append(runner)
        groups = [each for each in groups if not all(runner.ended for runner in each)]


class StandIn:
    """A subclass gives `SYMBOLS`, from each exported name to a method, and `parse`, which makes a runnable module."""

    units, resident, kept = 3, 2, 0  # multiprocessors, the blocks that fit on each, and the pool's threshold

    def __init__(self, header, cards=2):
        self.cards, self.capacity, self.status, self.has_pools = cards, 1 << 28, 0, True
        self.graphs, self.calls = {}, Counter()  # the graphs being captured, by stream
        self.memories = [Memory(each) for each in range(cards)]
        self.queues = defaultdict(list)  # by card and stream
        self.streams = {0: None}  # the card of each
        self.modules, self.host, self.problems, self.launches, self.dropped = [None], [], [], [], []
        self.state, self.lock = threading.local(), threading.RLock()
        self.library = SimpleNamespace()
        for symbol, sizes in header.parameter_sizes(*self.SYMBOLS).items():
            prototype = ctypes.CFUNCTYPE(
                ctypes.c_int, *({4: ctypes.c_uint32, 8: ctypes.c_uint64}[each] for each in sizes)
            )
            setattr(self.library, symbol, prototype(self._entry(symbol, sizes)))

    def _entry(self, symbol, sizes):
        def entry(*arguments):
            try:
                assert list(map(ctypes.sizeof, getattr(self.library, symbol).argtypes)) == sizes, "wrong argument sizes"
                with self.lock:
                    self.calls[self.SYMBOLS[symbol]] += 1
                    return getattr(self, self.SYMBOLS[symbol])(*arguments) or 0
            except BaseException as error:  # which cannot pass through C
                self.problems.append(error)
                return FAILED

        return entry

    @property
    def memory(self):
        return self.memories[self.card]

    def new_stream(self, card=0):
        self.streams[handle := 0x1000 * len(self.streams)] = card
        return handle

    def queue(self, stream):
        assert self.streams[stream] in (None, self.card), "the stream belongs to another device"
        assert stream or not self.graphs, "the default stream cannot be used during a capture"
        return self.graphs.get(stream, self.queues[self.card, stream])

    @contextmanager
    def capture(self, stream):
        """Yields a function that replays what was queued on the stream meanwhile."""
        self.graphs[stream] = graph = []
        try:
            yield lambda: self.queues[self.streams[stream], 0].extend(graph)
        finally:
            del self.graphs[stream]

    def forbid_capture(self):
        assert not self.graphs or getattr(self.state, "mode", 0) == 2, "this call is not allowed during a capture"

    def capture_mode(self, pointer):
        mode = ctypes.c_int.from_address(pointer)
        mode.value, self.state.mode = getattr(self.state, "mode", 0), mode.value

    def finish(self, card=None):
        """What the hardware does in its own time. Newer streams go first, so that nothing relies on their order."""
        for (owner, _), queue in list(self.queues.items())[::-1]:
            while queue and card in (None, owner):
                queue.pop(0)()
        while self.dropped and card is None:
            self.dropped.pop()()

    def init(self, flags):
        assert flags == 0
        return self.status

    def count(self, result):
        give(result, self.cards, ctypes.c_int)

    def allocate(self, result, size):
        self.forbid_capture()
        return self._allocate(result, size)

    def occupancy(self, result, function, threads, shared):
        assert 0 < threads <= self.modules[function][1].most_threads and not shared
        give(result, self.resident, ctypes.c_int)

    def make_pool(self, result, properties):
        if not self.has_pools:
            return 801
        assert list((ctypes.c_int * 22).from_address(properties)) == [1, 0, 1, self.card, *[0] * 18]
        return give(result, 0xB00 + self.card)

    def set_pool(self, pool, attribute, value):
        assert (pool, attribute) == (0xB00 + self.card, 4)
        self.kept = ctypes.c_uint64.from_address(value).value

    def allocate_in_order(self, result, size, pool, stream):
        assert pool == 0xB00 + self.card and 0 < self.kept < 1 << 30
        if status := self._allocate(result, size):
            return status
        span = self.memory.span(ctypes.c_uint64.from_address(result).value, size)
        return self.queue(stream).append(lambda: span.__setitem__(slice(None), b"\xcd" * size))

    def free_in_order(self, address, stream):
        blocks = self.memory.blocks
        if stream not in self.graphs:  # a graph keeps its own
            self.queue(stream).append(lambda: blocks.pop(address >> SHIFT))
            self.memory.freed.add(address >> SHIFT)

    def set_words(self, address, word, count, stream):
        assert address % 4 == 0
        span = self.memory.span(address, 4 * count)
        self.queue(stream).append(lambda: span.__setitem__(slice(None), word.to_bytes(4, "little") * count))

    def _allocate(self, result, size):
        if (
            not size
            or size + sum(len(v) for k, v in self.memory.blocks.items() if k not in self.memory.freed) > self.capacity
        ):
            return 2 if size else 1
        return give(result, self.memory.add(bytearray(b"\xcd") * size))

    def free(self, address):
        del self.memory.blocks[address >> SHIFT]

    def allocate_host(self, result, size, flags):
        self.forbid_capture()
        assert flags & 2, "the memory is not mapped"
        self.host.append(ctypes.create_string_buffer(b"\xcd" * size, size))
        give(result, ctypes.addressof(self.host[-1]))

    def map_host(self, result, pointer, flags):
        give(result, address := self.memory.add(next(each for each in self.host if ctypes.addressof(each) == pointer)))
        self.memory.fine.add(address >> SHIFT)

    def upload(self, address, pointer, size, stream):
        span = self.memory.span(address, size)
        self.queue(stream).append(lambda: span.__setitem__(slice(None), ctypes.string_at(pointer, size)))

    def download(self, pointer, address, size, stream):
        span = self.memory.span(address, size)
        self.queue(stream).append(lambda: ctypes.memmove(pointer, bytes(span), size))

    def load(self, result, image):
        self.forbid_capture()
        self.modules.append((self.card, self.parse(image)))
        give(result, len(self.modules) - 1)

    def function(self, result, module, name):
        assert ctypes.string_at(name).decode() == self.modules[module][1].name
        give(result, module)

    def launch(self, function, blocks, *rest):
        grid_y, grid_z, threads, block_y, block_z, shared, stream, parameters, extra = rest
        card, module = self.modules[function]
        assert card == self.card, "the function belongs to another device"
        assert (grid_y, grid_z, block_y, block_z, shared, parameters) == (1, 1, 1, 1, 0, 0)
        assert 0 < blocks < 1 << 31 and 0 < threads <= module.most_threads and blocks * threads <= self.MOST_THREADS
        first, buffer, second, size, end = (ctypes.c_uint64 * 5).from_address(extra)
        assert (first, second, end) == (1, 2, self.END)
        arguments, memory = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value), self.memory
        assert len(arguments) == module.argument_bytes
        self.launches.append(SimpleNamespace(stream=stream, blocks=blocks, threads=threads, arguments=arguments))
        self.queue(stream).append(lambda: module.run(memory, blocks, threads, arguments))

    def wait(self, stream):
        assert stream not in self.graphs, "a stream cannot be waited for during its capture"
        while self.queue(stream):
            self.queue(stream).pop(0)()

    def is_capturing(self, stream, result):
        give(result, stream in self.graphs, ctypes.c_int)

    def wait_all(self):
        assert not self.graphs, "a device cannot be waited for during a capture"
        self.finish(self.card)
