"""Asks the capability table about a program, and refuses what its target cannot give."""

import math
from collections.abc import Container

from fetchadd._errors import Source, UnsupportedError
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory, Position
from fetchadd._ir.rewrite import accesses, all_nodes, contains, declared_arrays, expressions, nodes, results, walk
from fetchadd._model.atomics import Op, covering
from fetchadd._model.memory import Space
from fetchadd._targets.rules import ASPECTS, Method, Plan, Query, Target, native

# Bytes of private arrays with scratch, or with an adjoint's gradients and checkpoints.
# AMD's hardware allows just under 128 KiB.
_ADJOINT_LIMIT = 120 << 10


def plan_for(
    atomic: s.Atomic | s.Update, target: Target, native_floats: bool = True, fine: Container[object] = ()
) -> Plan:
    """`fine` holds the arrays that may be in fine-grained memory."""
    array = atomic.place.array
    if array.memory is Memory.PRIVATE:
        return native("load and store", "no one else can reach a private array", method=Method.PLAIN)
    space = Space(array.memory.value)
    if isinstance(atomic, s.Update):
        return target._plan(Query(Op.UPDATE, array.dtype, space, atomic.order, atomic.scope, True))
    order = covering(atomic.order, atomic.failure_order) if atomic.op is Op.COMPARE_EXCHANGE else atomic.order
    query = Query(
        atomic.op, atomic.dtype, space, order, atomic.scope, bool(atomic.results), atomic.width, array not in fine
    )
    return target._plan(query, native_floats)


def uses_groups(body: s.Body) -> bool:
    return (
        contains(body, s.Barrier, s.Collective)
        or any(array.memory is Memory.LOCAL for array in declared_arrays(body))
        or any(isinstance(node, Position) and not node.kind.startswith("global") for node in all_nodes(body))
    )


def footprint(array: Array) -> int:
    """The bytes of a local or private array, which is padded to whole 16-byte units."""
    return -(-math.prod(array.shape) * array.dtype.size // 16) * 16


def check_support(program: s.Program, target: Target) -> None:
    private_limit = _ADJOINT_LIMIT if program.is_adjoint else target._private_limit
    lacking = {aspect for aspect in ASPECTS if not target.has(aspect)}
    for statement in walk(program.body):
        if isinstance(statement, s.Atomic | s.Update):
            if (plan := plan_for(statement, target)).strategy == "unsupported":
                raise _refusal(statement.at, plan.caveats[0], "`fetchadd atomics` lists what each target can do.")
        if isinstance(statement, s.Fence) and (lack := target._ordering_lack(statement.order, statement.scope)):
            raise _refusal(statement.at, lack, "")
        for value in (*results(statement), *nodes(*expressions(statement))) if lacking else ():
            if value.dtype.name in lacking:
                raise _refusal(statement.at, f"{target} lacks the aspect '{value.dtype}'", "Use float32 here.")
    for memory, limit in ((Memory.LOCAL, target._local_limit), (Memory.PRIVATE, private_limit)):
        arrays = [array for array in declared_arrays(program.body) if array.memory is memory and not array.scratch]
        if (total := sum(map(footprint, arrays))) > limit:
            largest = max(arrays, key=footprint)
            at = next(access.at for access in accesses(program.body) if access.place.array is largest)
            problem = f"the kernel's {memory} arrays take {total} bytes, but the limit on {target} is {limit} bytes"
            if program.is_adjoint:
                problem = f"the gradient must keep {total} bytes for each work-item, but the limit is {limit} bytes"
                raise _refusal(at, problem, "Carry fewer numbers through loops, or split the kernel in two.")
            raise _refusal(at, problem, f"Make '{largest.name}' smaller, or pass it as an argument.")
    _check_scratch(program, target)


def _check_scratch(program: s.Program, target: Target) -> None:
    arrays = [array for array in declared_arrays(program.body) if array.memory is Memory.PRIVATE]
    if (total := sum(map(footprint, arrays))) > _ADJOINT_LIMIT and (not target._has_heap or uses_groups(program.body)):
        largest = max(arrays, key=footprint)
        at = next(access.at for access in accesses(program.body) if access.place.array is largest)
        problem = f"a work-item's arrays and lists take {total:,} bytes, but the limit here is {_ADJOINT_LIMIT:,}"
        raise _refusal(at, problem, "Keep fewer of them, reuse one by assigning in place, or pass an array to work in.")


def _refusal(at: Source | None, problem: str, advice: str) -> UnsupportedError:
    return UnsupportedError(at.describe(problem, advice) if at else problem)
