"""Turns guards into code: negative indices count from the end, and one out of range is never accessed."""

from collections.abc import Container
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import FALSE, TRUE, Const, Expr, Position, Var, const, extent, select
from fetchadd._ir.rewrite import accesses, assigned, results, with_bodies
from fetchadd._model.dtypes import INT64, UINT64

Checked = dict[object, Expr]  # indices that have passed already, counted from the start
_MANY = 200  # checks. With more, each has one branch rather than two, which compiles faster and runs a little slower.


def lower_guards(body: s.Body, checked: bool, proven: Container[int] = (), stops: bool = True) -> s.Body:
    """Unless a failure `stops` the work-item, its access is skipped and reads zero, so it still reaches barriers."""
    many = sum(len(access.place.guards) for access in accesses(body)) > _MANY

    counts = assigned(body)

    def visit(body: s.Body, passed: Checked) -> s.Body:
        lowered: list[s.Statement] = []
        for statement in body:
            statement = with_bodies(statement, lambda inner: visit(inner, dict(passed)))
            replacement = change(statement, passed)
            lowered += (statement,) if replacement is None else replacement
        return tuple(lowered)

    def change(statement: s.Statement, passed: Checked) -> s.Body | None:
        code = Builder(statement.at)
        if isinstance(statement, s.Require):
            if statement.guard.number not in proven:
                value = statement.value
                with code.when((value < statement.low) | (value > statement.high), rare=True):
                    code.emit(s.Fail(statement.guard, value.to(INT64), stops, at=statement.at))
            return code.body
        if not isinstance(statement, s.Access) or not any(statement.place.guards):
            return None
        place = statement.place
        valid = None if stops or not checked else code.variable(TRUE, "valid")
        indices = list(place.indices)
        for axis, guard in enumerate(place.guards):
            if not guard or guard.number in proven:
                continue
            size = extent(place.array, axis)
            given = indices[axis]
            width = statement.width if isinstance(statement, s.Atomic) and axis == len(indices) - 1 else 1
            key = (given.bits if isinstance(given, Const) else given, place.array, axis, width, guard.signed)
            if key in passed:
                indices[axis] = passed[key]
                continue
            is_natural = isinstance(given, Position) or (isinstance(given, Const) and given.value >= 0)
            wraps = guard.signed and not is_natural
            if wraps and stops and not (checked or many):  # as a branch, which can be proven needless
                indices[axis] = index = code.variable(given, "index")
                with code.when(given < 0, rare=True):
                    code.assign(index, given + size)
            elif wraps and (many or not checked):
                indices[axis] = code.let(select(given < 0, given + size, given))
            if checked:
                indices[axis] = _check(
                    code, given, indices[axis] if many or not wraps else None, size, width, guard, valid
                )
            if stops and (isinstance(given, Const | Position) or (isinstance(given, Var) and counts[given] <= 1)):
                passed[key] = indices[axis]
        access = replace(statement, place=s.Place(place.array, tuple(indices)))
        if valid is None:
            return (*code.body, access)
        zeros = tuple(s.Assign(result, const(0, result.dtype)) for result in results(access))
        return (*code.body, s.If(valid, (access,), zeros, at=statement.at))

    return visit(body, {})


def _check(
    code: Builder, given: Expr, wrapped: Expr | None, size: Expr, width: int, guard: s.Guard, valid: Var | None
) -> Expr:
    """`wrapped` is the index counted from the start, if that has been worked out already."""
    limit = (size if width == 1 else (size - (width - 1)).apply("maximum", 0)).to(UINT64)

    def refuse(index: Expr) -> None:
        with code.when(index.to(UINT64) >= limit, rare=True):
            last = select(index.to(UINT64) < size.to(UINT64), size, given)  # a tuple's first value may be in range
            code.emit(s.Fail(guard, given if width == 1 else last, valid is None, at=code.at))
            if valid:
                code.assign(valid, FALSE)

    if wrapped:
        refuse(wrapped)
        return wrapped
    # One unsigned comparison catches both ends, so an ordinary index pays nothing for the negative ones.
    index = code.variable(given, "index")
    with code.when(index.to(UINT64) >= limit, rare=True):
        code.assign(index, select(given < 0, given + size, given))
        refuse(index)
    return index
