"""Generated stencils, with their interiors split from their edges, give what plain Python gives."""

import copy
import random

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu import lowering
from fetchadd._backends.cpu.passes import batches, pipeline, row_ends
from tests.support import tools
from tests.support.optimisations import IN_LANES, NO_LANES, Optimisation
from tests.support.oracle import under_numpy
from tests.support.programs import define, kernel_of

SHAPES = [(5, 75), (4, 131), (3, 40), (2, 300)]
SPLIT = pipeline, "interior", lambda found, *rest: found is not None
ALIGNED = batches, "aligned", lambda body, vector: body != (vector,)
MASKED = batches, "with_masked_tail", lambda body, *rest: body is not None
STRIPS = batches._Batch, "write", lambda code, batch, rest: any(site.first_slot for site in batch.sites.values())


class Stencil:
    """Writes the ways in which people reach a neighbour. `r` is a radius, and `width` the length of a row."""

    def __init__(self, seed):
        self.choose = random.Random(seed).choice

    def index(self, at, shift):
        length = self.choose(["n", "a.shape[0]"] if at == "i" else ["m", "m", "width", "fa.global_size(1)", "WIDTH"])
        near = f"{at} + {shift}"
        return self.choose([
            f"min(max({near}, 0), {length} - 1)",
            f"max(0, min({length} - 1, {near}))",
            f"np.clip({near}, 0, {length} - 1)",
            f"({near}) % {length}",
            f"({near} + {length}) % {length}",
            f"({near} if 0 <= {near} < {length} else {at})",
            f"({at} - 1 if {at} != 0 else {length} - 1)",
            f"({at} + 1 if {at} + 1 != {length} else 0)",
            f"{length} - 1 - min(abs({near}), {length} - 1)",
            f"{at} - 1",
            at,
        ])  # fmt: skip

    def place(self, shift=None):
        shifts = ["-1", "1", "2", "-3", "r", "-r"]
        return f"{self.index('i', self.choose(shifts))}, {self.index('j', shift or self.choose(shifts))}"

    def part(self):
        return self.choose([
            [f"t += a[{self.place()}]"],
            [f"t -= 2 * a[{self.place()}]"],
            ["if 0 < i < n - 1 and 0 < j < m - 1:", "    t += a[i - 1, j - 1] + 3 * a[i + 1, j + 1]"],
            ["if j >= r and j < width - r and r >= 0:", "    t += a[i, j - r] * a[i, j + r]"],
            ["if j == 0 or j == m - 1 or i == 0:", "    out[i, j] = 7", "    return"],
            ["if mask[i, j]:", "    t += a[i, j + 1] - a[i - 1, j - 1]"],
            ["if 2 * j + 1 < m:", "    t += a[i, 2 * j + 1]"],
            ["if j > m - 3:", "    t *= 2", "elif j < 2:", "    t *= 3"],
            ["for k in range(-1, 3):", f"    t += k * a[{self.place('k')}]"],
            ["for k in range(-r, r + 1):", "    if 0 <= j + k < m:", "        t += a[i, j + k]"],
            ["for k in range(max(j - 2, 0), min(j + r + 1, m)):", "    t += a[i, k] * (k - j)"],
            ["for k in range(4):", f"    t += a[{self.place('(2, -1, 0, 1)[k]')}]"],
            ["for k in range(j - 1, j + 2):", "    if k >= m or a[i, k] > 5:", "        break", "    t += k"],
            [f"sums[{self.place()}] += t"],
        ])  # fmt: skip

    def source(self, width, last):
        lines = ["i, j = fa.global_ids()", "n, m = a.shape", "t = a[i, (j + 1) % m]"]
        lines += [line for _ in range(3) for line in self.part()] + last
        return f"WIDTH = {width}\ndef example(out, sums, a, mask, r, width):\n    " + "\n    ".join(lines) + "\n"


def assert_like_python(seed, last):
    draw, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    function = define(source := Stencil(seed).source(shape[1], last))["example"]
    kernel, mask = fa.kernel(function), draw.random(shape) < 0.7
    mask[:, -1] = False
    for radius in (2, 0, -1, 200):
        found = [*draw.integers(-9, 9, (3, *shape)).astype(float), mask]
        under_numpy(function, shape, *(expected := copy.deepcopy(found)), radius, shape[1])
        kernel.launch(shape, *found, radius, shape[1])
        assert np.array_equal(found[:2], expected[:2]), f"with a radius of {radius}:\n{source}"


@pytest.mark.parametrize(
    ("optimisation", "last"),
    [
        (Optimisation(SPLIT, patches=IN_LANES, kernels=14), ["out[i, j] = t"]),
        (Optimisation(SPLIT, "private copies", 3, IN_LANES), ["out[i, j] += t"]),
        (Optimisation(SPLIT, "direct updates", 1, NO_LANES, kernels=8), ["out[i, j] = t"]),
    ],
    ids=["in lanes", "adding in lanes", "one at a time"],
)
def test_generated_stencils(monkeypatch, optimisation, last):
    effects, first = optimisation.force_on(monkeypatch, fa.device("cpu")), 1000 * optimisation.threads
    seeds = range(first, first + optimisation.kernels * (30 if tools.FULL else 1))
    for seed in seeds:
        assert_like_python(seed, last)
    assert len(effects) > len(seeds) // 2


@pytest.mark.parametrize(
    ("seen", "last"), [(ALIGNED, "out[i, j] = t"), (MASKED, "out[i, j] = 3 * out[i, j] + t")], ids=["aligned", "masked"]
)
def test_generated_stencils_with_vectors_fitted_to_their_rows(monkeypatch, seen, last):
    """Those with loops or updates are left as they are."""
    if seen is MASKED:
        monkeypatch.setattr(lowering, "processor_of", lambda machine: pipeline.Processor(4, True))
    always = [*IN_LANES, (row_ends, "_FEWEST", 2), (row_ends, "_LIGHT", 5000)]
    effects = Optimisation(seen, patches=always).force_on(monkeypatch, fa.device("cpu"))
    for seed in range(4000, 4300 if tools.FULL else 4010):
        assert_like_python(seed, [last])
    assert len(effects) > 3


@pytest.mark.parametrize(("strategy", "threads"), [("direct updates", 1), ("private copies", 2), ("partitioning", 2)])
def test_overlapping_updates_go_in_strips(monkeypatch, strategy, threads):
    effects = Optimisation(STRIPS, strategy, threads).force_on(monkeypatch, fa.device("cpu"))
    body = "for k in range(-1, 2):\n    sums[(i + k) % len(a)] += a[i] * (k + 2)"
    a = np.random.default_rng(0).integers(0, 99, 3001).astype(float)
    kernel_of("sums, a", body).launch(len(a), sums := np.zeros(len(a)), a)
    assert effects and (sums == np.roll(a, -1) + 2 * a + 3 * np.roll(a, 1)).all()


@pytest.mark.parametrize("width", [1, 7, 33, 47, 63])
def test_a_masked_tail_touches_nothing_past_its_row(monkeypatch, width):
    Optimisation(MASKED, patches=IN_LANES).force_on(monkeypatch, fa.device("cpu"))
    body = "i, j = fa.global_ids()\na[i, j] = a[i, j] * 2 + table[index[i, j]]"
    a, table, index = np.ones((200, 80)), np.arange(9.0), np.full((200, 80), 1 << 40)
    index[:, :width] = np.arange(width) % 9
    kernel = kernel_of("a, table, index", body)
    kernel.launch((200, width), a, table, index)
    assert (a[:, :width] == 2 + np.arange(width) % 9).all() and (a[:, width:] == 1).all()
    index[150, width - 1] = 9
    with pytest.raises(IndexError, match="index 9 is out"):
        kernel.launch((200, width), a, table, index)


def test_a_shift_of_any_size(monkeypatch):
    effects = Optimisation(SPLIT, patches=IN_LANES).force_on(monkeypatch, fa.device("cpu"))
    kernel = kernel_of("out, a, shift", "out[i] = a[max(i - 1, 0)] + a[min(max(i + shift, 0), len(a) - 1)]")
    a, at = np.arange(500.0), np.arange(500)
    for shift in np.array([0, 3, -3, 2**40, -(2**62), 2**63 - 1, -(2**63)]):
        kernel.launch(500, out := np.zeros(500), a, shift)
        assert effects and (out == a[np.maximum(at - 1, 0)] + a[np.clip(at + shift, 0, 499)]).all()


@pytest.mark.parametrize(("index", "length", "bad"), [("i + 1", 500, 500), ("i", 300, 300), ("i - 501", 500, -501)])
def test_an_index_out_of_range_is_still_found(monkeypatch, index, length, bad):
    Optimisation(SPLIT, threads=1, patches=IN_LANES).force_on(monkeypatch, fa.device("cpu"))
    kernel = kernel_of("out, a, b", f"out[i] = a[i - 1] + b[{index}]")
    with pytest.raises(IndexError, match=f"index {bad} is out of range for 'b'"):
        kernel.launch(500, np.zeros(500), np.zeros(500), np.zeros(length))
