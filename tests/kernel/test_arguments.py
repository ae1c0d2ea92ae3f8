"""What users pass either works, or gets a message that names it."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support.programs import kernel_of


@fa.kernel
def copy(out, source, scale=1):
    out[fa.global_id()] = source[fa.global_id()] * scale


def misaligned():
    array = np.zeros(25, np.uint8)[1:].view(np.int64)
    array[:] = 1, 2, 3
    return array


def read_only():
    return np.frombuffer(np.array([1, 2, 3]).tobytes(), np.int64)


@pytest.mark.parametrize(
    "source",
    [[1, 2, 3], (1.0, 2, 3), range(1, 4), b"\1\2\3", np.array([1, 2, 3], ">i4"), misaligned(), read_only()],
    ids=["list", "tuple", "range", "bytes", "swapped", "misaligned", "read-only"],
)
def test_inputs(device, source):
    out = np.zeros(3)
    copy.launch(3, out, source, device=device)
    assert out.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (read_only(), ValueError, "'out' is read-only"),
        (misaligned(), ValueError, "'out' is not aligned"),
        (np.zeros(3, ">i8"), ValueError, "'out' is not in this machine's byte order"),
        ([0, 0, 0], TypeError, "'out' is a list"),
        (np.zeros(3, "M8[s]"), TypeError, "'out' has the type datetime64"),
        (np.zeros(3, object), TypeError, "'out' has the type object"),
        (np.ma.zeros(3), TypeError, "'out' is a masked array"),
        ("text", TypeError, "'out' is a str"),
        ([[1], [1, 2]], TypeError, "'out' cannot be used as an array"),
    ],
)
def test_unusable_outputs(out, error, words):
    copy.launch(3, np.zeros(3, np.int64), np.ones(3), 1)  # what was learnt from a good call must not let a bad one by
    with pytest.raises(error, match=words):
        copy.launch(3, out, np.ones(3), 1)


@pytest.mark.parametrize(
    ("size", "error"),
    [(-1, ValueError), (1.5, TypeError), ((), ValueError), ((1,) * 4, ValueError), (1 << 70, ValueError)],
)
def test_bad_sizes(size, error):
    copy.launch(1, np.zeros(3), np.ones(3), 1)
    with pytest.raises(error, match="size"):
        copy.launch(size, np.zeros(3), np.ones(3), 1)


def test_nothing_to_do(device):
    out = np.zeros(2)
    for size in (0, (2, 0), np.int8(0)):
        copy.launch(size, out, np.ones(0), device=device)
    with pytest.raises(IndexError, match=r"'source', whose shape is \(0,\)"):
        copy.launch(1, out, np.ones(0), device=device)
    assert not out.any()


def test_wrong_calls():
    with pytest.raises(TypeError, match=r"copy\(out, source, scale\) was given 1 arguments.*'source'"):
        copy.launch(1, np.zeros(1))
    with pytest.raises(TypeError, match="compile takes no size"):
        copy.compile(1, np.zeros(1), np.zeros(1), 2)
    with pytest.raises(TypeError, match="launched, not called"):
        copy(np.zeros(1), np.zeros(1))
    with pytest.raises(fa.DeviceError, match="no device 'tpu' here; use one of cpu"):
        copy.launch(1, np.zeros(1), np.zeros(1), device="tpu")
    with pytest.raises(ValueError, match="'scale' does not fit in 64 bits"):
        copy.launch(1, np.zeros(1), np.zeros(1), 1 << 64)


def test_scalars(device):
    kernel, out = kernel_of("out, x", "out[()] = -1 if x is None else x"), np.zeros(())
    for x in (3, 1 << 63, -4, 0.1, True, np.float16(1.5), np.int8(-3), np.float32(0.1), np.True_, None):
        kernel.launch(1, out, x, device=device)
        assert out == (-1 if x is None else x)


def test_more_than_2_to_the_31_elements():
    a, total = np.zeros(2**31 + 9, np.uint8), np.zeros(1, np.int64)
    kernel_of("a", "fa.atomic.add(a, len(a) - 1 - i, 2)").launch(3, a)
    kernel_of("a, total", "if a[i]:\n    fa.atomic.add(total, 0, i)").launch(len(a), a, total)
    assert total[0] == 3 * (2**31 + 7)
