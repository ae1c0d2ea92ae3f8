"""Factors of matrices: by Cholesky's method, by Householder's reflections and by Jacobi's rotations.

The rotations are not differentiated. Their results get the derivatives that perturbation theory gives.
"""

from typing import NamedTuple

import numpy as np

from fetchadd._functions.compiler import differentiating, from_cells, is_constant, refuse, stored, with_slope_of
from fetchadd._functions.linear import floating, matrix, squared, swap_if
from fetchadd._functions.table import provides
from fetchadd._language.intrinsic import Array, Scalar

_MOST_SWEEPS = 40  # a 4 x 4 matrix takes about four


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def _adjoint(a: Array) -> Array:
    return a.conj().T


def _held(a: Array) -> Array:
    """Gives the same numbers, with no gradient."""
    return with_slope_of(a, 0)


def _scale(largest: Scalar) -> Scalar:
    """Gives a number to divide by so that no square overflows or vanishes, and whose reciprocal is normal."""
    tiny = np.finfo(largest.dtype).tiny
    return _held(np.where(largest < tiny, tiny, np.where(largest > 1 / tiny, 1 / tiny, largest)))


def _largest(a: Array, first: int = 0) -> Scalar:
    """Finds the largest size from a row on. It passes over NaN."""
    largest = a.real.dtype.type(0)
    for k in range(first, len(a)):
        size = abs(a[k]) if a.ndim == 1 else _largest(a[k])
        largest = np.where(size > largest, size, largest)
    return largest


def _phase(x: Scalar) -> Scalar:
    if x.dtype.kind == "c":
        return np.where(x == 0, 1, x / np.where(x == 0, 1, abs(x)))
    return np.copysign(x.dtype.type(1), x)


@provides("numpy.linalg.cholesky")
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    a = _adjoint(matrix(a)) if upper else matrix(a)
    factor = np.zeros(a.shape, floating(a))
    for j in range(len(a)):
        rest = factor.dtype.type(a[j, j]).real
        for k in range(j):
            rest -= squared(factor[j, k])
        if not rest > 0:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        factor[j, j] = root = np.sqrt(rest)
        for i in range(j + 1, len(a)):
            entry = factor.dtype.type(a[i, j])
            for k in range(j):
                entry -= factor[i, k] * np.conj(factor[j, k])
            factor[i, j] = entry / root
    return _adjoint(factor) if upper else factor


def _reflect(rows: Array, first: int, start: int, normal: Array, weight: Scalar) -> None:
    """Reflects the columns from `start` on, in a plane whose normal is zero before the row `first`."""
    for j in range(start, rows.shape[1]):
        along = rows.dtype.type(0)
        for i in range(first, len(rows)):
            along += np.conj(normal[i]) * rows[i, j]
        along *= weight
        for i in range(first, len(rows)):
            rows[i, j] -= along * normal[i]


def _triangulate(r: Array) -> Array:
    """Makes a matrix upper triangular in place. Returns the unitary one that gives it back."""
    m, n = r.shape
    undoing, normal = stored(np.eye(m, dtype=r.dtype)), stored(np.zeros(m, r.dtype))
    for k in range(min(m - 1, n)):
        scale, total = _scale(_largest(r[:, k], k)), r.real.dtype.type(0)
        shrink = 1 / scale
        for i in range(k, m):
            normal[i] = r[i, k] * shrink
            total += squared(normal[i])
            r[i, k] = 0
        is_empty = total == 0
        length, phase = np.sqrt(np.where(is_empty, 1, total)), _phase(normal[k])
        weight = np.where(is_empty, 0, 1 / (length * (length + (np.conj(phase) * normal[k]).real)))
        normal[k] += phase * length
        r[k, k] = np.where(is_empty, 0, -phase * length * scale)
        _reflect(r, k, k + 1, normal, weight)
        _reflect(undoing, k, 0, normal, weight)
    return _adjoint(undoing)


@provides("numpy.linalg.qr")
def qr(a: Array, mode: str = "reduced") -> Array:
    if mode not in ("reduced", "complete", "r"):
        refuse("this mode is not supported", "Use 'reduced', 'complete' or 'r'.")
    r = stored(matrix(a, False), floating(a))
    q, kept = stored(_triangulate(r)), len(r) if mode == "complete" else min(r.shape)
    for k in range(min(r.shape) if r.dtype.kind == "c" else 0):  # LAPACK's diagonal is real
        phase = _phase(r[k, k])
        q[:, k] *= phase
        r[k] *= np.conj(phase)
        r[k, k] = r[k, k].real
    return r[:kept] if mode == "r" else QRResult(q[:, :kept], r[:kept])


def _rotation(first: Scalar, second: Scalar, between: Scalar) -> tuple[Scalar, Scalar]:
    """Finds the cosine and the sine that make [[first, between], [conj(between), second]] diagonal."""
    gap, twice = second - first, between + between
    side = abs(gap) + np.sqrt(gap * gap + squared(twice)) + np.finfo(gap.dtype).tiny ** 0.4  # never zero
    shrink = 1 / np.sqrt(side * side + squared(twice))
    return side * shrink, twice * np.copysign(shrink, gap)


def _rotate(a: Array, p: int, q: int, cosine: Scalar, sine: Scalar) -> None:
    for i in range(len(a)):
        x, y = a[i, p], a[i, q]
        a[i, p], a[i, q] = cosine * x - np.conj(sine) * y, sine * x + cosine * y


def _column_product(b: Array, p: int, q: int) -> Scalar:
    total = np.conj(b[0, p]) * b[0, q]
    for i in range(1, len(b)):
        total += np.conj(b[i, p]) * b[i, q]
    return total


def _sort_columns(keys: Array, *matrices: Array) -> None:
    """Puts the columns in the order of rising keys."""
    for p in range(len(keys) - 1):
        for q in range(p + 1, len(keys)):
            swaps = bool(keys[q] < keys[p])
            for each in (keys[None], *matrices):
                swap_if(swaps, each[:, p], each[:, q])


def _orthogonalize(b: Array, v: Array) -> Array:
    """Rotates pairs of columns until no error in their products would show beside the whole. Returns their squares."""
    n, squares = b.shape[1], stored(np.zeros(b.shape[1], b.real.dtype))
    tolerance, sweeps = squared(b).sum() * np.finfo(squares.dtype).eps ** 2 * max(len(b) / 4, 1), 0
    if not tolerance < np.inf:
        raise np.linalg.LinAlgError("the matrix holds NaN or infinity")
    while True:
        is_done = True
        for q in range(n):
            squares[q] = _column_product(b, q, q).real
            for p in range(q):
                is_done &= bool(squared(_column_product(b, p, q)) <= tolerance * (squares[p] + squares[q]))
        if is_done | (sweeps == _MOST_SWEEPS):
            return squares
        for p in range(n - 1):
            for q in range(p + 1, n):
                first, second = _column_product(b, p, p).real, _column_product(b, q, q).real
                cosine, sine = _rotation(first, second, _column_product(b, p, q))
                _rotate(b, p, q, cosine, sine)
                _rotate(v, p, q, cosine, sine)
        sweeps += 1


def _parted(rising: Array) -> Array:
    """Moves equal values a little apart, since a derivative of the vectors divides by their difference.

    The gradient is then that of a nearby matrix, which is close to the true one wherever that exists.
    """
    values, eps = stored(rising), np.finfo(rising.dtype).eps
    top = np.where(_largest(values) > 0, _largest(values), 1)
    for k in range(1, len(values)):
        size = np.where(abs(values[k]) > 64 * eps * top, abs(values[k]) / top, 1)
        values[k] = np.maximum(values[k], values[k - 1] + np.sqrt(eps * size) * top)
    return values


def _over(a: Array, b: Array) -> Array:
    """Divides, but gives zero for a divisor of zero."""
    return np.where(b == 0, 0, a) / np.where(b == 0, 1, b)


def _with_svd_slopes(a: Array, u: Array, s: Array, v: Array) -> tuple[Array, Array, Array]:
    n, s = len(s), _parted(s[::-1])[::-1]
    change = _adjoint(u) @ a @ v
    square = change[:n]
    shared = _over(square + _adjoint(square), s - s[:, None]) / 2
    opposed = _over(square - _adjoint(square), s + s[:, None]) / 2
    turn = shared + opposed
    if not is_constant(len(u) - n) or len(u) > n:
        outward = _over(change[n:], s)
        rest = np.concatenate((-_adjoint(outward), np.zeros((len(u) - n, len(u) - n), u.dtype)))
        turn = np.concatenate((np.concatenate((turn, outward)), rest), 1)
    return (
        with_slope_of(u, u @ turn),
        with_slope_of(s, np.diagonal(square).real),
        with_slope_of(v, v @ (shared - opposed)),
    )


def _svd_of_tall(a: Array) -> tuple[Array, Array, Array]:
    n, scale = a.shape[1], _scale(_largest(a))
    b, v = stored(_held(a) * (1 / scale)), stored(np.eye(n, dtype=a.dtype))
    _sort_columns(stored(-_orthogonalize(b, v)), b, v)
    # Reflections give orthogonal vectors even where a column is zero, or nothing but rounding.
    u, s = stored(_triangulate(b)), stored(np.zeros(n, a.real.dtype))
    for k in range(n - 1, -1, -1):
        u[:, k] *= _phase(b[k, k])
        s[k] = abs(b[k, k]) * scale
        if k + 1 < n:
            s[k] = np.where(s[k] < s[k + 1], s[k + 1], s[k])
    return _with_svd_slopes(a, u, s, v) if differentiating() else (u, s, v)


@provides("numpy.linalg.svd")
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Array:
    a = np.array(matrix(a, False), floating(a))
    if a.shape[0] >= a.shape[1]:
        u, s, v = _svd_of_tall(a)
    else:
        v, s, u = _svd_of_tall(_adjoint(a))
    if not compute_uv:
        return s
    return SVDResult(u, s, _adjoint(v)) if full_matrices else SVDResult(u[:, : len(s)], s, _adjoint(v[:, : len(s)]))


@provides("numpy.linalg.svdvals")
def singular_values(x: Array) -> Array:
    return np.linalg.svd(x, compute_uv=False)


def _diagonalize(b: Array, v: Array) -> None:
    n, sweeps = len(b), 0
    tolerance = squared(b).sum() * np.finfo(b.real.dtype).eps ** 2 / 16
    while sweeps < _MOST_SWEEPS:
        rest = b.real.dtype.type(0)
        for p in range(n - 1):
            for q in range(p + 1, n):
                rest += squared(b[p, q])
        if not rest > tolerance:
            return
        for p in range(n - 1):
            for q in range(p + 1, n):
                cosine, sine = _rotation(b[p, p].real, b[q, q].real, b[p, q])
                shift = (np.conj(sine) * b[p, q]).real / cosine
                b[p, p], b[q, q], b[p, q], b[q, p] = b[p, p].real - shift, b[q, q].real + shift, 0, 0
                for k in range(n):
                    if k != p and k != q:
                        _rotate(b[k][None], p, q, cosine, sine)
                        b[p, k], b[q, k] = np.conj(b[k, p]), np.conj(b[k, q])
                _rotate(v, p, q, cosine, sine)
        sweeps += 1


@provides("numpy.linalg.eigh")
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    half = np.array(matrix(a) if UPLO in ("L", "l") else _adjoint(matrix(a)), floating(a))

    def entry(i: int, j: int) -> Scalar:
        return half[i, j] if i > j else np.conj(half[j, i]) if i < j else half.dtype.type(half[i, i].real)

    whole = stored(from_cells(half.shape, entry))
    scale = _scale(_largest(whole))
    b, v = stored(_held(whole) * (1 / scale)), stored(np.eye(len(whole), dtype=whole.dtype))
    spoilt = squared(b).sum() * 0  # NaN if any element is not finite
    _diagonalize(b, v)
    values = stored(np.diagonal(b).real * scale + spoilt)
    _sort_columns(values, v)
    if not differentiating():
        return EighResult(values, v)
    values, change = _parted(values), _adjoint(v) @ whole @ v
    turn = _over(change, values - values[:, None])
    return EighResult(with_slope_of(values, np.diagonal(change).real), with_slope_of(v, v @ turn))


@provides("numpy.linalg.eigvalsh")
def eigenvalues(a: Array, UPLO: str = "L") -> Array:
    return np.linalg.eigh(a, UPLO)[0]  # type: ignore[call-overload]


def _pseudo_inverse(a: Array, cutoff: Scalar) -> tuple[Array, Array, Array]:
    """Also returns the singular values, and which of them count."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    counts = s > cutoff * s[0]
    return _adjoint(vh) * _over(np.ones_like(s), np.where(counts, s, 0)) @ _adjoint(u), s, counts


def _noise(a: Array) -> Scalar:
    return np.finfo(np.zeros(1, floating(a)).real.dtype).eps * max(np.shape(a))


@provides("numpy.linalg.pinv")
def pseudo_inverse(a: Array, rcond: float = 1e-15) -> Array:
    return _pseudo_inverse(a, rcond)[0]


@provides("numpy.linalg.matrix_rank")
def rank(A: Array, tol: float | None = None) -> Scalar:
    s = np.linalg.svdvals(A)
    return (s > (s[0] * _noise(A) if tol is None else tol)).sum()


@provides("numpy.linalg.lstsq")
def least_squares(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, Array, Scalar, Array]:
    a = matrix(a, False)
    cutoff = _noise(a) if rcond is None else np.where(rcond < 0, _noise(a) / max(a.shape), rcond)
    inverse, s, counts = _pseudo_inverse(a, cutoff)
    x = inverse @ b
    residuals = np.atleast_1d(squared(a @ x - b).sum(0))
    is_overdetermined = counts.all() and a.shape[0] > a.shape[1]
    return x, residuals[: len(residuals) * int(is_overdetermined)], np.int32(counts.sum()), s


@provides("numpy.polyfit")
def fit_polynomial(x: Array, y: Array, deg: int, rcond: float | None = None, *, w: Array = None) -> Array:
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0 or len(x) != len(y) or not len(x):
        raise ValueError("polyfit takes as many y as x, at least one, and a degree that is not negative")
    columns = np.vander(x, deg + 1)
    if w is not None:
        columns, y = columns * np.asarray(w)[:, None], (y.T * np.asarray(w)).T
    scale = np.sqrt((columns * columns).sum(0))
    found = np.linalg.lstsq(columns / scale, y, len(x) * np.finfo(x.dtype).eps if rcond is None else rcond)[0]
    return (found.T / scale).T
