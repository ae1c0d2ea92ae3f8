"""Spells the IR's expressions."""

from fetchadd._backends.opencl.spirv.module import Literal, Module, Operand, string
from fetchadd._backends.opencl.spirv.numbers import LIBRARY
from fetchadd._ir.expressions import Apply, Const, Expr, const
from fetchadd._model.dtypes import BOOL, UINT8

_FLOAT = {
    "add": "FAdd", "sum": "FAdd", "subtract": "FSub", "multiply": "FMul", "product": "FMul", "divide": "FDiv",
    "difference": "FSub", "ratio": "FDiv",
    "negative": "FNegate", "eq": "FOrdEqual", "ne": "FUnordNotEqual", "lt": "FOrdLessThan", "le": "FOrdLessThanEqual",
}  # fmt: skip
_INTEGER = {
    "add": "IAdd", "sum": "IAdd", "subtract": "ISub", "multiply": "IMul", "product": "IMul", "negative": "SNegate",
    "invert": "Not", "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor",
    "shl": "ShiftLeftLogical", "eq": "IEqual", "ne": "INotEqual",
}  # fmt: skip
_UNSIGNED = _INTEGER | {
    "quotient": "UDiv",
    "rest": "UMod",
    "shr": "ShiftRightLogical",
    "lt": "ULessThan",
    "le": "ULessThanEqual",
}
_SIGNED = _INTEGER | {
    "quotient": "SDiv",
    "rest": "SRem",
    "shr": "ShiftRightArithmetic",
    "lt": "SLessThan",
    "le": "SLessThanEqual",
}
_BOOL = {
    "bitwise_and": "LogicalAnd", "bitwise_or": "LogicalOr", "bitwise_xor": "LogicalNotEqual",
    "eq": "LogicalEqual", "ne": "LogicalNotEqual",
}  # fmt: skip
_RENAMED = {"power": "pow", "gamma": "tgamma", "leading_zeros": "clz", "trailing_zeros": "ctz"}


class Expressions:
    def __init__(self) -> None:
        self.module = Module()

    def leaf(self, expr: Expr) -> str:
        """A variable, a position or a fact about an array."""
        raise NotImplementedError

    def value(self, name: str, kind: str, *operands: Operand) -> str:
        return self.module.add("code", name, *operands, result=self.module.fresh(), type=kind)

    def expr(self, expr: Expr) -> str:
        if not isinstance(expr, Apply):
            return self.module.constant(expr) if isinstance(expr, Const) else self.leaf(expr)
        op, source = expr.op, expr.args[0].dtype
        if op in ("cast", "truncate", "bitcast"):
            return self._convert(expr)
        if source is BOOL and op == "invert":  # Intel's graphics compiler of 2022 exits on OpLogicalNot
            return self.expr(expr.args[0].ne(True))
        if source is BOOL and op != "select" and op not in _BOOL:
            return self.expr(Apply(op, tuple(arg.to(UINT8) for arg in expr.args), expr.dtype))
        kind, values = self.module.type(expr.dtype), [self.expr(arg) for arg in expr.args]
        names = {"b": _BOOL, "f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED}[source.kind]
        if op == "select" or op in names:
            return self.value(names.get(op, "Select"), kind, *values)
        absolute = "fabs" if source.is_float else "s_abs"
        name = absolute if op == "absolute" else _RENAMED.get(op, op.replace("arc", "a"))
        library = self.module.once("imports", "ExtInstImport", string("OpenCL.std"), result="%library")
        return self.value("ExtInst", kind, library, Literal(name, (LIBRARY[name],)), *values)

    def _convert(self, expr: Apply) -> str:
        source, result, value = expr.args[0].dtype, expr.dtype, self.expr(expr.args[0])
        kind = self.module.type(result)
        if kind == self.module.type(source):
            return value
        if source is BOOL:
            return self.value("Select", kind, value, self.expr(const(1, result)), self.expr(const(0, result)))
        if expr.op == "bitcast":
            how = "Bitcast"
        elif source.is_float:
            how = "FConvert" if result.is_float else "ConvertFToS" if result.is_signed else "ConvertFToU"
        elif result.is_float:
            how = "ConvertSToF" if source.is_signed else "ConvertUToF"
        else:
            how = "SConvert" if source.is_signed else "UConvert"
        return self.value(how, kind, value)
