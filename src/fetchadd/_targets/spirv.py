"""SPIR-V kernels: the core OpAtomic instructions, and the SPV_EXT_shader_atomic_float extensions.

A real device has its own target, made from what its driver reports. "Native" here means one SPIR-V instruction;
what the driver makes of that is its own affair.
"""

from collections.abc import Collection
from typing import Any

from fetchadd._model.atomics import BITWISE, Op
from fetchadd._model.dtypes import FLOAT16, FLOAT32, FLOAT64, INTEGERS, DType
from fetchadd._model.memory import Space
from fetchadd._targets.rules import IN_WORD, NARROW, Method, Query, Rule, Target, emulated, native

_NAMES = {
    Op.LOAD: "Load", Op.STORE: "Store", Op.EXCHANGE: "Exchange", Op.COMPARE_EXCHANGE: "CompareExchange",
    Op.ADD: "IAdd", Op.SUB: "IAdd", Op.AND: "And", Op.OR: "Or", Op.XOR: "Xor",
    Op.MIN: "Min", Op.MAX: "Max", Op.NANMIN: "FMinEXT", Op.NANMAX: "FMaxEXT",
}  # fmt: skip
_LOOP = "OpAtomicCompareExchange"
_ZERO = "a value of zero takes a retry loop, since the instruction may confuse -0.0 with +0.0"


def _spelling(query: Query) -> dict[str, str]:
    sign = "" if query.op not in (Op.MIN, Op.MAX) else "S" if query.dtype.is_signed else "U"
    return {"name": f"OpAtomic{sign}{_NAMES.get(query.op)}"}


def make_target(
    adds: Collection[tuple[DType, Space]], extremes: Collection[tuple[DType, Space]], **facts: Any
) -> Target:
    """`adds` and `extremes` say where the device has those float atomics."""
    rules = (
        *(Rule(native("OpAtomicFAddEXT"), {Op.ADD, Op.SUB}, {dtype}, space) for dtype, space in adds),
        *(
            Rule(native("{name}", _ZERO, method=Method.UNLESS_ZERO), {Op.NANMIN, Op.NANMAX}, {dtype}, space)
            for dtype, space in extremes
        ),
        Rule(emulated("OpAtomicLoad", IN_WORD), {Op.LOAD}, NARROW),
        Rule(emulated(_LOOP, IN_WORD), types=NARROW),
        Rule(native("{name}"), {Op.LOAD, Op.STORE, Op.EXCHANGE, Op.COMPARE_EXCHANGE}),
        Rule(native("{name}"), {Op.ADD, Op.SUB, Op.MIN, Op.MAX, *BITWISE}, INTEGERS),
        Rule(emulated(_LOOP, "the float instruction would drop NaN; nanmin and nanmax can use it"), {Op.MIN, Op.MAX}),
        Rule(emulated(_LOOP)),
    )
    return Target("spirv", "spirv", rules, _spelling, _narrowest_swap=32, **facts)


_WORDS = [(dtype, space) for dtype in (FLOAT32, FLOAT64) for space in Space]
SPIRV = make_target([*_WORDS, *((FLOAT16, space) for space in Space)], _WORDS, _local_limit=64 << 10)
