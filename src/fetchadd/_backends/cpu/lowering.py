"""The CPU back end. A module exports one function for the thread pool:

    void task(i64 *arguments, i64 first, i64 last, i64 step, i64 thread, i64 *fault)

A failed guard sets fault[0] to its number plus one and fault[1] to the value, and ends the task.
If there is no memory for the kernel's arrays, fault[0] becomes -1.
"""

from fetchadd._backends.cpu.passes.pipeline import Processor, lower_task
from fetchadd._backends.cpu.vectors import InLanes
from fetchadd._codegen.llvm import Machine, pause
from fetchadd._codegen.lowering import type_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Position
from fetchadd._ir.rewrite import all_nodes, find
from fetchadd._model.dtypes import FLOAT32, DType
from fetchadd._passes.support import footprint
from fetchadd._targets.rules import Target

# What `compile` assumes of a target that is not the host.
BASELINES = {
    "x86-64": Machine("x86_64-unknown-linux-gnu", "x86-64-v3", "+f16c,+fma,+avx2"),
    "aarch64": Machine("aarch64-unknown-linux-gnu", "generic", "+lse,+fp-armv8"),
}
_STACK_ROOM = 4 << 10  # bytes of arrays. The rest go to the heap, since a thread's stack can be as small as 32 KiB.
_STAGGER = 320  # bytes, so that arrays whose sizes are powers of two do not share the sets of a cache
_REPORT = """
define internal void @report(ptr %fault, i64 %number, i64 %value) cold noinline nounwind {
  %at = getelementptr i64, ptr %fault, i64 1
  store i64 %number, ptr %fault
  store i64 %value, ptr %at
  ret void
}
"""
_ON_HEAP = """  %block = call ptr @malloc(i64 {size})
  %none = icmp eq ptr %block, null
  br i1 %none, label %refuse, label %run
refuse:
  call void @report(ptr %fault, i64 -1, i64 {size})
  ret void
run:
  %past = getelementptr i8, ptr %block, i64 63
  %heap = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 -64)
{call}  call void @free(ptr %block)
"""
_NO_ESTIMATES = '"reciprocal-estimates"="none"'  # LLVM's own give NaN for the inverse root of zero or infinity
_CONTEXT = "i64 %first, i64 %last, i64 %step, i64 %thread, ptr %fault"


def write_module(task: s.Program, target: Target, machine: Machine) -> str:
    lowering = CpuLowering(lower_task(task, target, machine.has("f16c") or target.name == "aarch64"))
    lowering.machine = machine
    return lowering.module()


def processor_of(machine: Machine) -> Processor:
    return Processor(
        8 if machine.has("avx512dq") else 4 if machine.has("avx2") else 2,
        machine.has("fma") or "x86" not in machine.triple,
    )


class CpuLowering(InLanes):
    on_stack = on_heap = 0
    machine: Machine

    def wrap(self, body: str) -> str:
        types = self.word_types()
        loads = "".join(
            f"  %p{n} = getelementptr i64, ptr %arguments, i64 {n}\n  %w{n} = load {kind}, ptr %p{n}\n"
            for n, kind in enumerate(types)
        )
        for parameter in self.program.unaliased:
            types[self.first_word[parameter]] += " noalias"
        heap = ["ptr noalias align 64 %heap"] * bool(self.on_heap)
        parameters = ", ".join((_CONTEXT, *heap, *(f"{kind} %w{n}" for n, kind in enumerate(types))))
        call = f"  call void @kernel({parameters})\n"
        if heap:
            self.globals |= dict.fromkeys(("declare ptr @malloc(i64)", "declare void @free(ptr)"))
            call = _ON_HEAP.format(size=self.on_heap + 64, call=call)
        # Only a function's own parameters can be noalias, hence two functions.
        return (
            f"define internal void @kernel({parameters}) noinline nounwind {self._width()} {_NO_ESTIMATES} "
            f"{{\n{body}\nfailed:\n  ret void\n}}\n"
            f"define void @task(ptr %arguments, {_CONTEXT}) nounwind {{\n{loads}{call}  ret void\n}}{_REPORT}"
        )

    def _width(self) -> str:
        """Before Ice Lake, 512-bit registers slow the whole core down, which only much arithmetic repays."""
        loops = [each for each in find(self.program.body, s.For) if each.hint.startswith("lanes")]
        heavy = any(isinstance(node, Apply) and node.op in ("fma", "sqrt") for node in all_nodes(loops))
        heavy = heavy or self.machine.has("avx512vbmi2")
        return f'"min-legal-vector-width"="{512 if heavy else 256}" "prefer-vector-width"="256"'

    def type_of_name(self, name: str) -> str:
        if name.startswith("%w"):
            return self.word_types()[int(name[2:])]
        return "i64" if name in ("%first", "%last", "%step", "%thread") else super().type_of_name(name)

    def position(self, position: Position) -> str:
        return f"%{position.kind}"

    def declare_array(self, array: Array) -> str:
        size = footprint(array) + -footprint(array) % 64
        if self.on_stack + size <= _STACK_ROOM:
            self.on_stack += size
            return self.allocate_array(array, 64)
        size += _STAGGER * array.scratch
        self.on_heap += size
        return self.clear(array, self.value(f"getelementptr i8, ptr %heap, i64 {self.on_heap - size}"))

    def fail(self, guard: s.Guard, value: str) -> None:
        self.emit(f"call void @report(ptr %fault, i64 {guard.number + 1}, i64 {value})")
        self.leave("br label %failed")

    def library_call(self, op: str, dtype: DType, args: list[str]) -> str:
        name = {"power": "pow", "gamma": "tgamma"}.get(op, op.replace("arc", "a")) + "f" * (dtype is FLOAT32)
        return self.call(type_of(dtype), name, *args, attributes="nounwind willreturn memory(none)")

    def special(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Fail):
            self.fail(statement.guard, self.expr(statement.value))
        elif isinstance(statement, s.Prefetch):
            self.call(
                "void", "llvm.prefetch.p0", self.address(statement.place), f"i32 {statement.write:d}", "i32 3", "i32 1"
            )
        elif isinstance(statement, s.Pause):
            self.emit(pause(self.machine))
        else:
            assert isinstance(statement, s.Reload)
            self.emit(f'call void asm sideeffect "", "r,~{{memory}}"(ptr {self.names[statement.array]})')
