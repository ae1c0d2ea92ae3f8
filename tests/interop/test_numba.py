"""The atomics inside Numba, which finds them by itself."""

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, types_of
from tests.support import tools
from tests.support.programs import define, kernel_of, run_python, run_script
from tests.support.values import assert_same, awkward

numba = tools.module("numba")


def jitted(parameters, body, **options):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return numba.njit(define(f"def work({parameters}):\n{lines}", prange=numba.prange, bump=bump)["work"], **options)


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


@pytest.mark.parametrize("call", ["fa.atomic.add(a, k[i], 1)", "bump(a[k[i] :])"])
def test_a_bad_index_in_prange_reaches_the_caller(call):
    work = jitted("a, k, after", f"for i in prange(len(k)):\n    {call}\nafter[0] = 1", parallel=True)
    for where in (0, 400, 999) * 5:  # any thread may take the bad index
        with pytest.raises(IndexError, match="out of range"):
            work(np.zeros(3), 5 * (np.arange(1000) == where), after := np.zeros(1))
        assert not after[0]
    work(a := np.zeros(3), np.zeros(1000, int), after)
    assert a.sum() == 1000 and after[0]


BESIDE_A_LAUNCH = """
import threading
import numba

@numba.njit(nogil=True, cache=True)
def count(bins, n):
    for i in range(n):
        fa.atomic.add(bins, i & 3, 1)

@numba.njit(parallel=True, cache=True)
def stray(bins):
    for i in numba.prange(100):
        count(bins[i:], 1)

@fa.kernel
def kernel(bins):
    bins[fa.global_id() & 3] += 1

bins, launches = np.zeros(4, int), 0
kernel.launch(1000, np.zeros(4, int))
count(bins, 0)
(other := threading.Thread(target=count, args=(bins, 30_000_000))).start()
while other.is_alive():
    kernel.launch(1000, bins)
    launches += 1
print(bins.sum() - 30_000_000 - 1000 * launches, launches > 0, sum(count.stats.cache_hits.values()))
try:
    stray(np.zeros(90, int))
except IndexError:
    print("raised")
"""


def test_atomics_beside_another_threads_launch(tmp_path):
    (script := tmp_path / "beside.py").write_text("import numpy as np\nimport fetchadd as fa\n" + BESIDE_A_LAUNCH)
    assert [run_python(script, folder=tmp_path) for _ in range(2)] == ["0 True 0\nraised\n", "0 True 1\nraised\n"]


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


def variance(row):
    total = squares = 0.0
    for value in row:
        total += value
        squares += value * value
    return squares / len(row) - (total / len(row)) ** 2


def declared_total(row):
    total = 0
    for value in row:
        total += value
    return total


ROW = np.random.default_rng(0).normal(300, 1, 100_000).astype("f4")
HELPERS = [
    (numba.njit(variance), ROW),
    (numba.njit(lambda v: v * v + 1), np.int32(2**20)),
    (numba.njit(lambda v: -v + (v << 4) - 300), np.uint8(200)),
    (numba.njit(lambda v: (v + 1) % 1000 + v // 3 % 7), np.uint64(2**62 + 5)),
    (numba.njit(lambda v: ((v >> 7 ^ v) * 31 & 0xFFFF) + (v << 3) % 11), np.uint64(2**63 + 12345)),
    (numba.njit(lambda v: (v + 0.1) - v), np.float32(1e6)),
    (numba.njit(lambda v: v == 0.1), np.float32(0.1)),
    (numba.njit(lambda v: (v > 0) + (v > 1)), np.float32(2)),
    (numba.njit(lambda v: max(v, 0.1) - (0.1 if v < 1 else v)), np.float32(0)),
    (numba.njit(lambda v: abs(v) + np.sqrt(v * v)), np.int8(-100)),
    (numba.njit(lambda row: (row + 0.1).sum() - row[0] * 3), np.full(3, 2**22, "f4")),
    (numba.njit(lambda row: (row * 100)[0]), np.full(3, 100, "i1")),
    (numba.njit("float32(float32)")(lambda v: v / 3), np.float64(1 + 1e-9)),
    (numba.njit(["int32(int32)", "float64(float64)"])(lambda v: v * v), np.int32(2**20 + 1)),
    (numba.njit("int64(float64)")(lambda v: v * 1.5), np.int64(3)),
    (numba.njit(locals={"total": numba.int8})(declared_total), np.full(3, 100)),
]


@pytest.mark.parametrize(("helper", "argument"), HELPERS)
def test_a_helper_gives_what_numba_gives(helper, argument):
    out, by_name = np.zeros(1), define("def work(out, x):\n    out[0] = helper(x)", helper=helper)["work"]
    fa.kernel(by_name).launch(1, out, argument)
    assert out[0] == helper(argument)
    kernel_of("out, f, x", "out[0] = f(x)").launch(1, out := np.zeros(1), helper, argument)
    assert out[0] == helper(argument)


def test_a_helper_divides_by_zero_as_numba_does():
    kernel, out = kernel_of("out, f, x", "out[0] = f(x)"), np.zeros(1)
    with pytest.raises(ZeroDivisionError):
        kernel.launch(1, out, numba.njit(lambda v: 1 / v), 0.0)
    kernel.launch(1, out, numba.njit(error_model="numpy")(lambda v: 1 / v), 0.0)
    assert out[0] == np.inf


def test_an_array_of_the_functions_own_is_read_after_the_loop():
    add = fa.atomic.add
    helper = numba.njit(lambda counts: fa.atomic.add(counts, 0, 1))

    @numba.njit(parallel=True)
    def count(n):
        direct, renamed, helped, bins = np.zeros(1, np.int64), np.zeros(1), np.zeros(1), np.zeros(n)
        for _ in numba.prange(n):
            fa.atomic.add(direct, 0, 1)
        first = direct[0]
        for _ in numba.prange(n):
            add(renamed, 0, 1)
        second = renamed[0]
        for _ in numba.prange(n):
            helper(helped)
        third = helped[0]
        for _ in numba.prange(n):
            fa.atomic.add(bins, n - 1, 1)
        return first, second, third, (bins * 2).sum()

    assert count(1000) == (1000, 1000, 1000, 2000)
