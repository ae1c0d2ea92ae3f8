"""`k = n[0]; n[0] += 1` as one atomic that returns the old value, so that a CPU need not run the kernel in order."""

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Var
from fetchadd._ir.rewrite import assigned, dominating, escapes, read, results, with_bodies, written_arrays
from fetchadd._model.atomics import Op
from fetchadd._passes.dependence.trace import Trace
from fetchadd._passes.emulation import new_value


def with_counter(body: s.Body, trace: Trace, array: Array) -> s.Body | None:
    """If each work-item adds to one element of the array at most once, and otherwise only reads that element.

    With a second update, or a loop around it, another work-item could come between two of one's own.
    """
    touches = [each for each in trace.touches.values() if each.array is array]
    stores = [each for each in touches if each.writes]
    if len(stores) != 1 or not all(e.is_plain and e.element == stores[0].element and not e.loops for e in touches):
        return None
    own, store, value = [each.access for each in touches], stores[0].access, stores[0].value
    if not (array.dtype.is_integer and isinstance(store, s.Store) and value and value.op in ("add", "subtract")):
        return None
    if value.args[0] is not touches[0].value or own[0] is store:
        return None
    op, settled, done = Op.ADD if value.op == "add" else Op.SUB, dominating(body), []

    def visit(body: s.Body) -> s.Body:
        if not all(each in body for each in own):
            return tuple(with_bodies(each, visit) for each in body)
        first, span = body.index(own[0]), body[body.index(own[0]) : body.index(store)]
        step = next((each for each in span if store.value in results(each)), None)
        if not isinstance(step, s.Assign) or escapes(span):
            return body
        operand, old = step.value.args[1], Var("old", array.dtype)  # type: ignore[attr-defined]
        ahead = _needed_for(operand, span)
        movable = all(isinstance(each, s.Assign | s.Load | s.Require) and each not in own for each in ahead)
        loaded = {each.place.array for each in ahead if isinstance(each, s.Load)}
        if not (movable and assigned(ahead).keys() <= settled and loaded.isdisjoint(written_arrays(span))):
            return body
        fetch = s.Atomic(op, own[0].place, (operand,), (old,), at=store.at)
        rest: list[s.Statement] = []
        for at, each in enumerate(body[first:], first):
            if isinstance(each, s.Load) and each in own:
                seen = old if at < body.index(store) else new_value(op, old, operand)
                rest.append(s.Assign(each.result, seen, at=each.at))
            elif each is not store and each not in ahead:
                rest.append(each)
        done.append(fetch)
        return (*body[:first], *ahead, fetch, *rest)

    changed = visit(body)
    return changed if done else None


def _needed_for(operand: object, span: s.Body) -> list[s.Statement]:
    """The statements of `span` that compute the operand."""
    needed: list[s.Statement] = []
    wanted = {operand}
    for each in reversed(span):
        if not wanted.isdisjoint(assigned([each])):
            needed.insert(0, each)
            wanted.update(read([each]))
    return needed
