"""Makes a `numba.prange` loop with our atomics safe. Both parts reach into Numba, which has no hooks for them.

Numba does not know that a call can write to an array, so it may move a later read of that array ahead of the loop.
And its threads drop what they raise. Each is handed a pointer that Numba leaves null, which here points to the caller's
place for the first error.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import ModuleType
from unittest.mock import patch

from llvmlite import ir
from numba.core import callconv, cgutils
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.lowering import Lower
from numba.np.ufunc.wrappers import _GufuncWrapper
from numba.parfors import parfor, parfor_lowering

_ERROR = ir.LiteralStructType([callconv.errcode_t, callconv.excinfo_ptr_t])


def keep_loops_in_place() -> None:
    """From now on, nothing moves across a loop that calls an atomic, or a helper that might."""
    can_reorder = parfor._can_reorder_stmts

    def can_reorder_safely(
        first: parfor.Parfor, second: object, function: object, callees: Mapping[str, list[object]], *rest: object
    ) -> bool:
        if not can_reorder(first, second, function, callees, *rest):
            return False
        return not any(_may_write(part) for name in _called(first) for part in callees.get(name, ()))

    parfor._can_reorder_stmts = can_reorder_safely


def _called(loop: parfor.Parfor) -> Iterator[str]:
    """The variables that hold the functions which it calls."""
    for statement in (each for block in loop.loop_body.values() for each in block.body):
        if isinstance(statement, parfor.Parfor):
            yield from _called(statement)
        elif getattr(getattr(statement, "value", None), "op", None) == "call":
            yield statement.value.func.name


def _may_write(part: object) -> bool:
    """`part` is a function, or a module on the way to one."""
    origin = part.__name__ if isinstance(part, ModuleType) else getattr(part, "__module__", None)
    return isinstance(part, Dispatcher) or str(origin).partition(".")[0] == "fetchadd"


@cache
def pass_errors_on(mark: Callable[[], None]) -> None:
    """From now on, for the loops whose code has `mark` among its hooks."""
    call_loop = parfor_lowering.call_parallel_gufunc

    def call_and_check(lowerer: Lower, body: CompileResult, *rest: object) -> None:
        if mark not in body.library._reload_init:
            call_loop(lowerer, body, *rest)
            return
        builder, convention = lowerer.builder, lowerer.context.call_conv
        error = cgutils.alloca_once(builder, _ERROR)
        builder.store(ir.Constant(_ERROR, None), error)
        pointer = builder.bitcast(error, cgutils.voidptr_t)
        with patch.object(_GufuncWrapper, "gen_loop_body", _run_chunk):  # Numba compiles on one thread at a time
            call_loop(lowerer, body, *rest)
        calls = (
            each for block in builder.function.blocks for each in block.instructions if isinstance(each, ir.CallInstr)
        )
        *_, launch = (each for each in calls if each.callee.name.startswith(".kernel."))
        launch.operands[-1] = pointer
        code, details = (builder.load(cgutils.gep_inbounds(builder, error, 0, k)) for k in (0, 1))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
            convention.return_status_propagate(builder, convention._get_return_status(builder, code, details))
        return None

    parfor_lowering.call_parallel_gufunc = call_and_check


def _run_chunk(
    wrapper: _GufuncWrapper, builder: ir.IRBuilder, python: object, function: ir.Function, args: list[ir.Value]
) -> tuple[ir.Value, ir.Value]:
    signature = wrapper.signature
    status, _ = wrapper.call_conv.call_function(builder, function, signature.return_type, signature.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        error = builder.bitcast(builder.function.args[-1], _ERROR.as_pointer())
        code = cgutils.gep_inbounds(builder, error, 0, 0)
        swap = builder.cmpxchg(code, callconv.errcode_t(0), status.code, "monotonic", "monotonic")
        with builder.if_then(builder.extract_value(swap, 1)):
            builder.store(status.excinfoptr, cgutils.gep_inbounds(builder, error, 0, 1))
    return status.code, status.is_error
