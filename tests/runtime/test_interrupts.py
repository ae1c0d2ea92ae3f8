"""Ctrl-C stops a long launch between work-items, whatever its plan, and the process goes on."""

import pytest

from tests.support.programs import run_script

SCRIPT = """
import _thread, math, threading

@fa.kernel
def heavy(out, done, index, rounds):
    i, x = fa.global_id(), 0.5
    {loop}
        x = math.sin(x) + 0.1
    {update}
    done[i] = 1

n = 1 << 20
out, done, index = np.zeros({shape}), np.zeros(n, int), np.random.default_rng(0).integers(0, {shape}[0], n)
def launch(rounds, size=n):
    heavy.launch(size, out, done, index, np.full(1, rounds) if "[0]" in "{loop}" else rounds)

for _ in range(3):
    launch(1, {size})
assert "{words}" in heavy.explain({size}, out, done, index, np.ones(1, int) if "[0]" in "{loop}" else {rounds})

def interrupt():
    while not done.any():
        pass
    _thread.interrupt_main()

done[:] = 0
threading.Thread(target=interrupt).start()
try:
    launch({rounds}, {size})
except KeyboardInterrupt:
    assert 0 < done[:{size}].mean() < 0.5, done.mean()
else:
    raise SystemExit("not interrupted")
out[:] = 0
launch(1)
assert done.all() and out.sum() > 0
"""
COUNTED, OPEN = "for k in range(rounds):", "for k in range(rounds[0]):"
ADD = "fa.atomic.add(out, index[i], x)"


@pytest.mark.parametrize(
    ("loop", "update", "shape", "size", "rounds", "threads", "words"),
    [
        (COUNTED, ADD, (8,), "n", 100_000, 1, ""),
        (COUNTED, ADD, (8,), "n", 100_000, 4, ""),
        (OPEN, ADD, (8,), "n", 100_000, 4, ""),
        (OPEN, ADD, (8,), 500, 3_000_000, 4, ""),
        (OPEN, "fa.atomic.update(out, index[i], lambda old: old + x)", (1 << 16,), "n", 100_000, 4, "row owners"),
    ],
    ids=["one thread", "several", "open-ended", "once brief", "row owners"],
)
def test_an_interrupt_leaves_most_of_the_work_undone(loop, update, shape, size, rounds, threads, words, tmp_path):
    script = SCRIPT.format(loop=loop, update=update, shape=shape, size=size, rounds=rounds, words=words)
    run_script(tmp_path, script, FETCHADD_NUM_THREADS=threads)
