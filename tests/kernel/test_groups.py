"""Work-groups, barriers and sub-groups."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import random_kernels
from tests.support.programs import define, kernel_of
from tests.support.values import assert_same


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sampled(3, hip=5)
def test_random_kernels_agree_with_the_interpreter(device, seed):
    group = [(8,), (40,), (64,), (3, 12)][seed % 4]
    size, source = (3 * group[0], *group[1:]), random_kernels.with_groups(seed, group)
    kernel, data = define(source)["work"], np.random.default_rng(seed).integers(-50, 50, np.prod(size))
    results = []
    for where in (device, fa.device("interpreter", subgroup_size=device.target._lanes, seed=seed + 1)):
        results.append(both := np.zeros(len(data) + 5, np.int64))
        kernel.launch(size, both[5:], both[:5], data, np.int64(seed), group_size=group, device=where)
    assert_same(*results, source)


def test_positions_in_three_dimensions(device):
    size, group = (4, 6, 2), (2, 3, 1)
    kinds = ("global_id", "local_id", "group_id", "global_size", "group_size", "group_count")
    out = np.zeros((6, 3, *size), np.int64)
    lines = [f"out[{k}, {axis}, i, j, k] = fa.{kind}({axis})" for k, kind in enumerate(kinds) for axis in range(3)]
    body = "j, k = fa.global_id(1), fa.global_id(2)\n" + "\n".join(lines)
    kernel_of("out", body).launch(size, out, group_size=group, device=device)
    ids, whole, part = np.indices(size), *(np.reshape(each, (3, 1, 1, 1)) for each in (size, group))
    assert_same(out, np.broadcast_arrays(ids, ids % part, ids // part, whole, part, whole // part))


def test_barriers_in_a_helper_and_a_loop(device):
    names = define("""
        def total(tile, value):
            me, step = fa.local_id(), fa.group_size() // 2
            tile[me] = value
            fa.barrier()
            while step:
                if me < step:
                    tile[me] += tile[me + step]
                fa.barrier()
                step //= 2
            return tile[0]

        @fa.kernel
        def centre(a):
            a[fa.global_id()] -= total(fa.local_array(16, a.dtype), a[fa.global_id()])
    """)
    a = np.arange(64).reshape(4, 16)
    expected = a - a.sum(axis=1, keepdims=True)
    names["centre"].launch(64, a.ravel(), group_size=16, device=device)
    assert_same(a, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64"])
def test_sub_groups(device, dtype):
    lanes = device.target._lanes
    a, out, votes = (np.arange(lanes + 8) % 3).astype(dtype), np.zeros((2, lanes + 8), dtype), np.zeros(lanes + 8, "u8")
    body = """
        out[0, i] = fa.subgroup.sum(a[i])
        out[1, i] = fa.subgroup.shuffle(a[i], (fa.subgroup.lane() + 1) % fa.subgroup.size())
        votes[i] = fa.subgroup.ballot(a[i] == 1)
    """
    kernel_of("a, out, votes", body).launch(len(a), a, out, votes, group_size=len(a), device=device)
    full, short = a[:lanes], a[lanes:]
    assert out[0].tolist() == [full.sum()] * lanes + [short.sum()] * 8
    assert out[1].tolist() == [*np.roll(full, -1), *short[1:], short[-1]]
    assert votes[[0, -1]].tolist() == [sum(1 << int(k) for k in np.flatnonzero(part == 1)) for part in (full, short)]


def test_the_interpreter_has_sub_groups_of_64():
    out = np.zeros(64, np.int64)
    wide = fa.device("interpreter", subgroup_size=64)
    kernel_of("out", "out[i] = fa.subgroup.sum(1) + fa.subgroup.size()").launch(64, out, group_size=64, device=wide)
    assert (out == 128).all()


def test_the_interpreter_follows_its_seed():
    def tickets(seed):
        out = np.zeros(33, np.int64)
        kernel_of("a", "a[i] = fa.atomic.add(a, -1, 1)").launch(32, out, device=fa.device("interpreter", seed=seed))
        return out.tolist()

    assert tickets(1) == tickets(1) != tickets(2)


@pytest.mark.parametrize(
    ("body", "condition"),
    [
        ("if i < 3:\n    fa.barrier()", "i < 3"),
        ("if i >= len(a):\n    return\nfa.barrier()", "i >= len(a)"),
        ("for k in range(a[i]):\n    fa.barrier()", "range(a[i])"),
        ("for k in range(4):\n    fa.barrier()\n    if a[i] == k:\n        break", "a[i] == k"),
        ("n = 0\nif i:\n    n = 1\nwhile n < 3:\n    fa.barrier()\n    n += 1", "n < 3"),
        ("if fa.atomic.add(a, 0, 1) > 2:\n    fa.barrier()", "fa.atomic.add(a, 0, 1) > 2"),
        ("if i % 2:\n    a[i] = fa.subgroup.sum(i)", "i % 2"),
    ],
)
def test_a_divergent_barrier_is_refused_at_its_condition(body, condition):
    with pytest.raises(fa.CompileError, match="not all of its work-items are sure to reach") as caught:
        kernel_of("a", body).launch(8, np.zeros(8, np.int64), group_size=4)
    line, caret = str(caught.value).splitlines()[1:3]
    assert line[caret.index("^") : len(caret)] == condition


def test_a_failed_check_does_not_hang_a_barrier(device):
    body = "t = fa.local_array(4, np.int64)\nt[a[i]] = 1\nfa.barrier()\na[i] = 0"
    with pytest.raises(IndexError, match="index 9 is out of range for 't'"):
        kernel_of("a", body).launch(4, np.array([0, 9, 2, 3]), group_size=4, device=device)


@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(i, len(data), fa.global_size()):\n    fa.atomic.add(out, data[k], k)",
        "k = i\nwhile k < len(data):\n    fa.atomic.add(out, data[k], k)\n    k += fa.global_size()",
        "t = 0\nfor k in range(i, len(data), fa.global_size()):\n    t += data[k]\n"
        "    fa.atomic.add(out, data[k], k + t)\n"
        "    fa.atomic.sub(out, data[k], t)",
    ],
    ids=["for", "while", "carried"],
)
def test_grid_stride_loops(loop):
    data, out = np.random.default_rng(0).integers(0, 9, 300_007), np.zeros(9, np.int64)
    kernel_of("out, data", loop).launch(768, out, data)
    assert (out == np.bincount(data, np.arange(len(data)))).all()


def test_limits_name_what_is_allowed(device):
    kernel, a = kernel_of("a", "a[i] = fa.local_id()"), np.zeros(12)
    with pytest.raises(ValueError, match=r"not a multiple of group_size 5.*one of 1, 2, 3, 4, 6, 12"):
        kernel.launch(12, a, group_size=5, device=device)
    with pytest.raises(ValueError, match=r"from 1 to \d+ work-items"):
        kernel.launch(1 << 16, a, group_size=1 << 16, device=device)
    for kind in ("local", "private"):
        with pytest.raises(
            fa.UnsupportedError, match=rf"{kind} arrays take 80000000 bytes, but the limit .* \d+ bytes"
        ):
            kernel_of("a", f"t = fa.{kind}_array(10**7, np.int64)\nt[i] = 1").launch(1, a, device=device)


def test_sub_groups_that_go_their_own_ways(device):
    body = """
        team, total = fa.local_id() // fa.subgroup.size(), 0
        for k in range(team + 1):
            if team == 2 and k == 1:
                continue
            total += fa.subgroup.sum(i + k)
        out[i] = total
        fa.barrier()
        if team == 1:
            return
        out[i] += fa.subgroup.shuffle(i, 3)
    """
    lanes = device.target._lanes
    ids, out = np.arange(3 * lanes).reshape(3, lanes), np.zeros((3, lanes), np.int64)
    kernel_of("out", body.replace("out[i]", "out[team, i % fa.subgroup.size()]")).launch(
        out.size, out, group_size=out.size, device=device
    )
    first, second, third = ids.sum(axis=1)
    assert ([first + 3, 2 * second + lanes, 2 * third + 2 * lanes + ids[2, 3]] == out.T).all()
