"""What is not valid is refused with its place, the reason and advice."""

import sys

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.programs import define, kernel_of, run_python


@pytest.mark.parametrize(
    ("body", "marked", "words"),
    [
        ("a[0] = größe", "größe", "'größe' is not defined"),
        ("a[0.5] = 1", "a[0.5] = 1", "must be an integer"),
        ("a[0, 0] = 1", "a[0, 0] = 1", "has 1 axis, but the index has 2"),
        ("a[0] = 1.5 << i", "1.5 << i", "needs integers"),
        ("a[0] = 9**9**9", "9**9**9", "far too large"),
        ("a[0] = a.dump()", "a.dump", "no attribute 'dump'"),
        ("a[0] = 1j", "a[0] = 1j", "cannot become int32"),
        ("b = a + np.ones(3)", "a + np.ones(3)", "cannot be broadcast"),
        ("a += 0.5", "a += 0.5", "cannot take in place"),
        ("a[0] = 1 if a else 2", "a", ".any() or .all()"),
        ("a[0] = 1j < i", "1j < i", "no order"),
        ("raise ValueError(f'{i} {a[0]}')", "raise ValueError(f'{i} {a[0]}')", "only one run-time number"),
        ("print(f'{i:s}')", "f'{i:s}'" if sys.version_info < (3, 12) else "{i:s}", "cannot be formatted"),
        ("fa.rng(0.5)", "0.5", "must be an integer"),
        ("t = fa.local_array(4, str)", "str", "not a supported type"),
        ("return 1", "return 1", "cannot return a value"),
        ("fa.atomic.add(a, 0, 0.5)", "0.5", "cannot add float to 'a', an int32 array"),
        ("fa.atomic.add(a[0], 0, 1)", "a[0]", "expected an array"),
        ("fa.atomic.add(a, 0)", "fa.atomic.add(a, 0)", "wrong arguments"),
        ("fa.atomic.add(a, 0, (1, 2, 3))", "(1, 2, 3)", "2 or 4 values"),
        ("fa.atomic.inc(a, 0, 1)", "a", "It takes uint8, uint16, uint32, uint64"),
        ("fa.atomic.load(a, 0, order='release')", "'release'", "Use one of relaxed, acquire, seq_cst"),
        ("fa.atomic.store(a, 0, 1, order='acq_rel')", "'acq_rel'", "Use one of relaxed, release, seq_cst"),
        ("fa.atomic.compare_exchange(a, 0, 0, 1, 'release')", "'release'", "Use one of relaxed, acquire, seq_cst"),
        ("fa.atomic.add(a, 0, 1, order='strong')", "'strong'", "relaxed, acquire, release, acq_rel, seq_cst"),
        ("fa.atomic.add(a, 0, 1, scope='block')", "'block'", "work_item, sub_group, work_group, device, system"),
        ("fa.atomic.update(a, 0, lambda v: fa.atomic.add(a, 1, v))", "lambda v: fa.atomic.add(a, 1, v)", "not pure"),
        ("fa.fence('relaxed', 'device')", "'relaxed'", "orders nothing"),
        ("a[0] = fa.global_id(3)", "3", "Use 0, 1 or 2"),
        ("a[0] = fa.bitcast(a[0], np.float64)", "a[0]", "same size"),
    ],
)
def test_message(body, marked, words):
    with pytest.raises(fa.CompileError) as caught:
        kernel_of("a", body).launch(1, np.zeros(4, np.int32))
    where, line, caret, advice = str(caught.value).splitlines()
    assert ".py:3: " in where and line.strip() == body and advice and words in str(caught.value)
    assert line[caret.index("^") : len(caret)] == marked


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def f(v):\n    return f(v - 1) if v else 0\na[0] = f(a[0])", "nested past the limit"),
        ("a[0] = " + " + ".join(["i"] * 400), "nested past the limit of 150"),
        ("def f(n):\n    return f(n - 1) + f(n - 1) if n else i\na[0] = f(25)", "size limit of 50,000"),
        ("a[0] = 1  # " + "long " * 50_000, "longer than the limit of 200,000"),
    ],
    ids=["recursion", "nesting", "inlining", "source"],
)
def test_limits(body, words):
    with pytest.raises(fa.CompileError, match=words):
        kernel_of("a", body).launch(1, np.zeros(4, np.int32))


def test_a_mutable_global_is_refused():
    names = define("@fa.kernel\ndef read(a):\n    a[0] = TABLE[0]", TABLE={0: 1})
    with pytest.raises(fa.CompileError, match="Pass it as an argument"):
        names["read"].launch(1, np.zeros(1))


def test_missing_source_is_said_plainly():
    names = {}
    exec("def hidden(a):\n    a[0] = 1", names)
    with pytest.raises(fa.CompileError, match="Python keeps no source code for 'hidden'"):
        fa.kernel(names["hidden"]).launch(1, np.zeros(1))


def test_ipython(tmp_path):
    tools.module("IPython")
    cell = "import fetchadd as fa, numpy as np\n@fa.kernel\ndef k(a):\n    fa.atomic.add(a, 0, 2)\n"
    cell += "a = np.zeros(1); k.launch(21, a); print(a)"
    assert "[42.]" in run_python("-m", "IPython", "--no-banner", "-c", cell, IPYTHONDIR=tmp_path)


def test_the_language_works_only_in_kernels():
    with pytest.raises(fa.Error, match="only inside a kernel"):
        fa.atomic.add(np.zeros(1), 0, 1)
