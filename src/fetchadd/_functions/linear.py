"""Products, and linear systems by Gauss's elimination with partial pivoting."""

from string import ascii_letters
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fetchadd._functions.compiler import differentiating, from_cells, is_constant, refuse, settled, stored
from fetchadd._functions.sequences import up_to
from fetchadd._functions.shapes import ALL, axes_of, flattened
from fetchadd._functions.table import at_compile_time, provides
from fetchadd._language.intrinsic import Array, Scalar


def by_rows(a: Array, b: Array) -> Array:
    """`a @ b` for a wide matrix `b`, as sums of its rows, which lie along memory."""
    a, b = settled(a), settled(b)
    product = np.zeros((*a.shape[:-1], b.shape[1]), np.result_type(a, b))
    for at in np.ndindex(a.shape[:-1]):
        for k in range(len(b)):
            factor = a[(*at, k)]
            for j in range(b.shape[1]):
                product[(*at, j)] += factor * b[k, j]
    return product


@provides("numpy.outer")
def outer(a: Array, b: Array) -> Array:
    return flattened(a)[:, None] * flattened(b)


@provides("numpy.inner")
def inner(a: Array, b: Array) -> Array:
    return np.dot(a, np.swapaxes(b, -1, -2) if np.ndim(a) and np.ndim(b) > 1 else b)


@provides("numpy.vdot")
def conjugate_dot(a: Array, b: Array) -> Scalar:
    return flattened(a).conj() @ flattened(b)


@provides("numpy.trace")
def trace(a: Array, offset: int = 0) -> Array:
    return np.diagonal(a, offset).sum(-1)


@provides("numpy.cross", "numpy.linalg.cross")
def cross(a: Array, b: Array) -> Array:
    x, y = np.array(a), np.array(b)
    if not is_constant(lengths := (x.shape[-1:], y.shape[-1:])) or lengths not in (((2,), (2,)), ((3,), (3,))):
        refuse("a cross product takes two vectors of 3 elements, or two of 2", "Check the shapes.")

    def minor(i: int, j: int) -> Array:
        return x[..., i] * y[..., j] - x[..., j] * y[..., i]

    return minor(0, 1) if x.shape[-1] == 2 else np.stack((minor(1, 2), minor(2, 0), minor(0, 1)), -1)


@provides("numpy.kron")
def kronecker(a: Array, b: Array) -> Array:
    x, y = (settled(each)[(None,) * (max(np.ndim(a), np.ndim(b)) - np.ndim(each)) + (...,)] for each in (a, b))
    axes = up_to(x.ndim)

    def cell(*at: int) -> Scalar:
        pairs = [divmod(at[k], max(y.shape[k], 1)) for k in axes]
        return x[tuple(each[0] for each in pairs)] * y[tuple(each[1] for each in pairs)]

    return from_cells(tuple(x.shape[k] * y.shape[k] for k in axes), cell)


@at_compile_time
def _contraction(left: int, right: int, axes: Scalar) -> tuple[str, tuple[tuple[int, int], ...]]:
    """Gives the subscripts for `np.tensordot`, and the pairs of axes that are summed over."""
    given = (tuple(range(-axes, 0)), up_to(int(axes))) if isinstance(axes, int | np.integer) else axes
    pairs = tuple(zip(axes_of(given[0], left), axes_of(given[1], right), strict=True))
    first, second = ascii_letters[:left], list(ascii_letters[left : left + right])
    for k, j in pairs:
        second[j] = first[k]
    return f"{first},{''.join(second)}", pairs


@provides("numpy.tensordot")
def tensor_product(a: Array, b: Array, axes: Scalar = 2) -> Array:
    subscripts, pairs = _contraction(np.ndim(a), np.ndim(b), axes)
    if any(np.shape(a)[k] != np.shape(b)[j] for k, j in pairs):
        raise ValueError("two axes that are summed over differ in length")
    return np.einsum(subscripts, a, b)


@at_compile_time
def _letters(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[str, ...], str, str]:
    """Gives the letters of each operand, those of the result, and those that are summed over."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ndims):
        raise ValueError(f"the subscripts are for {len(terms)} operands, but there are {len(ndims)}")
    spare = "".join(each for each in ascii_letters if each not in subscripts)
    hidden = [ndim - len(term) + 3 if "..." in term else 0 for term, ndim in zip(terms, ndims, strict=True)]
    dots = spare[: max(hidden)]
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, hidden, strict=True)]
    every = "".join(terms)
    single = "".join(sorted(each for each in set(every) - set(dots) if every.count(each) == 1))
    result = result.replace("...", dots) if arrow else dots + single
    if [*map(len, terms)] != [*ndims] or len(set(result)) < len(result) or not set(result) <= set(every):
        raise ValueError(f"the subscripts '{subscripts}' do not suit arrays of {ndims} axes")
    return tuple(terms), result, "".join(dict.fromkeys(each for each in every if each not in result))


@at_compile_time
def _repeat(term: str) -> tuple[int, int, str] | None:
    """Finds two axes with one letter, and the letters after their diagonal has been taken."""
    for k, letter in enumerate(term):
        if (j := term.find(letter, k + 1)) >= 0:
            return k, j, term[:k] + term[k + 1 : j] + term[j + 1 :] + letter
    return None


@at_compile_time
def _arrangement(term: str, letters: str) -> tuple[tuple[int, ...], tuple[slice | None, ...]]:
    return tuple(term.index(e) for e in letters if e in term), tuple(ALL if e in term else None for e in letters)


@at_compile_time
def _joined(first: str, second: str) -> str:
    return first + second


def _lined_up(operand: Array, term: str, letters: str) -> Array:
    """Gives an operand one axis for each of the letters."""
    if (pair := _repeat(term)) is not None:
        if operand.shape[pair[0]] != operand.shape[pair[1]]:
            raise ValueError("two axes with one letter differ in length")
        return _lined_up(np.diagonal(operand, 0, pair[0], pair[1]), pair[2], letters)
    order, key = _arrangement(term, letters)
    return np.transpose(operand, order)[(*key, ...)]


@provides("numpy.einsum")
def einsum(subscripts: str, *operands: Array, optimize: bool = False) -> Array:
    terms, kept, summed = _letters(subscripts, tuple(np.ndim(each) for each in operands))
    factors = [_lined_up(settled(operands[k]), terms[k], _joined(kept, summed)) for k in up_to(len(terms))]
    product = np.asarray(factors[0], np.result_type(*factors))
    for factor in factors[1:]:
        product = product * factor
    return product.sum(up_to(len(kept) + len(summed))[len(kept) :], product.dtype) if summed else product[()]


def floating(*arrays: Array) -> DTypeLike:
    """Finds the type in which `np.linalg` works."""
    if any(np.result_type(each).itemsize == 2 and np.result_type(each).kind not in "iu" for each in arrays):
        refuse("np.linalg does not take halves", "Convert with .astype(np.float32).")
    return np.result_type(*[np.result_type(each, 1.0) for each in arrays])


def matrix(a: Array, is_square: bool = True) -> Array:
    a = settled(a)
    if a.ndim != 2:
        refuse(f"expected a matrix, not an array of {a.ndim} axes", "Pass one matrix at a time, as in a[i].")
    if is_square and is_constant(a.shape) and a.shape[0] != a.shape[1]:
        refuse(f"expected a square matrix, not the shape {a.shape}", "Check the shape.")
    if is_square and a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("the matrix is not square")
    return a


def squared(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _weight(x: Scalar) -> Scalar:
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def swap_if(condition: bool, first: Array, second: Array) -> None:
    for j in range(len(first)):
        a, b = first[j], second[j]
        first[j], second[j] = np.where(condition, b, a), np.where(condition, a, b)


def _bring_up_pivot(k: int, a: Array, b: Array = None) -> bool:
    """Puts the largest element of column `k` on the diagonal. Returns whether that took an odd number of swaps."""
    is_odd, best = False, k
    for r in range(k + 1, len(a)):
        if is_constant(r):  # the rows are in registers, so none can be picked at run time
            swaps = bool(_weight(a[r, k]) > _weight(a[k, k]))
            is_odd ^= swaps
            for rows in (a[:, k:],) if b is None else (a[:, k:], b):
                swap_if(swaps, rows[k], rows[r])
        elif _weight(a[r, k]) > _weight(a[best, k]):
            best = r
    if not is_constant(best):
        is_odd = best != k
        for rows in (a,) if b is None else (a, b):
            swap_if(True, rows[k], rows[best])
    return is_odd


def _subtract_row(k: int, pivot: Scalar, a: Array, b: Array = None) -> None:
    for r in range(k + 1, len(a)):
        factor = a[r, k] / pivot
        for j in range(k + 1, len(a)):
            a[r, j] -= factor * a[k, j]
        for j in range(0 if b is None else b.shape[1]):
            b[r, j] -= factor * b[k, j]


@provides("numpy.linalg.solve")
def solve(a: Array, b: Array) -> Array:
    left, solution = stored(matrix(a), floating(a, b)), stored(b, floating(a, b))
    right, size = solution[:, None] if solution.ndim == 1 else solution, len(left)
    if right.ndim != 2 or (is_constant((size, len(right))) and size != len(right)):
        refuse("the right side does not suit this system", "Give it a row for each row of the matrix.")
    if size != len(right):
        raise ValueError("the right side does not suit this system")
    for k in range(size):
        _bring_up_pivot(k, left, right)
        if left[k, k] == 0:
            raise np.linalg.LinAlgError("the matrix is singular")
        _subtract_row(k, left[k, k], left, right)
    for k in range(size - 1, -1, -1):
        for j in range(right.shape[1]):
            right[k, j] /= left[k, k]
        for r in range(k):
            for j in range(right.shape[1]):
                right[r, j] -= left[r, k] * right[k, j]
    return solution


@provides("numpy.linalg.inv")
def inverse(a: Array) -> Array:
    return np.linalg.solve(a, np.eye(len(matrix(a)), dtype=floating(a)))


def _reduced(a: Array, steps: int) -> tuple[Array, bool]:
    """Eliminates some columns. Returns the rows, and whether their determinant has changed its sign."""
    rows, is_odd = stored(matrix(a), floating(a)), False
    for k in range(steps):
        if differentiating():  # so that only the last pivot of a singular matrix is zero, and its gradient is right
            for j in range(k + 1, len(rows)):
                swaps = bool(abs(rows[k:, j]).max() > abs(rows[k:, k]).max())
                is_odd ^= swaps
                swap_if(swaps, rows[:, k], rows[:, j])
        is_odd ^= _bring_up_pivot(k, rows)
        _subtract_row(k, np.where(rows[k, k] == 0, 1, rows[k, k]), rows)
    return rows, is_odd


@provides("numpy.linalg.det")
def determinant(a: Array) -> Scalar:
    size = len(matrix(a))
    rows, is_odd = _reduced(a, size - 2)
    if size < 2:
        return np.diagonal(rows).prod()
    product = rows[size - 2, size - 2] * rows[size - 1, size - 1] - rows[size - 2, size - 1] * rows[size - 1, size - 2]
    for k in range(size - 2):
        product *= rows[k, k]
    return np.where(is_odd, -product, product)


class SlogdetResult(NamedTuple):
    sign: Scalar
    logabsdet: Scalar


@provides("numpy.linalg.slogdet")
def log_determinant(a: Array) -> SlogdetResult:
    rows, is_odd = _reduced(a, len(matrix(a)) - 1)
    pivots = np.diagonal(rows)
    sign = np.where(pivots == 0, 0, pivots / abs(pivots)).prod()
    return SlogdetResult(np.where(is_odd, -sign, sign), np.log(abs(pivots)).sum())


@provides("numpy.linalg.matrix_power")
def matrix_power(a: Array, n: int) -> Array:
    if is_constant(n) and n == 1:
        return matrix(a)  # NumPy makes no copy
    square = np.linalg.inv(a) if is_constant(n) and n < 0 else np.array(matrix(a))
    if not is_constant(n) and n < 0:
        raise ValueError("a negative power must be a constant")
    result, left, is_first = np.eye(len(square), dtype=square.dtype), abs(n), True
    while left:
        if left & 1:
            result = np.where(is_first, square, result @ square)  # the identity's zeros would spoil an infinity
            is_first = False
        square, left = square @ square, left >> 1
    return result
