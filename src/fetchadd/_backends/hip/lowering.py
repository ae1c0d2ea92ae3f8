"""The AMD back end. LLVM selects the atomics, waits and cache operations, given the scope and what we promise."""

from fetchadd._backends.gpu.lowering import GpuLowering
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._codegen import llvm
from fetchadd._codegen.lowering import ORDERS
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Position
from fetchadd._model.dtypes import BFLOAT16
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.support import plan_for
from fetchadd._targets.amd import COARSE, FLUSHES

_SCOPES = dict(zip(Scope, ("singlethread", "wavefront", "workgroup", "agent", ""), strict=True))
_PROMISES = {COARSE: "amdgpu.no.fine.grained.memory", FLUSHES: "amdgpu.ignore.denormal.mode"}
# Saying so spares registers, and leaves the kernel with no arguments but ours.
_UNUSED = (
    "implicitarg-ptr", "dispatch-ptr", "queue-ptr", "dispatch-id", "hostcall-ptr", "heap-ptr", "multigrid-sync-arg",
    "default-queue", "completion-action", "lds-kernel-id", "flat-scratch-init",
    "workitem-id-y", "workitem-id-z", "workgroup-id-y", "workgroup-id-z",
)  # fmt: skip


class AmdLowering(GpuLowering):
    stack = 5

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        # With xnack and sramecc left open, one code object serves a chip in every mode.
        self.machine = llvm.Machine("amdgcn-amd-amdhsa", task.target.name, f"+wavefrontsize{task.target._lanes}")
        llvm.set_option("-amdgpu-atomic-optimizer-strategy=None")  # it would wrap atomics in loops over the lanes

    def wrap(self, body: str) -> str:
        unused = " ".join(f'"amdgpu-no-{each}"' for each in _UNUSED)
        attributes = f'"amdgpu-flat-work-group-size"="1,{self.task.threads}" {unused}'
        flag = self.fresh("!")
        version = f'!llvm.module.flags = !{{{flag}}}\n{flag} = !{{i32 1, !"amdhsa_code_object_version", i32 500}}'
        return f"{self.kernel('amdgpu_kernel', attributes, body)}\n{version}"

    def position(self, position: Position) -> str:
        register = self.call("i32", f"llvm.amdgcn.{'workitem' if position.kind == 'local_id' else 'workgroup'}.id.x")
        return self.value(f"zext i32 {register} to i64")

    def sync_scope(self, scope: Scope) -> str:
        return f'syncscope("{_SCOPES[scope]}")' if _SCOPES[scope] else ""

    def barrier(self, barrier: s.Barrier) -> None:
        self.fence(s.Fence(Order.release, barrier.scope))
        self.call("void", f"llvm.amdgcn.{'wave' if barrier.scope is Scope.sub_group else 's'}.barrier")
        self.fence(s.Fence(Order.acquire, barrier.scope))

    def ballot(self, predicate: str) -> str:
        kind = f"i{self.task.target._lanes}"
        votes = self.call(kind, f"llvm.amdgcn.ballot.{kind}", predicate)
        return votes if kind == "i64" else self.value(f"zext i32 {votes} to i64")

    def shuffle(self, value: str, lane: str) -> str:
        return self.call("i32", "llvm.amdgcn.ds.bpermute", f"i32 {self.value(f'shl {lane}, 2')}", value)

    def atomic(self, atomic: s.Atomic, metadata: str = "") -> None:
        caveats = plan_for(atomic, self.task.target).caveats
        metadata = "".join(f", !{name} !6" for caveat, name in _PROMISES.items() if caveat in caveats)
        if atomic.width == 1:
            super().atomic(atomic, metadata)
            return
        kind = f"<2 x {'bfloat' if atomic.dtype is BFLOAT16 else 'half'}>"
        bits = self.pack("<2 x i16>", [self.typed(each) for each in atomic.operands])
        pair = self.value(f"bitcast <2 x i16> {bits} to {kind}")
        how = f"{self.sync_scope(atomic.scope)} {ORDERS[atomic.order]}, align 4{metadata}"
        old = self.value(f"atomicrmw fadd {self.address(atomic.place)}, {kind} {pair} {how}")
        for at, result in enumerate(atomic.results):
            bits = self.value(f"bitcast {kind} {old} to <2 x i16>")
            self.assign(result, self.value(f"extractelement <2 x i16> {bits}, i32 {at}"))
