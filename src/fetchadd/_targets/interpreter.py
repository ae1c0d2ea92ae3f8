"""The interpreter's own rules: every operation is one indivisible step."""

from fetchadd._model.atomics import Op
from fetchadd._targets.rules import Rule, Target, emulated, native

INTERPRETER = Target(
    "interpreter",
    "interpreter",
    (Rule(emulated("compare_exchange"), {Op.UPDATE}), Rule(native("{op}"))),
    lambda query: {"op": query.op},
    _local_limit=256 << 10,
    _has_heap=True,
)
