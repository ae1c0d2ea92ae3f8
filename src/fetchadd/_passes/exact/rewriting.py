"""Turns a kernel's float sums into a survey of their terms, or into integer sums."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from fetchadd._errors import CompileError
from fetchadd._frontend.interface import ArgumentType, ArrayType, Dialect, ScalarType
from fetchadd._frontend.translate import translate
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Memory, extent, extents, ravel, select
from fetchadd._ir.rewrite import accesses, assigned, renamed, results, rewrite, substitute, writes
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT32, INT64, UINT32
from fetchadd._passes.combining import combinable
from fetchadd._passes.exact import terms

_ADVICE = "exact=True needs float sums to go to an argument, by relaxed adds whose old value is unused."


def summed_arrays(program: s.Program) -> dict[Array, s.Access]:
    """The float arrays that take sums, each with its first. Whatever else would depend on the order is refused."""
    obstacles = combinable(program)[1]
    found: dict[Array, s.Access] = {}
    for access in accesses(program.body):
        array = access.place.array
        op = access.op if isinstance(access, s.Atomic) else Op.UPDATE if isinstance(access, s.Update) else Op.LOAD
        if array.dtype.is_float and array.memory is not Memory.PRIVATE and op in (Op.ADD, Op.SUB, Op.MUL, Op.UPDATE):
            problem = obstacles.get(array, "")
            if op in (Op.MUL, Op.UPDATE):
                problem = f"atomic.{op} rounds at every step"
            elif array.memory is Memory.LOCAL:
                problem = "it is a local array, which the kernel must read back"
            if problem:
                assert access.at
                raise CompileError(
                    access.at.describe(f"the updates of '{array.name}' cannot be made exact: {problem}", _ADVICE)
                )
            found.setdefault(array, access)
    return found


def rereads(program: s.Program) -> set[Array]:
    """The arguments that the kernel both writes and reads, so that a trial run needs copies of them."""
    uses = [each for each in accesses(program.body) if each.place.array.memory is Memory.GLOBAL]
    reads = {each.place.array for each in uses if results(each)}
    return reads & {each.place.array for each in uses if writes(each)}


def repeats_itself(program: s.Program) -> bool:
    """Whether two runs are sure to make the same terms."""
    return not any(results(each) for each in accesses(program.body) if not isinstance(each, s.Load))


def as_trial(program: s.Program, summed: Mapping[Array, object]) -> s.Program:
    """Without the writes that nothing reads back, other than the sums."""
    kept = rereads(program) | summed.keys()

    def change(each: s.Statement) -> s.Body | None:
        dropped = (
            isinstance(each, s.Access)
            and writes(each)
            and each.place.array.memory is Memory.GLOBAL
            and each.place.array not in kept
        )
        return () if dropped else None

    return replace(program, body=rewrite(program.body, change))


def as_survey(program: s.Program, array: Array) -> s.Program:
    """Its further parameters are those of `terms.survey` after the value."""
    types = {"seen": ArrayType(INT32, 1, True), "count": ArrayType(INT64, 1, True)}
    return _redirect(program, array, terms.survey, types)


def as_deposit(program: s.Program, array: Array, flagged: bool, pieces: bool) -> s.Program:
    """Its further parameters are those of `terms.deposit` after the slot, unless they are None."""
    types: dict[str, ArgumentType] = {
        "slot": ScalarType(INT64, False),
        "limbs": ArrayType(INT64, 1, True),
        "length": ScalarType(UINT32, False),
        "flags": ArrayType(INT32, 1, True) if flagged else None,
        "start": ScalarType(INT64, False) if pieces else None,
        "first": ScalarType(INT32, False),
        "width": ScalarType(INT32, False),
        "reciprocal": ScalarType(UINT32, False),
    }
    return _redirect(program, array, terms.deposit, types)


def _redirect(
    program: s.Program, array: Array, function: Callable[..., None], types: Mapping[str, ArgumentType]
) -> s.Program:
    helper = translate(function, {"value": ScalarType(array.dtype, False), **types}, Dialect()).program  # type: ignore[arg-type]
    for guard in helper.guards:
        object.__setattr__(guard, "number", guard.number + len(program.guards))  # no one else has seen it yet
    given = 1 + ("slot" in types)

    def change(atomic: s.Statement) -> s.Body | None:
        if not isinstance(atomic, s.Atomic) or atomic.place.array is not array:
            return None
        code = Builder(atomic.at)
        for k, value in enumerate(atomic.operands):
            bits = value.view(value.dtype.unsigned)
            value = (bits ^ 1 << value.dtype.bits - 1).view(value.dtype) if atomic.op is Op.SUB else value
            arguments = (value, _slot(code, atomic.place, k)) if given > 1 else (value,)
            known: dict[Any, Expr] = dict(zip(helper.parameters, map(code.variable, arguments), strict=False))
            code.emit(*substitute(renamed(helper.body, assigned(helper.body)), known.get))
        return code.body

    parameters, guards = (*program.parameters, *helper.parameters[given:]), (*program.guards, *helper.guards)
    return replace(program, parameters=parameters, body=rewrite(program.body, change), guards=guards)


def _slot(code: Builder, place: s.Place, neighbour: int) -> Expr:
    """A load, which back ends drop again, keeps the indices checked as they were."""
    array = place.array
    indices = [
        code.let(select(index < 0, index + extent(array, axis), index)) if guard and guard.signed else index
        for axis, (index, guard) in enumerate(zip_longest(place.indices, place.guards))
    ]
    if neighbour:
        indices[-1] = code.let(indices[-1] + neighbour)
    code.load(replace(place, indices=tuple(indices)) if neighbour else place)
    return ravel(tuple(indices), extents(array))
