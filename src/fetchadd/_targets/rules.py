"""The capability table: a target is a short ordered list of rules, and the first that matches decides."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from fetchadd._model import dtypes
from fetchadd._model.atomics import MOVES, Op, orders_of, types_of
from fetchadd._model.dtypes import DType
from fetchadd._model.memory import Order, Scope, Space
from fetchadd._model.records import record

ASPECTS = ("atomic64", "float16", "float64")
NARROW = tuple(each for each in dtypes.ALL if each.bits < 32)  # too small for a GPU's compare-exchange
IN_WORD = "works on the 32-bit word around the element"


class Method(Enum):
    """How the compiler carries out a plan."""

    DIRECT = auto()  # the back end spells it; a GPU's subtraction is an addition of the negated value
    PACKED = auto()  # likewise, for a whole tuple that is aligned
    UNLESS_ZERO = auto()  # likewise, but an operand of zero takes the retry loop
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
    _width: int = 1  # the elements that one instruction updates

    def __repr__(self) -> str:
        return f"Plan(strategy={self.strategy!r}, instruction={self.instruction!r}, caveats={self.caveats!r})"


@record()
class Query:
    op: Op
    dtype: DType
    space: Space
    order: Order
    scope: Scope
    old_value: bool
    width: int = 1
    coarse: bool = True  # the memory is known to be coarse-grained


@record()
class Rule:
    """A plan for the queries that match. Its instruction may hold {fields} that the target's `spelling` fills."""

    plan: Plan
    ops: Collection[Op] = tuple(Op)
    types: Collection[DType] = dtypes.ALL
    space: Space | None = None
    when: Callable[[Query], bool] | None = None
    width: int = 1

    def matches(self, query: Query) -> bool:
        return (
            query.op in self.ops
            and query.dtype in self.types
            and query.width == self.width
            and self.space in (None, query.space)
            and (self.when is None or self.when(query))
        )


def native(instruction: str, *caveats: str, method: Method = Method.DIRECT) -> Plan:
    return Plan("native", instruction, caveats, method)


def emulated(instruction: str, *caveats: str, method: Method = Method.LOOP) -> Plan:
    return Plan("emulated", instruction, caveats, method)


class Hardware(NamedTuple):
    """What the choice of a strategy needs to know about a device that runs work-groups."""

    units: int = 128  # multiprocessors, or cores
    is_cpu: bool = False  # a group runs on one core, so a group of one needs no atomics on what is its own
    few_updates: int = 1 << 15  # even on one address, these take about as long as one more launch
    local_memory: int = 64 << 10  # bytes that the groups on one unit share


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
    _hardware: Hardware = Hardware()  # noqa: RUF009
    _shuffles: bool = True  # else sub-groups exchange values through local memory
    _narrowest_scope: Scope = Scope.work_item  # narrower ones are served as this
    _narrowest_swap: int = 8  # bits; smaller elements are updated through the word that holds them
    _subtracts: bool = False  # else an atomic subtraction adds the negative
    _has_blind_updates: bool = False  # an atomic whose old value is unused does not count as a read
    _has_heap: bool = False  # scratch arrays are in the host's memory, where they can be large
    _runs_groups_in_loops: bool = False  # one thread runs a whole group, so grid-stride loops gain by keeping in step
    orders: tuple[Order, ...] = tuple(Order)
    """The orders that this target can give."""
    scopes: tuple[Scope, ...] = tuple(Scope)
    """The scopes that this target can give."""

    def __repr__(self) -> str:
        return f"fetchadd.target({self.name!r})"

    def __str__(self) -> str:
        return self.name

    @property
    def _identity(self) -> object:
        """What tells two targets apart in the disk cache."""
        rules = [(rule.plan, sorted(rule.ops), sorted(map(str, rule.types)), rule.space) for rule in self._rules]
        ordering = self._narrowest_scope, self.orders, self.scopes
        limits = self._lanes, self._shuffles, self._local_limit
        return repr((self.name, *limits, *ordering, sorted(self._aspects), rules))

    def _exchange_bytes(self, threads: int) -> int:
        """The local memory that sub-group operations may need."""
        return 0 if self._shuffles else 4 * threads + 32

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
        width: int = 1,
    ) -> Plan:
        """What becomes of `fetchadd.atomic.<op>` on an array of `dtype`.

        Pass `old_value=False` for a call whose result is unused, which some hardware does faster, and a `width`
        of 2 or 4 for the add of an aligned tuple.
        """
        operation = Op(f"{op}_" if op in ("and", "or") else op)
        query = Query(operation, dtypes.as_dtype(dtype), Space(space), Order(order), Scope(scope), old_value, width)
        if width not in ((1, 2, 4) if operation is Op.ADD else (1,)):
            raise ValueError(f"width is {width!r}; use 1, or 2 or 4 for an add")
        if query.order not in orders_of(operation):
            raise ValueError(f"a {op} cannot be {query.order}; use one of {', '.join(orders_of(operation))}")
        return self._plan(query)

    def _plan(self, query: Query, native_floats: bool = True) -> Plan:
        if reason := self._lack(query):
            return Plan("unsupported", "", (reason,), Method.NONE)
        plan = next((rule.plan for rule in self._rules if rule.matches(query)), None)
        if plan is None:  # a tuple that must be done in pieces
            return self._plan(replace(query, width=query.width // 2), native_floats)
        plan = replace(plan, instruction=plan.instruction.format_map(self._spelling(query)), _width=query.width)
        hardware = plan._method in (Method.DIRECT, Method.PACKED, Method.UNLESS_ZERO)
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
