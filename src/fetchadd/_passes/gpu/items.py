"""Maps a launch onto the hardware's, which always has one axis and whole groups."""

from collections.abc import Iterator
from contextlib import contextmanager

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Position, Var, const, product, unravel
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Shape
from fetchadd._passes.positions import with_positions

THREAD, BLOCK = Position("local_id"), Position("group_id")


class Items:
    """`counts` are the units on each axis: groups if the kernel uses them, else work-items.

    A launch too large for the driver is made in pieces, each of which starts at `first_block`.
    """

    def __init__(self, code: Builder, rank: int, threads: int, lanes: int) -> None:
        self.code, self.threads, self.lanes = code, threads, lanes
        self.counts = tuple(Var("count", INT64) for _ in range(rank))
        names = ("rounds", "steps", "blocks", "first_block")
        self.rounds, self.steps, self.blocks, self.first_block = (Var(name, INT64) for name in names)
        self.parameters = (*self.counts, self.rounds, self.steps, self.blocks, self.first_block)
        self.ids = tuple(Var("id", INT64) for _ in range(rank))

    def as_groups(self, body: s.Body, group: Shape) -> s.Body:
        code, size = self.code, tuple(map(const, group))
        ids = tuple(map(code.let, unravel(code.let(BLOCK + self.first_block), self.counts)))
        local = tuple(map(code.let, unravel(THREAD, size)))
        known: dict[str, tuple[Expr, ...]] = {
            "group_id": ids,
            "group_count": self.counts,
            "group_size": size,
            "local_id": local,
            "global_id": tuple(a * b + c for a, b, c in zip(ids, size, local, strict=True)),
            "global_size": tuple(a * b for a, b in zip(self.counts, size, strict=True)),
            "lane": (THREAD & self.lanes - 1,),
        }
        return with_positions(body, known)

    def as_items(self, body: s.Body) -> s.Body:
        """The body for `one_each` or `several_each`."""
        return with_positions(body, {"global_id": self.ids, "global_size": self.counts})

    def one_each(self, body: s.Body) -> None:
        self._item(body, (BLOCK + self.first_block) * self.threads + THREAD)

    @contextmanager
    def several_each(self, body: s.Body) -> Iterator[None]:
        """In each round a sub-group walks a stretch of consecutive work-items, so that it meets runs whole.

        What is written inside the `with` comes after each work-item, where the group is together again.
        """
        code, width = self.code, min(self.lanes, self.threads)
        with code.count(0, self.rounds, "round", "scalar") as turn:
            leader = (turn * self.blocks + BLOCK) * self.threads + (THREAD & -width)
            first = code.let(leader * self.steps + (THREAD & width - 1))
            with code.count(0, self.steps, "step", "scalar") as step:
                self._item(body, first + step * width)
                yield

    def _item(self, body: s.Body, number: Expr) -> None:
        code = self.code
        item = code.let(number, "item")
        with code.when(item < product(self.counts)):
            for var, value in zip(self.ids, unravel(item, self.counts), strict=True):
                code.assign(var, value)
            code.emit(*body)
