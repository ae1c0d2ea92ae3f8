"""The words for what became of an array's plain accesses, and for the kernels that are refused."""

from fetchadd._errors import CompileError, Source
from fetchadd._ir import statements as s
from fetchadd._passes.dependence.launch import Grounds
from fetchadd._passes.dependence.races import Race
from fetchadd._passes.dependence.terms import parts, unwidened
from fetchadd._passes.dependence.trace import Touch

ALONE = "plain, since there is only one work-item"
ATOMIC = "atomic, since work-items may update the same element"
COUNTER = "a counter that work-items share, so each takes its old value by one atomic"
STORED = "plain stores that may meet; where they do, one of the values stays"
MAY_BE_READ = ". Nothing rules out that others read them meanwhile; kernel.check would find that"
_UNCHECKED = "@fa.kernel(race_check=False) leaves the accesses as they are written"


def own(grounds: Grounds) -> str:
    if grounds.pointers:
        names = " and ".join(sorted(f"'{each.name}'" for each in grounds.pointers))
        return f"plain, since a test at each launch shows that {names} rises, so each work-item has its own elements"
    return "plain, by a proof that each work-item writes its own elements" + (
        ", for these sizes and arguments" if grounds.conditions else ""
    )


def _at(touch: Touch) -> Source:
    assert touch.access.at
    return touch.access.at


def _name(touch: Touch) -> str:
    return touch.access.place.array.name


def _verb(touch: Touch) -> str:
    return "writes" if touch.writes else "reads"


def _clash(mine: Touch, other: Touch) -> str:
    if other.array is not mine.array:
        return f"'{_name(mine)}' overlaps '{_name(other)}', which line {_at(other).line} {_verb(other)}"
    return f"work-items may share an element of '{_name(mine)}' that line {_at(other).line} also {_verb(other)}"


def in_order(mine: Touch, other: Touch) -> str:
    return f"one work-item after another, since {_clash(mine, other)}. If work-items never meet there, {_UNCHECKED}"


def needs_order(mine: Touch, other: Touch) -> CompileError:
    """For a device that cannot run work-items one after another."""
    advice = f"Write {_atomic_for(mine, other)}, and use the old value that it returns in place of the other access."
    if other.array is not mine.array:
        advice = "Pass a copy of one of them."
    elif other.writes:
        advice = "Make that store in a launch of its own."
    advice += f" If no two work-items share an element, {_UNCHECKED}."
    return CompileError(f"{_at(mine).describe(_clash(mine, other))}\n{_at(other).describe('the other access', advice)}")


def _atomic_for(write: Touch, load: Touch) -> str:
    op = "exchange"
    if not isinstance(write.access, s.Store):
        op = str(getattr(write.access, "op", "update"))
    elif write.value and load.value and load.value in parts(write.value):
        op = {"add": "add", "subtract": "sub"}.get(unwidened(write.value).op, "update")
    else:
        for test in (each for condition, _ in write.facts for each in parts(condition)):
            if test.op in ("eq", "ne", "lt", "le") and load.value in (sides := [*map(unwidened, test.args)]):
                is_number = any(each.op == "const" for each in sides)
                extreme = "max" if sides[0] is load.value else "min"
                op = "compare_exchange" if test.op in ("eq", "ne") or is_number else extreme
    return f"fa.atomic.{op}({_name(write)}, ...)"


def racing(race: Race) -> CompileError:
    write, other = race.write, race.other
    writer, rival = (ids[0] if len(ids) == 1 else ids for ids in (race.writer, race.rival))
    element = f"[{', '.join(map(str, race.element)) or '()'}]"
    if not (write.is_plain and other.is_plain):
        advice = "Make both accesses atomic, or make them in two launches."
    elif other.writes:
        advice = "Give each work-item an element of its own, or combine the values, as with += or max."
    else:
        advice = "Read from one array and write to another."
    first = _at(write).describe(f"work-item {writer} writes {_name(write)}{element}, in a race")
    problem = f"work-item {rival} {_verb(other)} {_name(other)}{element} here, and nothing orders the two"
    return CompileError(f"{first}\n{_at(other).describe(problem, f'{advice} If the race is meant, {_UNCHECKED}.')}")
