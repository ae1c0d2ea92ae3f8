"""`bincount` and the histograms, against NumPy."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support.devices import is_slow
from tests.support.values import assert_same


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint64"])
@pytest.mark.sampled(2, hip=4)
def test_bincount(device, dtype):
    x = np.random.default_rng(0).integers(0, 100, 200 if is_slow(device) else 300_000).astype(dtype)
    assert_same(fa.bincount(x, device=device), np.bincount(x.astype(int)))
    assert_same(fa.bincount(x[::-1], x * 0.5, 120, device=device), np.bincount(x[::-1].astype(int), x * 0.5, 120))


def test_bincount_corners():
    assert_same(fa.bincount(np.zeros(0, int), minlength=3), np.zeros(3, np.int64))
    counts = fa.bincount(np.array([50_000, 69_999, 50_000], np.int32), minlength=70_000)
    assert len(counts) == 70_000 and counts[[50_000, 69_999]].tolist() == [2, 1] and counts.sum() == 3
    with pytest.raises(ValueError, match="'x' holds -2"):
        fa.bincount(np.array([-2, 1], np.int32))
    with pytest.raises(MemoryError, match="'x' holds 1152921504606846976"):
        fa.bincount([1 << 60])


def near(random, edges, dtype, size):
    """On the edges, a hair to either side, between and beyond."""
    edges = np.asarray(edges, float)
    if np.dtype(dtype).kind != "f":
        return random.choice(np.concatenate([edges, edges + 1, edges - 1]), size).astype(dtype)
    edges, between = edges.astype(dtype), random.uniform(edges[0] - 1, edges[-1] + 1, 50).astype(dtype)
    return random.choice(
        np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), between]), size
    )


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.sampled(3, hip=5)
def test_every_edge(device, seed):
    random, dtype = np.random.default_rng(seed), ["float64", "float32", "int32", "float16"][seed % 4]
    low, count = random.normal(0, 10), int(random.integers(1, 40 if dtype == "float16" else 300))
    limits = [(low, low + random.uniform(5, 99)), None, (np.float64(low), np.float64(low + 7)), None][seed // 4]
    bins = count if seed < 12 else np.sort(random.lognormal(0, 2, count + 1).round(1))
    x = near(
        random, np.histogram_bin_edges([low, low + 9], bins, limits), dtype, (2, 100 if is_slow(device) else 100_000)
    )[:, ::-1]
    counts, edges = fa.histogram(x, bins, limits, device=device)
    assert_same(edges, np.histogram_bin_edges(x, bins, limits))
    # Given edges, NumPy sorts, and its AVX-512 sort of float16 can leave values out of order.
    assert_same(counts, np.histogram(x.astype(float), edges.astype(float))[0])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled(2, hip=4)
def test_several_dimensions(device, seed):
    random = np.random.default_rng(seed)
    sample = (
        random.normal(0, 2, (150 if is_slow(device) else 100_000, 3)).round(1).astype(["f8", "f4", "i8", "f8"][seed])
    )
    weights, density = random.integers(0, 5, len(sample)) if seed % 2 else None, seed == 3
    arguments = sample, [7, [-3, -1, 0, 0.5 * density, 2.5], 10], [None, None, (-2, 2)], density, weights
    ours, theirs = fa.histogramdd(*arguments, device=device), np.histogramdd(*arguments)
    np.testing.assert_allclose(ours[0], theirs[0], 1e-13)
    for mine, other in zip(ours[1], theirs[1], strict=True):
        assert_same(mine, other)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_corners(device, dtype):
    def counts(x, *arguments):
        return fa.histogram(np.array(x, dtype), *arguments, device=device)[0].tolist()

    assert counts(range(49), 49, (0, 49)) == [1] * 49
    assert counts([0, 1.5, 3], 3, (0, 3)) == [1, 1, 1]
    assert counts([np.nan, 0.5, np.inf, -np.inf, 1.5], 2, (0, 2)) == [1, 1]
    assert counts([np.nan, 0.5, np.inf, -np.inf], [-np.inf, 0, np.inf]) == [1, 2]
    assert counts([], 2) == [0, 0]
    with pytest.raises(ValueError, match="'bins' must be monotonically increasing"):
        counts([0.5, 1.5], [np.nan, 0, 1, 2])


def test_a_range_of_a_narrower_type_than_the_data():
    x, limits = np.arange(101.0), (np.float32(0), np.float32(100))
    counts, edges = fa.histogram(x, 70, limits)
    assert_same(counts, np.histogram(x, edges)[0])


def test_counts_do_not_stall_at_2_to_the_24():
    assert fa.histogram(np.broadcast_to(np.float32(0.5), 2**24 + 3), 1, (0, 1))[0].tolist() == [2**24 + 3]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
def test_the_range_of_the_data(dtype):
    random = np.random.default_rng(0)
    for _ in range(300):
        centre, width = 10 ** random.uniform(-30, 30, 2) if "f" in dtype else random.integers(9, 60, 2)
        bins, x = int(random.integers(1, 200)), (min(centre, 1e4 * width) + width * random.random(30)).astype(dtype)
        counts, edges = fa.histogram(x, bins)
        assert_same(edges, np.histogram_bin_edges(x, bins))
        x = np.append(x, edges.astype(dtype))
        assert counts.sum() == 30 and (fa.histogram(x, bins)[0] == np.histogram(x, edges)[0]).all()


def test_the_last_edge_keeps_the_sign_of_zero():
    assert [np.signbit(fa.histogram([-0.5], 2, (-1.0, high))[1][-1]) for high in (0.0, -0.0)] == [False, True]
