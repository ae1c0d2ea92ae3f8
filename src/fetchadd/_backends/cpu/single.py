"""One atomic as an LLVM function, for another compiler to inline: `i64 f(ptr element, i64 operand bits...)`."""

from fetchadd._backends.cpu.lowering import CpuLowering
from fetchadd._backends.cpu.passes.pipeline import lower_task
from fetchadd._codegen import llvm
from fetchadd._ir import statements as s
from fetchadd._ir.builder import element
from fetchadd._ir.expressions import Array, Var
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import UINT64, DType
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.emulation import to_bits
from fetchadd._targets.rules import Target


def write_function(name: str, op: Op, dtype: DType, order: Order, scope: Scope, failure: Order, target: Target) -> str:
    cell, old = Array("cell", dtype, 0), Var("old", dtype)
    operands = tuple(Var("operand", dtype) for _ in range({Op.LOAD: 0, Op.COMPARE_EXCHANGE: 2}.get(op, 1)))
    results = () if op is Op.STORE else (old,)
    body = (s.Atomic(op, element(cell), operands, results, order, scope, failure),)
    lowering = _Function(lower_task(s.Program(name, (cell, *operands), body), target, llvm.host().has("f16c")))
    lowering.result = old
    return lowering.module()


class _Function(CpuLowering):
    result: Var

    def ending(self) -> str:
        return f"ret {self.typed(to_bits(self.result).to(UINT64))}"

    def wrap(self, body: str) -> str:
        parameters = ", ".join(f"{kind} %w{n}" for n, kind in enumerate(self.word_types()))
        return f"define weak_odr i64 @{self.program.name}({parameters}) alwaysinline nounwind {{\n{body}\n}}"
