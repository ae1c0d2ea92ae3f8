"""A user's three-line kernel on each OpenCL device, beside the same kernel written in OpenCL C."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

import fetchadd as fa
from benchmarks.inputs import indices, normal, scatter, short, sums
from benchmarks.kernels import COUNT
from benchmarks.timing import Contestant, Row, race
from fetchadd._backends.opencl.driver import driver

_SOURCE = """
kernel void builtin(global atomic_float *out, global const long *index, global const float *values) {
    size_t i = get_global_id(0);
    atomic_fetch_add_explicit(out + index[i], values[i], memory_order_relaxed, memory_scope_device);
}
kernel void loop(global volatile int *out, global const long *index, global const float *values) {
    size_t i = get_global_id(0);
    int seen, found = out[index[i]];
    do {
        seen = found;
        found = atomic_cmpxchg(out + index[i], seen, as_int(as_float(seen) + values[i]));
    } while (found != seen);
}
"""


class _Result:
    """Fetched only when it is checked, which is outside the timing."""

    def __init__(self, array: Any) -> None:
        self.__array__ = lambda *_, **__: array.get()


def _on(device: fa.Device, card: Any) -> Iterator[Row]:
    context = cl.Context([card])
    queue, values, where = cl.CommandQueue(context), normal(COUNT), card.platform.name.split()[0]
    by_hand = cl.Program(context, _SOURCE).build("-cl-std=CL3.0").all_kernels()
    for slots, goal in ((256, 3), (1 << 16, 1), (1 << 24, 1)):
        index = indices("uniform", slots, COUNT)
        inputs, (expected, tolerance) = (
            [cl.array.to_device(queue, each) for each in (index, values)],
            sums(slots, index, values),
        )

        def runner(kernel: Any, slots: int = slots, inputs: list[Any] = inputs) -> Contestant:
            out = cl.array.to_device(queue, np.zeros(slots, np.float32))

            def run() -> Any:
                if isinstance(kernel, fa.Kernel):
                    kernel.launch(COUNT, out, *inputs)
                else:
                    kernel(queue, (COUNT,), None, out.data, *(each.data for each in inputs)).wait()
                return _Result(out)

            return run

        peers = {f"OpenCL C {each.function_name}": runner(each) for each in by_hand}
        yield race(f"{where}: 20M float32 into {short(slots)}", runner(scatter), peers, expected, goal, tolerance)
        if slots == 1 << 16:
            native, looped = (
                fa.kernel(privatize=False, native_floats=each)(scatter.__wrapped__) for each in (True, False)
            )
            yield race(
                f"{where}: native add, not combined",
                runner(native),
                {"emulated": runner(looped)},
                expected,
                None,
                tolerance,
            )
    start = time.perf_counter()
    fa.kernel(scatter.__wrapped__).compile(np.zeros(1), index, values, target=device.target)
    yield Row(f"{where}: compiling a new kernel", time.perf_counter() - start, {}, 1, "s")


def run() -> Iterator[Row]:
    for device in fa.devices():
        if device.name.startswith("opencl"):
            yield from _on(device, driver().cards[int(device.name[7:])])
