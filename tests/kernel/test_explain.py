"""`explain` answers "why is my kernel slow?", and `compile` shows the code."""

import numpy as np
import pytest

from fetchadd._backends.cpu import explain, pieces
from fetchadd._backends.cpu.passes.pipeline import Processor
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


NEIGHBOURS = """
total = np.zeros(3)
for j in near[i, : count[i]]:
    d = x[i] - x[j]
    d -= side * np.round(d / side)
    if (r2 := d @ d) < 6:
        s6 = 1 / r2**3
        total += 24 * s6 * (2 * s6 - 1) / r2 * d
out[i] = total
"""


def test_heavy_work_on_padded_rows_runs_in_lanes(monkeypatch):
    monkeypatch.setattr(explain, "processor_of", lambda machine: Processor(8, True))
    random, kernel = np.random.default_rng(0), kernel_of("out, x, near, count, side", NEIGHBOURS)
    near = (np.arange(1000)[:, None] + random.integers(1, 1000, (1000, 40))) % 1000
    given = np.zeros((1000, 3)), random.random((1000, 3)) * 9, near, random.integers(0, 41, 1000), 9.0
    assert "at a time in vector lanes" in kernel.explain(1000, *given)


def test_it_says_which_sum_fastmath_would_free():
    kernel = kernel_of("out, a", "total = 0.0\nfor k in range(a.shape[1]):\n    total += a[i, k]\nout[i] = total")
    assert "fastmath=True may speed it up" in kernel.explain(5000, np.zeros(5000), np.zeros((5000, 50)))
    kernel = kernel_of("out, a", "for k in range(a.shape[1]):\n    out[i, k] = a[i, k] + 1")
    assert "fastmath" not in kernel.explain(5000, *np.zeros((2, 5000, 50)))


def test_an_index_that_counts_tests_of_the_data_depends_on_the_data():
    body = "n = 0\nfor k in range(a.shape[1]):\n    if a[i, k] > 0:\n        out[i, n] = k\n        n += 1"
    said = kernel_of("out, a", body).explain(5000, *np.zeros((2, 5000, 50)))
    assert "these depend on the data" in said and "follow from positions" not in said


def test_long_code_in_lanes_is_not_cut_out_of_its_function(monkeypatch):
    monkeypatch.setattr(pieces, "LONG", 10)
    body = "x = a[i]\nfor k in range(n):\n    x = math.exp(-x) + math.sqrt(x)\na[i] = x"
    text = kernel_of("a, n", body).compile(np.ones(50_000), 20, size=50_000, target="x86-64").llvm
    functions = {each.partition("(")[0].rpartition("@")[2]: each for each in text.split("\ndefine ")[1:]}
    assert [name for name, code in functions.items() if "sqrt.v" in code.partition("\n}")[0]] == ["kernel"]
