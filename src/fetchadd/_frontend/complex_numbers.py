"""Complex numbers, as pairs of floats. These functions take real numbers too."""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from fetchadd._frontend import complex_formulas as formulas
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.values import (
    Complex,
    Element,
    Rejected,
    Result,
    Scalar,
    Strength,
    Type,
    Value,
    describe,
    is_complex,
    is_static,
    known_number,
    static_dtype,
)
from fetchadd._model.dtypes import BOOL, FLOAT32, FLOAT64, INT8, accumulator

Formula = Callable[..., tuple[float, float]]  # one of `complex_formulas`


def split(value: Value) -> tuple[Value, ...]:
    """Two parts, or just one of a real number."""
    return (value.real, value.imag) if is_complex(value) else (value,)


def element_of(context: Context, *values: Value) -> Element:
    """Finds the values' common type, as an array would have it."""
    is_pair = any(map(is_complex, values))
    return Element((_part_type if is_pair else n.common_type)(context, *values).dtype, is_pair)


def static_element(context: Context, dtype: Value) -> Element:
    if dtype is float or dtype is complex:
        return Element(context.dialect.float, dtype is complex)
    if isinstance(dtype, type | str | np.dtype):
        for element in (Element(FLOAT32, True), Element(FLOAT64, True)):
            if dtype in (element.numpy, element.numpy.type):
                return element
    return Element(static_dtype(dtype, "dtype"))


def _part_type(context: Context, *values: Value) -> Type:
    dtype, strength = n.common_type(context, 0.0, *(split(value)[0] for value in values))
    return Type(accumulator(dtype), strength)


def _pair(context: Context, value: Value, kind: Type) -> Complex:
    return Complex(*(Scalar(n.cast(context, part, kind.dtype), kind.strength) for part in (*split(value), 0)[:2]))


def unified(context: Context, *values: Value) -> list[Complex]:
    kind = _part_type(context, *values)
    return [_pair(context, value, kind) for value in values]


def cast(context: Context, value: Value, element: Element, checked: bool = False) -> Result:
    """As `astype`, or if `checked` as a store."""
    if element.complex:
        return _pair(context, value, Type(element.dtype))
    if is_complex(value):
        raise Rejected(f"a complex number cannot become {element}", "Take its .real, its .imag or its abs.")
    dtype = element.dtype
    if isinstance(value, int | np.integer) and dtype.is_integer and dtype.limits[0] <= value <= dtype.limits[1]:
        return dtype.numpy.type(value)  # so that it can still serve as a constant
    return Scalar(n.stored(context, value, dtype) if checked else n.cast(context, value, dtype))


def choose(context: Context, condition: Value, yes: Value, no: Value) -> Result:
    if not (is_complex(yes) or is_complex(no)):
        return n.choose(context, condition, yes, no)
    a, b = unified(context, yes, no)
    return Complex(n.choose(context, condition, a.real, b.real), n.choose(context, condition, a.imag, b.imag))


def _by(formula: Formula, context: Context, *values: Value) -> Complex:
    result = _value_of(formula, context, numbers := unified(context, *values))
    return _with_derivative(context, formula, result, numbers) if context.dialect.gradients else result


def _value_of(formula: Formula, context: Context, numbers: list[Complex]) -> Complex:
    kind = n.type_of(context, numbers[0].real)
    strong = [Scalar(part.expr) for number in numbers for part in (number.real, number.imag)]
    return Complex(*(Scalar(n.cast(context, x, kind.dtype), kind.strength) for x in context.apply(formula, *strong)))


def _with_derivative(context: Context, formula: Formula, result: Complex, numbers: list[Complex]) -> Complex:
    """A formula's special cases, as for a real argument, give the right value but not the right slope."""
    if formula is formulas.divide:  # which has none
        return result
    compute = partial(arithmetic, context)
    f, z, *w = (Complex(*(n.with_gradient_of(context, x, 0) for x in split(each))) for each in (result, *numbers))
    if formula is formulas.power:
        lower = _value_of(formulas.power, context, [z, compute("subtract", w[0], 1)])
        less = choose(context, compare(context, "eq", w[0], 0), 0, lower)
        logarithm = choose(context, compare(context, "eq", z, 0), 0, _value_of(formulas.log, context, [z]))
        slopes = [compute("multiply", w[0], less), compute("multiply", f, logarithm)]
    elif formula is formulas.exp:
        slopes = [f]
    else:
        slopes = [compute("divide", 1, z if formula is formulas.log else compute("add", f, f))]
    model = reduce(partial(compute, "add"), map(partial(compute, "multiply"), slopes, numbers))
    return Complex(*map(partial(n.with_gradient_of, context), split(result), split(model)))


def arithmetic(context: Context, op: str, *values: Value) -> Result:
    if not any(map(is_complex, values)):
        return n.arithmetic(context, op, *values)
    if (folded := n.fold(op, values)) is not None:
        return folded
    real = partial(n.arithmetic, context)
    if op == "power":
        return _power(context, *values)
    if op == "divide":
        return _by(formulas.divide, context, *values)
    numbers = unified(context, *values)
    if op in ("add", "subtract", "negative", "positive"):
        return Complex(*(real(op, *parts) for parts in zip(*map(split, numbers), strict=True)))
    if op == "multiply":  # in full even by a real number, since the sign of a zero picks the side of a branch cut
        (a, b), (x, y) = map(split, numbers)
        return Complex(real("subtract", real(op, a, x), real(op, b, y)), real("add", real(op, a, y), real(op, b, x)))
    if op == "absolute":
        (z,) = numbers
        return Scalar(n.compute(context, "hypot", [z.real.expr, z.imag.expr]), z.real.strength)
    raise Rejected(f"{op} does not take complex numbers", "Take the .real, the .imag or the abs first.")


def _power(context: Context, base: Value, exponent: Value) -> Result:
    if not (is_static(exponent) and exponent in range(-99, 100)):
        return _by(formulas.power, context, base, exponent)
    square, whole = unified(context, base, exponent)[0], int(known_number(split(exponent)[0]))
    result = None
    for bit in range(abs(whole).bit_length()):
        square = arithmetic(context, "multiply", square, square) if bit else square
        if abs(whole) >> bit & 1:
            result = square if result is None else arithmetic(context, "multiply", result, square)
    result = result or _pair(context, 1, n.type_of(context, square.real))
    return arithmetic(context, "divide", 1, result) if whole < 0 else result


def compare(context: Context, op: str, left: Value, right: Value) -> Result:
    if not (is_complex(left) or is_complex(right)):
        return n.compare(context, op, left, right)
    if op not in ("eq", "ne"):
        raise Rejected("complex numbers have no order", "Compare their .real, their .imag or their abs.")
    a, b = unified(context, left, right)
    sides = n.compare(context, op, a.real, b.real), n.compare(context, op, a.imag, b.imag)
    return n.arithmetic(context, "bitwise_and" if op == "eq" else "bitwise_or", *sides)


def _strong(context: Context, value: Value) -> Result:
    return cast(context, value, element_of(context, value))


def _python(context: Context, value: Value) -> Complex:
    return _pair(context, value, Type(context.dialect.float, Strength.WEAK))


def real_part(context: Context, val: Value) -> Result:
    element_of(context, val)
    return split(val)[0]


def imaginary_part(context: Context, val: Value) -> Result:
    kind = n.type_of(context, split(val)[0])
    return val.imag if is_complex(val) else Scalar(n.cast(context, 0, kind.dtype), kind.strength)


def conjugate(context: Context, x: Value) -> Result:
    if not is_complex(x):
        return real_part(context, x)
    (z,) = unified(context, x)
    return Complex(z.real, n.arithmetic(context, "negative", z.imag))


def _numpy_conjugate(context: Context, x: Value) -> Result:
    element = element_of(context, x)
    return cast(context, conjugate(context, x), Element(INT8) if element.dtype is BOOL else element)


def _angle(context: Context, z: Value, deg: Value = False) -> Result:
    radians = context.apply(np.arctan2, z.imag if is_complex(z) else 0, real_part(context, z))
    if not is_static(deg):
        raise Rejected(f"deg must be a constant, not {describe(deg)}", "Write True or False.", "deg")
    return n.arithmetic(context, "multiply", radians, 180 / math.pi) if deg else radians


def _make(context: Context, real: Value = 0.0, imag: Value = None) -> Result:
    if imag is None:
        return _python(context, real)
    if is_complex(real) or is_complex(imag):
        raise Rejected("the parts of a complex number must be real", "Write a + 1j * b.")
    return Complex(*(_python(context, part).real for part in (real, imag)))


def _typed(element: Element, context: Context, real: Value = 0.0, imag: Value = None) -> Result:
    return cast(context, real if imag is None else _make(context, real, imag), element)


def _in_numpy(op: str, context: Context, *values: Value) -> Result:
    return _strong(context, arithmetic(context, op, *values))


def _classify(function: np.ufunc, op: str, context: Context, x: Value) -> Result:
    return n.arithmetic(context, op, *(context.apply(function, part) for part in split(x)))


def _function(formula: Formula, prepare: Handler, context: Context, z: Value) -> Result:
    return _by(formula, context, prepare(context, z))


HANDLERS: dict[Any, Handler] = {
    complex: _make,
    np.complex64: partial(_typed, Element(FLOAT32, True)),
    np.complex128: partial(_typed, Element(FLOAT64, True)),
    np.conj: _numpy_conjugate,
    np.angle: _angle,
    cmath.phase: lambda context, z: context.apply(math.atan2, *split(_python(context, z))[::-1]),
}

# In place of the real functions, when an argument is complex.
OVERLOADS: dict[Any, Handler] = {
    np.square: lambda context, x: _in_numpy("multiply", context, x, x),
    np.where: lambda context, condition, x, y: _strong(context, choose(context, condition, x, y)),
    np.isnan: partial(_classify, np.isnan, "bitwise_or"),
    np.isinf: partial(_classify, np.isinf, "bitwise_or"),
    np.isfinite: partial(_classify, np.isfinite, "bitwise_and"),
}
for _op in ("add", "subtract", "multiply", "divide", "power", "negative", "positive", "absolute"):
    OVERLOADS[getattr(np, _op)] = partial(_in_numpy, _op)
for _formula in (formulas.exp, formulas.log, formulas.sqrt):
    HANDLERS[getattr(cmath, _formula.__name__)] = partial(_function, _formula, _python)
    OVERLOADS[getattr(np, _formula.__name__)] = partial(_function, _formula, _strong)
