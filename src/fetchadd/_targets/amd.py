"""AMD GPUs: the GLOBAL and DS instructions in AMD's ISA manuals, as LLVM's AMDGPU back end selects them.

On most of these chips the second cache performs float atomics, and the rarer integer ones, only for coarse-grained
memory. On fine-grained memory (managed, or pinned on the host) the update is silently dropped. Such an instruction is
used only where the launch has established the grain, and never at system scope.
"""

from collections.abc import Callable, Collection

from fetchadd._model.atomics import BITWISE, Op
from fetchadd._model.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HALVES, INTEGERS, DType
from fetchadd._model.memory import Scope, Space
from fetchadd._targets.rules import IN_WORD, NARROW, Method, Query, Rule, Target, emulated, native

ARCHITECTURES = ("908", "90a", "942", "950", "1030", "1100", "1201")
COARSE = "only on memory known to be coarse-grained, and below system scope; otherwise a retry loop"
FLUSHES = "may flush subnormals to zero"

_ANY_GRAIN = ("942", "950", "1201")
_ADDS, _EXTREMES = {Op.ADD, Op.SUB}, {Op.NANMIN, Op.NANMAX}
_OTHERS = {Op.MIN, Op.MAX, Op.INC, Op.DEC, *BITWISE}
_SIGNALLING = "a signalling NaN wins"

# Float atomics on global memory: the operations, type and width, the chips that always have them, and those that
# have them for coarse-grained memory.
_FLOATS: tuple[tuple[set[Op], DType, int, Collection[str], Collection[str]], ...] = (
    (_ADDS, FLOAT32, 1, _ANY_GRAIN, ("908", "90a", "1100")),
    (_ADDS, FLOAT64, 1, ("942", "950"), ("90a",)),
    ({Op.ADD}, FLOAT16, 2, _ANY_GRAIN, ("908", "90a")),
    ({Op.ADD}, BFLOAT16, 2, _ANY_GRAIN, ()),
    (_EXTREMES, FLOAT32, 1, ("1201",), ("1030", "1100")),
    (_EXTREMES, FLOAT64, 1, ("942", "950"), ("90a", "1030")),
)


def _spelling(chip: str) -> Callable[[Query], dict[str, str]]:
    renamed = chip in ("1100", "1201")  # RDNA 3 gave the instructions new names

    def spell(query: Query) -> dict[str, str]:
        def name(op: Op, bits: int, returns: bool) -> str:
            dtype, local = query.dtype, query.space is Space.local
            if op in (Op.LOAD, Op.STORE):
                size = f"{'u' if op is Op.LOAD and bits < 32 else 'b'}{bits}"
                if local:
                    return f"ds_{op if renamed else 'read' if op is Op.LOAD else 'write'}_{size}"
                old = "u" * (size[0] == "u") + {8: "byte", 16: "short", 32: "dword", 64: "dwordx2"}[bits]
                return f"global_{op}_{size if renamed else old}"
            verb, kind = op.rstrip("_").removeprefix("nan").replace("sub", "add"), "f" if dtype.is_float else "u"
            if op in (Op.EXCHANGE, Op.COMPARE_EXCHANGE):
                swaps = (
                    ("swap", "cmpswap") if not local else ("storexchg", "cmpstore") if renamed else ("wrxchg", "cmpst")
                )
                verb, kind, returns = swaps[op is not Op.EXCHANGE], "b", returns or op is Op.EXCHANGE
            kind = "b" if op in BITWISE else "i" if op in (Op.MIN, Op.MAX) and dtype.is_signed else kind
            if kind == "f" and bits == 16:
                verb, kind = "pk_add", "bf" if dtype is BFLOAT16 else "f"
            verb += "_num" * (op in _EXTREMES and chip == "1201")
            if local:
                return f"ds_{verb}{'_rtn' * returns}_{kind}{bits}"
            if renamed or ("f" in kind and chip != "1030"):
                return f"global_atomic_{verb}_{kind}{bits}"
            return f"global_atomic_{kind.replace('i', 's') * (verb in ('min', 'max'))}{verb}{'_x2' * (bits == 64)}"

        bits = query.dtype.bits
        return {"own": name(query.op, bits, query.old_value), "swap": name(Op.COMPARE_EXCHANGE, max(bits, 32), True)}

    return spell


def _rules(chip: str) -> tuple[Rule, ...]:
    def where_possible(ops: set[Op], types: Collection[DType], width: int, always: bool, *caveats: str) -> list[Rule]:
        method, floats = Method.PACKED if width > 1 else Method.DIRECT, types is not INTEGERS
        refusals: list[tuple[str, Callable[[Query], bool]]] = [
            ("the instruction is not safe at system scope", lambda query: query.scope is Scope.system),
            ("the memory is not known to be coarse-grained", lambda query: not (always or query.coarse)),
            ("native when the old value is unused", lambda query: floats and chip == "908" and query.old_value),
        ]
        loops = [Rule(emulated("{swap}", why), ops, types, Space.global_, applies, width) for why, applies in refusals]
        plan = native("{own}", *(() if always else (COARSE,)), *caveats, method=method)
        return [*loops, Rule(plan, ops, types, Space.global_, width=width)]

    floats: list[Rule] = []
    for ops, dtype, width, always, if_coarse in _FLOATS:
        if chip in (*always, *if_coarse):
            flushes = dtype is FLOAT32 and chip in ("908", "90a")
            caveats = (_SIGNALLING,) if ops is _EXTREMES else (FLUSHES,) if flushes else ()
            floats += where_possible(ops, {dtype}, width, chip in always, *caveats)
    local_pairs = HALVES if chip in _ANY_GRAIN else ()
    return (
        Rule(native("{own}"), {Op.LOAD, Op.STORE}),
        *floats,
        Rule(native("{own}", method=Method.PACKED), {Op.ADD}, local_pairs, Space.local, width=2),
        Rule(emulated("{swap}", IN_WORD), types=NARROW),
        Rule(native("{own}"), {Op.EXCHANGE, Op.COMPARE_EXCHANGE}),
        Rule(native("{own}"), _ADDS, INTEGERS),
        *where_possible(_OTHERS, INTEGERS, 1, chip in _ANY_GRAIN),
        Rule(native("{own}"), _OTHERS, INTEGERS, Space.local),
        Rule(native("{own}"), _ADDS, {FLOAT32, FLOAT64} if chip in ("90a", "942", "950") else {FLOAT32}, Space.local),
        Rule(native("{own}", _SIGNALLING), _EXTREMES, space=Space.local),
        Rule(emulated("{swap}")),
    )


TARGETS = tuple(
    Target(
        f"gfx{chip}",
        "amd",
        _rules(chip),
        _spelling(chip),
        _lanes=64 if chip[0] == "9" else 32,
        _local_limit=64 << 10,
        _narrowest_swap=32,
    )
    for chip in ARCHITECTURES
)
