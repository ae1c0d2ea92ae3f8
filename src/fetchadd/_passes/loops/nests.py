"""The loop of a program, the loops that are perfectly nested in it, and how often they go round."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Const, Expr, Memory, Position, Var
from fetchadd._ir.rewrite import assigned, bodies, carried, escapes, size, substitute, walk, written_arrays
from fetchadd._model.dtypes import INT64
from fetchadd._model.records import record
from fetchadd._passes.dependence.launch import AnyArgument, on_host
from fetchadd._passes.dependence.trace import Trace

Count = Callable[[Sequence[AnyArgument]], int]  # of a call's arguments
_USUAL_ROUNDS = 8  # of a loop whose length depends on the data


class Sequential(Exception):
    """Says why a loop's rounds must run one after another."""


@record()
class Nest:
    """A program as what only computes, a loop, and what only stores the results."""

    program: s.Program
    before: s.Body
    loop: s.For
    after: s.Body

    @classmethod
    def of(cls, program: s.Program, results: Collection[Array]) -> Nest:
        body, written = program.body, written_arrays(program.body)
        for at, each in enumerate(body):
            if isinstance(each, s.For) and _only_computes(body[:at], written):
                if _only_computes(body[at + 1 :], written, results):
                    return cls(program, body[:at], each, body[at + 1 :])
        raise Sequential("it carries an array or a list from round to round, or does not go over one range")

    def levels(self) -> list[s.For]:
        """Lists the loop, and up to two in it whose rounds are all that it does."""
        found, written = [self.loop], written_arrays(self.program.body)
        while len(found) < 3 and (body := found[-1].body) and isinstance(inner := body[-1], s.For):
            if not _only_computes(body[:-1], written) or carried(inner.body) & assigned(inner.body).keys():
                break
            found.append(inner)
        return found

    def one_round(self, rank: int = 1) -> s.Program:
        """Makes the program whose work-items are the rounds of the first `rank` levels."""
        levels, body = self.levels()[:rank], list(self.before)
        positions: dict[Expr, Expr] = {}
        for axis, loop in enumerate(levels):
            if isinstance(loop.start, Const) and not loop.start.bits:
                positions[loop.counter] = Position("global_id", axis)
            else:
                body.append(s.Assign(loop.counter, loop.start + Position("global_id", axis), at=loop.at))
            body += loop.body if loop is levels[-1] else loop.body[:-1]
        return replace(self.program, body=substitute(tuple(body), positions.get))


def _only_computes(body: s.Body, written: set[Array], results: Collection[Array] = ()) -> bool:
    def is_harmless(each: s.Statement) -> bool:
        if isinstance(each, s.Load):
            return each.place.array not in written and each.place.array.memory is Memory.GLOBAL
        if isinstance(each, s.Store):
            return each.place.array in results
        return isinstance(each, s.Assign | s.Require | s.If | s.Block | s.Break)

    return all(map(is_harmless, walk(body))) and not escapes(body)


def inner_loops(body: s.Body) -> Iterator[s.For | s.Loop]:
    """Finds the loops that no other one in `body` is around."""
    for each in body:
        if isinstance(each, s.For | s.Loop):
            yield each
        else:
            yield from (loop for part in bodies(each) for loop in inner_loops(part))


class Work(NamedTuple):
    """An estimate of the statements that some code runs."""

    own: int
    loops: tuple[tuple[Count, Work], ...]

    def of_call(self, args: Sequence[AnyArgument]) -> int:
        total = self.own
        for count, work in self.loops:
            total += max(count(args), 0) * (work.of_call(args) if work.loops else work.own)
        return total


class Lengths:
    """What the host can tell of a program's loops from the arguments."""

    def __init__(self, program: s.Program, places: Mapping[Array | Var, int]) -> None:
        self.trace, self.places = Trace(program, 1, {}), places

    def count(self, loop: s.Statement) -> Count | None:
        """Gives the number of rounds, which may be negative for none."""
        found = self.trace.by_statement.get(loop)
        if not (found and found.bounds and all(each.on_host for each in found.bounds)):
            return None
        start, stop = found.bounds
        return on_host(
            stop if start.number == 0 else self.trace.terms.apply("subtract", INT64, stop, start), self.places
        )

    def work(self, body: s.Body) -> Work:
        loops = [*inner_loops(body)]
        parts = tuple((self.count(each) or self._guess(each), self.work(each.body)) for each in loops)
        return Work(size(body) - size(loops) + 1, parts)

    def _guess(self, loop: s.Statement) -> Count:
        """A loop with one known end, as over a triangle, is taken to go half of the way."""
        found = self.trace.by_statement.get(loop)
        if not (found and found.bounds and found.bounds[1].on_host):
            return lambda args: _USUAL_ROUNDS
        stop = on_host(found.bounds[1], self.places)
        return lambda args: stop(args) // 2
