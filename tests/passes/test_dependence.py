"""The dependence analysis against brute force: what it proves holds for every launch that passes its test."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._model.grid import Grid
from tests.support.oracle import function_of, under_numpy


class Writer:
    def __init__(self, seed):
        self.choose = random.Random(seed).choice

    def index(self, names, depth=2):
        if not depth:
            return self.choose(names)
        a, b, uniform = self.index(names, depth - 1), self.choose(names), self.choose(["m", "n", "2", "3", "4", "size"])
        return self.choose([
            a, f"{a} + {uniform}", f"{a} - {uniform}", f"({a}) * {uniform}", *[f"({a}) * {uniform} + {b}"] * 4,
            f"({a}) // {uniform}", f"({a}) % {uniform}", f"({a}) // {uniform} * n + ({a}) % {uniform}", f"(({a}) >> 1)",
            f"(({a}) & m)", f"min({a}, {uniform})", f"max({a}, {uniform})", f"({a} if {b} < n else {b} + m)", f"-({a})",
            f"np.uint8(np.int64({a}) * 128)", f"np.int64({a}) * 0x4000000000000000 >> 60",
        ])  # fmt: skip

    def update(self, names):
        condition = self.choose(
            ["True"] * 3
            + ["i < m", "i % 2 == 0", "(i + j) % m", "i & 1 != n", f"{self.index(names, 1)} == n", "j < n and i > 0"]
        )
        step = self.choose(["", "", "", ":", ": {} + m", ": {} + 4 : 2"])
        index = self.index(names)
        return [f"if {condition}:", f"    a[{index} {step.format(index)}] += 1"]

    def statement(self):
        loop = self.choose([
            [], [], ["for k in range(m):"], ["for k in range(i, 9, size):"], ["for k in range(i * m, i * m + n):"],
            ["for k in range(i * n, i * n + 4, m):"], ["for k in range(p[i], p[i + 1]):"],
            ["k = i", "while k < 12:", "    k += size"], ["for k in range(4):", "    if k == m:", "        break"],
            ["k = p[i] - 1", "while k + 1 < p[i + 1]:", "    k += 1"],
            ["k = p[i]", "while k < p[i + 1]:", "    k += 1"],
            ["k = i * 4 - 1", "for r in range(m):", "    if p[r] > 1:", "        k += 1"],
            ["k = i * n", "for r in range(3):", "    k += 2 if p[r] > 1 else -1"],
        ])  # fmt: skip
        lines = self.update(["i", "i", "j", "k", "k", "k"] if loop else ["i", "i", "j"])
        return [*loop, *(f"    {line}" for line in lines)] if loop else lines

    def body(self):
        lines = [line for _ in range(self.choose([1, 1, 2])) for line in self.statement()]
        return "\n".join(["j, size = fa.global_id(1), fa.global_size()", *lines])


class Owners:
    """Stands for the array, and notes which work-items touch each element."""

    def __init__(self, length, function):
        self.owners, self.function = [set() for _ in range(length)], function

    def __getitem__(self, index):
        return 0

    def __setitem__(self, index, value):
        ids = self.function.__globals__["fa"].global_ids()
        for each in self.owners[index] if isinstance(index, slice) else [self.owners[index]]:
            each.add(ids)


def launches(seed):
    draw = np.random.default_rng(seed)
    for _ in range(25):
        size, (m, n) = tuple(draw.integers(1, [7, 4]).tolist()), draw.choice([-2, -1, 1, 1, 2, 3, 3, 4, 7], 2).tolist()
        size = (size[0], 1) if draw.random() < 0.6 else size
        pointers = np.cumsum(draw.integers(-(draw.random() < 0.3), 3, 8))
        yield SimpleNamespace(size=size, length=int(draw.choice([12, 300])), rest=(m, n, pointers))


def is_shared(function, launch):
    """None if the launch fails, as with an index out of range."""
    a = Owners(launch.length, function)
    try:
        under_numpy(function, launch.size, a, *launch.rest)
    except (IndexError, OverflowError, ValueError):
        return None
    return any(len(each) > 1 for each in a.owners)


@pytest.mark.parametrize("block", range(6))
@pytest.mark.slow
@pytest.mark.thinned(2)
def test_nothing_that_is_shared_stays_plain(block):
    plain = apart = 0
    for seed in range(block * 25, block * 25 + 25):
        function = function_of("a, m, n, p", body := Writer(seed).body())
        kernel = fa.kernel(function)
        for launch in launches(seed):
            if (shared := is_shared(function, launch)) is not None:
                arguments = kernel._bind((np.zeros(launch.length), *launch.rest))
                version, versions = kernel._specialize(arguments, fa.device("cpu").target, Grid(launch.size))
                stays = version.decision.program is versions.program
                assert not (shared and stays), f"{launch}\n{body}"
                plain, apart = plain + stays, apart + (not shared)
    assert plain > apart // 5


@pytest.mark.parametrize("seed", range(4))
def test_a_race_is_refused_only_if_it_is_there(seed):
    writer, refused = Writer(seed), 0
    for _, size in itertools.product(range(12), [(5, 1), (3, 2)]):
        stored, loaded = (writer.index(["i", "i", "j"]) for _ in range(2))
        body = f"j, size = fa.global_id(1), fa.global_size()\nif i > 0:\n    a[{stored}] = a[{loaded}] + i"
        kernel, a = fa.kernel(function := function_of("a, m, n", body)), np.zeros(300)
        try:
            kernel.explain(size, a, 3, 2)
        except fa.CompileError:
            refused += 1
            assert fa.kernel(race_check=False)(function).check(size, a, 3, 2), body
    assert refused
