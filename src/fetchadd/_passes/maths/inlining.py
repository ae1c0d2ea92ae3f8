"""Replaces each call of a maths function with its code."""

from functools import cache
from typing import Any

from fetchadd._frontend.context import Dialect
from fetchadd._frontend.translate import ArgumentType, ArrayType, ScalarType, translate
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import TRANSCENDENTALS, Apply, Expr, Var
from fetchadd._ir.rewrite import assigned, renamed, rewrite, substitute, with_expressions
from fetchadd._model.dtypes import DType
from fetchadd._passes.arithmetic import expand_arithmetic
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.dead_code import remove_dead_code

LIBRARY = TRANSCENDENTALS | {"power", "fmod"}


def inline_maths(body: s.Body) -> s.Body:
    def change(statement: s.Statement) -> s.Body:
        code = Builder(statement.at)

        def expand(node: Expr) -> Expr | None:
            if not (isinstance(node, Apply) and node.op in LIBRARY):
                return None
            parameters, (*steps, store) = _code(node.op, node.dtype, len(node.args))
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
    return program.parameters, expand_arithmetic(remove_dead_code(body), True)
