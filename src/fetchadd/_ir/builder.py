"""Writes IR one statement at a time, with `with` blocks for control flow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fetchadd._errors import Source
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Expr, Operand, Var, const, index
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64
from fetchadd._model.memory import Order, Scope


def element(array: Array, *indices: Expr | int) -> s.Place:
    return s.Place(array, tuple(map(index, indices)))


class Builder:
    def __init__(self, at: Source | None = None) -> None:
        self.at = at
        self.statements: list[s.Statement] = []
        self.formulas: dict[Expr, Expr] = {}  # of the variables that `let` made, which never change

    @property
    def body(self) -> s.Body:
        return tuple(self.statements)

    def emit(self, *statements: s.Statement) -> None:
        self.statements.extend(statements)

    def variable(self, value: Expr | int, name: str = "") -> Var:
        """A new slot that holds `value`."""
        value = index(value)
        result = Var(name, value.dtype)
        self.assign(result, value)
        return result

    def let(self, value: Expr, name: str = "") -> Expr:
        """`value`, computed once however often it is used."""
        if not isinstance(value, Apply):
            return value
        self.formulas[result := self.variable(value, name)] = value
        return result

    def assign(self, result: Var, value: Operand) -> None:
        self.emit(s.Assign(result, result.like(value), at=self.at))

    def load(self, place: s.Place, name: str = "") -> Var:
        result = Var(name, place.array.dtype)
        self.emit(s.Load(result, place, at=self.at))
        return result

    def store(self, place: s.Place, value: Operand) -> None:
        self.emit(s.Store(place, value if isinstance(value, Expr) else const(value, place.array.dtype), at=self.at))

    def atomic(
        self, op: Op, place: s.Place, *operands: Expr, order: Order = Order.relaxed, scope: Scope = Scope.device
    ) -> None:
        """An atomic whose old value is unused."""
        self.emit(s.Atomic(op, place, operands, (), order, scope, at=self.at))

    def fetch(
        self, op: Op, place: s.Place, *operands: Expr, order: Order = Order.relaxed, scope: Scope = Scope.device
    ) -> Var:
        old = Var("old", operands[0].dtype if operands else place.array.dtype)
        self.emit(s.Atomic(op, place, operands, (old,), order, scope, at=self.at))
        return old

    def collective(self, op: str, result: Var, *operands: Expr) -> Var:
        self.emit(s.Collective(op, result, operands, at=self.at))
        return result

    def leave(self, label: s.Label, condition: Expr | None = None) -> None:
        jump = s.Break(label, at=self.at)
        self.emit(jump if condition is None else s.If(condition, (jump,), at=self.at))

    @contextmanager
    def aside(self) -> Iterator[list[s.Statement]]:
        """Collects statements without adding them."""
        outer, at, self.statements = self.statements, self.at, []
        try:
            yield self.statements
        finally:
            self.statements, self.at = outer, at

    @contextmanager
    def when(self, condition: Expr, rare: bool = False) -> Iterator[None]:
        with self.aside() as body:
            yield
        self.emit(s.If(condition, tuple(body), rare=rare, at=self.at))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before."""
        branch = self.statements.pop()
        assert isinstance(branch, s.If)
        with self.aside() as body:
            yield
        self.emit(replace(branch, otherwise=tuple(body)))

    @contextmanager
    def block(self, name: str = "block") -> Iterator[s.Label]:
        label = s.Label(name)
        with self.aside() as body:
            yield label
        self.emit(s.Block(label, tuple(body), at=self.at))

    @contextmanager
    def loop(self) -> Iterator[s.Label]:
        """An endless loop, and the label that leaves it."""
        with self.block("loop") as label:
            with self.aside() as body:
                yield label
            self.emit(s.Loop(tuple(body), at=self.at))

    @contextmanager
    def count(self, start: Expr | int, stop: Expr | int, name: str = "k", hint: str = "") -> Iterator[Var]:
        counter = Var(name, INT64)
        first, last = self.let(index(start)), self.let(index(stop))
        with self.aside() as body:
            yield counter
        self.emit(s.For(counter, first, last, tuple(body), hint, at=self.at))
