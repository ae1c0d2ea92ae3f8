"""What has been done to each element, and which of it a new access races with."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fetchadd._checker.clocks import DEVICE, GROUP, ITEM, SUB_GROUP, Clock, Offers, Span, Stamp, Tokens
from fetchadd._ir import statements as s
from fetchadd._model.grid import Shape


class Who(NamedTuple):
    item: Shape
    group: Shape


class Kind(NamedTuple):
    statement: s.Access
    writes: bool
    level: int | None  # of an atomic's scope


class Touch(NamedTuple):
    stamp: Stamp
    item: Who


@dataclass(slots=True)
class History:
    """The last access that each work-item made by one statement. Keeping them by statement lets most be skipped."""

    touches: dict[object, Touch] = field(default_factory=dict)
    teams: list[object] = field(default_factory=list)  # by level, the one team that they all came from, if any
    cleared: tuple[Tokens, Span] | None = None  # for whom they have all been found to come earlier
    suspect: Touch | None = None


class Cell:
    __slots__ = ("histories", "offers", "source", "writers")

    def __init__(self) -> None:
        self.histories: dict[Kind, History] = {}
        self.offers: Offers = {}
        self.source: s.Statement | None = None  # the atomic that wrote it last
        self.writers: frozenset[object] = frozenset()  # two are enough to know that there are others

    def conflicts(self, kind: Kind, clock: Clock) -> Iterator[tuple[Kind, Touch | None]]:
        """Each statement that conflicts, with an access that races, or None if only an acquire keeps it from that."""
        for earlier, history in self.histories.items():
            if not (kind.writes or earlier.writes):
                continue
            shared = ITEM if kind.level is None or earlier.level is None else min(kind.level, earlier.level)
            if shared == DEVICE or history.teams[shared] is clock.teams[shared]:
                continue
            ordering = clock.known, clock.teams[GROUP].span
            if history.cleared and all(map(operator.is_, history.cleared, ordering)):
                continue
            acquired, personal = False, False
            for touch in _suspect_first(history):
                stamp = touch.stamp
                if clock.is_after_barrier(stamp, GROUP):
                    continue
                if stamp[shared].team is clock.teams[shared] or clock.is_after_barrier(stamp, SUB_GROUP):
                    personal = True
                elif clock.has_acquired(stamp):
                    acquired = True
                else:
                    history.suspect = touch
                    yield earlier, touch
                    break
            else:
                history.cleared = None if personal else ordering
                if acquired:
                    yield earlier, None

    def record(self, kind: Kind, clock: Clock, item: Who, raced: bool) -> None:
        if kind.writes and kind.level is None and not raced:
            self.histories.clear()  # whatever comes after this store comes after all of those
        history = self.histories.get(kind) or self.histories.setdefault(kind, History(teams=list(clock.teams)))
        history.teams = [team if team is mine else None for team, mine in zip(history.teams, clock.teams, strict=True)]
        history.touches[clock.teams[ITEM]], history.cleared = Touch(clock.stamp, item), None
        if kind.writes and len(self.writers) < 2:
            self.writers |= {item}


def _suspect_first(history: History) -> Iterator[Touch]:
    if history.suspect:
        yield history.suspect
    yield from reversed(history.touches.values())
