"""Runs one program's kernels in fetchadd or in Numba. A program is a function of `run(kernel, size, *arguments)`."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple

import numba

from benchmarks.timing import Contestant

tuned = partial(numba.njit, fastmath=True, error_model="numpy")


class Flags(NamedTuple):
    """How Numba compiles a program. `fastmath` mostly helps, but it can put short loops into slow vectors."""

    parallel: bool
    fastmath: bool


class Program(NamedTuple):
    name: str
    contestants: Callable[[], tuple[Contestant, dict[str, Contestant]]]  # makes the data; gives ours and the peers
    tolerance: float = 1e-9  # of the result's largest element


def launch(kernel: Any, size: Any, *arguments: Any) -> None:
    kernel.launch(size, *arguments)


def beside_numba(
    program: Callable[[Any], Any], by_hand: Mapping[Any, Callable[[Flags], Any]] = {}, **others: Contestant
) -> tuple[Contestant, dict[str, Contestant]]:
    """`by_hand` has the kernels that `prange` would get wrong or slow: it makes each with given flags."""

    def in_numba(flags: Flags) -> Contestant:
        own = {kernel: make(flags) for kernel, make in by_hand.items()}
        return partial(program, lambda kernel, *rest: (own.get(kernel) or as_loops(kernel, flags))(*rest))

    peers = {
        f"Numba {'prange' if parallel else 'loop'}{', fastmath' * fastmath}": in_numba(Flags(parallel, fastmath))
        for parallel in (False, True)
        for fastmath in (False, True)
    }
    return partial(program, launch), peers | others


class _Continue(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> ast.Continue:
        return ast.Continue()


@cache
def as_loops(kernel: Any, flags: Flags) -> Any:
    """The kernel as one writes it for Numba: its first line, which names the position, becomes the loops.

    A helper `f` gives way to `f_in_numba`, if its module has one.
    """
    function = inspect.unwrap(kernel)
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    first, *body = node.body
    names = [each.id for each in ast.walk(first.targets[0]) if isinstance(each, ast.Name)]
    body = [_Continue().visit(each) for each in body]
    for axis in reversed(range(len(names))):
        extent = f"size[{axis}]" if len(names) > 1 else "size"
        (loop,) = ast.parse(
            f"for _{axis} in {'range' if axis else 'prange'}({extent}): {names[axis]} = int64(_{axis})"
        ).body
        loop.body += body  # prange counts in uint64, which would turn `i - 1` into a float
        body = [loop]
    node.body, node.decorator_list = body, []
    node.args.args.insert(0, ast.arg("size"))
    scope = function.__globals__ | {"prange": numba.prange, "int64": numba.int64}
    for name, helper in function.__globals__.items():
        if type(helper) is FunctionType:
            helper = function.__globals__.get(f"{name}_in_numba", helper)
            scope[name] = tuned(inline="always", fastmath=flags.fastmath)(FunctionType(helper.__code__, scope))
    exec(source := ast.unparse(node), scope)
    # Counting references to the arrays that helpers get would slow the threads down many times over.
    return tuned(**flags._asdict(), _nrt="np.zeros" in source)(scope[node.name])


def on_one_thread(kernel: Any) -> Callable[[Flags], Any]:
    """For `by_hand`, where private copies would cost more than a second thread gains."""
    return lambda flags: as_loops(kernel, flags._replace(parallel=False))
