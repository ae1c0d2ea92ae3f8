"""Gives each variable that outlives a round one name again, as it had in the source.

The front end makes a new variable for each value and each meeting of paths. Two can be one if neither is assigned
while the other's value is still needed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Var
from fetchadd._ir.rewrite import always_runs, expressions, find, nodes, reached, results


def coalesced(body: s.Body, state: Collection[Var], heads: Collection[Var]) -> dict[Var, Var]:
    """Takes variables to those that can stand for them. `heads`, which have values before the loop, stay apart."""
    sources: dict[Var, list[Var]] = defaultdict(list)
    takers: dict[Var, list[Var]] = defaultdict(list)
    for each in find(body, s.Assign):
        for operand in each.value.args[-2:] if isinstance(each.value, Apply) else (each.value,):
            if isinstance(operand, Var) and operand.dtype is each.result.dtype:
                sources[each.result].append(operand)
                takers[operand].append(each.result)
    roots = [*heads, *(each for each in state if each not in heads)]
    feeding = {root: reached([root], sources.__getitem__) for root in roots}
    webs = {root: [e for e in reached([root], takers.__getitem__) if e in feeding[root]] for root in roots}
    rivals = _Interference({each for web in webs.values() for each in web}, body, set(state)).rivals
    names: dict[Var, Var] = {}
    for root in (each for each in roots if each not in names):
        members = {root}
        for other in webs[root]:
            if other not in heads and other not in names and members.isdisjoint(rivals[other]):
                members.add(other)
        names |= dict.fromkeys(members, root)
    return {old: new for old, new in names.items() if old is not new}


def _equals(body: s.Body, at: int) -> set[Var]:
    """If a statement is a copy, finds its source, and the other copies of that which were made just before."""
    if not (isinstance(copy := body[at], s.Assign) and isinstance(copy.value, Var)):
        return set()
    found, changed = {copy.value}, set[Var]()
    for each in reversed(body[:at]):
        if not isinstance(each, s.Assign) or each.result is copy.value:
            break
        if each.value is copy.value and each.result not in changed:
            found.add(each.result)
        changed.add(each.result)
    return found


class _Interference:
    """Finds the `rivals` of each variable: those that are assigned while it is live, or the other way round."""

    def __init__(self, tracked: set[Var], body: s.Body, live_at_end: set[Var]) -> None:
        self.tracked, self.rivals = tracked, defaultdict[Var, set[Var]](set)
        self.exits: dict[s.Label, set[Var]] = {}
        live_at_start = self._live_before(body, live_at_end)
        for each in live_at_start:
            self._assigned(each, live_at_start)

    def _assigned(self, variable: Var, live: Iterable[Var]) -> None:
        for other in live:
            if other is not variable:
                self.rivals[variable].add(other)
                self.rivals[other].add(variable)

    def _live_before(self, body: s.Body, live: set[Var]) -> set[Var]:
        for at, each in reversed(list(enumerate(body))):
            if isinstance(each, s.Break):
                live = self.exits[each.label]
            elif isinstance(each, s.Block):
                self.exits[each.label] = live
                live = self._live_before(each.body, live)
            elif isinstance(each, s.If):
                live = self._live_before(each.body, live) | self._live_before(each.otherwise, live)
            elif isinstance(each, s.For | s.Loop):
                live = live if isinstance(each, s.For) else set()
                while not (start := self._live_before(each.body, live)) <= live:
                    live = live | start
                live = start if always_runs(each) else live
            for result in self.tracked.intersection(results(each)):
                self._assigned(result, live - _equals(body, at))
                live = live - {result}
            live = live | self.tracked.intersection(nodes(*expressions(each)))
        return live
