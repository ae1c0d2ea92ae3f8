"""A plan as data: a tree of steps, which branches at its guards."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto


class Kind(Enum):
    FORMULA = auto()  # has no effect, so it is worked out only where it is needed
    EFFECT = auto()  # fills, launches, checks or reads back
    QUERY = auto()  # changes nothing that the caller has, but must run where it stands, as an allocation must
    GUARD = auto()  # its value selects the next step
    CHOICE = auto()  # was made once, while tracing, and is kept with the plan
    RESULT = auto()


@dataclass(eq=False, slots=True)
class Step:
    """`template` is a Python expression with a `{}` for each operand. Only fetchadd's own text is ever part of it."""

    kind: Kind
    name: str
    template: str
    operands: tuple[str, ...]  # the names of arguments, earlier steps and constants
    constants: dict[str, object]
    branches: list[tuple[object, Step]] = field(default_factory=list)  # by a guard's value; other steps have one
    chosen: object = None

    @property
    def code(self) -> str:
        return self.template.format(*self.operands)

    def after(self, outcome: object = None) -> Step | None:
        """Finds the next step, if a call has gone this way before."""
        for known, following in self.branches:
            if known is outcome or (type(known) is type(outcome) and known == outcome):
                return following
        return None


def beginning() -> Step:
    """Makes the root of an empty plan."""
    return Step(Kind.CHOICE, "", "", (), {})
