"""`explain` answers "why is my kernel slow?", and `compile` shows the code."""

import numpy as np
import pytest

from tests.support.programs import kernel_of

INDEX = np.zeros(1 << 20, np.int64)


def test_each_atomic_has_an_entry():
    body = "fa.atomic.add(sums, index[i], 0.5)\nindex[i] = fa.atomic.add(tickets, 0, 1)"
    arguments = np.zeros(256, np.float32), np.zeros(1, np.int64), INDEX
    heading, first, second = (
        kernel_of("sums, tickets, index", body).explain(1 << 20, *arguments, target="x86-64").split("\n\n")
    )
    assert "1,048,576 work-items, on 4 threads" in heading
    assert ".py:3: fa.atomic.add(sums" in first and "retry loop on lock cmpxchg" in first and "private copies" in first
    assert ".py:4: " in second and "native, lock xadd" in second and "the old value is used on line 4" in second
    assert not INDEX.any()


def test_it_says_why_private_copies_were_declined():
    text = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)").explain(1 << 20, np.zeros(1 << 23), INDEX)
    assert "partitioning" in text and "would be too large" in text


@pytest.mark.parametrize(("target", "instruction"), [("x86-64", "lock"), ("aarch64", "ldadd")])
def test_compile(target, instruction):
    compiled = kernel_of("a", "fa.atomic.add(a, i, 1)").compile(np.zeros(1, np.int32), target=target)
    assert "atomic.add a[" in compiled.ir and "atomicrmw add" in compiled.llvm and instruction in compiled.assembly
    assert compiled.binary.startswith(b"\x7fELF")


def test_compile_with_a_size_gives_the_variant_that_would_run():
    kernel, a = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), np.zeros(256, np.int32)
    for target, atomic in (("x86-64", "lock"), ("sm_90", "red.relaxed.gpu.global")):
        plain, planned = (kernel.compile(a, INDEX, target=target, size=each).assembly for each in (None, len(INDEX)))
        assert atomic in plain and ".shared" not in plain
        assert ".shared" in planned if target == "sm_90" else len(planned) > 3 * len(plain)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("out[i] = a[(i + 1) % len(a)]", "apart from the edges, where an index is clamped, wrapped or tested: line 3"),
        ("out[i + 1 - 1] += a[i]", "at a time in vector lanes"),
        ("out[i] = a[index[i]]", "not in vector lanes, since line 3 picks elements"),
        ("out[i] = a[index[i]]", "line 3: these depend on the data"),
        ("out[i] = a[i * i // len(a)]", "line 3: these follow from positions and sizes"),
        ("out[i] = np.arctan(a[i])", "not in vector lanes, since line 3 calls a function"),
    ],
)
def test_it_says_how_a_loop_runs_and_why(body, said):
    out, a = np.zeros((2, len(INDEX)))
    assert said in kernel_of("out, a, index", body).explain(len(INDEX), out, a, INDEX)


def test_recurrences_along_rows_run_side_by_side():
    body = "for j in range(1, a.shape[1]):\n    a[i, j] = 1 / (a[i, j] - 0.3 * a[i, j - 1])"
    kernel, a = kernel_of("a", body), np.random.default_rng(0).uniform(2, 3, (1003, 300))
    assert "at a time in vector lanes" in kernel.explain(len(a), a)
    kernel.launch(len(a), found := a.copy())
    for j in range(1, 300):
        a[:, j] = 1 / (a[:, j] - 0.3 * a[:, j - 1])
    assert (found == a).all()


def test_checks_that_a_row_makes_once_are_not_in_the_hot_loop():
    kernel, (a, b) = kernel_of("a, b", "j = fa.global_id(1) + 1\na[i + 1, j] += b[i, j - 1]"), np.zeros((2, 500, 500))
    text = kernel.explain((498, 498), a, b)
    assert "hot loop: none" in text and "at a time in vector lanes" in text
    with pytest.raises(TypeError, match=r"fa\.explain"):
        kernel.explain((498, 498), a, b, exact=True)


def test_it_says_why_a_launch_has_one_thread(monkeypatch):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "2")
    kernel, a = kernel_of("a", "a[i] += 1"), np.zeros(1 << 20)
    assert "since it has too little work" in kernel.explain(5000, a)
    assert "since they pay only once it has been launched several times" in kernel.explain(100_000, a)
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "1")
    assert "since only one is allowed" in kernel.explain(len(a), a)
