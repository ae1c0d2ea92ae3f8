"""A loop and the code around it see the same variables and the same memory."""
# ruff: noqa: E501

import numpy as np
import pytest

import fetchadd as fa
from tests.support.loops import assert_like_python, data, share_everything
from tests.support.programs import define

SUPPRESS = "from contextlib import suppress\n"
SWALLOW = "Quiet = type('Quiet', (), {'__enter__': lambda self: 0, '__exit__': lambda *args: True})\n"
AFTER_ERRORS = {
    "a handler breaks": "t = 0\nfor r in range(2):\n    try:\n        for e in x:\n            t += e\n        [][0]\n    except IndexError:\n        break\n    t = 0\nreturn t",
    "a finally breaks": "t = 0\nfor r in range(2):\n    try:\n        for i in range(n + 1):\n            t += x[i]\n        t = 0\n    finally:\n        break\nreturn t",
    "suppressed in the loop": f"{SUPPRESS}t = 0\nwith suppress(IndexError):\n    for i in range(n + 1):\n        t += x[i]\nreturn t",
    "swallowed after it": f"{SWALLOW}t = 0\nwith Quiet():\n    for e in x:\n        t += e\n    [][0]\n    t = 0\nreturn t",
}
IDENTITIES = {
    "never replaced": "a = m[0, :3]\nfor e in x:\n    if e > 99:\n        a = a + 1\na[0] = 77",
    "replaced": "a = m[0, :3]\nfor e in x:\n    if e > 5:\n        a = a * 1\na[0] = 77\nreturn a",
    "no rounds": "a = m[0, :3]\nfor i in range(n - len(x)):\n    a = a * 2\na[0] = 77",
    "no axes": "z = before = np.zeros(())\nfor i in range(n):\n    z += 1\n    z = z + 1\nreturn z, before",
    "a function": "f = lambda v: v + 1\nfor i in range(n):\n    g = f\n    out[i] = g(i)\nreturn g is f",
}


@pytest.fixture(autouse=True)
def shared(monkeypatch):
    share_everything(monkeypatch)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("name", AFTER_ERRORS)
def test_variables_after_an_error(name):
    assert_like_python(AFTER_ERRORS[name], data())


@pytest.mark.parametrize("name", IDENTITIES)
def test_a_variable_keeps_its_object(name):
    assert_like_python(IDENTITIES[name], data())


@pytest.mark.parametrize("name", ["with_global", "with_nonlocal"])
def test_a_callee_sees_what_the_loop_assigns(name):
    names = define(
        """
        def now():
            return T

        @fa.parallel
        def with_global(out):
            global T
            for i in range(len(out)):
                T = i
                out[i] = now()

        def make(t=0):
            def now():
                return t

            @fa.parallel
            def run(out):
                nonlocal t
                for i in range(len(out)):
                    t = i
                    out[i] = now()
            return run

        with_nonlocal = make()
        """,
        T=0,
    )
    names[name](out := np.zeros(5))
    assert out.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("size", [5, 500])
@pytest.mark.parametrize("read", ["left(i)", "HELD[0][i - 1]", "Holder.table[i - 1]"])
def test_an_outside_array_that_the_loop_writes(read, size):
    names = define(
        f"""
        HELD = (U,)

        class Holder:
            table = U

        def left(i):
            return U[i - 1]

        @fa.parallel
        def count(a):
            for i in range(1, len(a)):
                a[i] = {read} + 1
        """,
        U=(table := np.zeros(size)),
    )
    for _ in range(2):
        table[:] = 0
        names["count"](other := np.zeros(size))
        names["count"](table)
        assert other.max() == 1 and table.tolist() == [*range(size)]


def test_without_checks_nothing_is_read_that_python_would_not_read():
    arguments = data() | {"k": np.r_[0, np.full(149, 1 << 44)], "x": np.ones(3)}
    body = "found = False\nfor i in range(n):\n    found = found or x[k[i]] > 0\nreturn found"
    assert "in order" in assert_like_python(body, arguments, bounds_check=False)


@pytest.mark.parametrize("power", ["2 ** -(i % 9)", "2 ** (-i % 5 - 2)", "(-1) ** -i"])
def test_negative_powers_of_integers(power):
    assert "in parallel" in assert_like_python(f"for i in range(n):\n    out[i] = {power}", data())


def test_a_with_keeps_its_loops_compiled():
    @fa.parallel
    def total(x):
        t = 0.0
        with np.errstate(all="ignore"):
            for e in x:
                t += e
        return t

    assert "in parallel" in total.explain(np.ones(99))
