"""Cheaper minima and maxima of floats where the result is only compared, as in the test of a ray against a box."""

from collections import Counter

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import COMPARISONS, Apply, Expr, Var, const, select
from fetchadd._ir.rewrite import assigned, carried, expressions, find, nodes, rewrite, walk
from fetchadd._model.dtypes import BOOL, FLOAT32, FLOAT64


def with_rough_extremes(body: s.Body) -> s.Body:
    """Gives any zero for a zero, and any NaN for a NaN.

    Whether a NaN took part is kept apart from the value, so that in a nest of extremes each is one instruction, and
    none waits for the test of the one before.
    """
    compared = _only_compared(body)
    if not compared:
        return body
    everywhere, rough = assigned(body), Counter(each.result for each in find(body, s.Assign) if each in compared)
    inherited = carried(body)
    parts: dict[Expr, tuple[Var, Var]] = {
        var: (Var("extreme", var.dtype), Var("has_nan", BOOL))
        for var in rough
        if rough[var] == everywhere[var] and var not in inherited
    }

    def change(each: s.Statement) -> s.Body | None:
        if not (isinstance(each, s.Assign) and each in compared):
            return None
        code, extreme, unsigned = Builder(each.at), compared[each], each.result.dtype.unsigned
        (a, a_has_nan), (b, b_has_nan) = (parts.get(arg) or (arg, arg.ne(arg)) for arg in extreme.args)
        chosen = code.let(select(a < b if extreme.op == "minimum" else b < a, a, b))
        has_nan = code.let(a_has_nan | b_has_nan)
        for var, value in zip(parts.get(each.result, ()), (chosen, has_nan), strict=False):
            code.assign(var, value)
        code.assign(each.result, (chosen.view(unsigned) | select(has_nan, const(-1, unsigned), 0)).view(a.dtype))
        return code.body

    return rewrite(body, change)


def _only_compared(body: s.Body) -> dict[s.Assign, Apply]:
    """Finds the minima and maxima of floats whose results are only compared, so that no bit of a zero or NaN shows."""
    extremes = {
        each: value
        for each in find(body, s.Assign)
        if isinstance(value := each.value, Apply) and value.op in ("minimum", "maximum")
        if value.dtype in (FLOAT32, FLOAT64) and not any(isinstance(arg, Apply) for arg in value.args)
    }
    passed_on: dict[Expr, list[Expr]] = {}
    pending: list[Expr] = []
    for each in walk(body) if extremes else ():
        if not isinstance(each, s.Assign):
            pending += expressions(each)
        elif isinstance(each.value, Apply) and each.value.op in COMPARISONS:
            pending += [arg for arg in each.value.args if isinstance(arg, Apply)]
        elif each in extremes or getattr(each.value, "op", "select") == "select":
            passed_on.setdefault(each.result, []).append(each.value)
        else:
            pending.append(each.value)
    shown: set[Expr] = set()
    while pending:
        for node in nodes(pending.pop()):
            shown.add(node)
            pending += passed_on.pop(node, ())
    return {each: value for each, value in extremes.items() if each.result not in shown}
