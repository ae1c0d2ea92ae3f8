"""Turns guards into code: negative indices count from the end, and one out of range is never accessed."""

from collections.abc import Container
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import FALSE, TRUE, Const, Expr, Var, const, extent, select
from fetchadd._ir.rewrite import results, rewrite
from fetchadd._model.dtypes import INT64, UINT64


def lower_guards(body: s.Body, checked: bool, proven: Container[int] = (), stops: bool = True) -> s.Body:
    """Unless a failure `stops` the work-item, its access is skipped and reads zero, so it still reaches barriers."""

    def change(statement: s.Statement) -> s.Body | None:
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
            if checked:
                width = statement.width if isinstance(statement, s.Atomic) and axis == len(indices) - 1 else 1
                indices[axis] = _check(code, indices[axis], size, width, guard, valid)
            elif guard.signed and not (isinstance(given := indices[axis], Const) and given.value >= 0):
                indices[axis] = code.let(select(indices[axis] < 0, indices[axis] + size, indices[axis]))
        access = replace(statement, place=s.Place(place.array, tuple(indices)))
        if valid is None:
            return (*code.body, access)
        zeros = tuple(s.Assign(result, const(0, result.dtype)) for result in results(access))
        return (*code.body, s.If(valid, (access,), zeros, at=statement.at))

    return rewrite(body, change)


def _check(code: Builder, given: Expr, size: Expr, width: int, guard: s.Guard, valid: Var | None) -> Expr:
    # One unsigned comparison catches both ends, so an ordinary index pays nothing for the negative ones.
    limit = (size if width == 1 else (size - (width - 1)).apply("maximum", 0)).to(UINT64)
    index = code.variable(given, "index")
    with code.when(index.to(UINT64) >= limit, rare=True):
        if guard.signed:
            code.assign(index, select(given < 0, given + size, given))
        with code.when(index.to(UINT64) >= limit):
            last = select(index.to(UINT64) < size.to(UINT64), size, given)  # a tuple's first value may be in range
            code.emit(s.Fail(guard, given if width == 1 else last, valid is None, at=code.at))
            if valid:
                code.assign(valid, FALSE)
    return index
