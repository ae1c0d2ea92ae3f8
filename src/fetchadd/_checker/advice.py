"""Turns what the runs saw into findings, each with its fix."""

from collections.abc import Callable
from typing import Any

from fetchadd._checker.finding import Finding
from fetchadd._checker.shadow import Who
from fetchadd._checker.watching import STEP_LIMIT, Report, Sighting
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Memory
from fetchadd._ir.rewrite import accesses, walk, writes
from fetchadd._model.atomics import Op
from fetchadd._model.memory import Scope


def find_faults(
    program: s.Program, run: Callable[[bool, bool], Report], explain: Callable[[Any], str]
) -> list[Finding]:
    """`run(widen, strengthen)` always follows the same schedule, so a race that it removes is due to just that."""
    report, narrow = run(False, False), _narrow(program)
    racing = any(key[0] == "race" for key in report.sightings)
    synchronises = any(isinstance(each, s.Atomic | s.Update) for each in accesses(program.body))
    wide = run(True, False) if racing and narrow else report
    strong = run(True, True) if synchronises and any(key[0] == "race" for key in wide.sightings) else wide
    raced = {each for key, seen in report.sightings.items() if key[0] == "race" for each in seen.statements}
    findings = []
    for key, seen in report.sightings.items():
        kind, first = key[0], seen.statements[0]
        if kind == "race":
            if key in wide.sightings:
                fix = _ordering(seen, None if key in strong.sightings else strong.links.get(key))
            else:
                kind, fix = "scope", _widening(seen, wide.links.get(key), narrow)
            text = f"nothing orders these accesses to {_element(seen)}\n{_quotes(seen)}{fix}"
        elif kind == "uninitialized":
            if first in raced:  # the write exists, but came too late
                continue
            memory = first.place.array.memory
            text = f"nothing has written {_element(seen)}\n{_quotes(seen)}"
            text += f"{memory.title()} arrays start with garbage: write the element first"
            text += ", and then call fa.barrier()." if memory is Memory.LOCAL else "."
        elif kind == "bounds":
            text = f"in {_name(seen.who[0])}\n{explain(seen.fault)}\nTest the index first, or make the array larger."
        elif isinstance(first, s.Access):
            text = f"this loop goes on until another work-item changes '{first.place.array.name}'\n"
            text += f"{_quotes(seen)}That one may never get to run. "
            text += "Wait only at fa.barrier(), use fa.atomic.update for a lock, or launch twice."
        else:
            text = f"no work-item has ended for {STEP_LIMIT:,} steps, so the check stopped here\n{_quotes(seen)}"
            text += "Make sure that this loop ends; if it does, check a smaller input."
        lines = tuple(sorted({each.at.line for each in seen.statements if each.at}))
        findings.append(Finding(kind, lines, report.counts[key], text))
    return sorted(findings, key=lambda finding: (finding.lines, finding.kind))


def _narrow(program: s.Program) -> list[Any]:
    ordering = (each for each in walk(program.body) if isinstance(each, s.Atomic | s.Update | s.Fence))
    return [each for each in ordering if each.scope not in (Scope.device, Scope.system)]


def _name(who: Who) -> str:
    item, group = (each[0] if len(each) == 1 else each for each in who)
    return f"work-item {item} of group {group}"


def _element(seen: Sighting) -> str:
    return f"{seen.statements[-1].place.array.name}[{', '.join(map(str, seen.element)) or '()'}]"


def _quotes(seen: Sighting) -> str:
    text = ""
    for statement, who in zip(seen.statements, seen.who, strict=True):
        verb = "loops" if not isinstance(statement, s.Access) else "writes" if writes(statement) else "reads"
        if isinstance(statement, s.Atomic | s.Update):
            verb += f" atomically ({statement.order}, {statement.scope} scope)"
        text += f"  {statement.at}: {_name(who)} {verb}\n      {statement.at.text.strip() if statement.at else ''}\n"
    return text


def _widening(seen: Sighting, link: tuple[Any, ...] | None, narrow: list[Any]) -> str:
    involved = [each for each in narrow if each in (link or seen.statements) or (link and isinstance(each, s.Fence))]
    lines = sorted({each.at.line for each in involved or narrow if each.at})
    scope = "work_group" if seen.who[0].group == seen.who[1].group else "device"
    where = f"{'lines' if len(lines) > 1 else 'line'} {' and '.join(map(str, lines))}"
    return f'The scope on {where} does not include both work-items: use scope="{scope}".'


def _ordering(seen: Sighting, link: tuple[Any, ...] | None) -> str:
    (a, b), together = seen.statements, seen.who[0].group == seen.who[1].group
    if a.place.array is not b.place.array:
        return f"'{a.place.array.name}' and '{b.place.array.name}' are views of the same memory: pass a copy of one."
    if link and all(each and each.at and each not in (a, b) for each in link):
        (writer, reader), names = link, [getattr(each, "op", Op.UPDATE) for each in link]
        if writer.at.line == reader.at.line:
            return f'Give the {names[0]} on line {writer.at.line} order="acq_rel".'
        return (
            f"Make the {names[0]} on line {writer.at.line} `release` "
            f"and the {names[1]} on line {reader.at.line} `acquire`."
        )
    launches = "do them in two launches, since a barrier does not reach other groups"
    apart = "put fa.barrier() between them" if together else launches
    if isinstance(a, s.Atomic | s.Update) or isinstance(b, s.Atomic | s.Update):
        return f"Make both atomic, or {apart}."
    if a.place is b.place:
        return "For an update use fa.atomic.add or its kin, for a flag fa.atomic.store; else give each its own element."
    return f"{apart[0].upper()}{apart[1:]}, or if together they are one update, use fa.atomic.add or its kin."
