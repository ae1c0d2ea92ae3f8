"""The circular and hyperbolic functions of complex numbers, with Kahan's formulas for the inverses."""

import cmath

import numpy as np

from fetchadd._functions.table import extends, provides
from fetchadd._language.intrinsic import Scalar


def _like(z: Scalar, real: Scalar, imag: Scalar) -> Scalar:
    return type(z)(real, imag)


def _turned(z: Scalar) -> Scalar:
    """Multiplies by i, keeping the signs of zeros."""
    return _like(z, -z.imag, z.real)


def _turned_back(z: Scalar) -> Scalar:
    return _like(z, z.imag, -z.real)


def _times(growing: Scalar, factor: Scalar) -> Scalar:
    """A zero stays one, even beside an infinity."""
    return factor if factor == 0 and np.isinf(growing) else growing * factor


@extends(np.sinh)
def sinh(z: Scalar) -> Scalar:
    return _like(z, np.sinh(z.real) * np.cos(z.imag), _times(np.cosh(z.real), np.sin(z.imag)))


@extends(np.cosh)
def cosh(z: Scalar) -> Scalar:
    return _like(z, np.cosh(z.real) * np.cos(z.imag), _times(np.sinh(z.real), np.sin(z.imag)))


@extends(np.tanh)
def tanh(z: Scalar) -> Scalar:
    sine, cosine = np.sin(z.imag), np.cos(z.imag)
    if abs(z.real) > 20:
        turn = np.where(np.isinf(z.real) & ~np.isfinite(z.imag), 0, 4 * sine * cosine)
        return _like(z, np.copysign(1, z.real), turn * np.exp(-2 * abs(z.real)))
    size = np.sinh(z.real) ** 2 + cosine**2
    return _like(z, np.sinh(z.real) * np.cosh(z.real) / size, sine * cosine / size)


@extends(np.sin)
def sin(z: Scalar) -> Scalar:
    return _turned_back(sinh(_turned(z)))


@extends(np.cos)
def cos(z: Scalar) -> Scalar:
    return cosh(_turned(z))


@extends(np.tan)
def tan(z: Scalar) -> Scalar:
    return _turned_back(tanh(_turned(z)))


def _roots(z: Scalar) -> tuple[Scalar, Scalar]:
    return np.sqrt(_like(z, 1 - z.real, -z.imag)), np.sqrt(_like(z, 1 + z.real, z.imag))


@extends(np.arcsin)
def arcsin(z: Scalar) -> Scalar:
    a, b = _roots(z)
    return _like(
        z, np.arctan2(z.real, a.real * b.real - a.imag * b.imag), np.arcsinh(a.real * b.imag - a.imag * b.real)
    )


@extends(np.arccos)
def arccos(z: Scalar) -> Scalar:
    a, b = _roots(z)
    return _like(z, 2 * np.arctan2(a.real, b.real), np.arcsinh(b.real * a.imag - b.imag * a.real))


@extends(np.arcsinh)
def arcsinh(z: Scalar) -> Scalar:
    return _turned_back(arcsin(_turned(z)))


@extends(np.arccosh)
def arccosh(z: Scalar) -> Scalar:
    a, b = np.sqrt(_like(z, z.real - 1, z.imag)), np.sqrt(_like(z, z.real + 1, z.imag))
    return _like(z, np.arcsinh(a.real * b.real + a.imag * b.imag), 2 * np.arctan2(a.imag, b.real))


@extends(np.arctanh)
def arctanh(z: Scalar) -> Scalar:
    side, y = np.copysign(z.real.dtype.type(1), z.real), z.imag
    x, gap = z.real * side, np.hypot(1 - z.real * side, y)
    ratio = np.where(np.isinf(gap), 0, 4 * (x / gap) / gap)
    return _like(z, side * np.log1p(ratio) / 4, (np.arctan2(y, 1 + x) + np.arctan2(y, 1 - x)) / 2)


@extends(np.arctan)
def arctan(z: Scalar) -> Scalar:
    return _turned_back(arctanh(_turned(z)))


@extends(np.log10)
def log10(z: Scalar) -> Scalar:
    natural = np.log(z)
    return _like(z, natural.real / 2.302585092994046, natural.imag / 2.302585092994046)


def _provide_in_cmath(name: str) -> None:
    ufunc = getattr(np, f"arc{name[1:]}" if name.startswith("a") else name)

    @provides(f"cmath.{name}")
    def function(z: complex) -> complex:
        return complex(ufunc(complex(z)))


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _provide_in_cmath(_name)
    _provide_in_cmath(f"a{_name}")
_provide_in_cmath("log10")


@provides("cmath.rect")
def from_polar(r: float, phi: float) -> complex:
    return complex(r * np.cos(float(phi)), _times(float(r), np.sin(float(phi))))


@provides("cmath.polar")
def polar(z: complex) -> tuple[float, float]:
    return abs(complex(z)), cmath.phase(z)
