"""Fourier transforms, windows, and other functions of sampled signals."""

import numpy as np

from fetchadd._functions.compiler import Axes, refuse, settled, stored, uninitialized
from fetchadd._functions.shapes import axes_of
from fetchadd._functions.table import provides
from fetchadd._language.intrinsic import Array


def _least_factor(n: int) -> int:
    factor = 2
    while factor * factor <= n and n % factor:
        factor += 1
    return n if n % factor else factor


def _transform_line(line: Array, roots: Array) -> None:
    """Stockham's method, in place, with a pass for each prime factor of the length."""
    size, spare = len(line), stored(line)
    left, stride = size, 1
    while left > 1:
        radix = _least_factor(left)
        left //= radix
        for j in range(left):
            for r in range(radix):
                for q in range(stride):
                    total, turn = line[q + stride * j], 0
                    for t in range(1, radix):
                        turn += r - radix * int(turn + r >= radix)
                        total += line[q + stride * (j + left * t)] * roots[turn * left * stride]
                    spare[q + stride * (radix * j + r)] = total * roots[j * r * stride]
        line[:] = spare
        stride *= radix


def _fitted(a: Array, n: int | None, axis: int) -> Array:
    """Makes a complex copy with the axis last, which is cut to the length or filled up with zeros."""
    given = np.moveaxis(settled(a), axis, -1)
    size = given.shape[-1] if n is None else n
    if size < 1:
        raise ValueError("a transform needs at least one point")
    lines = uninitialized((*given.shape[:-1], size), np.result_type(given, 1j))
    for at in np.ndindex(lines.shape):
        lines[at] = given[at] if at[-1] < given.shape[-1] else 0
    return lines


def _transformed(lines: Array, norm: str | None, is_inverse: bool) -> Array:
    """Transforms along the last axis, in place."""
    if norm is not None and norm not in ("backward", "ortho", "forward"):
        refuse("this norm is not known", "Use 'backward', 'ortho' or 'forward'.")
    size = lines.shape[-1]
    roots = stored(np.exp(np.arange(size) * ((2j if is_inverse else -2j) * np.pi / size)), lines.dtype)
    for at in np.ndindex(lines.shape[:-1]):
        _transform_line(lines[at], roots)
    if norm == "ortho" or is_inverse != (norm == "forward"):
        lines *= 1 / (np.sqrt(size) if norm == "ortho" else size)
    return lines


@provides("numpy.fft.fft")
def fft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return np.moveaxis(_transformed(_fitted(a, n, axis), norm, False), -1, axis)


@provides("numpy.fft.ifft")
def inverse_fft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return np.moveaxis(_transformed(_fitted(a, n, axis), norm, True), -1, axis)


@provides("numpy.fft.rfft")
def real_fft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    if np.result_type(a).kind == "c":
        refuse("rfft takes real numbers", "Use np.fft.fft.")
    lines = _transformed(_fitted(a, n, axis), norm, False)
    return np.moveaxis(lines[..., : lines.shape[-1] // 2 + 1], -1, axis)


@provides("numpy.fft.irfft")
def inverse_real_fft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    size = 2 * (settled(a).shape[axis] - 1) if n is None else n
    lines = _fitted(a, size, axis)
    for k in range(size // 2 + 1, size):
        lines[..., k] = lines[..., size - k].conj()
    real = np.moveaxis(_transformed(lines, norm, True).real, -1, axis)
    return real.astype(np.float16) if np.result_type(a) == np.float16 else real


@provides("numpy.fft.fft2")
def fft_of_planes(a: Array, *, norm: str | None = None) -> Array:
    return fft(fft(a, norm=norm), axis=-2, norm=norm)


@provides("numpy.fft.ifft2")
def inverse_fft_of_planes(a: Array, *, norm: str | None = None) -> Array:
    return inverse_fft(inverse_fft(a, norm=norm), axis=-2, norm=norm)


@provides("numpy.fft.fftfreq")
def frequencies(n: int, d: float = 1.0) -> Array:
    return ((np.arange(n) + n // 2) % n - n // 2) * (1.0 / (n * d))


@provides("numpy.fft.rfftfreq")
def real_frequencies(n: int, d: float = 1.0) -> Array:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))


def _shifted(x: Array, axes: Axes, sign: int) -> Array:
    x = settled(x)
    for k in axes_of(axes, x.ndim):
        x = np.roll(x, sign * (x.shape[k] // 2), k)
    return x if axes_of(axes, x.ndim) else x.copy()


@provides("numpy.fft.fftshift")
def centred(x: Array, axes: Axes = None) -> Array:
    return _shifted(x, axes, 1)


@provides("numpy.fft.ifftshift")
def uncentred(x: Array, axes: Axes = None) -> Array:
    return _shifted(x, axes, -1)


def _across(count: int) -> Array:
    """Gives even steps from -1 to 1, or a lone zero."""
    if np.result_type(count).kind == "f" and count != np.floor(count):
        raise ValueError("a window's length must be a whole number")
    return (2 * np.arange(count) + 1 - count) / max(count - 1, 1)


@provides("numpy.hanning")
def hann(M: int) -> Array:
    return 0.5 + 0.5 * np.cos(np.pi * _across(M))


@provides("numpy.hamming")
def hamming(M: int) -> Array:
    return 0.54 + 0.46 * np.cos(np.pi * _across(M))


@provides("numpy.blackman")
def blackman(M: int) -> Array:
    return 0.42 + 0.5 * np.cos(np.pi * _across(M)) + 0.08 * np.cos(2 * np.pi * _across(M))


@provides("numpy.bartlett")
def bartlett(M: int) -> Array:
    return 1 - abs(_across(M))


@provides("numpy.correlate")
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = settled(a), settled(v)
    if mode != "same":
        return np.convolve(a, v[::-1].conj(), mode)  # type: ignore[call-overload]
    # NumPy swaps the two if the second is longer, which moves the middle of an even length.
    first = (len(v) - 1) // 2 if len(a) >= len(v) else len(a) // 2
    return np.convolve(a, v[::-1].conj())[first : first + max(len(a), len(v))]


@provides("numpy.unwrap")
def unwrap(p: Array, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi) -> Array:
    if np.result_type(p, period).kind != "f":
        refuse("unwrap takes floats", "Give a period such as 360.0.")
    lines, half = stored(np.moveaxis(settled(p), axis, -1), np.result_type(p, period)), period / 2
    given = stored(np.diff(np.moveaxis(settled(p), axis, -1)))  # narrow integers wrap here, and in `abs`
    steps = given.astype(lines.dtype)
    wrapped = (steps + half) % period - half
    jumps = np.where((wrapped == -half) & (steps > 0), half, wrapped) - steps
    lines[..., 1:] += np.cumsum(np.where(abs(given) < (half if discont is None else discont), 0, jumps), -1)
    return np.moveaxis(lines, -1, axis)
