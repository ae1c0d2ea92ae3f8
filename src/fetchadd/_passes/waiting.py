"""Whether a kernel might be waiting for an update from outside, so that nothing may wait for it in turn."""

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Memory, Var
from fetchadd._ir.rewrite import assigned, definitions, escapes, find, inline, nodes, walk
from fetchadd._model.atomics import Op
from fetchadd._model.memory import Order, Scope


def may_wait(body: s.Body) -> bool:
    """It might if a loop keeps reading one element atomically. One that moves on, as in a hash table, is searching."""
    for loop in walk(body):
        if isinstance(loop, s.Loop) or (isinstance(loop, s.For) and escapes([loop])):
            known, changing = definitions(loop.body), assigned([loop])
            atomics = find(loop.body, s.Atomic)
            # A swap that expects something new each time is being retried, which always ends.
            retried = {
                each.place.array
                for each in atomics
                if each.op is Op.COMPARE_EXCHANGE
                and not changing.keys().isdisjoint(nodes(inline(each.operands[0], known) or each.operands[0]))
            }
            for atomic in atomics:
                if not atomic.results or atomic.place.array.memory is not Memory.GLOBAL:
                    continue
                indices = [inline(each, known) or each for each in atomic.place.indices]
                stays = not any(isinstance(node, Var) and node in changing for node in nodes(*indices))
                polls = (
                    stays
                    and atomic.place.array not in retried
                    and (atomic.op is not Op.ADD or isinstance(loop, s.Loop))
                )
                if polls or atomic.order is not Order.relaxed or atomic.scope is Scope.system:
                    return True
    return False
