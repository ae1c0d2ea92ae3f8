"""What the language's functions have in common."""

from typing import Any

from fetchadd._errors import Error

# Kernels take arrays of many libraries, and scalars of thirteen types.
Array = Any
Scalar = Any
Index = Any


def fma(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    """x * y + z, rounded once. The compiler's own maths functions need it before Python 3.13 has one."""
    raise outside_kernel("fma")


def outside_kernel(name: str) -> Error:
    return Error(f"fetchadd.{name} works only inside a kernel: decorate the caller with @fetchadd.kernel and launch it")
