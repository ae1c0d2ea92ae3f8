"""A loop that runs in order, as over time steps, and whether the loops in its first round would gain as launches.

These are guesses, which only ever cost time.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from fetchadd._arrays.views import AnyArray
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Const, Expr, Layout, Var
from fetchadd._ir.rewrite import assigned, rewrite, walk
from fetchadd._loops.outlining import Outline
from fetchadd._model.grid import Grid, Shape
from fetchadd._passes.dependence.launch import Launch
from fetchadd._passes.loops.nests import Lengths, Nest, Sequential, inner_loops
from fetchadd._passes.loops.state import state_of
from fetchadd._passes.loops.verdict import judge
from fetchadd._passes.unswitching import choice_of

_USUAL_ROUNDS = 64


class Steps:
    def __init__(self, program: s.Program, outline: Outline, places: Mapping[Array | Var, int]) -> None:
        self.program, self.places, self.inner = program, places, _launchable(program, outline)
        self.work = None
        if self.inner:
            outer = list(inner_loops(program.body))
            first_round = rewrite(program.body, lambda each: _once(each) if each in outer else None)
            self.lengths = Lengths(replace(program, body=first_round), places)
            self.work = self.lengths.work(tuple(self.inner))

    def has_parallel_loop(self, args: Sequence[AnyArray], least_work: int) -> bool:
        """Tells whether a loop within it that has its share of `least_work` would run in parallel."""
        pending = list(self.inner)
        while pending:
            loop = pending.pop()
            if self.lengths.work((loop,)).of_call(args) >= least_work / len(self.inner):
                with suppress(Sequential):
                    if self._is_parallel(loop, args):
                        return True
                pending += [each for each in inner_loops(loop.body) if isinstance(each, s.For)]
        return False

    def _is_parallel(self, loop: s.For, args: Sequence[AnyArray]) -> bool:
        program, inside, anywhere = self.program, assigned([loop]), assigned(self.program.body)
        shapes = {each: args[at].shape for each, at in self.places.items() if isinstance(each, Array)}
        integers = (each for each in self.places if isinstance(each, Var) and each.dtype.is_integer)
        given = {each: int(args[self.places[each]]) for each in integers}  # type: ignore[arg-type]
        outer = [each for each in anywhere if each not in inside]
        first = given | _first_values(program.body, loop, given, shapes)
        known = {each: first[each] for each in outer if each in first}

        def taken(each: s.Statement) -> s.Body | None:
            """Settles which of several arrays a name has, or every access might go to all of them."""
            if isinstance(each, s.If) and (choice := choice_of(each)) and choice[0] in known:
                return each.body if known[choice[0]] == choice[1] else each.otherwise
            return None

        carried = [s.Assign(each, each.like(0)) for each in inside if anywhere[each] > inside[each]]
        count = (self.lengths.count(loop) or (lambda args: _USUAL_ROUNDS))(args)
        loop = replace(loop, body=rewrite(loop.body, taken))
        own = replace(program, parameters=(*program.parameters, *outer), body=(loop,))
        launch = Launch(Grid((max(count, 2),)), shapes, dict.fromkeys(outer, 1) | first, rises=lambda _: True)
        state = state_of(Nest(own, tuple(carried), loop, ()))
        return not judge(state.nest.one_round(), launch, state, False).reason


def _launchable(program: s.Program, outline: Outline) -> list[s.For]:
    """Lists the loops within it, if Python could make a launch or a call of NumPy of each, and the rest is brief."""
    loops = [each for loop in inner_loops(program.body) for each in inner_loops(loop.body)]
    file, lines = outline.scope.file, range(outline.node.lineno, (outline.node.end_lineno or 0) + 1)
    if not all(each.at and each.at.file == file and each.at.line in lines for each in loops):
        return []
    within = (each for loop in loops for each in ([loop] if isinstance(loop, s.For) else inner_loops(loop.body)))
    return [each for each in within if isinstance(each, s.For)]


def _once(loop: s.Statement) -> s.Body:
    assert isinstance(loop, s.For | s.Loop)
    return (s.Assign(loop.counter, loop.start), *loop.body) if isinstance(loop, s.For) else loop.body


def _first_values(body: s.Body, loop: s.For, given: Mapping[Var, int], shapes: Mapping[Array, Shape]) -> dict[Var, int]:
    """Finds the integers that are copies of constants, arguments or extents when a loop is first reached."""
    known: dict[Var, int] = {}

    def value_of(value: Expr) -> int | None:
        if isinstance(value, Layout) and value.kind == "extent" and value.array in shapes:
            return shapes[value.array][value.axis]
        if isinstance(value, Var):
            return known.get(value, given.get(value))
        return int(value.value) if isinstance(value, Const) else None

    for each in takewhile(lambda each: each is not loop, walk(body)):
        if isinstance(each, s.Assign) and each.result.dtype.is_integer:
            known.pop(each.result, None)
            if (value := value_of(each.value)) is not None:
                known[each.result] = value
    return known
