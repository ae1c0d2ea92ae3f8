"""`Kernel.check` finds each fault, and nothing in its fix."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._checker import shadow, watching
from fetchadd._kernel import check
from tests.support.programs import kernel_of

PAIRS = re.findall(r"(?ms)^== (.*?); (.*?); (.*?)\n(.*?)(?:\n\n|\Z)", Path(__file__).with_name("pairs.txt").read_text())


def findings(text, side, seed):
    body = "me, g = fa.local_id(), fa.group_id()\n" + re.sub(r"<<(.*?)\|(.*?)>>", rf"\{side}", text)
    arrays = np.zeros((3, 200), np.int32)
    found = kernel_of("a, b, c", body).check(160, *arrays, group_size=40, seed=seed)
    assert not arrays.any()
    return found


@pytest.mark.parametrize(("kind", "advice", "text"), [pytest.param(*rest, id=name) for name, *rest in PAIRS])
def test_pairs(monkeypatch, kind, advice, text):
    monkeypatch.setattr(watching, "STEP_LIMIT", 30_000)
    lines = tuple(number for number, line in enumerate(text.splitlines(), 4) if "#!" in line)
    for seed in range(4):
        found = findings(text, 1, seed)
        assert [(each.kind, each.lines) for each in found] == [(kind, lines)], found
        assert re.search(advice, str(found[0])), found
        assert findings(text, 2, seed) == []


def test_what_a_finding_says():
    kernel, a = kernel_of("a", "a[2, 1] += 1", race_check=False), np.zeros((3, 3))
    (finding,) = kernel.check(64, a, group_size=16, seed=3)
    assert finding.count > 60 and "a[2, 1]\n" in str(finding)
    assert len(re.findall(r"py:3: work-item \d+ of group \d (reads|writes)\n +a\[2, 1\] \+= 1\n", str(finding))) == 2
    assert kernel.check(64, a, group_size=16, seed=3) == [finding] != kernel.check(64, a, group_size=16, seed=4)


def test_overlapping_views():
    kernel, a = kernel_of("out, source", "out[i] = source[i]"), np.zeros(9, np.int32)
    for source in (a[1:], a.view(np.uint8)[2:]):
        (finding,) = kernel.check(8, a, source)
        assert finding.kind == "race" and "views of the same memory" in str(finding)
    assert kernel.check(8, a, a) == kernel.check(4, a[::2], a[1::2]) == kernel.check(0, a, a[1:]) == []


@pytest.mark.parametrize(
    "body",
    [
        "while fa.atomic.add(a, 0, 1) < 99:\n    pass",
        "while True:\n    old = fa.atomic.load(a, 0)\n"
        "    if fa.atomic.compare_exchange(a, 0, old, old + 1) == old:\n        break",
        "old = 0\nwhile True:\n    seen = fa.atomic.compare_exchange(a, 0, old, old + 1)\n"
        "    if seen == old:\n        break\n    old = seen",
        "k = 0\nwhile fa.atomic.compare_exchange(a, k, 0, 1):\n    k += 1",
        "while a[i] < 5:\n    a[i] += 1",
        "a[i] = 1\nwhile fa.atomic.exchange(a, i, 0):\n    pass",
        "done = again = False\nwhile not done:\n    done, again = again, a[i] >= 0",
        "for _ in range(9):\n    if fa.atomic.load(a, 0):\n        break",
    ],
    ids=["tickets", "retry", "retry with the old value", "probing", "own element", "draining", "carried", "bounded"],
)
def test_loops_that_make_progress_are_not_waits(body):
    assert kernel_of("a", body).check(20, np.zeros(32, np.int32)) == []


def test_a_kernel_without_groups_cannot_count_on_sharing_one():
    kernel = kernel_of("a", "fa.atomic.add(a, 0, 1, scope='work_group')")
    assert kernel.check(8, np.zeros(1))[0].kind == "scope" and not kernel.check(8, np.zeros(1), group_size=8)


def test_other_errors_are_raised_as_in_a_launch():
    with pytest.raises(OverflowError, match="does not fit in uint8"):
        kernel_of("a, n", "a[i] += n").check(1, np.zeros(1, np.uint8), 300)


@pytest.mark.parametrize(
    "body",
    [
        "fa.atomic.add(a, 0, b[0])",
        "a[0] += 1",
        "fa.atomic.add(a, 0, 1, scope='work_group')",
        "b[i] = 1\nif fa.atomic.add(a, 0, 1, order='acq_rel') == fa.global_size() - 1:\n"
        "    for v in b:\n        a[1] += v",
    ],
    ids=["atomic", "racing", "narrow", "ordered"],
)
def test_work_grows_linearly_on_one_slot(monkeypatch, body):
    looked_at, original = [], shadow._suspect_first
    monkeypatch.setattr(
        shadow, "_suspect_first", lambda history: (looked_at.append(0) or each for each in original(history))
    )
    kernel_of("a, b", body).check(2000, np.zeros(2, np.int32), np.zeros(2000, np.int32), group_size=100)
    assert len(looked_at) < 20 * 2000


def test_progress_on_a_terminal(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(check, "_QUIET", 0)
    monkeypatch.setattr(
        check, "Console", lambda stderr, console=check.Console: console(file=screen, force_terminal=True)
    )
    assert kernel_of("a", "a[i] = 1").check(50, np.zeros(50)) == [] and "Checking example" in screen.getvalue()
    assert isinstance(kernel_of("a", "a[0] = i").check(2, np.zeros(1))[0], fa.Finding)
