"""What to write in place of a function that kernels do not have."""

from collections.abc import Iterable
from difflib import get_close_matches

from fetchadd._functions import table

_SUBPACKAGES = ("numpy.linalg", "numpy.lib.stride_tricks")
_RANDOM = "Make a generator with `rng = fa.rng(seed)`, and call its methods, such as rng.random() or rng.normal()."
_BY_NAME = {
    "eig": "For a symmetric or Hermitian matrix, use np.linalg.eigh. Otherwise np.linalg.svd may serve.",
    "eigvals": "For a symmetric or Hermitian matrix, use np.linalg.eigvalsh.",
    "expm": "For a symmetric matrix, apply np.exp to the values from np.linalg.eigh.",
    "polar": "With `u, s, vt = np.linalg.svd(a)`, the rotation is u @ vt.",
    "insert": "Join the pieces with np.concatenate.",
    "set": "Use a list, or np.unique.",
    "str": "Use an f-string.",
    "open": "Read the file before the launch, and pass an array.",
}


def name_of(function: object) -> str:
    """Spells a function as users import it."""
    module = getattr(function, "__module__", None) or "numpy"
    name = getattr(function, "__name__", type(function).__name__)
    package = next((each for each in _SUBPACKAGES if module.startswith(each)), module.partition(".")[0].lstrip("_"))
    return table.spelt(f"{package}.{name}")


def supported(handled: Iterable[object]) -> list[str]:
    """Lists all the functions that a kernel can call, but for fetchadd's own."""
    names = {*map(name_of, handled), *map(table.spelt, table.names())}
    return sorted(each for each in names if not each.startswith("fetchadd"))


def instead_of(function: object, handled: Iterable[object]) -> str:
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    owner = type(getattr(function, "__self__", None)).__module__
    if any("random" in each.split(".") for each in (module, owner)) or owner == "_random":
        return _RANDOM
    if name in _BY_NAME:
        return _BY_NAME[name]
    by_last = {each.rpartition(".")[2]: each for each in reversed(supported(handled))}
    if close := [by_last[each] for each in get_close_matches(name, by_last, 3, 0.6)]:
        return f"The nearest that a kernel has: {', '.join(close)}. It can also call your own plain functions."
    return "Call it before the launch and pass the result, or write it as a plain function, which a kernel can call."
