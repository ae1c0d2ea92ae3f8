"""Updates in place lose nothing, on any device, and races that can be proved are refused."""

import copy
import weakref

import numpy as np
import pytest

import fetchadd as fa
from tests.support.devices import is_slow
from tests.support.oracle import function_of, under_numpy
from tests.support.programs import kernel_of
from tests.support.strategies import force
from tests.support.values import assert_same

GCD = "def gcd(x, y):\n    while y:\n        x, y = y, x % y\n    return x\n"
# The type of `a`, an update whose result is the same in any order, and the operation that it must become.
UPDATES = [
    ("f8", "a[j[i], 0] += v[i]", "add"),
    ("f4", "a[j[i], 0] -= float(v[i])", "sub"),
    ("i4", "a[j[i], 1] += v[i]", "add"),
    ("i8", "a[j[i], 0] *= v[i] | 1", "mul"),
    ("i4", "a[j[i], 0] |= 1 << v[i] % 30", "or_"),
    ("u2", "a[j[i], 0] &= np.uint16(~(1 << v[i] % 9))", "and_"),
    ("i8", "a[j[i], 0] ^= v[i]", "xor"),
    ("?", "a[j[i], 0] |= v[i] > 7", "or_"),
    ("f8", "a[j[i], 0] /= 2.0 ** (v[i] % 3 - 1)", "update"),
    ("i8", "a[j[i], 0] <<= i < 40", "update"),
    ("i8", "a[j[i], 0] //= 1 + (i < 3)", "update"),
    ("f4", "a[j[i]] += v[i]", "add"),
    ("f4", "a[j[i]] += np.arange(4) * v[i]", "add"),
    ("i8", "a[j[i], 1:3] -= v[i]", "sub"),
    ("i8", "a[:, i % 4] += v[i]", "add"),
    ("i8", "row = a[j[i]]\nrow += 1", "add"),
    ("i8", "a[[j[i], i % 5, -1], 2] += np.array([1, 100, v[i]])", "add"),
    ("c16", "a[j[i], 0] += complex(v[i], i)", "add"),
    ("f8", "a[0, 0] += v[i]", "add"),
    ("i8", "a[i // 2 % 5, 0] += 1\na[i % 5, 0] += 2", "add"),
    ("i8", "a[j[i], 0] = a[j[i], 0] + v[i]", "add"),
    ("i8", "a[j[i], 0] = v[i] + a[j[i], 0] - 3 + i", "add"),
    ("f8", "old = a[j[i], 0]\nstep = v[i] * 2\na[j[i], 0] = old + step", "add"),
    ("i8", "old = a[j[i], 0]\nif v[i] > 0:\n    a[j[i], 0] = old + v[i]", "update"),
    ("i8", "a[j[i], 0] = max(a[j[i], 0], v[i] * 99)", "max"),
    ("i4", "a[j[i], 0] = min(i - 9, a[j[i], 0])", "min"),
    ("f4", "a[j[i], 0] = max(a[j[i], 0], v[i] * 99.0 if v[i] else np.nan)", "max"),
    ("f8", "a[j[i], 0] = np.minimum(a[j[i], 0], v[i])", "min"),
    ("f8", "a[j[i], 0] = np.fmax(a[j[i], 0], v[i] * 99)", "nanmax"),
    ("f8", "a[j[i], 0] = max(v[i] * 99.0, a[j[i], 0])", "update"),
    ("f8", "a[j[i]] = np.maximum(a[j[i]], v[i] * 99)", "max"),
    ("i8", "if v[i] < a[j[i], 0]:\n    a[j[i], 0] = v[i]", "min"),
    ("f4", "x = v[i] * 99.0\nif a[j[i], 0] <= x:\n    a[j[i], 0] = x", "max"),
    ("i8", "k = j[i] + 2\nif 0 <= k < len(a) and v[i] < a[k, 0]:\n    a[k, 0] = v[i]", "min"),
    ("i8", "if v[i] < a[j[i], 0] and i % 2:\n    a[j[i], 0] = v[i]", "min"),
    ("i8", "x = v[i]\nif x >= a[j[i], 0]:\n    return\na[j[i], 0] = x", "min"),
    ("i8", "if a[j[i], 0] < 107:\n    a[j[i], 0] += 1", "update"),
    ("i8", "a[j[i], 0] = (a[j[i], 0] * 3 + 1) % 1009", "update"),
    ("i8", GCD + "a[j[i], 0] = gcd(a[j[i], 0], 20 * abs(v[i]))", "update"),
    ("i8", "t = a[j[i], 0]\nfor k in range(3):\n    t += v[k]\na[j[i], 0] = t", "update"),
    ("i8", "a[i % 5, 0] += 1\nfa.atomic.add(a, (j[i], 0), 5)", "add"),
]


def data(dtype, size):
    random = np.random.default_rng(0)
    start = np.full((5, 4), 100 * (dtype != "?")).astype(dtype)
    return {"a": start, "j": random.integers(-5, 5, size), "v": random.integers(-9, 9, size)}


def assert_like_python(body, size, given, device=None, **options):
    function, expected = function_of(", ".join(given), body), copy.deepcopy(given)
    under_numpy(function, size, **expected)
    (kernel := fa.kernel(**options)(function)).launch(size, **given, device=device)
    for name, value in given.items():
        assert_same(
            np.asarray(value).view(np.asarray(value).real.dtype),
            np.asarray(expected[name]).view(np.asarray(value).real.dtype),
            body,
        )
    return kernel


@pytest.mark.parametrize(("dtype", "body", "op"), UPDATES)
@pytest.mark.sampled(4, hip=8)
def test_shared_updates_lose_nothing(monkeypatch, device, dtype, body, op):
    if device.name == "cpu":
        force(monkeypatch, "plain atomics", 4)
    given = data(dtype, size := 70 if is_slow(device) else 3000)
    kernel = assert_like_python(body, size, given, device)
    assert f"atomic.{op} on 'a'" in kernel.explain(size, *given.values())
    assert kernel.check(30, *given.values()) == []


def test_large_launches_lose_nothing():
    at, (bins, total) = np.random.default_rng(0).integers(0, 8, 5_000_000), (np.zeros(8), np.zeros(1))
    kernel = kernel_of("bins, total, at", "bins[at[i]] += 1\ntotal[0] += at[i]")
    kernel.launch(len(at), bins, total, at)
    assert (bins == np.bincount(at)).all() and total[0] == at.sum()
    assert kernel.explain(len(at), bins, total, at).count("contention: private copies") == 2


def test_a_field_of_a_record(device):
    records = np.zeros(3, [("mass", "f4"), ("count", "i4")])
    kernel_of("p", "p[i % 3]['count'] += 1\np['mass'][i % 3] += 0.5").launch(90, records, device=device)
    assert records.tolist() == [(15, 30)] * 3


def test_a_local_array(device):
    body = """
    bins = fa.local_array(4, np.int32)
    if fa.local_id() < 4:
        bins[fa.local_id()] = 0
    fa.barrier()
    bins[x[i]] += 1
    fa.barrier()
    if fa.local_id() < 4:
        out[fa.local_id()] += bins[fa.local_id()]
    """
    out, x = np.zeros(4, int), np.random.default_rng(0).integers(0, 4, 192)
    kernel_of("out, x", body).launch(192, out, x, group_size=64, device=device)
    assert_same(out, np.bincount(x))


def test_a_minimum_that_does_not_fit_raises():
    kernel, a = kernel_of("a, v", "a[0] = min(a[0], v[i])"), np.zeros(1, "i1")
    kernel.launch(2, a, np.array([1000, -3]))
    assert a[0] == -3
    with pytest.raises(OverflowError, match="-1000"):
        kernel.launch(2, a, np.array([-1000, 5]))


N = 64
ROW_LOOP = "for k in range(start[i], start[i + 1]):\n    a[k] += i"
OWN = [
    ("a[i] += 1", N),
    ("a[i + 1] *= 2", N),
    ("a[-1 - i] += i", N),
    ("a[3 * i] += 1\na[3 * i + 2] += a[3 * i]", N),
    ("a[i * m + 1] += 1", N),
    ("a[3 * i : 3 * i + 3] += i", N),
    ("a[i * m : (i + 1) * m] += i", N),
    ("a[i :: fa.global_size()] += i", N),
    ("for k in range(m):\n    a[i * m + k] += k", N),
    ("for k in range(m):\n    a[k * fa.global_size() + i] += k", N),
    ("for k in range(i * m, min((i + 1) * m, 200)):\n    a[k] += i", N),
    ("for k in range(i * m, (i + 1) * m, 2):\n    a[k] += i", N),
    (
        "n = (len(a) + fa.global_size() - 1) // fa.global_size()\n"
        "for k in range(i * n, min(i * n + n, len(a))):\n    a[k] += i",
        7,
    ),
    ("for k in range(i, len(a), fa.global_size()):\n    a[k] += i", N),
    ("k = i\nwhile k < len(a):\n    a[k] += i\n    k += fa.global_size()", N),
    (
        "for k in range(i, 99, fa.global_size()):\n    a[k] = 1\n"
        "for k in range(i, 200, fa.global_size()):\n    a[k] += i",
        N,
    ),
    ("a[i * m + fa.global_id(1)] += 1", (9, 5)),
    ("a[fa.global_id(1) * fa.global_size(0) + i] += 1", (9, 5)),
    ("a[(i * 3 + fa.global_id(1)) * m + fa.global_id(2)] += 1", (4, 3, 5)),
    ("a[i] += fa.global_id(1)", (9, 1)),
    ("a[i % 8 * 8 + i // 8] += i", N),
    ("a[(i + 1) % fa.global_size()] += i", N),
    ("a[np.int32(i) * 2] += i", N),
    ("k = i // m * 2 * m + i % m\na[k], a[k + m] = a[k] + a[k + m], a[k] - a[k + m]", 60),
    ("if i == 3:\n    a[0] += 1", N),
    ("if i % 4 == 0:\n    a[i // 4] += 1", N),
    ("if i < m:\n    a[i] += a[i + m]", N),
    ("if i % 2:\n    a[i] += a[i - 1] + a[i + 1]", N),
    ("a[0] += 1\nb = a[0]", 1),
    (ROW_LOOP, N),
    ("a[start[i] : start[i + 1]] *= 2", N),
    ("lo, hi = start[i], start[i + 1]\nfor k in range(hi - lo):\n    a[lo + k] += a[lo]", N),
]


@pytest.mark.parametrize(("body", "size"), OWN)
@pytest.mark.sampled(4, hip=8)
def test_own_updates_stay_plain(device, body, size):
    given = {"a": np.arange(400), "m": 5, "start": np.cumsum(np.arange(N + 1) % 7).astype("i4")}
    text = assert_like_python(body, size, given, device).explain(size, *given.values())
    reason = "only one work-item" if size == 1 else "a test at each launch" if "start" in body else "by a proof"
    assert reason in text and "atomic" not in text


@pytest.mark.parametrize(
    "body",
    [
        "a[fa.group_id() * 16 + fa.local_id()] += 1",
        "if fa.local_id() == 0:\n    a[fa.group_id()] += 1",
        "for k in range(fa.local_id(), 40, fa.group_size()):\n    a[fa.group_id() * 40 + k] += 1",
    ],
)
def test_tiles_of_groups_stay_plain(body):
    assert "atomic" not in kernel_of("a", body).explain(64, np.zeros(400), group_size=16)


def test_a_proof_is_tested_again_at_each_launch(monkeypatch):
    force(monkeypatch, "plain atomics", 4)
    kernel = kernel_of("a, m", "a[i * m + fa.global_id(1)] += 1")
    for m, size in [(4, (4000, 4)), (0, (4000, 4)), (4, (4000, 9)), (4, (4000, 4))] * 2:
        kernel.launch(size, a := np.zeros(16_100, int), m)
        rows, columns = np.indices(size)
        assert_same(a, np.bincount((rows * m + columns).ravel() % len(a), minlength=len(a)))
        assert ("atomic" in kernel.explain(size, a, m)) == (m < size[1])


def test_the_rank_of_a_launch_decides_what_is_shared():
    kernel, a = kernel_of("a", "a[i] += 1"), np.zeros(2, int)
    for size in (2, (2, 2_000_000), 2):
        kernel.launch(size, a)
    assert a.tolist() == [2_000_002] * 2


def test_pointers_that_stop_rising(device):
    kernel, start = kernel_of("a, start", ROW_LOOP), np.arange(0, 400, 8)
    for _ in range(2):
        kernel.launch(49, a := np.zeros(400, int), start, device=device)
        under_numpy(function_of("a, start", ROW_LOOP), 49, expected := np.zeros(400, int), start)
        assert_same(a, expected)
        assert ("atomic" in kernel.explain(49, a, start)) == (start[2] == 0)
        start[::2] = 0


def test_overlapping_arguments(monkeypatch):
    force(monkeypatch, "plain atomics", 4)
    kernel, a = kernel_of("x, y", "x[i] += 1\ny[i] += 1"), np.zeros(100_001, int)
    kernel.launch(100_000, a[:-1], np.zeros(100_000, int))
    kernel.launch(100_000, a[:-1], a[1:])
    kernel.launch(100_000, a[:-1], a[:-1])
    assert a[0] == 4 and (a[1:-1] == 5).all() and a[-1] == 1
    assert "atomic" not in kernel.explain(100_000, a, a)
    kernel.launch(100_000, np.lib.stride_tricks.as_strided(b := np.zeros(1, int), (100_000,), (0,)), a)
    assert b[0] == 100_000


def test_columns_of_one_table_do_not_overlap(gpu):
    table = np.ones((40, 2))
    kernel_of("x, y", "x[i] += 1\ny[i] = x[i] * 2").launch(40, table[:, 0], table[:, 1], device=gpu)
    assert (table == [2, 4]).all()


# Each gives a result that does not depend on the order, or that is checked against the one that it shows.
IN_SOME_ORDER = {
    "add": "k = n[0]\nn[0] += 1\nout[k] = i",
    "add, read afterwards": "n[0] += 1\nout[n[0] - 1] = i",
    "add, with the store first": "if i >= 0:\n    out[n[0]] = i\n    n[0] = n[0] + 1",
    "add, in a loop": "for _ in range(1):\n    out[n[0]] = i\n    n[0] += 1",
    "update": "k = n[0]\nn[0] = abs(k) + 1\nout[k] = i",
}


@pytest.mark.parametrize("name", IN_SOME_ORDER)
@pytest.mark.parametrize(("where", "size"), [("cpu", 1_000_000), ("interpreter", 90)])
def test_a_counter_hands_out_each_place_once(name, where, size):
    kernel, out, n = kernel_of("out, n", IN_SOME_ORDER[name]), np.zeros(size, int), np.zeros(1, int)
    assert kernel.check(50, out, n) == []
    assert ("one work-item after another, since" in kernel.explain(size, out, n)) == (
        name in ("update", "add, in a loop")
    )
    kernel.launch(size, out, n, device=where)
    assert n[0] == size and (np.sort(out) == np.arange(size)).all()


DEPTH_TEST = "if z[i] < depth[at[i]]:\n    depth[at[i]] = z[i]\n    who[at[i]] = i"
LINKED_LIST = "z[i] = depth[at[i]]\ndepth[at[i]] = i"


def test_a_depth_test_keeps_its_second_store():
    random = np.random.default_rng(0)
    z, at, depth, who = (
        -np.sort(random.random(2_000_000)),
        random.integers(0, 4, 2_000_000),
        np.ones(4),
        np.zeros(4, int),
    )
    kernel_of("depth, who, z, at", DEPTH_TEST).launch(len(z), depth, who, z, at)
    assert (z[who] == depth).all() and depth.tolist() == [z[at == k].min() for k in range(4)]


def test_a_linked_list_keeps_every_item():
    following, at, heads = np.zeros(1_000_000, int), np.arange(1_000_000) % 2, np.full(2, -1)
    kernel_of("depth, z, at", LINKED_LIST).launch(len(at), heads, following, at)
    assert_same(np.sort([*following, *heads])[2:], np.arange(len(at)))


@pytest.mark.parametrize(
    ("body", "atomic"),
    [(DEPTH_TEST, "min"), (LINKED_LIST, "exchange"), ("k = who[0]\nwho[0] += 1\nz[k] = 1", "add")],
)
def test_a_gpu_names_the_atomic_to_write(gpu, body, atomic):
    given = np.ones(4), np.zeros(4, int), np.zeros(9), np.zeros(9, int)
    with pytest.raises(fa.CompileError, match=rf"Write fa.atomic.{atomic}\("):
        kernel_of("depth, who, z, at", body).launch(9, *given, device=gpu)
    kernel_of("depth, who, z, at", body).launch(1, *given, device=gpu)


RACES = [
    ("a[i + 1] = a[i] + 1", N),
    ("if i > 0:\n    a[i] = a[i - 1] + 1", N),
    ("if 0 < i < len(a) - 1:\n    a[i] += a[i + 1]", N),
    ("a[i] = max(a[i], a[i - 1])", N),
    ("a[i] /= a[0]", N),
    ("a[i] = a[N - 1 - i]".replace("N", str(N)), N),
    ("a[i] = a[(i + 1) % 64]", N),
    ("a[0] = i", N),
    ("a[i // 2] = b[i]", N),
    ("a[i] = b[fa.global_id(1)]", (8, 8)),
    ("a[i] = 0\na[i + 1] = 1", N),
    ("for k in range(4):\n    a[3 * i + k] = i", N),
    ("if i == 0:\n    a[0] = 0\na[0] += b[i]", N),
    ("t = 0.0\nfor k in range(i):\n    t += b[k]\na[0] = t", N),
    ("fa.atomic.add(a, 0, 1)\nb[i] = a[0]", N),
]


@pytest.mark.parametrize(("body", "size"), RACES)
def test_a_race_that_can_be_proved_is_refused(body, size):
    kernel, a, b = kernel_of("a, b", body), np.ones(200), np.ones(200)
    with pytest.raises(fa.CompileError, match=r"(?s)cell\d+.py:\d+: work-item .* in a race.*cell\d+.py:\d+: work-item"):
        kernel.launch(size, a, b)
    assert (a == 1).all() and "race" in {each.kind for each in kernel.check(size, a, b)}
    kernel_of("a, b", body, race_check=False).launch(size, a, b)


def test_a_race_that_only_some_arguments_make():
    kernel, a = kernel_of("out, x, shift", "out[i] = x[i + shift]"), np.arange(40)
    kernel.launch(20, a, a.copy(), 1)
    for shift in (0, 20):
        kernel.launch(20, a, a, shift)
    with pytest.raises(fa.CompileError, match="in a race"):
        kernel.launch(20, a, a, 1)


@pytest.mark.parametrize(
    "body",
    [
        "if b[i, 0] > 0:\n    a[0, 0] = 1",
        "a[0, 0] = 1",
        "a[i, 0] = b[i, 1]",
        "j = fa.global_id(1)\na[i, j] = min(a[i, j], a[i, 2] + a[2, j])",
        "j = fa.global_id(1)\nif i > 1 and j > 1:\n    a[i, j] -= a[i, 1] * a[1, j]",
    ],
)
def test_these_are_not_refused(body):
    assert_like_python(body, (5, 5), {"a": np.arange(25.0).reshape(5, 5), "b": np.ones((5, 5))})


def test_a_constant_flag_is_no_race():
    assert kernel_of("changed", "if i % 2:\n    changed[0] = 1").check(9, np.zeros(1)) == []


def test_without_the_race_check_accesses_stay_as_written():
    kernel = kernel_of("a, j", "a[j[i]] += 1", race_check=False)
    assert "atomic" not in kernel.explain(9, np.zeros(9), np.zeros(9, int))
    assert [each.kind for each in kernel.check(9, np.zeros(9), np.zeros(9, int))] == ["race"]


def test_exact_sums_and_gradients_see_the_update():
    kernel, out, x = kernel_of("out, x", "out[0] += x[i] * abs(x[i])"), np.zeros(1, "f4"), np.float32([1e4, 1, -1e4])
    kernel.launch(3, out, x, exact=True)
    kernel.backward(3, out, x, gradients={"out": np.ones(1), "x": (slope := np.zeros(3))})
    assert out[0] == 1 and slope.tolist() == [2e4, 2, 2e4]


def test_a_result_that_depends_on_the_order_has_no_gradient():
    kernel = kernel_of("out, x", "out[0] += x[i]\nx[i] = out[0]")
    with pytest.raises(fa.CompileError, match="no gradient"):
        kernel.backward(3, np.zeros(1), np.ones(3), gradients={"out": np.ones(1), "x": np.ones(3)})


def test_a_kernel_keeps_no_argument_alive():
    kernel = kernel_of("a, start", "for k in range(start[i], start[i + 1]):\n    a[k] += 1")
    arrays = [np.zeros(6), np.array([0, 2, 6])]
    kernel.launch(2, *arrays)
    references = [*map(weakref.ref, arrays)]
    arrays.clear()
    assert [each() for each in references] == [None, None]


@pytest.mark.parametrize(
    "body",
    [
        "j = at[i]\nc[j] += 1\nm[j] += (x[i] - m[j]) / c[j]",
        "j = at[i]\nm[j] = (m[j] * c[j] + x[i]) / (c[j] + 1)\nc[j] += 1",
        "j = at[i]\nc[j] += 1\nm[j] = c[j]",
        "k = c[0]\nc[0] += 1\nm[k % 5] = k",
    ],
)
def test_what_follows_a_counter_keeps_its_order(monkeypatch, body):
    force(monkeypatch, "reserved ranges", 3)
    given = {"c": np.zeros(5, int), "m": np.zeros(5), "at": np.arange(3000) % 5, "x": np.arange(3000.0)}
    kernel = assert_like_python(body, 3000, given)
    assert "one work-item after another" in kernel.explain(3000, *given.values())


def test_an_own_element_that_others_read():
    kernel, size = kernel_of("taken, partner", "if taken[partner[i]] == 0:\n    taken[i] += 1"), 2_000_000
    taken, partner = np.zeros(size, int), (np.arange(size) + size // 2) % size
    assert "one work-item after another" in kernel.explain(size, taken, partner)
    kernel.launch(size, taken, partner)
    assert (taken + taken[partner] == 1).all()
    with pytest.raises(fa.CompileError, match="also reads"):
        kernel.compile(taken, partner, target="sm_90")


@pytest.mark.parametrize(
    "body",
    [
        "k = p[i]\nwhile k < p[i + 1]:\n    a[k] *= 2\n    k += 1",
        "w = p[i]\nfor k in range(p[i], p[i + 1]):\n    if a[k] % 2:\n        a[w] = a[k]\n        w += 1",
    ],
)
def test_other_walks_along_the_rows_of_pointers(body):
    given = {"a": np.arange(9), "p": np.array([0, 4, 4, 9])}
    assert "shows that 'p' rises" in kernel_of("a, p", body).explain(3, *given.values(), target="sm_90")
    assert_like_python(body, 3, given)
