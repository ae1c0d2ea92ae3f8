"""The atomics inside Numba, which finds them by itself."""

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, types_of
from tests.support import tools
from tests.support.programs import define, kernel_of, run_script
from tests.support.values import assert_same, awkward

numba = tools.module("numba")


def jitted(parameters, body, **options):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return numba.njit(define(f"def work({parameters}):\n{lines}", prange=numba.prange)["work"], **options)


@pytest.mark.parametrize("dtype", [dtypes.BOOL, dtypes.INT8, dtypes.UINT64, dtypes.FLOAT32], ids=str)
def test_the_same_results_as_a_kernel(dtype):
    operands = {Op.LOAD: "", Op.COMPARE_EXCHANGE: ", x[k - 1], x[k]", Op.UPDATE: ", lambda v: v == 0"}
    calls = [
        f"fa.atomic.{op}(a, ({n}, -1){operands.get(op, ', x[k]')}, order='seq_cst')"
        for n, op in enumerate(Op)
        if dtype in types_of(op)
    ]
    body = "for k in range(len(x)):\n" + "".join(
        f"    {'' if 'store' in call else f'olds[{n}, k] = '}{call}\n" for n, call in enumerate(calls)
    )
    x = awkward(np.random.default_rng(0), dtype.numpy, 20)
    first, second = ([np.full((len(Op), 2), x[0]), np.zeros((len(Op), 20), dtype.numpy)] for _ in range(2))
    jitted("a, olds, x", body)(*first, x)
    kernel_of("a, olds, x", body).launch(1, *second, x)
    assert_same(np.hstack(first), np.hstack(second))


@numba.njit
def bump(counts):
    return fa.atomic.add(counts, 2, 1)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_nothing_is_lost_hoisted_or_fused_in_prange(dtype):
    @numba.njit(parallel=True)
    def work(counts, tickets, totals):
        for i in numba.prange(len(tickets)):
            fa.atomic.add(counts, 0, 1)
            tickets[i] = fa.atomic.add(counts, 1, 1, order=fa.Order.acq_rel)
            bump(counts)
            fa.fence("release")
            fa.atomic.add(counts, -4, (1, 2.0 > 1, 3, 4))
        for i in numba.prange(len(tickets)):
            totals[i] = counts[0]

    counts, (tickets, totals) = np.zeros(7, dtype), np.zeros((2, 200_000), dtype)
    work(counts, tickets, totals)
    assert (counts / 200_000).tolist() == [1, 1, 1, 1, 1, 3, 4] and (totals == 200_000).all()
    assert (np.sort(tickets) == np.arange(200_000)).all()


@pytest.mark.parametrize(("order", "instruction"), [("relaxed", "monotonic"), ("release", "release")])
def test_orders_reach_the_code(order, instruction):
    work = jitted("a", f"fa.atomic.add(a, 0, 1, order='{order}')")
    work(np.zeros(1, np.int32))
    assert f"i32 1 {instruction}" in next(iter(work.inspect_llvm().values()))


@pytest.mark.parametrize("index", [3, -4, np.uint64(2**64 - 1)])
def test_an_index_out_of_range(index):
    memory = np.zeros(9)
    with pytest.raises(IndexError):
        jitted("a, k", "fa.atomic.add(a, k, 1)")(memory[4:7], index)
    assert not memory.any()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("add(a, 0, 0.5)", "add cannot use float64"),
        ("update(a, 0, lambda v: v / 2)", "update cannot use .*float64"),
        ("inc(a, 0, 1)", "inc takes"),
        ("load(a, 0, order='release')", "load: the order"),
        ("max(a, (0, 0), 1)", "max needs an integer"),
    ],
)
def test_mistakes_are_named_while_typing(call, words):
    with pytest.raises(numba.TypingError, match=f"fetchadd.atomic.{words}"):
        jitted("a", f"fa.atomic.{call}")(np.zeros(1, np.int32))


def test_in_a_new_process_and_from_numbas_cache(tmp_path):
    script = tmp_path / "work.py"
    script.write_text(
        "import numba, fetchadd as fa\n"
        "@numba.njit(cache=True)\ndef work(a):\n    return fa.atomic.max(a, 0, 2.5) + a[0]\n"
    )
    assert [run_script(tmp_path, "import work\nprint(work.work(np.ones(1)))") for _ in range(2)] == ["3.5\n"] * 2


@numba.experimental.jitclass([("counts", numba.int64[:])])
class Counter:
    def __init__(self, counts):
        self.counts = counts

    def hit(self):
        return fa.atomic.add(self.counts, 0, 1)


def test_prange_repeats_every_call():
    nested = numba.njit(lambda counts: [fa.atomic.add(counts, 1, 1) for _ in range(2)][1])
    draw = numba.njit(lambda: np.random.random())

    @numba.njit(parallel=True)
    def work(counter, counts, draws):
        for i in numba.prange(100):
            counter.hit()
            nested(counts)
            draws[i] = draw()

    counts, draws = np.zeros(2, np.int64), np.zeros(100)
    work(Counter(counts), counts, draws)
    assert counts.tolist() == [100, 200] and len(set(draws)) == 100


@pytest.mark.parametrize("where", [0, 999])
def test_a_bad_index_in_prange_is_never_silent(monkeypatch, where):
    heard = []
    monkeypatch.setattr("sys.unraisablehook", lambda report: heard.append(report.exc_value))
    work = jitted("a, k", "for i in prange(len(k)):\n    fa.atomic.add(a, k[i], 1)", parallel=True)
    for _ in range(20):  # any thread may take the bad index
        heard.clear()
        try:
            work(np.zeros(1), 1 * (np.arange(1000) == where))
        except SystemError as error:
            heard.append(error.__cause__)
        assert [type(each) for each in heard] == [IndexError]


@pytest.mark.parametrize("index", [2, -1, -4])
def test_a_tuple_that_does_not_fit(index):
    memory = np.zeros(9)
    with pytest.raises(IndexError):
        jitted("a, k", "fa.atomic.add(a, k, (1, 1))")(memory[4:7], index)
    assert not memory.any()


def test_an_operand_that_would_wrap_in_a_comparison():
    a = np.full(1, 5, np.int32)
    with pytest.raises(OverflowError, match="does not fit in int32"):
        jitted("a, x", "fa.atomic.min(a, 0, x)")(a, -(2**32) + 1)
    assert a[0] == 5
