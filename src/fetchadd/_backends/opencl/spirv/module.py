"""A SPIR-V module, as words and as text."""

import struct
from typing import NamedTuple

import numpy as np

from fetchadd._backends.opencl.spirv.numbers import ENUMS, OPCODES
from fetchadd._ir.expressions import Const
from fetchadd._model.dtypes import BOOL, UINT16, DType

_MAGIC = 0x07230203
_SECTIONS = (
    "capabilities",
    "extensions",
    "imports",
    "entry",
    "names",
    "decorations",
    "globals",
    "head",
    "variables",
    "code",
)
_TYPE_CAPABILITIES = {"i8": "Int8", "i16": "Int16", "i64": "Int64", "f16": "Float16", "f64": "Float64"}


class Literal(NamedTuple):
    text: str
    words: tuple[int, ...]


Operand = str | int | Literal  # a string is an id, such as "%7"


def enum(kind: str, name: str) -> Literal:
    return Literal(name, (ENUMS[kind][name],))


def string(text: str) -> Literal:
    data = text.encode() + bytes(4 - len(text) % 4)
    return Literal(f'"{text}"', struct.unpack(f"<{len(data) // 4}I", data))


class _Instruction(NamedTuple):
    name: str
    result: str
    type: str
    operands: tuple[Operand, ...]


class Module:
    def __init__(self) -> None:
        self.sections: dict[str, list[_Instruction]] = {name: [] for name in _SECTIONS}
        self.minor_version = 0
        self._count = 0
        self._declared: set[object] = set()

    def fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def add(self, section: str, name: str, *operands: Operand, result: str = "", type: str = "") -> str:
        self.sections[section].append(_Instruction(name, result, type, operands))
        return result

    def once(self, section: str, name: str, *operands: Operand, result: str = "", type: str = "") -> str:
        if (key := result or (name, operands)) not in self._declared:
            self._declared.add(key)
            self.add(section, name, *operands, result=result, type=type)
        return result

    def need(self, *capabilities: str) -> None:
        for each in capabilities:
            self.once("capabilities", "Capability", enum("Capability", each))

    def number(self, kind: str, bits: int) -> str:
        """Integers have no sign here: the instructions do."""
        if capability := _TYPE_CAPABILITIES.get(f"{kind}{bits}"):
            self.need(capability)
        operands = (bits,) if kind == "f" else (bits, 0)
        return self.once("globals", "TypeFloat" if kind == "f" else "TypeInt", *operands, result=f"%{kind}{bits}")

    def type(self, dtype: DType) -> str:
        """Halves are held as their bits."""
        if dtype is BOOL:
            return self.once("globals", "TypeBool", result="%bool")
        return self.number("f" if dtype.is_float and not dtype.is_half else "i", dtype.bits)

    def vector(self, element: str, count: int) -> str:
        return self.once("globals", "TypeVector", element, count, result=f"{element}x{count}")

    def pointer(self, storage: str, to: str) -> str:
        return self.once("globals", "TypePointer", enum("StorageClass", storage), to, result=f"{to}_in_{storage}")

    def constant(self, constant: Const) -> str:
        dtype, bits = UINT16 if constant.dtype.is_half else constant.dtype, constant.bits
        kind = self.type(dtype)
        if dtype is BOOL:
            return self.once("globals", "ConstantTrue" if bits else "ConstantFalse", result=f"%bool_{bits}", type=kind)
        text = _float_text(constant) if dtype.is_float else str(bits)
        value = Literal(text, (bits & 0xFFFF_FFFF, bits >> 32) if dtype.bits == 64 else (bits,))
        return self.once("globals", "Constant", value, result=f"{kind}_{bits}", type=kind)

    def _instructions(self) -> list[_Instruction]:
        return [each for section in self.sections.values() for each in section]

    def text(self) -> str:
        lines = [f"; SPIR-V 1.{self.minor_version}"]
        for name, result, kind, operands in self._instructions():
            parts = (each.text if isinstance(each, Literal) else str(each) for each in (kind, *operands) if each != "")
            lines.append(" ".join((f"{result} = Op{name}" if result else f"Op{name}", *parts)))
        return "\n".join(lines) + "\n"

    def binary(self) -> bytes:
        ids: dict[str, int] = {}
        words: list[int] = []
        for name, result, kind, operands in self._instructions():
            own: list[int] = []
            for each in (kind, result, *operands):
                if isinstance(each, Literal):
                    own += each.words
                elif each != "":
                    own.append(ids.setdefault(each, len(ids) + 1) if isinstance(each, str) else each)
            words += (len(own) + 1 << 16 | OPCODES[name], *own)
        return struct.pack(f"<{len(words) + 5}I", _MAGIC, 1 << 16 | self.minor_version << 8, 0, len(ids) + 1, 0, *words)


def _float_text(constant: Const) -> str:
    """The assembler spells infinities and NaNs as hexadecimal floats with the first exponent that is out of range."""
    if np.isfinite(constant.value):
        return float(constant.value).hex()
    limits, bits = np.finfo(constant.dtype.numpy), constant.bits
    sign, fraction = "-" if bits >> limits.bits - 1 else "", bits % (1 << limits.nmant)
    return f"{sign}0x1.{fraction << 52 - limits.nmant:013x}p+{limits.maxexp}"
