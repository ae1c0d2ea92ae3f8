"""CPUs. Caches are coherent, so every scope is served as `system`.

x86-64: the LOCK prefix in volume 2 of Intel's Software Developer's Manual. Every locked instruction is seq_cst.
aarch64: the Large System Extensions of Armv8.1, in the Arm Architecture Reference Manual.
"""

from dataclasses import replace
from functools import partial

from fetchadd._model.atomics import BITWISE, Op
from fetchadd._model.dtypes import BOOL, INTEGERS
from fetchadd._model.memory import ACQUIRING, RELEASING, Order, Space
from fetchadd._targets.rules import Method, Query, Rule, Target, emulated, native

_ONE_THREAD = "a work-group runs on one thread, so an ordinary load and store are enough"
_cpu = partial(Target, _local_limit=256 << 10, _subtracts=True, _has_heap=True, _runs_groups_in_loops=True)


def _x86_spelling(query: Query) -> dict[str, str]:
    return {"op": query.op.rstrip("_")}


X86_64 = _cpu(
    "x86-64",
    "cpu",
    (
        Rule(native("mov", _ONE_THREAD, method=Method.PLAIN), space=Space.local),
        # A plain store may pass a later load, which seq_cst forbids.
        Rule(native("xchg"), {Op.STORE}, when=lambda query: query.order is Order.seq_cst),
        Rule(native("mov"), {Op.LOAD, Op.STORE}),
        Rule(native("xchg"), {Op.EXCHANGE}),
        Rule(native("lock cmpxchg"), {Op.COMPARE_EXCHANGE}),
        Rule(
            native("lock {op}"), {Op.ADD, Op.SUB, *BITWISE}, {BOOL, *INTEGERS}, when=lambda query: not query.old_value
        ),
        Rule(native("lock xadd"), {Op.ADD, Op.SUB}, INTEGERS),
        Rule(emulated("lock cmpxchg", "native when the old value is unused"), BITWISE),
        Rule(emulated("lock cmpxchg")),
    ),
    _x86_spelling,
)


def _arm_spelling(query: Query) -> dict[str, str]:
    return {
        "order": "a" * (query.order in ACQUIRING) + "l" * (query.order in RELEASING),
        "size": {8: "b", 16: "h"}.get(query.dtype.bits, ""),
        "sign": "s" if query.dtype.is_signed else "u",
        "op": {Op.SUB: "add", Op.AND: "clr", Op.OR: "set", Op.XOR: "eor"}.get(query.op, query.op),
    }


AARCH64 = _cpu(
    "aarch64",
    "cpu",
    (
        Rule(native("ldr{size}", _ONE_THREAD, method=Method.PLAIN), set(Op) - {Op.STORE}, space=Space.local),
        Rule(native("str{size}", _ONE_THREAD, method=Method.PLAIN), space=Space.local),
        Rule(native("ldr{size}"), {Op.LOAD}, when=lambda query: query.order is Order.relaxed),
        Rule(native("str{size}"), {Op.STORE}, when=lambda query: query.order is Order.relaxed),
        Rule(native("ldar{size}"), {Op.LOAD}),
        Rule(native("stlr{size}"), {Op.STORE}),
        Rule(native("swp{order}{size}"), {Op.EXCHANGE}),
        Rule(native("cas{order}{size}"), {Op.COMPARE_EXCHANGE}),
        Rule(native("ld{op}{order}{size}"), {Op.ADD, Op.SUB, *BITWISE}, {BOOL, *INTEGERS}),
        Rule(native("ld{sign}{op}{order}{size}"), {Op.MIN, Op.MAX}, INTEGERS),
        Rule(emulated("cas{order}{size}")),
    ),
    _arm_spelling,
)

# Armv8.0 has only the exclusive load and store, from which LLVM makes a loop for each operation.
_EXCLUSIVE = emulated(
    "ldxr{size} and stxr{size}", "this processor lacks the Large System Extensions", method=Method.DIRECT
)
AARCH64_WITHOUT_LSE = replace(
    AARCH64,
    _rules=(
        *AARCH64._rules[:6],
        *(replace(rule, plan=_EXCLUSIVE) for rule in AARCH64._rules[6:-1]),
        Rule(emulated("ldxr{size} and stxr{size}")),
    ),
)
