"""What the LLVM back ends for GPUs share. A module exports one kernel, whose parameters are the argument words."""

from abc import abstractmethod
from dataclasses import replace

from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._codegen.llvm import Machine
from fetchadd._codegen.lowering import Lowering
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory
from fetchadd._model.dtypes import DType
from fetchadd._passes.maths.inlining import inline_maths
from fetchadd._passes.support import footprint

ENTRY = "task"
_POINTERS = {Memory.GLOBAL: "ptr addrspace(1)", Memory.LOCAL: "ptr addrspace(3)"}


class GpuLowering(Lowering):
    machine: Machine

    def __init__(self, task: Task) -> None:
        self.task = task = task.lowered()
        super().__init__(replace(task.program, body=inline_maths(task.program.body)))

    @abstractmethod
    def barrier(self, barrier: s.Barrier) -> None: ...

    @abstractmethod
    def ballot(self, predicate: str) -> str: ...

    @abstractmethod
    def shuffle(self, value: str, lane: str) -> str: ...

    def kernel(self, convention: str, attributes: str, body: str) -> str:
        parameters = ", ".join(f"{kind} %w{n}" for n, kind in enumerate(self.word_types()))
        return f"define {convention} void @{ENTRY}({parameters}) convergent nounwind {attributes} {{\n{body}\n}}"

    def pointer_type(self, memory: Memory) -> str:
        return _POINTERS.get(memory) or super().pointer_type(memory)

    def declare_array(self, array: Array) -> str:
        if array.memory is Memory.PRIVATE:
            return self.allocate_array(array, 16)
        name = self.fresh("@local")
        self.globals[f"{name} = internal addrspace(3) global [{footprint(array)} x i8] undef, align 16"] = None
        return name

    def library_call(self, op: str, dtype: DType, args: list[str]) -> str:
        raise AssertionError(f"{op} of {dtype} should have been inlined")

    def special(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Barrier):
            return self.barrier(statement)
        assert isinstance(statement, s.Collective)
        value = self.typed(statement.operands[0])
        if statement.op == "ballot":
            return self.assign(statement.result, self.ballot(value))
        lane = self.value(f"trunc {self.typed(statement.operands[1])} to i32")
        return self.assign(statement.result, self.shuffle(value, f"i32 {lane}"))

    def statement(self, statement: s.Statement) -> None:
        super().statement(statement)
        if isinstance(statement, s.Load) and statement.place.array.memory is Memory.LOCAL:
            # Otherwise LLVM may drop the bounds check on an index read from memory that nothing wrote.
            self.assign(statement.result, self.value(f"freeze {self.typed(statement.result)}"))

    def pack(self, kind: str, values: list[str]) -> str:
        """A vector of these typed values."""
        vector = "poison"
        for at, value in enumerate(values):
            vector = self.value(f"insertelement {kind} {vector}, {value}, i32 {at}")
        return vector
