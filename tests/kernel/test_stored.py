"""A translation from the disk is used when all that it read is the same, and only then."""

import builtins
import math
import types
from collections import namedtuple

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._frontend import translate
from tests.support import random_kernels
from tests.support.programs import define, run_script

SOURCE = "def example(x):\n    x[fa.global_id()] = {}\n"
Point = namedtuple("Point", "a")


@pytest.fixture
def translated(tmp_path):
    """Lists the kernels that went through the front end. The `monkeypatch` fixture would turn storing off."""
    made, real = [], translate.translate
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FETCHADD_CACHE_DIR", str(tmp_path))
        patch.setattr(translate, "translate", lambda f, *rest: (made.append(f.__name__), real(f, *rest))[1])
        yield made


def afresh(function):
    """Runs it as a new process would, with nothing but the disk."""
    fa.kernel(function).launch(1, x := np.zeros(1))
    return x[0]


def closure(k):
    return lambda: k


def with_default(k):
    return lambda k=k: k


def with_keyword(k):
    return lambda *, k=k: k


def module(k):
    (made := types.ModuleType("settings")).k = k
    return made


# An expression, and two values of the global `c` that it tells apart.
READS = {
    "number": ("c", 1, 2),
    "type": ("c // 2 + c * 2**53 % 2 + (c * 2**53 + 1) % 2", 1, 1.0),
    "zero": ("math.copysign(1, c)", 0.0, -0.0),
    "scalar": ("c + c", np.int8(100), np.uint8(100)),
    "tuple": ("c[1][0]", (1, (2,)), (1, (3,))),
    "list": ("c[1]", [1, 2], [1, 3]),
    "dict": ("c['a']", {"a": 1}, {"a": 2}),
    "string": ("c == 'a'", "a", "b"),
    "array": ("c.sum()", np.ones(3), np.arange(1.0, 4)),
    "function": ("c(2.0)", math.floor, np.square),
    "helper": ("c()", lambda: 1, lambda: 2),
    "closure": ("c()", closure(1), closure(2)),
    "default": ("c()", with_default(1), with_default(2)),
    "keyword": ("c()", with_keyword(1), with_keyword(2)),
    "module": ("c.k", module(1), module(2)),
    "a module's helper": ("c.k()", module(closure(1)), module(closure(2))),
    "dtype": ("c(2.5)", np.int8, np.float32),
}
UNSTORED = {
    "object": ("c.a", types.SimpleNamespace(a=1), types.SimpleNamespace(a=2)),
    "named tuple": ("c.a", Point(1), Point(2)),
    "large array": ("c[fa.global_id()]", np.ones(9999), np.zeros(9999)),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", READS | UNSTORED)
def test_each_value_has_its_own_translation(translated, name):
    expression, *values = (READS | UNSTORED)[name]
    scope = define(SOURCE.format(expression), math=math)
    for scope["c"] in values * 2:
        assert afresh(scope["example"]) == eval(expression.replace("fa.global_id()", "0"), scope)
    assert translated.count("example") == (2 if name in READS else 4)


def test_a_stored_translation_still_watches_what_it_read(translated):
    scope = define("def helper():\n    return c[0] + abs(-3)\n" + SOURCE.format("helper()"), c=[1])
    assert afresh(scope["example"]) == 4
    kernel, x = fa.kernel(scope["example"]), np.zeros(1)
    for change, expected in ("", 4), ("c[0] = 2", 5), ("abs = int", -1):
        exec(change, scope)
        kernel.launch(1, x)
        assert x[0] == expected
    assert len(translated) == 3


@pytest.mark.parametrize(("owner", "prefix"), [(builtins, ""), (np, "np."), (math, "math.")])
def test_a_name_that_was_put_into_another_module_is_read_again(translated, owner, prefix):
    example = define(SOURCE.format(f"{prefix}added(2.5)"))["example"]
    with pytest.MonkeyPatch.context() as patch:
        for kind in (int, float) * 2:
            patch.setattr(owner, "added", kind, raising=False)
            assert afresh(example) == kind(2.5)
    assert len(translated) == 2


@pytest.mark.parametrize("make", [lambda: tuple(range(2)), lambda: str(1.5), lambda: float("1.5")])
def test_equal_values_need_not_be_one_object(translated, make):
    scope = define(SOURCE.format("a is b"), a=(first := make()))
    for scope["b"] in first, make():
        assert afresh(scope["example"]) == (scope["a"] is scope["b"])


def test_text_follows_the_way_that_numpy_prints(translated):
    scope = define(SOURCE.format("len(f'{c!r}')"), c=np.float64(1))
    for legacy in False, "1.25":
        with np.printoptions(legacy=legacy):
            assert afresh(scope["example"]) == len(repr(scope["c"]))


def test_settings_that_raise_for_a_missing_attribute_are_only_a_miss(translated):
    class Settings(dict):
        __getattr__ = dict.__getitem__

    assert afresh(define(SOURCE.format("c['a']"), c=Settings(a=3))["example"]) == 3


def test_a_damaged_or_unwritable_cache_is_only_a_miss(translated, tmp_path):
    example = define(SOURCE.format(3))["example"]
    assert afresh(example) == 3
    for entry in (entries := list(tmp_path.iterdir())):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert afresh(example) == 3
    for entry in entries:
        entry.unlink()
        entry.mkdir()
    assert afresh(example) == 3
    assert len(translated) == 3


def test_shapes_are_told_apart(translated):
    example = define("def example(x, m):\n    x[0] = (m[0] * m[1:, 0]).sum() + np.array([*m[0]]).sum()\n")["example"]
    for rows, columns in [(3, 2), (2, 3), (4, 3), (3, 2)]:
        fa.kernel(example).launch(1, x := np.zeros(1), m := np.arange(1.0, rows * columns + 1).reshape(rows, columns))
        assert x[0] == (m[0] * m[1:, 0]).sum() + m[0].sum()


def test_messages_survive(translated):
    example = define("def example(x):\n    if x[0] == 0:\n        raise KeyError('{no}')\n")["example"]
    for _ in range(2):
        with pytest.raises(KeyError, match=r"(?s)\{no\}.*raise KeyError"):
            afresh(example)
    assert len(translated) == 1


def test_a_warm_script_imports_no_translator_and_no_other_call(tmp_path):
    script = """
import sys, numpy as np, fetchadd as fa
codes, keys = fa.factorize(np.arange(100_000) % 7 * 10**9)
assert [e.tolist() for e in fa.aggregate(codes, codes / 2, ["mean", "max"])] == [[k / 2 for k in range(7)]] * 2
print([each for each in ("_frontend.translate", "_ops.scatter", "_loops") if f"fetchadd.{each}" in sys.modules])
"""
    run_script(tmp_path, script)
    assert run_script(tmp_path, script).strip() == "[]"


@pytest.mark.parametrize("seed", range(10))
def test_generated_kernels_come_back_the_same(translated, seed):
    names = define(random_kernels.plain(seed) + "def run(out, data, n):\n    work(fa.global_id(), out, data, n)\n")
    data, (expected, *found) = np.random.default_rng(seed).integers(-50, 50, 24), np.zeros((3, 24), np.int64)
    with np.errstate(all="ignore"):
        for i in range(24):
            names["work"](i, expected, data, np.int64(seed))
    for out in found:
        fa.kernel(names["run"]).launch(24, out, data, np.int64(seed))
        assert out.tolist() == expected.tolist()
    assert translated == ["run"]
