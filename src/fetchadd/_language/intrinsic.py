"""What the language's functions have in common."""

from typing import Any

from fetchadd._errors import Error

# Kernels take arrays of many libraries, and scalars of thirteen types.
Array = Any
Scalar = Any
Index = Any


def outside_kernel(name: str) -> Error:
    return Error(f"fetchadd.{name} works only inside a kernel: decorate the caller with @fetchadd.kernel and launch it")
