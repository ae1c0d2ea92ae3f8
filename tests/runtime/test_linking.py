"""Loading compiled code into the process."""

import textwrap

import numpy as np
import pytest

from fetchadd._codegen import llvm
from tests.support.programs import kernel_of, run_script

FRAGMENTED = """
import mmap

@fa.kernel
def scale(a):
    a[fa.global_id()] = a[fa.global_id()] * 1.5 + 0.25

fa.bincount([1])
kept, holes = [mmap.mmap(-1, 4096) for _ in range(20_000)], []
for _ in range(12):
    kept += [mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, 0), *(mmap.mmap(-1, 4096) for _ in range(600))]
    holes.append(kept.pop(-300))
holes.clear()
for dtype in ("f2", "f4", "f8"):
    scale.launch(1, a := np.ones(1, dtype))
    print(a[0])
"""


def test_free_pages_that_lie_gigabytes_apart(tmp_path):
    assert run_script(tmp_path, FRAGMENTED).split() == ["1.75"] * 3


def test_a_failed_link_does_not_spoil_the_next():
    with pytest.raises(RuntimeError):
        llvm.link(llvm.emit("define void @f() {\n ret void\n}", llvm.host(), "object")[0], "missing")
    kernel_of("a", "a[0] = 8191.5").launch(1, a := np.zeros(1))
    assert a[0] == 8191.5


LARGE_FRAMES = """
import sys, threading

@fa.kernel
def large(out):
    mine = fa.private_array(2000, np.int64)
    mine[fa.local_id()] = fa.global_id()
    fa.barrier()
    out[fa.global_id()] = mine[fa.local_id()] + np.float64(np.sin(mine[fa.local_id()]) > 2)

threading.stack_size(64 << 10 if sys.version_info < (3, 14) else 256 << 10)  # below which Python itself gives up
out = np.zeros(1 << 17)
(thread := threading.Thread(target=lambda: large.launch(len(out), out, group_size=128))).start()
thread.join()
print((out == np.arange(len(out))).all())
"""


def test_threads_with_small_stacks(tmp_path):
    assert run_script(tmp_path, LARGE_FRAMES, FETCHADD_CACHE_DIR=tmp_path) == "True\n"


def test_long_code_is_cut_into_pieces():
    lines = [f"out[at[i] + {k}] += x\nif x == {k + 250}:\n    break\nx += 1" for k in range(300)]
    kernel = kernel_of(
        "out, at", "x = 1\nfor _ in range(2):\n" + textwrap.indent("\n".join(lines), "    ") + "\nout[-1] = x"
    )
    out, at = np.zeros(301), np.zeros(1, int)
    assert "@piece" in kernel.compile(out, at).llvm
    kernel.launch(1, out, at)
    assert out.tolist() == [*(2 * k + 302 for k in range(300)), 601]
    with pytest.raises(IndexError, match="index 301 is out of range"):
        kernel.launch(1, out, at + 150)
