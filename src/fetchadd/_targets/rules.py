"""The capability table: a target is a short ordered list of rules, and the first that matches decides."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal

from fetchadd._model import dtypes
from fetchadd._model.atomics import MOVES, Op, orders_of, types_of
from fetchadd._model.dtypes import DType
from fetchadd._model.memory import Order, Scope, Space

ASPECTS = ("atomic64", "float16", "float64")


class Method(Enum):
    """How the compiler carries out a plan."""

    DIRECT = auto()  # the back end spells it
    NEGATED = auto()  # a subtraction, as an addition of the negated value
    PLAIN = auto()  # an ordinary load and store, where no other thread can reach the memory
    LOOP = auto()  # the retry loop
    NONE = auto()


@dataclass(frozen=True)
class Plan:
    """What a target does with one atomic operation."""

    strategy: Literal["native", "emulated", "unsupported"]
    """"native" means one hardware instruction with no retry loop."""
    instruction: str
    """The instruction, or the one that the retry loop is built on. Empty if unsupported."""
    caveats: tuple[str, ...] = ()
    _method: Method = Method.DIRECT

    def __repr__(self) -> str:
        return f"Plan(strategy={self.strategy!r}, instruction={self.instruction!r}, caveats={self.caveats!r})"


@dataclass(frozen=True)
class Query:
    op: Op
    dtype: DType
    space: Space
    order: Order
    scope: Scope
    old_value: bool
    width: int = 1


@dataclass(frozen=True)
class Rule:
    """A plan for the queries that match. Its instruction may hold {fields} that the target's `spelling` fills."""

    plan: Plan
    ops: Collection[Op] = tuple(Op)
    types: Collection[DType] = dtypes.ALL
    space: Space | None = None
    when: Callable[[Query], bool] | None = None

    def matches(self, query: Query) -> bool:
        return (
            query.op in self.ops
            and query.dtype in self.types
            and self.space in (None, query.space)
            and (self.when is None or self.when(query))
        )


def native(instruction: str, *caveats: str, method: Method = Method.DIRECT) -> Plan:
    return Plan("native", instruction, caveats, method)


def emulated(instruction: str, *caveats: str, method: Method = Method.LOOP) -> Plan:
    return Plan("emulated", instruction, caveats, method)


def unsupported(reason: str) -> Plan:
    return Plan("unsupported", "", (reason,), Method.NONE)


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """The capabilities of one kind of hardware. Get one from `fetchadd.target` or a device's `.target`."""

    name: str
    _family: str
    _rules: tuple[Rule, ...]
    _spelling: Callable[[Query], dict[str, str]] = lambda query: {}
    _aspects: frozenset[str] = frozenset(ASPECTS)
    _lanes: int = 32
    _group_limit: int = 1024
    _local_limit: int = 48 << 10
    _private_limit: int = 16 << 10
    _narrowest_swap: int = 8  # bits; smaller elements are updated through the word that holds them
    orders: tuple[Order, ...] = tuple(Order)
    """The orders that this target can give."""
    scopes: tuple[Scope, ...] = tuple(Scope)
    """The scopes that this target can give."""

    def __repr__(self) -> str:
        return f"fetchadd.target({self.name!r})"

    def __str__(self) -> str:
        return self.name

    def has(self, aspect: str) -> bool:
        """Whether the target has `"atomic64"`, `"float16"` or `"float64"`."""
        if aspect not in ASPECTS:
            raise ValueError(f"unknown aspect {aspect!r}; use one of {', '.join(map(repr, ASPECTS))}")
        return aspect in self._aspects

    def atomic(
        self,
        op: str,
        dtype: Any,
        *,
        space: Space | str = "global",
        order: Order | str = "relaxed",
        scope: Scope | str = "device",
        old_value: bool = True,
    ) -> Plan:
        """What becomes of `fetchadd.atomic.<op>` on an array of `dtype`.

        Pass `old_value=False` for a call whose result is unused, which some hardware does faster.
        """
        operation = Op(f"{op}_" if op in ("and", "or") else op)
        query = Query(operation, dtypes.as_dtype(dtype), Space(space), Order(order), Scope(scope), old_value)
        if query.order not in orders_of(operation):
            raise ValueError(f"a {op} cannot be {query.order}; use one of {', '.join(orders_of(operation))}")
        return self._plan(query)

    def _plan(self, query: Query, native_floats: bool = True) -> Plan:
        if reason := self._lack(query):
            return unsupported(reason)
        plan = next(rule.plan for rule in self._rules if rule.matches(query))
        plan = replace(plan, instruction=plan.instruction.format_map(self._spelling(query)))
        hardware = plan._method in (Method.DIRECT, Method.NEGATED)
        if hardware and query.dtype.is_float and query.op not in MOVES and not native_floats:
            swap = self._plan(replace(query, op=Op.COMPARE_EXCHANGE, old_value=True, width=1))
            return emulated(swap.instruction, "native float atomics are turned off")
        return plan

    def _lack(self, query: Query) -> str:
        if query.dtype not in types_of(query.op):
            return f"{query.op} does not take {query.dtype}"
        if query.dtype.bits == 64 and not self.has("atomic64"):
            return f"{self.name} lacks the aspect 'atomic64'"
        if query.dtype.name in ASPECTS and not self.has(query.dtype.name):
            return f"{self.name} lacks the aspect '{query.dtype}'"
        return self._ordering_lack(query.order, query.scope)

    def _ordering_lack(self, order: Order, scope: Scope) -> str:
        if order not in self.orders:
            return f"{self.name} lacks the order '{order}'; it has {', '.join(self.orders)}"
        if scope not in self.scopes:
            return f"{self.name} lacks the scope '{scope}'; it has {', '.join(self.scopes)}"
        return ""
