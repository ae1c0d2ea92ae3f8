"""Happens-before.

A barrier just moves its team on to a new span. Only a release gives out a token, for the spans that it covers, and
what a work-item knows is a set of tokens. That is a vector clock with one bit for each release, which stays small
where a clock of one counter for each work-item would not.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fetchadd._model.memory import Scope

ITEM, SUB_GROUP, GROUP, DEVICE = LEVELS = range(4)
LEVEL_OF = dict(zip(Scope, (*LEVELS, DEVICE), strict=True))


class Tokens(NamedTuple):
    """Bit k stands for token `base + k`."""

    base: int = 0
    bits: int = 0

    def join(self, other: Tokens) -> Tokens:
        if other is self or not other.bits:
            return self
        if not self.bits:
            return other
        base = min(self.base, other.base)
        return Tokens(base, self.bits << self.base - base | other.bits << other.base - base)

    def has(self, token: int) -> bool:
        return token >= self.base and bool(self.bits >> token - self.base & 1)


NONE = Tokens()


@dataclass(eq=False, slots=True)
class Span:
    """The time of a work-item between two releases, or of a team between two barriers."""

    team: Team
    token: int = -1


@dataclass(eq=False)
class Team:
    """A work-item, a sub-group or a group."""

    unpublished: list[Span] = field(default_factory=list)
    published: Tokens = NONE

    def __post_init__(self) -> None:
        self.span = Span(self)

    def advance(self) -> None:
        self.unpublished.append(self.span)
        self.span = Span(self)


Stamp = tuple[Span, Span, Span]
Offers = dict[tuple[int, object], Tokens]  # what an element's value carries, by the level and team that may take it


class Clock:
    def __init__(self, sub_group: Team, group: Team, tokens: Iterator[int]) -> None:
        self.teams, self.tokens = (Team(), sub_group, group), tokens
        self.known = NONE
        self.fenced = [NONE] * len(LEVELS)  # what relaxed writes release, thanks to an earlier fence
        self.read = [NONE] * len(LEVELS)  # what a later fence could acquire, thanks to relaxed reads

    @property
    def stamp(self) -> Stamp:
        return self.teams[0].span, self.teams[1].span, self.teams[2].span

    def domain(self, level: int) -> object:
        return self.teams[level] if level < DEVICE else None

    def is_after_barrier(self, stamp: Stamp, level: int) -> bool:
        return stamp[level].team is self.teams[level] and stamp[level] is not self.teams[level].span

    def has_acquired(self, stamp: Stamp) -> bool:
        known = self.known
        return bool(known.bits) and any(known.has(span.token) for span in stamp)

    def _everything(self) -> Tokens:
        """All that happens before this moment."""
        self.teams[ITEM].advance()
        known = self.known
        for team in self.teams:
            if team.unpublished:
                token = next(self.tokens)
                while team.unpublished:
                    team.unpublished.pop().token = token
                team.published = team.published.join(Tokens(token, 1))
            known = known.join(team.published)
        return known

    def take(self, offers: Offers, level: int, acquires: bool) -> None:
        for each in range(level + 1):
            if tokens := offers.get((each, self.domain(each))):
                if acquires:
                    self.known = self.known.join(tokens)
                else:
                    self.read[each] = self.read[each].join(tokens)

    def offer(self, offers: Offers, level: int, releases: bool) -> None:
        mine = self._everything() if releases else None
        for each in range(1, level + 1):
            if (tokens := mine or self.fenced[each]).bits:
                key = each, self.domain(each)
                offers[key] = offers.get(key, NONE).join(tokens)

    def fence(self, level: int, acquires: bool, releases: bool) -> None:
        for tokens in self.read[: level + 1] if acquires else ():
            self.known = self.known.join(tokens)
        if releases:
            self.fenced[: level + 1] = [self._everything()] * (level + 1)


def meet(clocks: list[Clock], level: int) -> None:
    known = NONE
    for clock in clocks:
        known = known.join(clock.known)
    for clock in clocks:
        clock.known = known
    clocks[0].teams[level].advance()
