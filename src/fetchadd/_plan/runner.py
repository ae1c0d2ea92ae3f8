"""Turns a plan into one Python function with no loops, so that running it costs little more than its steps do."""

from collections.abc import Callable, Iterator, Mapping
from typing import cast

from fetchadd._plan.steps import Kind, Step
from fetchadd._plan.trace import release_all

Run = Callable[[tuple[object, ...]], object]
Resume = Callable[[dict[str, object]], object]

_FRAME = """\
def plan(arguments):
    [{parameters}] = arguments
    try:
        try:
            while True:
{body}
        except BaseException as error:
            return resume(locals())
        return resume(locals())
    except BaseException:
        release_all(locals())
        raise
"""


def parameter(position: int) -> str:
    return f"a{position}"


def compile_plan(root: Step, arguments: int, resume: Resume) -> Run:
    """If a guard meets a new value or a step raises, `resume` gets the values so far and finishes the call."""
    namespace: dict[str, object] = {"resume": resume, "release_all": release_all}
    body = "\n".join(_lines(root, {}, namespace, " " * 16))
    source = _FRAME.format(parameters=", ".join(map(parameter, range(arguments))), body=body)
    exec(compile(source, "<plan>", "exec"), namespace)
    return cast(Run, namespace.pop("plan"))


def _lines(step: Step, waiting: Mapping[str, Step], namespace: dict[str, object], indent: str) -> Iterator[str]:
    """Writes the code from `step` on. `waiting` has the formulas that no step has needed yet."""
    waiting = dict(waiting)

    def operands_of(user: Step) -> Iterator[str]:
        namespace.update(user.constants)
        for name in user.operands:
            if needed := waiting.pop(name, None):
                yield from operands_of(needed)
                yield f"{indent}{name} = {needed.code}"

    while True:
        if step.kind is Kind.FORMULA:
            waiting[step.name] = step
        elif step.kind is not Kind.CHOICE:
            yield from operands_of(step)
        if step.kind is Kind.RESULT:
            yield f"{indent}return {step.code}"
            return
        if step.kind in (Kind.EFFECT, Kind.QUERY):
            yield f"{indent}{step.name} = {step.code}"
        (outcome, following), *others = step.branches
        if step.kind is Kind.GUARD and not others:
            yield f"{indent}if not ({_test(step.code, outcome, namespace)}): break"
        elif step.kind is Kind.GUARD:
            yield f"{indent}{step.name} = {step.code}"
            for value, branch in others:
                yield f"{indent}if {_test(step.name, value, namespace)}:"
                yield from _lines(branch, waiting, namespace, indent + " ")
            yield f"{indent}if not ({_test(step.name, outcome, namespace)}): break"
        step = following


def _test(code: str, outcome: object, namespace: dict[str, object]) -> str:
    if code.startswith("not "):
        return code if outcome else code.removeprefix("not ")
    namespace[name := f"c{id(outcome):x}"] = outcome
    by_identity = isinstance(outcome, type | bool) or type(outcome).__eq__ is object.__eq__ or outcome is None
    return f"{code} is {name}" if by_identity else f"{code} == {name}"
