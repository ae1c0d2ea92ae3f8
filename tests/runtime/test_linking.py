"""Loading compiled code into the process."""

from tests.support.programs import run_script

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
