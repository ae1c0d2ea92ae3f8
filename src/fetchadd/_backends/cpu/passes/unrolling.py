"""Spells out short loops, so that their updates can be held back, and their indices and tables are constants."""

from fetchadd._backends.cpu.passes.folding import Folding, combined, constant_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Const
from fetchadd._ir.rewrite import assigned, contains, read, renamed, size
from fetchadd._passes.dead_code import remove_dead_code

_FEW_ROUNDS, _SMALL = 4, 64  # a loop with no more rounds, and no more statements once unrolled, always gains
_MOST_ROUNDS, _LARGEST = 32, 500  # the same for one that folds away to a part of itself, as with tables of offsets
_SHRUNK = 0.6


def unroll(body: s.Body) -> s.Body:
    """For a whole kernel."""
    unrolling = _Unrolling(body)
    folded = unrolling.body(body)
    return remove_dead_code(folded) if unrolling.has_unrolled else body


class _Unrolling(Folding):
    def __init__(self, body: s.Body) -> None:
        super().__init__(set(assigned(body)))
        self.uses = read(body) + assigned(body)
        self.depth, self.has_unrolled = 0, False

    def statement(self, each: s.Statement) -> s.Body:
        is_loop = isinstance(each, s.For | s.Loop)
        self.depth += is_loop
        folded = super().statement(each)
        self.depth -= is_loop
        return folded

    def loop(self, loop: s.For) -> s.Body:
        (start, first), (stop, last) = self.fold(loop.start), self.fold(loop.stop)
        rounds = constant_of(combined(self.sum_of(last), self.sum_of(first), -1)) or 0
        if not 0 < rounds <= _MOST_ROUNDS or contains(loop.body, s.For, s.Loop):
            return super().loop(loop)
        whole = rounds * size(loop.body)
        is_short = self.depth == 1 and rounds <= _FEW_ROUNDS and whole <= _SMALL
        if not (is_short or (isinstance(first, Const) and whole <= 4 * _LARGEST)):
            return super().loop(loop)
        inside = read([loop]) + assigned([loop])
        own = [var for var in assigned([loop]) if inside[var] >= self.uses[var]]
        copies = tuple(
            each for k in range(rounds) for each in renamed((s.Assign(loop.counter, start + k), *loop.body), own)
        )
        if not isinstance(first, Const):  # a range whose end has wrapped is empty
            copies = (s.If(stop <= start, (), copies, rare=True),)
        self.changing.update(assigned(copies))
        before = dict(self.values)
        folded = self.body(copies)
        if not is_short and size(remove_dead_code(folded, inside.keys() - own)) > min(_SHRUNK * whole, _LARGEST):
            self.values = before
            return super().loop(loop)
        self.has_unrolled = True
        return folded
