"""What the code in this folder may ask of the compiler. `_frontend/intrinsics.py` gives these their meaning."""

from collections.abc import Callable
from typing import NoReturn

from numpy.typing import DTypeLike

from fetchadd._language.intrinsic import Array, Scalar, outside_kernel

Shape = int | tuple[int, ...]
Axis = int | None
Axes = int | tuple[int, ...] | None


def refuse(problem: str, advice: str) -> NoReturn:
    """Raises a `CompileError`, so only constants may decide whether it is reached."""
    raise outside_kernel("refuse")


def each(function: Callable[..., Scalar], *values: Array) -> Array:
    """Applies a function of numbers, which has no effect, to arrays that broadcast."""
    raise outside_kernel("each")


def from_cells(shape: Shape, function: Callable[..., Scalar]) -> Array:
    """Makes an array of a function of its indices, which has no effect."""
    raise outside_kernel("from_cells")


def uninitialized(shape: Shape, dtype: DTypeLike) -> Array:
    """Makes an array, each element of which must be written before it is read."""
    raise outside_kernel("uninitialized")


def stored(a: Array, dtype: DTypeLike | None = None) -> Array:
    """Makes a copy that is about to be written."""
    raise outside_kernel("stored")


def settled(a: Array) -> Array:
    """As `np.asarray`, with constants for the lengths of short axes."""
    raise outside_kernel("settled")


def is_constant(value: object) -> bool:
    """Tells whether a number, or a tuple of them, is known when compiling."""
    raise outside_kernel("is_constant")


def is_generator(value: object) -> bool:
    """Tells whether something can be gone through, but not indexed."""
    raise outside_kernel("is_generator")


def differentiating() -> bool:
    """Tells whether the kernel is being compiled for its gradient."""
    raise outside_kernel("differentiating")


def with_slope_of(value: Array, model: Array) -> Array:
    """Gives `value`, but has it differentiated as `model` is."""
    raise outside_kernel("with_slope_of")


def sample(items: list[Scalar]) -> Scalar:
    """Makes zeros of the form and the types of a changeable list's items."""
    raise outside_kernel("sample")


def draw(size: Shape | None, function: Callable[..., Scalar], *parameters: Array) -> Array:
    """Calls a function once for each element of `size` or of the parameters, in order."""
    raise outside_kernel("draw")


def has_own_code(value: object) -> bool:
    """Tells whether going through something runs a generator's code."""
    raise outside_kernel("has_own_code")


def indexable(iterable: Array) -> Array:
    """Gives the same items with a length and indices. A generator is run ahead, and refused where that could show."""
    raise outside_kernel("indexable")
