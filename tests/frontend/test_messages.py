"""`print`, `assert` and `raise`."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support.oracle import function_of, under_numpy
from tests.support.programs import kernel_of


def test_print_shows_what_python_would(device, capsys):
    body = function_of(
        "x, k",
        """
        print(i, x[i, 0], k[i], i > 0, 0.1 * i, 2j * i, "text {}", None, sep="|")
        if i % 2:
            print(f"{i:03d} {x[i, 1]:.2f} {k[i]!r} {x[i]}", end=";\\n")
        print(x[i] > 1, (i, [x[i, 0]]), np.eye(2) * i)
        print()
        """,
    )
    arguments = np.arange(6, dtype=np.float32).reshape(3, 2) / 3, np.array([2**64 - 1, 0, 7], np.uint64)
    under_numpy(body, 3, *arguments)
    expected, kernel = capsys.readouterr().out, fa.kernel(body)
    for _ in range(2):
        kernel.launch(3, *arguments, device=device)
        assert capsys.readouterr().out == expected


def test_lines_past_the_limit_are_counted(capsys):
    kernel_of("", "print('item', i)").launch(250_000)
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == 10_000 and last == "... and 240,000 more lines"
    assert all(line.split()[0] == "item" and int(line.split()[1]) < 250_000 for line in lines)


def test_an_exact_launch_prints_once(capsys):
    kernel_of("out", "fa.atomic.add(out, 0, 0.1)\nprint(i)").launch(2, np.zeros(1), exact=True)
    assert capsys.readouterr().out == "0\n1\n"


def test_lines_before_a_fault_are_shown(device, capsys):
    with pytest.raises(AssertionError, match="the assertion failed"):
        kernel_of("", "print('before')\nassert i").launch(1, device=device)
    assert capsys.readouterr().out == "before\n"


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("assert x[i] >= 0, f'{x[i]:.1f} is {{negative}}'", AssertionError, "-2.5 is {negative}"),
        ("if x[i] < 0: raise ValueError('a {0} brace')", ValueError, "a {0} brace"),
        ("if i == 2: raise ZeroDivisionError", ZeroDivisionError, "ZeroDivisionError"),
        ("for k in range(9):\n    if k == i + 6: raise OverflowError(i * 0)", OverflowError, "0"),
    ],
)
@pytest.mark.sampled(2)
def test_a_launch_raises(body, error, message, device):
    with pytest.raises(error) as caught:
        kernel_of("x", body).launch(3, np.array([1, -2.5, 0]), device=device)
    where, line, _ = str(caught.value).splitlines()
    assert where.endswith(f".py:{3 + body.count(chr(10))}: {message}") and line.strip() in body


def test_a_path_that_raises_needs_no_value():
    @fa.kernel
    def halve(x):
        i = fa.global_id()
        assert i < 9
        if x[i] % 2 == 0:
            half = x[i] // 2
        else:
            raise ValueError(f"{x[i]} is odd")
        x[i] = half

    halve.launch(2, x := np.array([4, 6]))
    assert x.tolist() == [2, 3]
    with pytest.raises(ValueError, match="3 is odd"):
        halve.launch(2, x)


def test_raising_beside_a_barrier_hangs_no_one(device):
    kernel = kernel_of("x", "assert x[i] == 0, 'stop'\nfa.barrier()\nx[i] = 1")
    with pytest.raises(AssertionError, match="stop"):
        kernel.launch(8, np.eye(8)[3], group_size=8, device=device)
