"""One work-item, as a generator that yields before each shared access and wherever it must wait."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from fetchadd._backends.interpreter import arithmetic
from fetchadd._backends.interpreter.arithmetic import Scalar, bits_of
from fetchadd._backends.interpreter.memory import Buffer
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Memory, Position, Var
from fetchadd._model.grid import Shape

# It yields the barrier or collective that it waits at, or None to offer a switch. It returns the label broken to.
Steps = Generator[s.Statement | None, None, s.Label | None]
Evaluator = Callable[["Item"], Scalar]


class Fault(Exception):
    def __init__(self, guard: s.Guard, value: int) -> None:
        self.guard, self.value = guard, value


class Observer:
    """Is told what happens, as it happens."""

    def started(self, item: Item, sub_group: object, group: object) -> None:
        pass

    def ended(self, item: Item, error: Exception | None) -> None:
        if error:
            raise error

    def met(self, items: list[Item], whole_group: bool) -> None:
        pass

    def fenced(self, item: Item, fence: s.Fence) -> None:
        pass

    def turned(self, item: Item, loop: s.Statement, first: bool) -> None:
        pass

    def accessed(self, item: Item, access: s.Access, buffer: Buffer, address: int, index: Shape, writes: bool) -> None:
        pass


class Variables(dict[Var, Scalar]):
    def __missing__(self, var: Var) -> Scalar:
        return var.dtype.numpy.type(0)


class Evaluators(dict[Expr, Evaluator]):
    """A closure for each expression, made on first use."""

    def __missing__(self, expr: Expr) -> Evaluator:
        self[expr] = evaluator = self._build(expr)
        return evaluator

    def _build(self, expr: Expr) -> Evaluator:
        match expr:
            case Var():
                return lambda item: item.variables[expr]
            case Const():
                value = expr.value
                return lambda item: value
            case Position(kind, axis):
                return lambda item: np.int64(item.positions[kind][axis])
            case Layout("extent", array, axis):
                return lambda item: np.int64(item.buffer(array).shape[axis])
            case Layout("stride", array, axis):
                return lambda item: np.int64(item.buffer(array).strides[axis] // array.dtype.size)
            case Layout("address", array):
                return lambda item: np.int64(item.buffer(array).start)
            case Apply(op, args, dtype):
                function, parts = arithmetic.function(op, args[0].dtype, dtype), [self[arg] for arg in args]
                if len(parts) == 2:
                    left, right = parts
                    return lambda item: function(left(item), right(item))
                return lambda item: function(*[part(item) for part in parts])
        raise AssertionError(expr)


class Item:
    def __init__(
        self,
        evaluators: Evaluators,
        variables: dict[Var, Scalar],
        positions: dict[str, tuple[int, ...]],
        shared: dict[Array, Buffer],
        observer: Observer,
    ) -> None:
        self.observer = observer
        self.evaluators, self.variables, self.positions = evaluators, Variables(variables), positions
        self.shared = shared  # the arguments, and the group's local arrays
        self.private: dict[Array, Buffer] = {}

    def evaluate(self, expr: Expr) -> Scalar:
        return self.evaluators[expr](self)

    def buffer(self, array: Array) -> Buffer:
        buffers = self.private if array.memory is Memory.PRIVATE else self.shared
        return buffers.get(array) or buffers.setdefault(array, Buffer(array))

    def locate(self, place: s.Place, width: int = 1) -> tuple[Buffer, int, Shape]:
        buffer = self.buffer(place.array)
        indices = [int(self.evaluate(index)) for index in place.indices]
        for axis, guard in enumerate(place.guards):
            if guard:
                given, size = indices[axis], buffer.shape[axis]
                indices[axis] = given + size if given < 0 and guard.signed else given
                if not 0 <= indices[axis] < size:
                    raise Fault(guard, given)
                if axis == len(indices) - 1 and indices[axis] + width > size:
                    raise Fault(guard, size)
        return buffer, buffer.address(indices, place.flat), tuple(indices)

    def run(self, body: s.Body) -> Steps:
        variables, evaluate = self.variables, self.evaluate
        for statement in body:
            if type(statement) is s.Assign:
                variables[statement.result] = self.evaluators[statement.value](self)
                continue
            label = None
            match statement:
                case s.Load() | s.Store() | s.Atomic() | s.Update():
                    yield from self._access(statement)
                case s.If(condition, yes, no):
                    label = yield from self.run(yes if evaluate(condition) else no)
                case s.Block(own, inner):
                    label = yield from self.run(inner)
                    label = None if label is own else label
                case s.Break(destination):
                    return destination
                case s.Loop(inner):
                    for turn in itertools.count():
                        self.observer.turned(self, statement, not turn)
                        yield None
                        if label := (yield from self.run(inner)):
                            break
                case s.For(counter, start, stop, inner):
                    for value in range(evaluate(start), evaluate(stop)):
                        variables[counter] = np.int64(value)
                        self.observer.turned(self, statement, False)
                        if label := (yield from self.run(inner)):
                            break
                case s.Barrier() | s.Collective():
                    yield statement
                case s.Require(checked, low, high, guard):
                    if not low <= (value := int(evaluate(checked))) <= high:
                        raise Fault(guard, value)
                case s.Fail(guard, culprit):
                    raise Fault(guard, int(evaluate(culprit)))
                case s.Fence():  # steps happen one at a time, which is stronger than any order
                    self.observer.fenced(self, statement)
                case s.Prefetch() | s.Reload() | s.Pause():
                    pass
                case _:
                    raise AssertionError(statement)
            if label:
                return label
        return None

    def _access(self, access: s.Access) -> Steps:
        array, variables = access.place.array, self.variables
        buffer, address, index = self.locate(access.place, access.width if isinstance(access, s.Atomic) else 1)
        if array.memory is not Memory.PRIVATE:
            yield None
        if isinstance(access, s.Load | s.Store):
            self.observer.accessed(self, access, buffer, address, index, isinstance(access, s.Store))
        if isinstance(access, s.Load):
            variables[access.result] = buffer.read(address, array.dtype)
        elif isinstance(access, s.Store):
            buffer.write(address, array.dtype, self.evaluate(access.value))
        elif isinstance(access, s.Update):
            while True:
                variables[access.result] = old = buffer.read(address, array.dtype)
                yield from self.run(access.body)
                if bits_of(buffer.read(address, array.dtype)) == bits_of(old):
                    buffer.write(address, array.dtype, self.evaluate(access.new))
                    self.observer.accessed(self, access, buffer, address, index, True)
                    break
        else:
            dtype = access.dtype
            operands: list[Any] = [self.evaluate(operand) for operand in access.operands]
            for k, own in enumerate([[each] for each in operands] if access.width > 1 else [operands]):
                if k:
                    address, index = address + buffer.strides[-1], (*index[:-1], index[-1] + 1)
                    yield None
                old = buffer.read(address, dtype)
                if (new := arithmetic.updated(access.op, old, *own)) is not None:
                    buffer.write(address, dtype, new)
                self.observer.accessed(self, access, buffer, address, index, new is not None)
                if access.results:
                    variables[access.results[k]] = old
        return None
