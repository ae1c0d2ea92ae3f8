"""Memory orders, scopes and address spaces."""

from enum import StrEnum
from typing import Any, Self


class Choice(StrEnum):
    """A string enum whose error lists what is allowed."""

    @classmethod
    def _missing_(cls, value: Any) -> Self:
        allowed = ", ".join(repr(member.value) for member in cls)
        raise ValueError(f"unknown {cls.__name__.lower()} {value!r}; use one of {allowed}")


class Order(Choice):
    """What an atomic operation promises about the other memory accesses of the same work-item.

    Every order makes the operation itself indivisible. A device may give a stronger order than was asked.
    """

    relaxed = "relaxed"
    """Promises nothing about other accesses. No update is lost, and everyone sees the changes to this one element
    in the same sequence. Use it for counters, sums, histograms and tickets, whose results are read after the launch
    or after a barrier. It is the fastest order, and the only one whose updates the compiler may combine.

    C++ `std::memory_order_relaxed`, CUDA `cuda::memory_order_relaxed` (and plain `atomicAdd`),
    HIP `__ATOMIC_RELAXED`, SYCL `memory_order::relaxed`.
    """

    acquire = "acquire"
    """For operations that read. If the value read was written by a release, all that the writer did before that
    release is visible to the code after this operation. Use it to read a flag or counter that says some data is
    ready, before reading the data. A store cannot acquire.

    C++ `std::memory_order_acquire`, CUDA `cuda::memory_order_acquire`, HIP `__ATOMIC_ACQUIRE`,
    SYCL `memory_order::acquire`.
    """

    release = "release"
    """For operations that write. All that this work-item did before becomes visible to whoever acquires the value
    written, or a later value made from it by read-modify-write operations. Use it to raise a flag after filling in
    the data that the flag announces. A load cannot release.

    C++ `std::memory_order_release`, CUDA `cuda::memory_order_release`, HIP `__ATOMIC_RELEASE`,
    SYCL `memory_order::release`.
    """

    acq_rel = "acq_rel"
    """Acquire and release at once, for read-modify-write operations and fences. Use it where a work-item both hands
    over its own data and takes over that of others, as on the counter that tells the last group to finish.

    C++ `std::memory_order_acq_rel`, CUDA `cuda::memory_order_acq_rel`, HIP `__ATOMIC_ACQ_REL`,
    SYCL `memory_order::acq_rel`.
    """

    seq_cst = "seq_cst"
    """Acquires if it reads and releases if it writes. In addition, all `seq_cst` operations fall into one sequence
    on which everyone in the scope agrees. Use it when correctness hangs on the order of accesses to two different
    elements: "I set my flag, then look at yours", where at least one side must see the other. It is the slowest.

    C++ `std::memory_order_seq_cst`, CUDA `cuda::memory_order_seq_cst`, HIP `__ATOMIC_SEQ_CST`,
    SYCL `memory_order::seq_cst`.
    """


class Scope(Choice):
    """With whom an atomic operation is indivisible and ordered.

    Two operations on one element work together only if each one's scope includes the other's work-item; otherwise
    they race like plain accesses. A device may give a wider scope than was asked.
    """

    work_item = "work_item"
    """This work-item alone. Use it to call a helper written with atomics on elements that no one else touches.

    C++ has only `std::atomic_signal_fence`, CUDA `cuda::thread_scope_thread`,
    HIP `__HIP_MEMORY_SCOPE_SINGLETHREAD`, SYCL `memory_scope::work_item`.
    """

    sub_group = "sub_group"
    """The work-items of one sub-group (a warp or wavefront). Use it for a table that each sub-group has to itself.

    C++ has none, CUDA has none (`cuda::thread_scope_block` is the nearest), HIP `__HIP_MEMORY_SCOPE_WAVEFRONT`,
    SYCL `memory_scope::sub_group`.
    """

    work_group = "work_group"
    """The work-items of one work-group (a block). Use it for local arrays, and for parts of a global array that only
    one group touches. On a GPU it makes acquire and release much cheaper.

    C++ has none, CUDA `cuda::thread_scope_block` (and `atomicAdd_block`), HIP `__HIP_MEMORY_SCOPE_WORKGROUP`,
    SYCL `memory_scope::work_group`.
    """

    device = "device"
    """Every work-item of every launch that this process makes on the device. It is the default; use it whenever
    different groups share an element.

    C++ has none, CUDA `cuda::thread_scope_device` (and plain `atomicAdd`), HIP `__HIP_MEMORY_SCOPE_AGENT`,
    SYCL `memory_scope::device`.
    """

    system = "system"
    """Everything that can reach the memory: the host, other devices, other processes and other libraries' threads.
    Use it when one of those uses the element while the kernel runs. Such updates are never combined or held back.

    C++ every `std::atomic`, CUDA `cuda::thread_scope_system` (and `atomicAdd_system`),
    HIP `__HIP_MEMORY_SCOPE_SYSTEM`, SYCL `memory_scope::system`.
    """


class Space(Choice):
    """Where an array lives. An atomic takes its space from its array.

    `global` is a Python keyword, so write `Space.global_`, `Space("global")` or just `"global"`.
    """

    global_ = "global"
    """The device's main memory, which holds every array passed to a kernel. All work-items can reach it, and it
    outlives the launch. Use it for inputs, results and anything that groups share.

    C++ ordinary memory, CUDA global memory (`__device__`), HIP global memory (`__device__`),
    SYCL `access::address_space::global_space`.
    """

    local = "local"
    """Small, fast memory from `local_array`, which one work-group shares and which ends with that group. Use it for
    tiles and per-group bins. It is not what CUDA calls local memory; that is `private_array`.

    C++ has none, CUDA `__shared__`, HIP `__shared__` (LDS), SYCL `access::address_space::local_space`.
    """


# A class body cannot spell this name, but Space["global"] and getattr can.
setattr(Space, "global", Space.global_)
Space._member_map_["global"] = Space.global_

Order.__module__ = Scope.__module__ = Space.__module__ = "fetchadd"

ACQUIRING = frozenset({Order.acquire, Order.acq_rel, Order.seq_cst})
RELEASING = frozenset({Order.release, Order.acq_rel, Order.seq_cst})
