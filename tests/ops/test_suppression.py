"""`nms`, against the textbook loop."""

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.inputs import boxes as clustered
from fetchadd._kernel.site import Site
from fetchadd._ops import box_grids, suppression_batches
from tests.support.devices import is_slow, make_eager
from tests.support.values import assert_same


def textbook(boxes, scores, threshold, classes):
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, kept = (high - low).prod(axis=1), []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        shared = np.maximum(np.minimum(high[i], high[kept]) - np.maximum(low[i], low[kept]), 0).prod(axis=1)
        if not ((shared / (areas[kept] + areas[i] - shared) > threshold) & (classes[kept] == classes[i])).any():
            kept.append(i)
    return np.array(kept, np.int64)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(2, hip=4)
def test_random_boxes(monkeypatch, device, seed):
    if seed % 2 and device.name.startswith("opencl"):
        make_eager(monkeypatch, device)  # so as to take batches, as a GPU does
    monkeypatch.setattr(suppression_batches, "BATCH", 17 if is_slow(device) else 700)
    random, count = np.random.default_rng(seed), 30 if is_slow(device) else 1500
    boxes = clustered(count, 6)[0].astype("f8" if seed == 5 else "f4") / (1 if seed < 6 else 2000)
    boxes[:, 2:] += (boxes[:, 2:] - boxes[:, :2]) * random.choice([0, 0, 0, 0, 3, 30, -1, -2], (count, 2))
    boxes[random.integers(count, size=2), random.integers(4, size=2)] = np.nan, np.inf
    scores, classes = random.integers(-9, 9, count).astype("f8" if seed == 5 else "f4"), random.integers(-1, 2, count)
    threshold = [0.5, 0.3, 0, 0.05, 0.7, 0.45, 0.2, 1][seed]
    with np.errstate(all="ignore"):
        expected = textbook(boxes, scores, threshold, classes * (seed > 3))
    assert_same(fa.nms(boxes, scores, threshold, classes=classes if seed > 3 else None, device=device), expected)
    limited = fa.nms(
        boxes, scores, threshold, classes=classes if seed > 3 else None, score_threshold=2, max_output=7, device=device
    )
    assert_same(limited, expected[scores[expected] > 2][:7])


@pytest.mark.parametrize(
    ("boxes", "scores", "threshold", "kept"),
    [
        ([[0, 0, 10, 10], [1, 0, 11, 10], [30, 30, 40, 40], [0, 1, 10, 11]], [0.5] * 4, 0.5, [0, 2]),
        ([[5, 5, 5, 5], [5, 5, 5, 5], [0, 0, 10, 10]], [0.75, 0.5, 0.25], 0.5, [0, 1, 2]),
        ([[0, 0, 10, 10], [11, 10, 1, 0]], [0.75, 0.5], 0.5, [0]),
        ([[0, 0, 2, 2], [2, 0, 4, 2], [9, 9, 10, 10]], [0.75, 0.5, 0.25], 0, [0, 1, 2]),
        ([[0, 0, 2, 1], [0, 0, 1, 1]], [-0.0, 0.0], 0.5, [0, 1]),
        ([[k, 0, k + 4, 1] for k in range(12)], range(12, 0, -1), 0.5, [0, 2, 4, 6, 8, 10]),
        ([], [], 0.5, []),
    ],
)
@pytest.mark.sampled(1, hip=3)
def test_corners(device, boxes, scores, threshold, kept):
    assert fa.nms(np.array(boxes, "f4"), np.array(scores, "f4"), threshold, device=device).tolist() == kept


def test_a_vast_box_suppresses_tiny_ones_at_a_threshold_of_zero():
    assert fa.nms(
        [[0, 0, 1e40, 1e40], *([k, k, k + 1, k + 1] for k in range(0, 80, 2))], -np.arange(41), 0
    ).tolist() == [0]


def test_halves_with_high_classes(device):
    boxes = np.array([[1000, 1000, 1020, 1020], [1001, 1000, 1021, 1020]], np.float16)
    assert fa.nms(boxes, np.array([0.75, 0.5], np.float16), 0.5, classes=[79, 79], device=device).tolist() == [0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"boxes": [[0, 0, 1]]}, "'boxes'"),
        ({"scores": [1, 2]}, "'scores'"),
        ({"classes": []}, "'classes'"),
        ({"iou_threshold": np.nan}, "'iou_threshold'"),
        ({"max_output": -1}, "'max_output'"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(ValueError, match=words):
        fa.nms(**{"boxes": [[0, 0, 1, 1]], "scores": [1], "iou_threshold": 0.5} | change)


@pytest.mark.parametrize("threshold", [0, 0.5])
def test_boxes_of_every_scale(threshold):
    random = np.random.default_rng(0)
    corner, sides = random.uniform(0, 1e4, (1500, 2)), 10 ** random.uniform(-3, 3, (1500, 2))
    boxes, scores = np.hstack([corner, corner + sides]), random.random(1500)
    boxes[0], scores[0] = (-1e9, -1e9, 1e9, 1e9), -1
    assert_same(fa.nms(boxes, scores, threshold), textbook(boxes, scores, threshold, np.zeros(1500)))


@pytest.mark.parametrize("case", ["a chain", "a pile", "every scale"])
@pytest.mark.parametrize("dtype", ["f2", "f8", "i4", "u8"])
def test_the_way_of_a_gpu_on_hard_cases(monkeypatch, case, dtype):
    random, threshold, k = np.random.default_rng(0), 0.5, np.arange(1500.0)[:, None]
    boxes, scores = np.hstack([k, 0 * k, k + 4, 0 * k + 1]), np.arange(1500, 0, -1).astype(dtype)
    if case != "a chain":
        corner, sides = random.uniform(0, 99, (1500, 2)), 10 ** random.uniform(-3, 3, (1500, 2))
        boxes, threshold = (
            (np.hstack([corner, corner + sides]), 0) if case == "every scale" else (boxes / 99 + [0, 0, 50, 50], 0.999)
        )
        scores = random.integers(-99, 99, 1500).astype(dtype)
    options = [{}, {"classes": k[:, 0].astype(int) % 3, "score_threshold": 9, "max_output": 300}]
    expected = [fa.nms(boxes, scores, threshold, **each) for each in options]
    monkeypatch.setattr(Site, "on_cores", False)
    monkeypatch.setattr(suppression_batches, "BATCH", 2048 if dtype == "f8" else 333)
    for each, kept in zip(options, expected, strict=True):
        assert_same(fa.nms(boxes, scores, threshold, **each), kept)


@pytest.mark.parametrize(("scores", "floor"), [(np.float32([0.1, 0.9]), np.array(0.1)), ([2**53 + 1, 2**60], 2**53)])
def test_a_gpu_compares_scores_as_numpy_does(monkeypatch, scores, floor):
    monkeypatch.setattr(Site, "on_cores", False)
    assert fa.nms([[0, 0, 1, 1], [5, 5, 6, 6]], scores, 0.5, score_threshold=floor).tolist() == [1, 0]


@pytest.mark.parametrize("side", [1e15, 1e-15])
def test_outliers_do_not_move_the_usual_size(side):
    @fa.kernel
    def measure(out, boxes):
        out[0] = box_grids.usual_size(boxes, np.float32)

    boxes, found = np.tile(np.float32([0, 0, 20, 20]), (20_000, 1)), np.zeros((2, 1), int)
    measure.launch(1, found[0], boxes)
    boxes[:4000, 2:] = side
    measure.launch(1, found[1], boxes)
    assert found[0] == found[1]
