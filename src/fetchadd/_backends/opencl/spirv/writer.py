"""Spells a task as one kernel.

An array's arguments are a buffer, its first element's offset there in bytes, its extents and, unless it is
contiguous, its strides in bytes. A scalar is its bits in 64.
"""

from fetchadd._backends.gpu.lowering import ENTRY
from fetchadd._backends.gpu.passes.exchange import as_plain_loop
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.opencl.spirv.expressions import Expressions
from fetchadd._backends.opencl.spirv.module import Module, Operand, enum, string
from fetchadd._backends.opencl.spirv.numbers import ENUMS
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr, Layout, Memory, Position, Var, const
from fetchadd._ir.rewrite import contains, declared_arrays
from fetchadd._model.atomics import Op, covering
from fetchadd._model.dtypes import BOOL, INT64, UINT8, UINT32, UINT64, DType
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.emulation import from_bits
from fetchadd._passes.support import footprint, plan_for

_STORAGE = {Memory.GLOBAL: "CrossWorkgroup", Memory.LOCAL: "Workgroup", Memory.PRIVATE: "Function"}
_SCOPES = dict(zip(Scope, ("Invocation", "Subgroup", "Workgroup", "Device", "CrossDevice"), strict=True))
_ORDERS = dict(zip(Order, ("Relaxed", "Acquire", "Release", "AcquireRelease", "SequentiallyConsistent"), strict=True))
_BUILT_INS = {"local_id": "LocalInvocationId", "group_id": "WorkgroupId"}


def write_module(task: Task) -> Module:
    return _Writer(task.lowered()).write()


class _Writer(Expressions):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.names: dict[object, str] = {}
        self.inputs: list[str] = []
        self.open = True  # whether the block being written can be reached, and has no jump yet
        self.entered: set[str] = set()

    def write(self) -> Module:
        module, program = self.module, self.task.program
        module.need("Addresses", "Linkage", "Kernel")
        void, parameters = module.once("globals", "TypeVoid", result="%void"), self._parameters()
        for array in declared_arrays(program.body):
            self._declare(array)
        self.body(program.body)
        self.jump("Return")
        module.add("code", "FunctionEnd")
        module.add("globals", "TypeFunction", void, *parameters.values(), result="%signature")
        module.add("head", "Function", enum("FunctionControl", "None"), "%signature", result="%task", type=void)
        for name, kind in parameters.items():
            module.add("head", "FunctionParameter", result=name, type=kind)
        module.add("head", "Label", result=module.fresh())
        module.add("entry", "MemoryModel", enum("AddressingModel", "Physical64"), enum("MemoryModel", "OpenCL"))
        module.add("entry", "EntryPoint", enum("ExecutionModel", "Kernel"), "%task", string(ENTRY), *self.inputs)
        modes: dict[str, tuple[int, ...]] = {"ContractionOff": (), "LocalSize": (self.task.threads, 1, 1)}
        if contains(program.body, s.Collective):
            module.minor_version = 3
            module.need("SubgroupDispatch", "GroupNonUniform", "GroupNonUniformBallot", "GroupNonUniformShuffle")
            modes["SubgroupSize"] = (self.task.target._lanes,)
        for mode, operands in modes.items():
            module.add("entry", "ExecutionMode", "%task", enum("ExecutionMode", mode), *operands)
        # Otherwise drivers read the atomics as OpenCL 1.2's, which have no order, no scope and no halves.
        module.add("entry", "Source", enum("SourceLanguage", "OpenCL_CPP"), 100_000)
        return module

    def _parameters(self) -> dict[str, str]:
        module, parameters = self.module, {}
        word, buffer = module.type(INT64), module.pointer("CrossWorkgroup", module.type(UINT8))

        def parameter(kind: str = word) -> str:
            parameters[name := module.fresh()] = kind
            return name

        for each in self.task.program.parameters:
            if isinstance(each, Var):
                self.assign(bits := Var("", UINT64), parameter())
                narrow = bits.to(each.dtype.unsigned)
                self.assign(each, self.expr(narrow.ne(0) if each.dtype is BOOL else from_bits(narrow, each.dtype)))
                continue
            start = self.value("PtrAccessChain", buffer, parameter(buffer), parameter())
            self.names[each] = self._recast(start, each, each.dtype)
            for kind in ("extent",) if each.contiguous else ("extent", "stride"):
                self.names |= {(kind, each, axis): parameter() for axis in range(each.ndim)}
        return parameters

    def _declare(self, array: Array) -> None:
        module, storage, name = self.module, _STORAGE[array.memory], self.module.fresh()
        length = footprint(array) // 8
        words = module.once("globals", "TypeArray", module.type(UINT64), self.word(length), result=f"%words{length}")
        private = array.memory is Memory.PRIVATE
        is_cleared = private and not array.scratch
        # Cleared, since a driver may drop the bounds check on an index read from undefined memory.
        zeros = [module.once("globals", "ConstantNull", result=f"{words}_0", type=words)] if is_cleared else []
        section, kind = "variables" if private else "globals", module.pointer(storage, words)
        module.add(section, "Variable", enum("StorageClass", storage), *zeros, result=name, type=kind)
        # PoCL gives each group its own copy only of variables that are named after the kernel.
        module.add("names", "Name", name, string(f"{ENTRY}.array{name[1:]}"))
        self._decorate(name, "Alignment", 16)
        self.names[array] = self._recast(name, array, array.dtype)

    def _decorate(self, name: str, decoration: str, *operands: Operand) -> None:
        self.module.add("decorations", "Decorate", name, enum("Decoration", decoration), *operands)

    def _pointer(self, array: Array, dtype: DType | str) -> str:
        kind = dtype if isinstance(dtype, str) else self.module.type(UINT8 if dtype is BOOL else dtype)
        return self.module.pointer(_STORAGE[array.memory], kind)

    def _recast(self, pointer: str, array: Array, dtype: DType | str) -> str:
        return self.value("Bitcast", self._pointer(array, dtype), pointer)

    def word(self, number: int) -> str:
        return self.module.constant(const(number, UINT32))

    def slot(self, var: Var) -> str:
        if var not in self.names:
            module, zero = self.module, self.expr(const(0, var.dtype))
            kind, storage = module.pointer("Function", module.type(var.dtype)), enum("StorageClass", "Function")
            self.names[var] = module.add("variables", "Variable", storage, zero, result=module.fresh(), type=kind)
        return self.names[var]

    def assign(self, var: Var, value: str) -> None:
        self.module.add("code", "Store", self.slot(var), value)

    def leaf(self, expr: Expr) -> str:
        kind = self.module.type(expr.dtype)
        match expr:
            case Var():
                return self.value("Load", kind, self.slot(expr))
            case Layout("address", array):
                return self.value("ConvertPtrToU", kind, self.names[array])
            case Layout("extent", array, axis):
                return self.names["extent", array, axis]
            case Layout("stride", array, axis):
                shift = self.expr(const(array.dtype.size.bit_length() - 1))
                return self.value("ShiftRightArithmetic", kind, self.names["stride", array, axis], shift)
        assert isinstance(expr, Position)
        module, built_in = self.module, _BUILT_INS[expr.kind]
        vector, name = module.vector(kind, 3), f"%{built_in}"
        if name not in self.inputs:
            self.inputs.append(name)
            pointer = module.pointer("Input", vector)
            module.add("globals", "Variable", enum("StorageClass", "Input"), result=name, type=pointer)
            self._decorate(name, "BuiltIn", enum("BuiltIn", built_in))
            self._decorate(name, "Constant")
            linkage = string(f"__spirv_BuiltIn{built_in}"), enum("LinkageType", "Import")
            self._decorate(name, "LinkageAttributes", *linkage)
        return self.value("CompositeExtract", kind, self.value("Load", vector, name), 0)

    def address(self, place: s.Place) -> str:
        kind = self._pointer(place.array, place.array.dtype)
        return self.value("PtrAccessChain", kind, self.names[place.array], self.expr(place.indices[0]))

    def jump(self, name: str, *operands: str) -> None:
        if self.open:
            self.module.add("code", name, *operands)
            self.entered.update(operands)
        self.open = False

    def start(self, label: str) -> None:
        self.open = label in self.entered
        if self.open:
            self.module.add("code", "Label", result=label)

    def body(self, body: s.Body) -> None:
        for statement in body:
            if self.open:
                self.statement(statement)

    def statement(self, statement: s.Statement) -> None:
        module = self.module
        match statement:
            case s.Assign(result, value):
                self.assign(result, self.expr(value))
            case s.Load(result, place) if result.dtype is BOOL:
                self.assign(byte := Var("", UINT8), self.value("Load", module.type(UINT8), self.address(place)))
                self.assign(result, self.expr(byte.ne(0)))
            case s.Load(result, place):
                self.assign(result, self.value("Load", module.type(result.dtype), self.address(place)))
            case s.Store(place, value):
                stored = value.to(UINT8) if value.dtype is BOOL else value
                module.add("code", "Store", self.address(place), self.expr(stored))
            case s.Atomic():
                self._atomic(statement)
            case s.Fence(order, scope):
                module.add("code", "MemoryBarrier", self._scope(scope), self._semantics(order))
            case s.Barrier(scope):
                who = self.word(ENUMS["Scope"][_SCOPES[scope]])
                module.add("code", "ControlBarrier", who, who, self._semantics(Order.acq_rel))
            case s.Collective():
                self._collective(statement)
            case s.If(condition, body, otherwise):
                yes, no, end = module.fresh(), module.fresh(), module.fresh()
                self.jump("BranchConditional", self.expr(condition), yes, no)
                for label, branch in ((yes, body), (no, otherwise)):
                    self.start(label)
                    self.body(branch)
                    self.jump("Branch", end)
                self.start(end)
            case s.Block(label, body):
                self.names[label] = end = module.fresh()
                self.body(body)
                self.jump("Branch", end)
                self.start(end)
            case s.Break(label):
                self.jump("Branch", self.names[label])
            case s.Loop(body):
                self.jump("Branch", top := module.fresh())
                self.start(top)
                self.body(body)
                self.jump("Branch", top)
            case s.For():
                self.statement(as_plain_loop(statement))
            case _:
                raise AssertionError(statement)

    def _scope(self, scope: Scope) -> str:
        widened = max(scope, self.task.target._narrowest_scope, key=list(Scope).index)
        return self.word(ENUMS["Scope"][_SCOPES[widened]])

    def _semantics(self, order: Order, own: Memory | None = None) -> str:
        """An order covers both spaces: a flag in one can publish data in the other."""
        bits = ENUMS["MemorySemantics"]
        spaces = (own,) if own and order is Order.relaxed else (Memory.GLOBAL, Memory.LOCAL)
        return self.word(bits[_ORDERS[order]] + sum(bits[f"{_STORAGE[space]}Memory"] for space in spaces))

    def _atomic(self, atomic: s.Atomic) -> None:
        module, array, dtype = self.module, atomic.place.array, atomic.dtype
        name = plan_for(atomic, self.task.target).instruction.removeprefix("Op")
        kind = module.number("f" if dtype.is_float else "i", dtype.bits)
        pointer, operands = self.address(atomic.place), [self.expr(each) for each in reversed(atomic.operands)]
        if dtype.bits > array.dtype.bits:
            self.assign(where := Var("", INT64), self.value("ConvertPtrToU", module.type(INT64), pointer))
            bytes_ = self._recast(pointer, array, UINT8)
            pointer = self.value("PtrAccessChain", self._pointer(array, UINT8), bytes_, self.expr(-(where & 3)))
        if dtype.is_float:
            feature = "add" if atomic.op is Op.ADD else "min_max"
            module.need(f"AtomicFloat{dtype.bits}{feature.title().replace('_', '')}EXT")
            for width in ("", "16") if dtype.is_half else ("",):
                module.once("extensions", "Extension", string(f"SPV_EXT_shader_atomic_float{width}_{feature}"))
        elif dtype.bits == 64:
            module.need("Int64Atomics")
        swaps = atomic.op is Op.COMPARE_EXCHANGE
        orders = (covering(atomic.order, atomic.failure_order), atomic.failure_order) if swaps else (atomic.order,)
        common: list[Operand] = [self._recast(pointer, array, kind), self._scope(atomic.scope)]
        common += [self._semantics(order, array.memory) for order in orders]
        if atomic.op is Op.STORE:
            module.add("code", name, *common, *operands)
            return
        if dtype.is_half:
            operands = [self.value("Bitcast", kind, each) for each in operands]
        old = self.value(name, kind, *common, *operands)
        for result in atomic.results:
            self.assign(result, self.value("Bitcast", module.type(dtype), old) if dtype.is_half else old)

    def _collective(self, collective: s.Collective) -> None:
        word, scope = self.module.type(UINT32), self.word(ENUMS["Scope"]["Subgroup"])
        value = self.expr(collective.operands[0])
        if collective.op == "shuffle":
            lane = self.expr(collective.operands[1].to(UINT32))
            self.assign(collective.result, self.value("GroupNonUniformShuffle", word, scope, value, lane))
        else:
            votes = self.value("GroupNonUniformBallot", self.module.vector(word, 4), scope, value)
            wide, low = self.module.type(UINT64), self.value("CompositeExtract", word, votes, 0)
            self.assign(collective.result, self.value("UConvert", wide, low))
