"""A plan must do what its function would, for any arguments, and each effect exactly once."""

import gc
import operator
import random
import weakref

import numpy as np
import pytest

from fetchadd._plan import cache
from fetchadd._plan.cache import planned
from fetchadd._plan.trace import Resource
from fetchadd._plan.tracing import allocate, choose, do, observe, opaque, pinned, step


class Log(list):
    """A plan would copy a plain list."""


def counting(function):
    traces = []
    return planned(lambda *args, **keywords: (traces.append(1), function(*args, **keywords))[1]), traces


def test_sizes_are_formulas_and_branches_are_guards():
    def halve(x):
        return allocate(np.zeros, (x.shape[0] // 2 if x.shape[0] > 10 else 1,), x.dtype)

    halve, traces = counting(halve)
    assert [len(halve(np.ones(n))) for n in (20, 31, 4, 99, 7)] == [10, 15, 1, 49, 1]
    assert len(traces) == 2
    assert halve(np.ones(20)) is not halve(np.ones(20))
    assert halve(np.ones(20, np.int8)).dtype == np.int8


def test_a_branch_on_data_repeats_no_effect():
    log = Log()

    @planned
    def work(x):
        do(log.append, "before")
        do(log.append, "odd" if opaque(np.ndarray.item, x, 0) % 2 else "even")

    for number in (2, 2, 1, 1, 2):
        work(np.array([number]))
    assert log == [each for word in ("even", "even", "odd", "odd", "even") for each in ("before", word)]


def test_an_error_reaches_the_function_s_own_handlers():
    log = Log()

    @planned
    def divide(a, b):
        do(log.append, "start")
        try:
            return opaque(operator.floordiv, a, b)
        except ZeroDivisionError:
            do(log.append, "caught")
            return -1

    assert [divide(6, b) for b in (0, 3, 0, 2)] == [-1, 2, -1, 3]
    assert log == ["start", "caught", "start", "start", "caught", "start"]


def test_an_interrupt_gives_back_what_was_taken():
    held, interrupts = Log(), Log()

    class Lock(Resource):
        def release(self):
            held.clear()

    def release(lock):
        if interrupts:
            raise interrupts.pop()
        lock.release()

    @planned
    def work(n):
        lock = opaque(Lock)
        do(held.append, n)
        do(release, lock)

    work(1)
    interrupts.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        work(1)
    assert not held


@pytest.mark.parametrize("seed", range(20))
def test_generated_arithmetic(seed):
    """Comparisons that bounds decide get no guard, so a wrong bound would show here."""
    rng = random.Random(seed)
    operations = [operator.add, operator.sub, operator.mul, min, max, lambda a, b: -a, lambda a, b: abs(a)]
    operations += [lambda a, b: a // (abs(b) + 1), lambda a, b: a % 7, lambda a, b: 3 - a, lambda a, b: a // 4]
    tests = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
    program = [(rng.choice(operations + tests), rng.random(), rng.random(), rng.randint(-4, 9)) for _ in range(9)]

    def compute(x, n):
        values = [x.shape[0], n]
        for function, left, right, constant in program:
            other = constant if right < 0.5 else values[int(right * 99) % len(values)]
            values.append(function(values[int(left * len(values))], other) + 0)
        return tuple(values)

    fast = planned(compute)
    for _ in range(150):
        given = np.zeros(rng.randint(0, 12)), rng.randint(-9, 9)
        assert fast(*given) == compute(*given)


def test_pins_tell_equal_values_apart():
    show = planned(lambda value: repr(pinned(value)))
    values = [0.0, -0.0, float("nan"), 1, True, "a", "b", None, (1, "a"), (1.0, "a"), np.float32(1), np.dtype("f4")]
    assert [show(each) for each in values * 2] == [*map(repr, values * 2)]


def test_what_is_observed_or_chosen_is_tested_in_each_call():
    state = Log([1])
    current = planned(lambda n: (observe(state.__getitem__, 0), choose(lambda: state[0], lambda old: old == now())))

    def now():
        return observe(max, state)

    for state[0] in (1, 2, 1, 3):
        assert current(0) == (state[0],) * 2


def test_a_full_plan_is_still_right(monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE", 20)
    same, traces = counting(lambda n: pinned(n))
    assert [same(n) for n in range(200)] == [*range(200)]
    traces.clear()
    assert [same(500) for _ in range(100)] == [500] * 100
    assert len(traces) <= 22  # the function runs until the plan has started afresh


def test_what_no_step_records_is_never_kept():
    total, traces = counting(lambda x: float(np.asarray(x).sum()))
    fresh = planned(lambda x: step(np.add, x, 1, out=np.zeros(2)))
    assert [total(np.full(2, k)) for k in range(3)] == [0, 2, 4] and len(traces) == 3
    assert [each.tolist() for each in (fresh(np.zeros(2)), fresh(np.ones(2)))] == [[1, 1], [2, 2]]
    with pytest.raises(AssertionError, match="outlive"):
        planned(lambda x: {x.shape[0]: 1})(np.zeros(2))


def test_a_plan_keeps_no_argument_alive():
    first = planned(lambda x: x[0] if x.shape[0] > 2 else x[opaque(int, 1)])
    gc.disable()
    try:
        for length in (3, 3, 2, 1):
            reference = weakref.ref(x := np.zeros(length))
            try:
                first(x)
            except IndexError:
                assert length == 1
            del x
            assert reference() is None
    finally:
        gc.enable()
