"""NVIDIA GPUs: `atom`, `red`, `ld` and `st` in the PTX ISA manual, with orders mapped as nvcc maps them.

A seq_cst operation is `fence.sc` followed by the instruction given here. "Native" is judged on the machine code that
ptxas makes, where several PTX instructions turn out to be loops.
"""

from fetchadd._model.atomics import BITWISE, MOVES, Op
from fetchadd._model.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HALVES, INT32, INT64, UINT32, UINT64
from fetchadd._model.memory import ACQUIRING, Order, Scope, Space
from fetchadd._targets.rules import IN_WORD, NARROW, Method, Query, Rule, Target, emulated, native

# The oldest PTX that has all we use on each architecture, and the first CUDA release whose driver reads it.
ARCHITECTURES = {
    75: (70, "11.0"),
    80: (70, "11.0"),
    86: (71, "11.1"),
    89: (78, "11.8"),
    90: (81, "12.1"),
    100: (86, "12.7"),
    120: (87, "12.8"),
}
SCOPES = dict.fromkeys(Scope, "cta") | {Scope.device: "gpu", Scope.system: "sys"}

_WORDS = {INT32, UINT32, INT64, UINT64}
_ADDS = {Op.ADD, Op.SUB}
_FLUSHES = "flushes subnormals to zero"
_EXPANDED = "shared memory has no such instruction, so ptxas expands this one to a loop"


def _spelling(query: Query) -> dict[str, str]:
    op, dtype = query.op, query.dtype
    order = Order.relaxed if op is Op.STORE else Order.acquire
    order = order if query.order is Order.seq_cst else query.order
    kind = "b" if op in MOVES | BITWISE else "f" if dtype.is_float else "u"
    kind = "s" if op in (Op.MIN, Op.MAX) and dtype.is_signed else kind
    where = f"{SCOPES[query.scope]}.{'shared' if query.space is Space.local else 'global'}"
    return {
        "atom": "atom" if query.old_value or order in ACQUIRING else "red",
        "how": f"{order}.{where}",
        "swap": f"atom.{Order.acquire if query.order is Order.seq_cst else order}.{where}.cas.b{max(dtype.bits, 32)}",
        "op": "add" if op is Op.SUB else op.rstrip("_"),
        "type": f"{kind}{dtype.bits}",
        "pair": "bf16x2" if dtype is BFLOAT16 else "f16x2",
        "width": str(query.width),
    }


def _rules(architecture: int) -> tuple[Rule, ...]:
    plain, packed, hopper = "{atom}.{how}.{op}.{type}", Method.PACKED, architecture >= 90
    vector = native("{atom}.{how}.add.v{width}.f32", _FLUSHES, method=packed)
    vectors = (
        *(Rule(vector, {Op.ADD}, {FLOAT32}, Space.global_, width=width) for width in (2, 4)),
        Rule(native("{atom}.{how}.add.noftz.v2.{pair}", method=packed), {Op.ADD}, HALVES, Space.global_, width=4),
    )
    pair = native("{atom}.{how}.add.noftz.{pair}", method=packed)
    expanded = emulated(plain, _EXPANDED, method=Method.DIRECT)
    return (
        Rule(native("ld.{how}.{type}"), {Op.LOAD}),
        Rule(native("st.{how}.{type}"), {Op.STORE}),
        *(vectors if hopper else ()),
        Rule(pair, {Op.ADD}, HALVES if hopper else {FLOAT16}, Space.global_, width=2),
        Rule(emulated("{swap}", IN_WORD), types=NARROW),
        Rule(native("atom.{how}.exch.{type}"), {Op.EXCHANGE}),
        Rule(native("{swap}"), {Op.COMPARE_EXCHANGE}),
        *(
            Rule(plan, ops, types, Space.local, when)
            for ops, types in ((_ADDS, {FLOAT32, FLOAT64}), ({*_ADDS, Op.MIN, Op.MAX, *BITWISE}, {INT64, UINT64}))
            # ptxas's loop is the faster, but for sm_90 it comes without the order's barrier.
            for plan, when in ((expanded, lambda query: query.order is Order.relaxed), (emulated("{swap}"), None))
        ),
        Rule(native(plain, _FLUSHES), _ADDS, {FLOAT32}),
        Rule(native(plain), _ADDS),
        Rule(native(plain), {Op.MIN, Op.MAX, *BITWISE}, _WORDS),
        Rule(native(plain), {Op.INC, Op.DEC}, {UINT32}),
        Rule(emulated("{swap}")),
    )


TARGETS = tuple(
    Target(f"sm_{each}", "nvidia", _rules(each), _spelling, _narrowest_swap=32, _has_blind_updates=True)
    for each in ARCHITECTURES
)
