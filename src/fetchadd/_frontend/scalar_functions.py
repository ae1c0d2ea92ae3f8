"""Python's builtins and the scalar functions of `math` and NumPy, as kernels see them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import mixed_numbers
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.values import Other, Rejected, Result, Scalar, Strength, Type, Value, describe, static_dtype
from fetchadd._ir.expressions import ROUNDINGS, TRANSCENDENTALS, Apply, const, select
from fetchadd._language import core, intrinsic
from fetchadd._model import dtypes
from fetchadd._model.dtypes import BOOL, FLOAT16, INT64, UINT8, UINT64, DType

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def _strong(context: Context, value: Value) -> Scalar:
    """NumPy's functions return NumPy scalars, whatever they were given."""
    dtype = n.type_of(context, value).dtype
    return Scalar((n.convert if isinstance(value, Scalar) else n.cast)(context, value, dtype))


def _cast(dtype: DType, context: Context, x: Value = 0) -> Result:
    if isinstance(x, str) and dtype.is_float:
        x = _float(context, x)
    if isinstance(x, int) and dtype.is_integer:
        return dtype.numpy.type(const(x, dtype).value)
    is_python_float = n.type_of(context, x).weak and dtype.is_integer
    return Scalar((n.to_python_int if is_python_float else n.cast)(context, x, dtype))


def _int(context: Context, x: Value = 0) -> Result:
    if isinstance(x, int | np.integer) or (n.is_python_number(x) and math.isfinite(x)):
        return int(x)
    source = n.type_of(context, x)
    if source.dtype is UINT64 and context.dialect.checks:
        problem = "a Python integer in a kernel must be below 2**63, and {} is not"
        n.require_fit(context, n.cast(context, x, UINT64), INT64, problem, "Use np.int64(x) to wrap it.")
    return Scalar(n.to_python_int(context, x), source.strength if source.weak else Strength.WEAK)


def _float(context: Context, x: Value = 0.0) -> Result:
    if isinstance(x, str) or n.is_python_number(x):
        try:
            return float(x)
        except (ValueError, OverflowError):
            raise Rejected(f"{describe(x)} cannot be a float", "Write a number, 'inf' or 'nan'.") from None
    return Scalar(n.cast(context, x, context.dialect.float), Strength.WEAK)


def _extreme(op: str, context: Context, *values: Value) -> Result:
    def pick(best: Value, other: Value) -> Result:
        better = n.compare(context, op, other, best)
        if isinstance(better, Scalar):
            return mixed_numbers.either(context, better, other, best)
        return other if better else best

    items = values[0] if len(values) == 1 else values
    if not isinstance(items, tuple) or any(isinstance(each, tuple) for each in items):
        return NotImplemented
    if not items:
        raise Rejected("min and max take several numbers, or a sequence of them", "Give at least one.")
    return reduce(pick, items)


def _to_integer(op: str, context: Context, x: Value) -> Result:
    if n.is_python_number(x) and (isinstance(x, int) or math.isfinite(x)):
        return round(x) if op == "rint" else getattr(math, op)(x)
    if not (dtype := dtypes.accumulator(n.type_of(context, x).dtype)).is_float:
        return _int(context, x)
    rounded = Scalar(n.compute(context, op, [n.cast(context, x, dtype)]))
    if isinstance(x, Scalar) and x.other and x.other.value:
        other = _to_integer(op, context, x.other.value)
        rounded = replace(rounded, other=Other(x.other.when, other))
    return _int(context, rounded)


def _round(context: Context, number: Value, ndigits: Value = None) -> Result:
    if ndigits is None:
        return _to_integer("rint", context, number)
    kind, places = n.type_of(context, number), _places(context, ndigits)
    if not kind.weak or context.in_numba:
        return Scalar(_round_places(context, number, places).expr, kind.strength)
    if kind.dtype.is_float:
        return context.library("numbers.rounded_float", number, places, 10.0 ** abs(places))
    whole = _int(context, number)
    if places < -18:
        raise Rejected(f"cannot round an integer to {places} digits", "Use at least -18.")
    return whole if places >= 0 else context.library("numbers.rounded_integer", whole, 10**-places)


def _places(context: Context, decimals: Value) -> int:
    if abs(places := context.integer(decimals, "the number of digits")) > 308:
        raise Rejected(f"cannot round to {places} digits", "Use at most 308.")
    return places


def _round_places(context: Context, a: Value, decimals: Value = 0) -> Scalar:
    places, dtype = _places(context, decimals), n.type_of(context, a).dtype
    if dtype is BOOL and not places:
        return _floating("rint", context, _strong(context, a))
    if not dtype.is_float and places >= 0:
        return _strong(context, a)
    there, back = ("multiply", "divide") if places >= 0 else ("divide", "multiply")
    scaled = _floating("rint", context, n.arithmetic(context, there, _strong(context, a), 10.0 ** abs(places)))
    rounded = n.arithmetic(context, back, scaled, 10.0 ** abs(places))
    if dtype.is_integer and dtype.bits < 64:  # so that it wraps
        rounded = Scalar(n.cast(context, rounded, INT64))
    return Scalar(n.cast(context, rounded, dtype))


def _float_type(context: Context, *values: Value) -> DType:
    """The type that NumPy's floating-point functions compute in: the smallest float that holds the operands."""
    common = n.common_type(context, *values)
    if common.dtype.is_float or common.weak:
        return common.dtype if common.dtype.is_float else context.dialect.float
    kinds = [n.type_of(context, each) for each in values]
    kinds = [common] if any(each.weak for each in kinds) else kinds
    return reduce(partial(n.promote, context), kinds, Type(FLOAT16)).dtype


def _floating(op: str, context: Context, *values: Value) -> Scalar:
    dtype = _float_type(context, *values)
    return Scalar(n.compute(context, op, [n.cast(context, value, dtype) for value in values]))


def _rounding(op: str, context: Context, x: Value) -> Scalar:
    return _floating(op, context, x) if n.type_of(context, x).dtype.is_float or op == "rint" else _strong(context, x)


def _math(op: str, context: Context, *values: Value) -> Scalar:
    """`math` computes with Python floats."""
    operands = [n.cast(context, value, context.dialect.float) for value in values]
    return Scalar(n.compute(context, op, operands), Strength.WEAK)


def _log(context: Context, x: Value, base: Value = None) -> Result:
    natural = _math("log", context, x)
    return natural if base is None else n.arithmetic(context, "divide", natural, _math("log", context, base))


def _hypot(context: Context, first: Value, *others: Value) -> Result:
    return reduce(partial(_math, "hypot", context), others, _math("absolute", context, first))


def _classify(test: str, strength: Strength, context: Context, x: Value) -> Scalar:
    dtype = dtypes.accumulator(n.type_of(context, x).dtype)
    value = n.cast(context, x, dtype if dtype.is_float else dtypes.FLOAT32)
    answer = {
        "isnan": value.ne(value),
        "isinf": abs(value).eq(math.inf),
        "isfinite": abs(value) < math.inf,
        "signbit": value.view(value.dtype.signed) < 0,
    }[test]
    return Scalar(context.code.let(answer), strength)


def _sign(context: Context, x: Value) -> Scalar:
    dtype = n.type_of(context, x).dtype
    value = n.cast(context, x, dtypes.accumulator(dtype))
    rest = select(value.eq(0), 0, value)
    return Scalar(context.code.let(select(value > 0, 1, select(value < 0, -1, rest)).to(dtype)))


def _numpy(op: str, context: Context, *values: Value) -> Scalar:
    weak = n.common_type(context, *values).weak
    return _strong(context, n.arithmetic(context, op, *(_strong(context, v) if weak else v for v in values)))


def _clip(context: Context, a: Value, a_min: Value, a_max: Value) -> Result:
    dtype, strength = n.type_of(context, a)
    a = a if strength is Strength.STRONG else _strong(context, a)
    for op, bound in (("maximum", a_min), ("minimum", a_max)):
        if dtype.is_integer and type(bound) is int and not dtype.limits[0] <= bound <= dtype.limits[1]:
            bound = None if (bound < 0) == (op == "maximum") else bound
        a = a if bound is None else _numpy(op, context, a, bound)
    return _strong(context, a)


def _logical(op: str, context: Context, x1: Value, x2: Value) -> Scalar:
    return Scalar(n.compute(context, op, [n.cast(context, x1, BOOL), n.cast(context, x2, BOOL)]))


def _count_bits(op: str, context: Context, x: Value) -> Scalar:
    dtype = n.type_of(context, x).dtype
    if not dtype.is_integer:
        raise Rejected(f"{op} needs an integer, not {describe(x)}", "Use fa.bitcast to get a float's bits.", "x")
    return Scalar(context.code.let(Apply(op, (n.convert(context, x, dtype),), dtype).to(INT64)), Strength.POSITION)


def _bitcast(context: Context, x: Value, dtype: Value) -> Scalar:
    source, wanted = n.type_of(context, x).dtype, static_dtype(dtype, "dtype")
    if source.bits != wanted.bits:
        problem = f"cannot read the {source.bits} bits of {describe(x)} as {wanted}"
        raise Rejected(problem, "Both types must have the same size; cast the value first.", "x")
    value = n.convert(context, x, source)
    return Scalar(context.code.let(value.to(wanted) if BOOL in (source, wanted) else value.view(wanted)))


def _describe_type(function: Callable[[Any], Any], context: Context, dtype: Value) -> Result:
    try:
        return function(static_dtype(dtype).numpy)
    except ValueError as error:
        raise Rejected(str(error), "Use iinfo for integers and ml_dtypes.finfo for floats.") from None


def _unary(handler: Handler, op: str) -> Handler:
    return lambda context, x, /: handler(op, context, x)


def _binary(handler: Handler, op: str) -> Handler:
    return lambda context, x1, x2, /: handler(op, context, x1, x2)


def _scale(factor: float, weak: bool, context: Context, x: Value) -> Result:
    x = _float(context, x) if weak else Scalar(n.cast(context, x, _float_type(context, x)))
    return n.arithmetic(context, "multiply", x, factor)


def _table() -> dict[Any, Handler]:
    table: dict[Any, Handler] = {
        int: _int,
        float: _float,
        bool: n.as_bool,
        round: _round,
        abs: lambda context, x: c.arithmetic(context, "absolute", x),
        pow: lambda context, base, exp: c.arithmetic(context, "power", base, exp),
        divmod: lambda context, x, y: tuple(n.arithmetic(context, op, x, y) for op in ("floor_divide", "remainder")),
        min: partial(_extreme, "lt"),
        max: partial(_extreme, "gt"),
        math.log: _log,
        math.hypot: _hypot,
        math.fabs: _unary(_math, "absolute"),
        math.pow: _binary(_math, "power"),
        np.fabs: _unary(_floating, "absolute"),
        np.round: _round_places,
        np.sign: _sign,
        np.clip: _clip,
        np.square: lambda context, x: _numpy(
            "power", context, x, np.int8(2) if n.type_of(context, x).dtype is BOOL else 2
        ),
        np.where: lambda context, condition, x, y: _strong(context, n.choose(context, condition, x, y)),
        np.logical_not: lambda context, x: _strong(context, n.negation(context, x)),
        np.bitwise_count: lambda context, x: _cast(
            UINT8, context, _count_bits("popcount", context, n.arithmetic(context, "absolute", x))
        ),
        core.bitcast: _bitcast,
        intrinsic.fma: lambda context, x, y, z: _floating("fma", context, x, y, z),
    }
    if hasattr(math, "fma"):
        table[math.fma] = lambda context, x, y, z: _math("fma", context, x, y, z)
    for describer in (np.dtype, np.iinfo, np.finfo):
        table[describer] = partial(_describe_type, describer)
    for dtype in set(dtypes.ALL) - {dtypes.BFLOAT16}:
        table[dtype.numpy.type] = partial(_cast, dtype)
    for alias in (np.intc, np.uintc, np.long, np.ulong, np.longlong, np.ulonglong):  # which vary by platform
        table[alias] = partial(_cast, dtypes.as_dtype(alias))
    for op in TRANSCENDENTALS | {"sqrt", "copysign"}:
        arity = _binary if op in ("arctan2", "hypot", "copysign") else _unary
        table.setdefault(getattr(math, op.replace("arc", "a")), arity(_math, op))
        if hasattr(np, op):
            table[getattr(np, op)] = arity(_floating, op)
    table[math.fmod] = _binary(_math, "fmod")
    for op in ROUNDINGS:
        table[getattr(np, op)] = partial(_rounding, op)
        if op != "rint":
            table[getattr(math, op)] = partial(_to_integer, op)
    for test in ("isnan", "isinf", "isfinite", "signbit"):
        table[getattr(np, test)] = partial(_classify, test, Strength.STRONG)
        if test != "signbit":
            table[getattr(math, test)] = partial(_classify, test, Strength.WEAK)
    for factor, python, *numpy in (
        (180 / math.pi, math.degrees, np.degrees, np.rad2deg),
        (math.pi / 180, math.radians, np.radians, np.deg2rad),
    ):
        table[python] = partial(_scale, factor, True)
        table.update(dict.fromkeys(numpy, partial(_scale, factor, False)))
    for op in ("negative", "positive", "absolute", "invert"):
        table[getattr(np, op)] = _unary(_numpy, op)
    for op in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power"),
        *("minimum", "maximum", "fmin", "fmax", "left_shift", "right_shift"),
    ):
        table[getattr(np, op)] = _binary(_numpy, op)
    for op in ("and", "or", "xor"):
        table[getattr(np, f"bitwise_{op}")] = _binary(_numpy, f"bitwise_{op}")
        table[getattr(np, f"logical_{op}")] = partial(_logical, f"bitwise_{op}")
    for name, op in zip(_COMPARISONS, ("eq", "ne", "lt", "le", "gt", "ge"), strict=True):
        table[getattr(np, name)] = _binary(lambda op, context, a, b: _strong(context, n.compare(context, op, a, b)), op)
    for op in ("popcount", "leading_zeros", "trailing_zeros"):
        table[getattr(core, op)] = partial(_count_bits, op)
    return table


@cache
def from_ml_dtypes() -> dict[Any, Handler]:
    """Gives more handlers. They are apart, so that only kernels that use ml_dtypes wait for it to load."""
    import ml_dtypes

    describers: dict[Any, Handler] = {
        each: partial(_describe_type, each) for each in (ml_dtypes.iinfo, ml_dtypes.finfo)
    }
    return describers | {ml_dtypes.bfloat16: partial(_cast, dtypes.BFLOAT16)}


HANDLERS = _table()
