"""Two threads race through many trials, and never show an outcome that their orders forbid."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from fetchadd._plan.settings import processors
from tests.support.devices import is_slow
from tests.support.programs import kernel_of

TRIALS = 200_000

# Before each trial the sides meet, but wait only so long, since the other may not be running.
MEETING = """
for t in range(len(seen)):
    fa.atomic.store(progress, (side, 0), t)
    for _ in range(2000):
        if fa.atomic.load(progress, (1 - side, 0)) >= t:
            break
"""


def race(*lines):
    kernel = kernel_of("side, progress, cells, seen", MEETING + "\n".join("    " + line for line in lines))
    progress, cells, seen = (
        np.zeros((2, 32), np.int64),
        np.zeros((2, TRIALS), np.int32),
        np.zeros((TRIALS, 2), np.int32),
    )
    kernel.launch(1, 0, progress, cells, seen[:0])  # so that neither thread stops to compile
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda side: kernel.launch(1, side, progress, cells, seen), (0, 1)))
    return set(map(tuple, np.unique(seen, axis=0).tolist()))


def race_on(gpu, *lines):
    """Each trial is a pair of work-items in neighbouring groups."""
    trials = 64 if is_slow(gpu) else TRIALS // 64 * 64
    start = "side, t = fa.group_id() % 2, fa.group_id() // 2 * 64 + fa.local_id()"
    kernel = kernel_of("cells, seen", "\n".join([start, *lines]).replace("continue", "return"))
    cells, seen = np.zeros((2, trials), np.int32), np.zeros((trials, 2), np.int32)
    kernel.launch(2 * trials, cells, seen, group_size=64, device=gpu)
    return set(map(tuple, np.unique(seen, axis=0).tolist()))


def store_buffering(order, fence="pass", race=race):
    return race(
        f"fa.atomic.store(cells, (side, t), 1, order='{order}')",
        fence,
        f"seen[t, side] = fa.atomic.load(cells, (1 - side, t), order='{order}')",
    )


FORBIDDEN = pytest.mark.parametrize(
    ("order", "fence"), [("seq_cst", "pass"), ("relaxed", "fa.fence('seq_cst', 'device')")]
)


@FORBIDDEN
def test_store_buffering_is_forbidden(order, fence):
    assert (0, 0) not in store_buffering(order, fence)


@FORBIDDEN
def test_store_buffering_is_forbidden_on_a_gpu(gpu, order, fence):
    assert (0, 0) not in store_buffering(order, fence, partial(race_on, gpu))


@pytest.mark.skipif(len(processors()) < 2, reason="one core cannot reorder against itself")
def test_the_race_is_close_enough_to_show_store_buffering():
    assert any((0, 0) in store_buffering("relaxed") for _ in range(20))


MESSAGES = pytest.mark.parametrize(
    ("publish", "look"),
    [
        ("fa.atomic.store(cells, (1, t), 1, order='release')", "flag = fa.atomic.load(cells, (1, t), order='acquire')"),
        ("fa.atomic.add(cells, (1, t), 1, order='acq_rel')", "flag = fa.atomic.max(cells, (1, t), 0, order='acq_rel')"),
        (
            "fa.fence('release'); fa.atomic.store(cells, (1, t), 1)",
            "flag = fa.atomic.load(cells, (1, t)); fa.fence('acquire')",
        ),
    ],
)


def message_passing(publish, look, race=race):
    """The reader looks at the message before the flag too, so that a stale copy is there to be used."""
    writer = ("if side == 0:", "    cells[0, t] = 7", f"    {publish}", "    continue")
    reader = ("seen[t, 1] = cells[0, t]", "for _ in range(100):", f"    {look}", "    if flag:", "        break")
    return race(*writer, "flag = 0", *reader, "seen[t, 0], seen[t, 1] = flag, cells[0, t] * flag")


@MESSAGES
def test_message_passing(publish, look):
    assert message_passing(publish, look) - {(0, 0)} == {(1, 7)}


@MESSAGES
def test_message_passing_on_a_gpu(gpu, publish, look):
    assert message_passing(publish, look, partial(race_on, gpu)) - {(0, 0)} == {(1, 7)}
