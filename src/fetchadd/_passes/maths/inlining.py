"""Replaces each call of a maths function with its code."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

from fetchadd._frontend.interface import ArgumentType, ArrayType, Dialect, ScalarType
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import TRANSCENDENTALS, Apply, Const, Expr, Var, select
from fetchadd._ir.rewrite import all_nodes, assigned, renamed, rewrite, substitute, with_expressions
from fetchadd._model.dtypes import DType
from fetchadd._passes.arithmetic import expand_arithmetic
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.dead_code import remove_dead_code

LIBRARY = TRANSCENDENTALS | {"power", "fmod"}


_COMMON = frozenset({"exp", "log", "sin", "cos", "tanh"})
_MOST_CALLS = 12
_SMALL_EXPONENTS = {*range(-3, 0), *range(1, 9), *(k + 0.5 for k in range(-4, 4))}


def with_maths_settled(program: s.Program) -> s.Program:
    """Every variant and slice of a kernel must round alike, so this is decided once, for the kernel as written."""
    calls = sum(isinstance(node, Apply) and node.op in _COMMON for node in all_nodes(program.body))
    return replace(program, own_maths=calls <= _MOST_CALLS) if program.own_maths is None else program


def inline_common_maths(body: s.Body, own: bool) -> s.Body:
    """For a CPU, where vector lanes cannot call the C library."""
    body = substitute(body, _small_power)
    wanted = own and any(isinstance(node, Apply) and node.op in _COMMON for node in all_nodes(body))
    return inline_maths(body, _COMMON, on_cpu=True) if wanted else body


def _small_power(node: Expr) -> Expr | None:
    """As products, which are as good as `pow` to a few units in the last place."""
    if not (isinstance(node, Apply) and node.op == "power" and node.dtype.is_float):
        return None
    base, exponent = node.args
    if not (isinstance(base, Var) and isinstance(exponent, Const) and exponent.value in _SMALL_EXPONENTS):
        return None
    whole, half = divmod(abs(float(exponent.value)), 1)

    def power(base: Expr, n: int) -> Expr:
        return base if n == 1 else power(base, n // 2) * power(base, n - n // 2)

    if not half:
        return power(base if exponent.value > 0 else base.like(1) / base, int(whole))
    root = select(base.eq(-math.inf), math.inf, abs(base.apply("sqrt")))
    if exponent.value > 0:
        return power(abs(base), int(whole)) * root if whole else root
    # The reciprocal comes first, so that nothing overflows on the way to a tiny result.
    if whole <= 1:
        return power(base.like(1) / root, 2 * int(whole) + 1)
    return power(base.like(1) / abs(base), int(whole)) / root


def inline_maths(body: s.Body, names: frozenset[str] = LIBRARY, on_cpu: bool = False) -> s.Body:
    def change(statement: s.Statement) -> s.Body:
        code = Builder(statement.at)

        def expand(node: Expr) -> Expr | None:
            if not (isinstance(node, Apply) and node.op in names):
                return None
            name = f"usual_{node.op}" if on_cpu and node.op in ("sin", "cos") else node.op
            parameters, (*steps, store) = _code(name, node.dtype, len(node.args))
            assert isinstance(store, s.Store)
            result = Var(node.op, node.dtype)
            copy = renamed((*steps, s.Assign(result, store.value)), assigned(steps))
            arguments: dict[Any, Expr] = dict(zip(parameters, map(code.variable, node.args), strict=False))
            code.emit(*substitute(copy, arguments.get))
            return result

        changed = with_expressions(statement, expand)
        return (*code.body, changed)

    return rewrite(body, change)


@cache
def _code(name: str, dtype: DType, arity: int) -> tuple[tuple[Any, ...], s.Body]:
    """The function's parameters, and code that ends by storing its result."""
    from fetchadd._passes.maths import basics, circular, exponential, special

    function = next(vars(each)[name] for each in (basics, circular, exponential, special) if name in vars(each))

    from fetchadd._frontend.translate import translate  # which a process with a warm cache never needs

    def call(x: Any, y: Any, out: Any) -> None:
        out[()] = function(x) if y is None else function(x, y)

    scalar = ScalarType(dtype, False)
    types: dict[str, ArgumentType] = {
        "x": scalar,
        "y": scalar if arity == 2 else None,
        "out": ArrayType(dtype, 0, True),
    }
    program = translate(call, types, Dialect(dtype)).program  # type: ignore[arg-type]
    body = lower_guards(program.body, False, range(len(program.guards)))

    def calls_are_rare(each: s.Statement) -> s.Body | None:
        calls = isinstance(each, s.If) and any(getattr(node, "op", "") in LIBRARY for node in all_nodes(each.body))
        return (replace(each, rare=True),) if calls else None  # type: ignore[call-arg]

    body = rewrite(body, calls_are_rare)
    return program.parameters, expand_arithmetic(remove_dead_code(body), True)
