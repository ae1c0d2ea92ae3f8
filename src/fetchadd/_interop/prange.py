"""Lets an exception leave a `numba.prange` loop that has our atomics, and reach its caller.

Numba's threads drop what they raise. Each is handed a pointer that Numba leaves null, which here points to the caller's
place for the first error. This reaches into Numba's lowering, which has no hook for it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any
from unittest.mock import patch

from llvmlite import ir
from numba.core import callconv, cgutils
from numba.np.ufunc.wrappers import _GufuncWrapper
from numba.parfors import parfor_lowering

NumbaObject = Any  # Numba has no annotations
_ERROR = ir.LiteralStructType([callconv.errcode_t, callconv.excinfo_ptr_t])


@cache
def pass_errors_on(mark: Callable[[], None]) -> None:
    """From now on, for the loops whose code has `mark` among its hooks."""
    call_loop = parfor_lowering.call_parallel_gufunc

    def call_and_check(lowerer: NumbaObject, body: NumbaObject, *rest: NumbaObject) -> None:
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
    wrapper: NumbaObject, builder: NumbaObject, python: NumbaObject, function: NumbaObject, args: NumbaObject
) -> tuple[NumbaObject, NumbaObject]:
    signature = wrapper.signature
    status, _ = wrapper.call_conv.call_function(builder, function, signature.return_type, signature.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        error = builder.bitcast(builder.function.args[-1], _ERROR.as_pointer())
        code = cgutils.gep_inbounds(builder, error, 0, 0)
        swap = builder.cmpxchg(code, callconv.errcode_t(0), status.code, "monotonic", "monotonic")
        with builder.if_then(builder.extract_value(swap, 1)):
            builder.store(status.excinfoptr, cgutils.gep_inbounds(builder, error, 0, 1))
    return status.code, status.is_error
