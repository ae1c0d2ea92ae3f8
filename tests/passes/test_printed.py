"""What each pass makes of a small kernel, in the IR's own text."""

import textwrap
from dataclasses import replace

import numpy as np

import fetchadd as fa
from fetchadd._ir.printer import show
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.arithmetic import loosened
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.emulation import emulate_atomics
from fetchadd._passes.gradients.programs import Adjoint
from fetchadd._passes.invariants import hoist_invariants
from tests.support.programs import kernel_of

X86 = fa.target("x86-64")


def translated(body, **arguments):
    kernel = kernel_of(", ".join(arguments), body)
    return kernel._versions(kernel._bind(tuple(arguments.values())), X86, 1).program


def assert_prints(program, expected):
    text = program if isinstance(program, str) else show(program)
    assert textwrap.dedent(text.partition("\n")[2]).strip() == textwrap.dedent(expected).strip()


def after(program, *passes):
    for each in passes:
        program = replace(program, body=each(program.body))
    return program


def unchecked(body):
    return lower_guards(body, checked=False)


def test_dead_code_goes_but_its_checks_stay():
    program = translated("unused = a[0] * 2\nb[i] = a[i]", a=np.zeros(4), b=np.zeros(4))
    expected = """
        %0: float64 = a[int64(0) check#0]
        %1: float64 = a[global_id(0) check#1]
        b[global_id(0) check#2] = %1
    """
    assert_prints(after(program, remove_dead_code), expected)


def test_a_check_wraps_a_negative_index_off_the_hot_path():
    expected = """
        index: int64 = n
        if rarely le(cast(extent(a, 0), uint64), cast(index, uint64)):
          index: int64 = select(lt(n, int64(0)), add(n, extent(a, 0)), n)
          if rarely le(cast(extent(a, 0), uint64), cast(index, uint64)):
            fail#0 n
        a[index] = float64(1.0)
    """
    assert_prints(after(translated("a[n] = 1", a=np.zeros(4), n=1), lambda body: lower_guards(body, True)), expected)


def test_an_atomic_that_is_not_native_becomes_a_retry_loop_on_its_bits():
    program = translated("fa.atomic.mul(a, 0, 2.0)", a=np.zeros(4))
    expected = """
        seen: uint64 = atomic.load a.flat[int64(0)] () relaxed device
        block loop:
          loop:
            old: float64 = bitcast(seen, float64)
            wanted: uint64 = bitcast(multiply(old, float64(2.0)), uint64)
            found: uint64 = atomic.compare_exchange a.flat[int64(0)] (seen, wanted) relaxed device relaxed
            if eq(found, seen):
              break loop
            seen: uint64 = found
    """
    assert_prints(after(program, unchecked, flatten_places, lambda body: emulate_atomics(body, X86)), expected)


def test_fastmath_frees_each_float_operation():
    expected = """
        %0: float64 = ratio(x, float64(3.0))
        %1: float64 = product(x, x)
        %2: float64 = sum(%0, %1)
        a[global_id(0) check#0] = %2
    """
    assert_prints(after(translated("a[i] = x / 3.0 + x * x", a=np.zeros(4), x=1.0), loosened), expected)


def test_a_shared_update_becomes_an_atomic_and_an_own_one_does_not():
    given = np.zeros(4), np.zeros(4)
    shared = """
        %0: float64 = x[global_id(0) check#0]
        atomic.add a[int64(0) check#1] (%0) relaxed device
    """
    own = """
        %0: float64 = a[global_id(0) check#0]
        %1: float64 = x[global_id(0) check#1]
        %2: float64 = add(%0, %1)
        a[global_id(0) check#0] = %2
    """
    assert_prints(
        kernel_of("a, x", "term = x[i]\na[0] += term").compile(*given, size=4).ir.replace("term", "%0"), shared
    )
    assert_prints(kernel_of("a, x", "a[i] += x[i]").compile(*given, size=4).ir, own)


def test_an_adjoint_clears_what_was_stored_and_adds_with_no_atomic():
    program = translated("b[i] = 3 * a[i]", a=np.zeros(4), b=np.zeros(4))
    adjoint = Adjoint(program, {each: replace(each, name=f"d{each.name}") for each in program.parameters}, 1, True)
    expected = """
        entries: int64 = int64(0)
        d_: float64 = float64(-0.0)
        d_%1: float64 = float64(-0.0)
        %0: float64 = db[global_id(0) check#1]
        db[global_id(0) check#1] = float64(0.0)
        d_%1: float64 = add(d_%1, %0)
        %1: float64 = multiply(d_%1, float64(3.0))
        d_: float64 = add(d_, %1)
        old: float64 = da[global_id(0) check#0]
        da[global_id(0) check#0] = add(old, d_)
    """
    assert_prints(adjoint.main, expected)


def test_what_a_loop_does_not_change_is_hoisted():
    program = translated("for k in range(n):\n    a[k] = np.sqrt(b[0])", a=np.zeros(4), b=np.zeros(4), n=3)
    expected = """
        if lt(int64(0), n):
          %0: float64 = b[int64(0)]
          %1: float64 = sqrt(%0)
          for k in range(int64(0), n):
            index: int64 = k
            if rarely lt(k, int64(0)):
              index: int64 = add(k, extent(a, 0))
            a[index] = %1
    """
    assert_prints(after(program, unchecked, hoist_invariants), expected)
