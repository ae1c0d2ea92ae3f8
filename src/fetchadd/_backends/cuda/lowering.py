"""The NVIDIA back end. Atomics are inline PTX, since LLVM drops their order and scope on this target."""

from fetchadd._backends.gpu.lowering import GpuLowering
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._codegen.llvm import Machine
from fetchadd._codegen.lowering import type_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Position
from fetchadd._model.atomics import Op
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.support import plan_for
from fetchadd._targets.nvidia import ARCHITECTURES, SCOPES

_REGISTERS = {"local_id": "tid", "group_id": "ctaid"}
_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_ALL_LANES = "i32 -1"  # lanes that do not exist count as having exited


class NvidiaLowering(GpuLowering):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        name = task.target.name
        self.machine = Machine("nvptx64-nvidia-cuda", name, f"+ptx{ARCHITECTURES[int(name[3:])][0]}")

    def wrap(self, body: str) -> str:
        # Knowing the group's size, the driver keeps to the registers that such a group can have.
        return self.kernel("ptx_kernel", f'"nvvm.maxntid"="{self.task.threads}"', body)

    def position(self, position: Position) -> str:
        register = self.call("i32", f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[position.kind]}.x")
        return self.value(f"zext i32 {register} to i64")

    def barrier(self, barrier: s.Barrier) -> None:
        if barrier.scope is Scope.sub_group:
            self.call("void", "llvm.nvvm.bar.warp.sync", _ALL_LANES)
        else:
            self.call("void", "llvm.nvvm.barrier.cta.sync.all", "i32 0")

    def ballot(self, predicate: str) -> str:
        return self.value(f"zext i32 {self.call('i32', 'llvm.nvvm.vote.ballot.sync', _ALL_LANES, predicate)} to i64")

    def shuffle(self, value: str, lane: str) -> str:
        return self.call("i32", "llvm.nvvm.shfl.sync.idx.i32", _ALL_LANES, value, lane, "i32 31")

    def fence(self, fence: s.Fence) -> None:
        kind = "sc" if fence.order is Order.seq_cst else "acq_rel"
        self.emit(f'call void asm sideeffect "fence.{kind}.{SCOPES[fence.scope]};", "~{{memory}}"()')

    def atomic(self, atomic: s.Atomic, metadata: str = "") -> None:
        if Order.seq_cst in (atomic.order, atomic.failure_order):
            self.fence(s.Fence(Order.seq_cst, atomic.scope))
        dtype, instruction = atomic.dtype, plan_for(atomic, self.task.target).instruction
        pointer = self.value(f"ptrtoint {self.address(atomic.place, dtype)} to i64")
        kind, operands = type_of(dtype), [self.typed(each) for each in atomic.operands]
        if dtype.is_half:  # in pairs
            pairs = (self.pack("<2 x i16>", operands[k : k + 2]) for k in range(0, len(operands), 2))
            kind, operands = "i32", [f"i32 {self.value(f'bitcast <2 x i16> {pair} to i32')}" for pair in pairs]
        elif dtype.bits == 8:  # there are no 8-bit registers
            kind, operands = "i16", [f"i16 {self.value(f'zext {each} to i16')}" for each in operands]
        count = len(operands) if atomic.op is Op.ADD else 1
        outputs = count if instruction.startswith(("atom", "ld")) else 0
        olds = self._assemble(instruction, kind, outputs, f"i64 {pointer}", operands, count > 1)
        for at, result in enumerate(atomic.results):
            if dtype.is_half:
                shifted = self.value(f"lshr i32 {olds[at // 2]}, {16 * (at % 2)}")
                self.assign(result, self.value(f"trunc i32 {shifted} to i16"))
            else:
                self.assign(result, self.value(f"trunc i16 {olds[at]} to i8") if dtype.bits == 8 else olds[at])

    def _assemble(self, name: str, kind: str, outputs: int, pointer: str, inputs: list[str], vector: bool) -> list[str]:
        def registers(first: int, count: int) -> str:
            text = ", ".join(f"${first + k}" for k in range(count))
            return "{" + text + "}" if vector and count else text

        text = ", ".join(filter(None, (registers(0, outputs), f"[${outputs}]", registers(outputs + 1, len(inputs)))))
        letter = _CONSTRAINTS[kind]
        constraints = ",".join((*[f"={letter}"] * outputs, "l", *letter * len(inputs), "~{memory}"))
        result = "void" if not outputs else kind if outputs == 1 else f"{{{', '.join([kind] * outputs)}}}"
        call = f'call {result} asm sideeffect "{name} {text};", "{constraints}"({", ".join((pointer, *inputs))})'
        if not outputs:
            self.emit(call)
            return []
        value = self.value(call)
        return [self.value(f"extractvalue {result} {value}, {k}") for k in range(outputs)] if outputs > 1 else [value]
