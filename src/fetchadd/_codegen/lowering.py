"""The one lowering to LLVM text. A back end subclasses it to spell its entry point, positions and atomics.

Every name is a number, so nothing that a user wrote reaches LLVM. Halves are held as i16, and bools as i1 in
registers but i8 in memory. An array argument is a run of 8-byte words: its address, its extents, and its strides
in bytes. A scalar is one word.
"""

import struct
from abc import ABC, abstractmethod

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import (
    BIT_COUNTS,
    COMPARISONS,
    Apply,
    Array,
    Const,
    Expr,
    Layout,
    Memory,
    Position,
    Var,
    const,
    words_of,
)
from fetchadd._ir.rewrite import declared_arrays, dominating
from fetchadd._model.atomics import Op, covering, reading_part
from fetchadd._model.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.support import footprint

ORDERS = {order: order.value for order in Order} | {Order.relaxed: "monotonic"}
_INTEGER = {
    "add": "add", "sum": "add", "subtract": "sub", "multiply": "mul", "product": "mul", "shl": "shl",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
}  # fmt: skip
_BY_SIGN = {"quotient": ("udiv", "sdiv"), "rest": ("urem", "srem"), "shr": ("lshr", "ashr")}
_FLOAT = {
    "add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg",
    "sum": "fadd reassoc contract", "difference": "fsub reassoc contract", "product": "fmul reassoc contract",
    "ratio": "fdiv arcp",  # with reassoc, LLVM turns x * sqrt(x) into sqrt(x**3), which overflows
}  # fmt: skip
_FLOAT_INTRINSICS = {op: op for op in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")}
_FLOAT_INTRINSICS |= {"absolute": "fabs", "rint": "roundeven"}
_METADATA = """
!0 = !{!"branch_weights", i32 1, i32 2000}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = !{!"llvm.loop.vectorize.width", i32 1}
!3 = !{!"llvm.loop.interleave.count", i32 1}
!4 = !{!"llvm.loop.interleave.count", i32 2}
!5 = !{!"llvm.loop.interleave.count", i32 4}
!6 = !{}
"""
_HINTS = {"cold": "!1, !2, !3", "scalar": "!1, !2, !3", "vector": "!1, !4", "sums": "!1, !5"}


def type_of(dtype: DType) -> str:
    return {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}.get(dtype) or f"i{dtype.bits}"


def stored_type(dtype: DType) -> str:
    return "i8" if dtype is BOOL else type_of(dtype)


class Lowering(ABC):
    stack = 0  # the address space of variables and private arrays
    ended = False  # the block in hand has had its terminator

    def __init__(self, program: s.Program) -> None:
        self.program = program
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}  # an ordered set of top-level lines
        self.names: dict[object, str] = {}
        self.count = 8  # past the numbers in _METADATA
        self.first_word: dict[Array | Var, int] = {}
        self.word_count = 0
        self.direct = dominating(program.body)  # these need no memory, which spares LLVM much work
        for parameter in program.parameters:
            self.first_word[parameter] = self.word_count
            self.word_count += words_of(parameter)

    @abstractmethod
    def wrap(self, body: str) -> str:
        """The functions of the module. The body expects argument word n in %w<n>."""

    @abstractmethod
    def position(self, position: Position) -> str: ...

    @abstractmethod
    def declare_array(self, array: Array) -> str:
        """The address of a local or private array."""

    @abstractmethod
    def library_call(self, op: str, dtype: DType, args: list[str]) -> str: ...

    @abstractmethod
    def special(self, statement: s.Statement) -> None:
        """A statement that only some targets have."""

    def pointer_type(self, memory: Memory) -> str:
        return f"ptr addrspace({self.stack})" if self.stack else "ptr"

    def sync_scope(self, scope: Scope) -> str:
        return ""

    def ending(self) -> str:
        return "ret void"

    def module(self) -> str:
        for parameter in self.program.parameters:
            if isinstance(parameter, Var):
                self.assign(parameter, self._from_word(f"%w{self.first_word[parameter]}", parameter.dtype))
            else:
                self.names[parameter] = f"%w{self.first_word[parameter]}"
        for array in declared_arrays(self.program.body):
            self.names[array] = self.declare_array(array)
        self.body(self.program.body)
        self.emit(self.ending())
        text = self.wrap("\n".join((*self.prologue, *self.lines)))
        return "\n".join((text, *self.globals)) + _METADATA

    def word_types(self) -> list[str]:
        types = ["i64"] * self.word_count
        for parameter, at in self.first_word.items():
            if isinstance(parameter, Array):
                types[at] = self.pointer_type(Memory.GLOBAL)
        return types

    def _from_word(self, word: str, dtype: DType) -> str:
        bits = word if dtype.bits == 64 else self.value(f"trunc i64 {word} to i{dtype.bits}")
        if dtype is BOOL:
            return self.value(f"icmp ne i8 {bits}, 0")
        return self.value(f"bitcast i{dtype.bits} {bits} to {type_of(dtype)}")

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def emit(self, line: str) -> None:
        if self.ended:
            if line.startswith("br label"):
                return
            self.start(self.fresh("unreached"))
        self.lines.append(f"  {line}")

    def value(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.emit(f"{name} = {instruction}")
        return name

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.ended = False

    def leave(self, terminator: str) -> None:
        self.emit(terminator)
        self.ended = True

    def call(self, result: str, function: str, *args: str, attributes: str = "") -> str:
        """`args` are each a type and a value."""
        types = ", ".join(arg.rsplit(" ", 1)[0] for arg in args)
        self.globals[f"declare {result} @{function}({types}) {attributes}"] = None
        instruction = f"call {result} @{function}({', '.join(args)})"
        if result == "void":
            self.emit(instruction)
            return ""
        return self.value(instruction)

    def allocate(self, kind: str, alignment: int = 8) -> str:
        name = self.fresh("%s")
        self.prologue.append(f"  {name} = alloca {kind}, align {alignment}, addrspace({self.stack})")
        return name

    def allocate_array(self, array: Array, alignment: int) -> str:
        return self.clear(array, self.allocate(f"[{footprint(array)} x i8]", alignment))

    def clear(self, array: Array, address: str) -> str:
        """LLVM may drop the bounds check on an index read from undefined memory."""
        if array.scratch:
            return address
        pointer = f"{self.pointer_type(Memory.PRIVATE)} {address}"
        self.call("void", f"llvm.memset.p{self.stack}.i64", pointer, "i8 0", f"i64 {footprint(array)}", "i1 false")
        return address

    def slot(self, var: Var) -> str:
        if var not in self.names:
            self.names[var] = f"{self.pointer_type(Memory.PRIVATE)} {self.allocate(type_of(var.dtype))}"
            self.prologue.append(f"  store {type_of(var.dtype)} zeroinitializer, {self.names[var]}")
        return self.names[var]

    def assign(self, var: Var, value: str) -> None:
        if var in self.direct:
            self.names[var] = value
            return
        self.emit(f"store {type_of(var.dtype)} {value}, {self.slot(var)}")

    def shaped(self, kind: str) -> str:
        """The type that stands for `kind` in the expression in hand."""
        return kind

    def intrinsic(self, name: str, dtype: DType) -> str:
        return f"llvm.{name}.{'f' if dtype.is_float else 'i'}{dtype.bits}"

    def typed(self, expr: Expr) -> str:
        return f"{self.shaped(type_of(expr.dtype))} {self.expr(expr)}"

    def address(self, place: s.Place, access: DType | None = None) -> str:
        """The typed pointer. An `access` wider than the element goes to the word that holds it."""
        array = place.array
        pointer, offset = self.pointer_type(array.memory), self.typed(place.indices[0])
        address = self.value(f"getelementptr {stored_type(array.dtype)}, {pointer} {self.names[array]}, {offset}")
        if access and access.bits > array.dtype.bits:
            excess = self.value(f"and i64 {self.value(f'ptrtoint {pointer} {address} to i64')}, {access.size - 1}")
            address = self.value(f"getelementptr i8, {pointer} {address}, i64 {self.value(f'sub i64 0, {excess}')}")
        return f"{pointer} {address}"

    def body(self, body: s.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: s.Statement) -> None:
        match statement:
            case s.Assign(result, value):
                self.assign(result, self.expr(value))
            case s.Load(result, place):
                dtype = result.dtype
                alignment = statement.alignment or dtype.size
                loaded = self.value(f"load {stored_type(dtype)}, {self.address(place)}, align {alignment}")
                self.assign(result, self.value(f"icmp ne i8 {loaded}, 0") if dtype is BOOL else loaded)
            case s.Store(place, value):
                stored = (
                    f"i8 {self.value(f'zext {self.typed(value)} to i8')}" if value.dtype is BOOL else self.typed(value)
                )
                self.emit(f"store {stored}, {self.address(place)}, align {value.dtype.size}")
            case s.Atomic():
                self.atomic(statement)
            case s.Fence():
                self.fence(statement)
            case s.If(condition, body, otherwise, rare):
                yes, end = self.fresh("then"), self.fresh("end")
                no = self.fresh("else") if otherwise else end
                self.emit(f"br {self.typed(condition)}, label %{yes}, label %{no}" + ", !prof !0" * rare)
                for name, branch in ((yes, body), (no, otherwise))[: 1 + bool(otherwise)]:
                    self.start(name)
                    self.body(branch)
                    self.emit(f"br label %{end}")
                self.start(end)
            case s.Block(label, body):
                self.names[label] = end = self.fresh("after")
                self.body(body)
                self.emit(f"br label %{end}")
                self.start(end)
            case s.Break(label):
                self.leave(f"br label %{self.names[label]}")
            case s.Loop(body):
                top = self.fresh("loop")
                self.emit(f"br label %{top}")
                self.start(top)
                self.body(body)
                self.leave(f"br label %{top}")
            case s.For():
                self._count(statement)
            case _:
                self.special(statement)

    def _count(self, loop: s.For) -> None:
        if loop.hint == "unroll":  # here, since LLVM prints a remark when it cannot oblige
            assert isinstance(loop.start, Const) and isinstance(loop.stop, Const)
            for k in range(loop.start.bits, loop.stop.bits):
                self.assign(loop.counter, str(k))
                self.body(loop.body)
            return
        test, body, end = (self.fresh(name) for name in ("for", "do", "done"))
        hidden, stop = Var("", loop.counter.dtype), self.expr(loop.stop)  # the counter keeps its last value afterwards
        self.assign(hidden, self.expr(loop.start))
        self.emit(f"br label %{test}")
        self.start(test)
        now = self.expr(hidden)
        self.emit(f"br i1 {self.value(f'icmp slt i64 {now}, {stop}')}, label %{body}, label %{end}")
        self.start(body)
        self.assign(loop.counter, now)
        self.body(loop.body)
        self.assign(hidden, self.value(f"add nsw i64 {now}, 1"))
        self.emit(f"br label %{test}{self.loop_hint(loop.hint)}")
        self.start(end)

    def loop_hint(self, hint: str) -> str:
        if hint not in _HINTS:
            return ""
        node = self.fresh("!")
        self.globals[f"{node} = distinct !{{{node}, {_HINTS[hint]}}}"] = None
        return f", !llvm.loop {node}"

    def fence(self, fence: s.Fence) -> None:
        self.emit(f"fence {self.sync_scope(fence.scope)} {ORDERS[fence.order]}")

    def atomic(self, atomic: s.Atomic, metadata: str = "") -> None:
        dtype = atomic.dtype
        address, operands = self.address(atomic.place, dtype), ", ".join(map(self.typed, atomic.operands))
        scope, tail = self.sync_scope(atomic.scope), f"align {dtype.size}{metadata}"
        if atomic.op is Op.STORE:
            self.emit(f"store atomic {operands}, {address} {scope} {ORDERS[atomic.order]}, {tail}")
            return
        if atomic.op is Op.LOAD:
            old = self.value(f"load atomic {type_of(dtype)}, {address} {scope} {ORDERS[atomic.order]}, {tail}")
        elif atomic.op is Op.COMPARE_EXCHANGE:
            order = covering(atomic.order, atomic.failure_order)
            pair = self.value(
                f"cmpxchg {address}, {operands} {scope} {ORDERS[order]} {ORDERS[reading_part(order)]}, {tail}"
            )
            old = self.value(f"extractvalue {{{type_of(dtype)}, i1}} {pair}, 0")
        else:
            op = {Op.EXCHANGE: "xchg", Op.INC: "uinc_wrap", Op.DEC: "udec_wrap"}.get(
                atomic.op, atomic.op.rstrip("_").removeprefix("nan")
            )
            prefix = "f" if dtype.is_float else "u" if op in ("min", "max") and not dtype.is_signed else ""
            old = self.value(f"atomicrmw {prefix}{op} {address}, {operands} {scope} {ORDERS[atomic.order]}, {tail}")
        for result in atomic.results:
            self.assign(result, old)

    def expr(self, expr: Expr) -> str:
        match expr:
            case Var() if expr in self.direct:
                return self.names[expr]
            case Var():
                return self.value(f"load {type_of(expr.dtype)}, {self.slot(expr)}")
            case Const():
                return _literal(expr)
            case Position():
                return self.position(expr)
            case Layout("address", array):
                return self.value(f"ptrtoint {self.pointer_type(array.memory)} {self.names[array]} to i64")
            case Layout("extent", array, axis):
                return f"%w{self.first_word[array] + 1 + axis}"
            case Layout("stride", array, axis):
                word = self.first_word[array] + 1 + array.ndim + axis
                return self.value(f"ashr i64 %w{word}, {array.dtype.size.bit_length() - 1}")
            case Apply("cast" | "truncate" | "bitcast"):
                return self._convert(expr)
            case Apply("select", args):
                return self.value(f"select {', '.join(map(self.typed, args))}")
            case Apply(op, args):
                dtype, values = args[0].dtype, [self.expr(arg) for arg in args]
                return (self._on_floats if dtype.is_float else self._on_integers)(op, dtype, values)
        raise AssertionError(expr)

    def _on_floats(self, op: str, dtype: DType, values: list[str]) -> str:
        kind = self.shaped(type_of(dtype))
        if op in COMPARISONS:
            return self.value(f"fcmp {'u' if op == 'ne' else 'o'}{op} {kind} {', '.join(values)}")
        if op in _FLOAT:
            return self.value(f"{_FLOAT[op]} {kind} {', '.join(values)}")
        args = [f"{kind} {value}" for value in values]
        if op in _FLOAT_INTRINSICS:
            return self.call(kind, self.intrinsic(_FLOAT_INTRINSICS[op], dtype), *args)
        return self.library_call(op, dtype, args)

    def _on_integers(self, op: str, dtype: DType, values: list[str]) -> str:
        kind, first = self.shaped(type_of(dtype)), values[0]
        if op in COMPARISONS:
            sign = "" if op in ("eq", "ne") else "s" if dtype.is_signed else "u"
            return self.value(f"icmp {sign}{op} {kind} {', '.join(values)}")
        if op in ("negative", "invert"):
            ones = self.expr(const(-1, dtype))
            return self.value(
                f"sub {kind} zeroinitializer, {first}" if op == "negative" else f"xor {kind} {first}, {ones}"
            )
        if op == "high_product":
            a, b = (self.value(f"zext i64 {each} to i128") for each in values)
            whole = self.value(f"mul i128 {a}, {b}")
            return self.value(f"trunc i128 {self.value(f'lshr i128 {whole}, 64')} to i64")
        if op == "popcount":
            return self.call(kind, self.intrinsic("ctpop", dtype), f"{kind} {first}")
        if op == "absolute" or op in BIT_COUNTS:
            name = {"absolute": "abs", "leading_zeros": "ctlz", "trailing_zeros": "cttz"}[op]
            return self.call(kind, self.intrinsic(name, dtype), f"{kind} {first}", "i1 false")
        return self.value(f"{_INTEGER.get(op) or _BY_SIGN[op][dtype.is_signed]} {kind} {', '.join(values)}")

    def _convert(self, expr: Apply) -> str:
        source, result, value = expr.args[0].dtype, expr.dtype, self.typed(expr.args[0])
        half = self.shaped("half")
        if expr.op == "bitcast":
            how = "bitcast"
        elif source is FLOAT16:
            how, value = "fpext", f"{half} {self.value(f'bitcast {value} to {half}')}"
        elif result is FLOAT16:
            how, value = "bitcast", f"{half} {self.value(f'fptrunc {value} to {half}')}"
        elif source.is_float and result.is_float:
            how = "fpext" if result.bits > source.bits else "fptrunc"
        elif source.is_float:
            how = "fptosi" if result.is_signed else "fptoui"
        elif result.is_float:
            how = "sitofp" if source.is_signed else "uitofp"
        elif source is BOOL or result.bits > source.bits:
            how = "sext" if source.is_signed else "zext"
        else:
            how = "trunc" if result.bits < source.bits else "bitcast"
        return self.value(f"{how} {value} to {self.shaped(type_of(result))}")


def _literal(constant: Const) -> str:
    bits = constant.bits
    if constant.dtype is FLOAT32:  # LLVM wants the double of the same value
        (value,) = struct.unpack("f", struct.pack("I", bits))
        (wide,) = struct.unpack("Q", struct.pack("d", value))
        return f"0x{wide if value == value else bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7F_FFFF) << 29:016X}"
    return f"0x{bits:016X}" if constant.dtype is FLOAT64 else str(bits)
