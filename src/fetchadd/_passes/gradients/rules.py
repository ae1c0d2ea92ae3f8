"""The derivative of each operation. At a kink it is PyTorch's."""

import math
from collections.abc import Callable

from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Const, Expr, select

Rule = Callable[..., tuple[Expr | None, ...]]  # from the gradient, the result and the operands to each one's gradient
FLAT = {"floor", "ceil", "trunc", "rint", "floor_divide"}


def _sign(x: Expr) -> Expr:
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), 0))


def _root(x: Expr) -> Expr:
    return x.apply("sqrt")


def _extreme(g: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    share = select(a.eq(b), g * 0.5, g)
    return select(a.eq(y), share, 0), select(b.eq(y), share, 0)


def _power(g: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    less = b.like(b.value - 1) if isinstance(b, Const) else b - 1
    return select(b.eq(0), 0, g * b * a.apply("power", less)), select(a.eq(0) & (b >= 0), 0, g * y * a.apply("log"))


def _arctan2(g: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, ...]:
    """Scaled, so that no square overflows or vanishes."""
    scale = abs(a).apply("maximum", abs(b))
    p, q = a / scale, b / scale
    return tuple(select(scale.eq(0), 0, g * (x / (p * p + q * q)) / scale) for x in (q, -p))


def _sech_squared(x: Expr) -> Expr:
    """1 - tanh(x)**2 would lose its digits where that is nearly 0."""
    decay = (abs(x) * -2).apply("exp")
    return decay * 4 / ((decay + 1) * (decay + 1))


def _bell(x: Expr) -> Expr:
    return (-x * x).apply("exp") * (2 / math.sqrt(math.pi))


RULES: dict[str, Rule] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -(g / b) * y),
    "negative": lambda g, y, a: (-g,),
    "absolute": lambda g, y, a: (g * _sign(a),),
    "select": lambda g, y, condition, a, b: (None, select(condition, g, -0.0), select(condition, -0.0, g)),
    "sloped": lambda g, y, value, model: (None, g),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "remainder": lambda g, y, a, b: (g, -g * a.apply("floor_divide", b)),
    "fmod": lambda g, y, a, b: (g, -g * ((a - y) / b).apply("rint")),
    "copysign": lambda g, y, a, b: (g * _sign(a) * _sign(y), None),
    "power": _power,
    "sqrt": lambda g, y, a: (g / (y * 2),),
    "cbrt": lambda g, y, a: (g / (y * y * 3),),
    "hypot": lambda g, y, a, b: (select(y.eq(0), 0, g * (a / y)), select(y.eq(0), 0, g * (b / y))),
    "exp": lambda g, y, a: (g * y,),
    "exp2": lambda g, y, a: (g * y * math.log(2),),
    "expm1": lambda g, y, a: (g * a.apply("exp"),),
    "log": lambda g, y, a: (g / a,),
    "log2": lambda g, y, a: (g / (a * math.log(2)),),
    "log10": lambda g, y, a: (g / (a * math.log(10)),),
    "log1p": lambda g, y, a: (g / (a + 1),),
    "sin": lambda g, y, a: (g * a.apply("cos"),),
    "cos": lambda g, y, a: (-g * a.apply("sin"),),
    "tan": lambda g, y, a: (g * (y * y + 1),),
    "arcsin": lambda g, y, a: (g / _root((-a + 1) * (a + 1)),),
    "arccos": lambda g, y, a: (-g / _root((-a + 1) * (a + 1)),),
    "arctan": lambda g, y, a: (g / (a * a + 1),),
    "arctan2": _arctan2,
    "sinh": lambda g, y, a: (g * a.apply("cosh"),),
    "cosh": lambda g, y, a: (g * a.apply("sinh"),),
    "tanh": lambda g, y, a: (g * _sech_squared(a),),
    "arcsinh": lambda g, y, a: (g / a.apply("hypot", 1),),
    "arccosh": lambda g, y, a: (g / _root(a - 1) / _root(a + 1),),
    "arctanh": lambda g, y, a: (g / ((-a + 1) * (a + 1)),),
    "erf": lambda g, y, a: (g * _bell(a),),
    "erfc": lambda g, y, a: (-g * _bell(a),),
    **dict.fromkeys(("minimum", "maximum", "fmin", "fmax"), _extreme),
}
CHOOSING = {"select", "minimum", "maximum", "fmin", "fmax"}  # an operand may play no part
LINEAR = CHOOSING | {"add", "subtract", "negative", "sloped"}  # no factor can be infinite


def digamma(code: Builder, x: Expr) -> Expr:
    """By reflection, ten steps of the recurrence, and the asymptotic series (DLMF 5.5.2, 5.5.4 and 5.11.2)."""
    z, total = code.variable(select(x < 0.5, -x + 1, x)), code.variable(x.like(0))
    with code.count(0, 10):
        code.assign(total, total - x.like(1) / z)
        code.assign(z, z + 1)
    small, series = code.let(x.like(1) / (z * z)), x.like(0)
    for term in (691 / 32760, -1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12):
        series = code.let((series + term) * small)
    positive = code.let(total + z.apply("log") - x.like(0.5) / z + series)
    return code.let(
        select(x < 0.5, positive - x.like(math.pi) / ((x - x.apply("rint")) * math.pi).apply("tan"), positive)
    )
