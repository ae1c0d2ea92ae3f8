"""The CPU back end. A module exports one function for the thread pool:

    void task(i64 *arguments, i64 first, i64 last, i64 total, i64 thread, i64 *fault)

A failed guard sets fault[0] to its number plus one and fault[1] to the value, unless another failed first.
"""

from fetchadd._codegen.llvm import Machine
from fetchadd._codegen.lowering import Lowering, type_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Position
from fetchadd._model.dtypes import FLOAT32, DType
from fetchadd._passes.cpu.pipeline import lower_task
from fetchadd._targets.rules import Target

# What `compile` assumes of a target that is not the host.
BASELINES = {
    "x86-64": Machine("x86_64-unknown-linux-gnu", "x86-64-v3", "+f16c"),
    "aarch64": Machine("aarch64-unknown-linux-gnu", "generic", "+lse,+fp-armv8"),
}
_CONTEXT = "i64 %first, i64 %last, i64 %total, i64 %thread, ptr %fault"


def write_module(task: s.Program, target: Target, machine: Machine) -> str:
    return CpuLowering(lower_task(task, target, machine.has("f16c") or target.name == "aarch64")).module()


class CpuLowering(Lowering):
    def wrap(self, body: str) -> str:
        types = self.word_types()
        loads = "".join(
            f"  %p{n} = getelementptr i64, ptr %arguments, i64 {n}\n  %w{n} = load {kind}, ptr %p{n}\n"
            for n, kind in enumerate(types)
        )
        for parameter in self.program.unaliased:
            types[self.first_word[parameter]] += " noalias"
        parameters = ", ".join((_CONTEXT, *(f"{kind} %w{n}" for n, kind in enumerate(types))))
        # Only a function's own parameters can be noalias, hence two functions.
        return (
            f'define internal void @kernel({parameters}) noinline nounwind "probe-stack"="inline-asm" {{\n{body}\n}}\n'
            f"define void @task(ptr %arguments, {_CONTEXT}) nounwind {{\n{loads}"
            f"  call void @kernel({parameters})\n  ret void\n}}"
        )

    def position(self, position: Position) -> str:
        return f"%{position.kind}"

    def declare_array(self, array: Array) -> str:
        return self.allocate_array(array, 64)

    def _fail(self, failure: s.Fail) -> None:
        value, record, done = self.expr(failure.value), self.fresh("record"), self.fresh("failed")
        pair = self.value(f"cmpxchg ptr %fault, i64 0, i64 {failure.guard.number + 1} monotonic monotonic")
        self.emit(f"br i1 {self.value(f'extractvalue {{i64, i1}} {pair}, 1')}, label %{record}, label %{done}")
        self.start(record)
        self.emit(f"store i64 {value}, ptr {self.value('getelementptr i64, ptr %fault, i64 1')}")
        self.emit(f"br label %{done}")
        self.start(done)
        self.leave("ret void")

    def library_call(self, op: str, dtype: DType, args: list[str]) -> str:
        name = {"power": "pow", "gamma": "tgamma"}.get(op, op.replace("arc", "a")) + "f" * (dtype is FLOAT32)
        return self.call(type_of(dtype), name, *args, attributes="nounwind willreturn memory(none)")

    def special(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Fail):
            self._fail(statement)
        elif isinstance(statement, s.Prefetch):
            self.call(
                "void", "llvm.prefetch.p0", self.address(statement.place), f"i32 {statement.write:d}", "i32 3", "i32 1"
            )
        else:
            assert isinstance(statement, s.Reload)
            self.emit(f'call void asm sideeffect "", "r,~{{memory}}"(ptr {self.names[statement.array]})')
