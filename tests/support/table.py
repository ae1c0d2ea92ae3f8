"""Every entry of a target's capability table, as kernels."""

from itertools import product

import numpy as np

import fetchadd as fa
from fetchadd._model.atomics import Op, orders_of, types_of
from tests.support.programs import kernel_of

FIRST_MARK = 250


def call(op, order, scope, used=True, array="a", index="k"):
    operands = {Op.LOAD: "", Op.COMPARE_EXCHANGE: ", v, w", Op.UPDATE: ", lambda old: v if old < w else w"}.get(
        op, ", v"
    )
    text = f"fa.atomic.{op}({array}, {index}{operands}, order='{order}', scope='{scope}')"
    return f"out[0] = {text}" if used and op is not Op.STORE else text


def entries(dtype, scopes=tuple(fa.Scope)):
    """The operation, order, scope, and whether the old value is used."""
    for op in (op for op in Op if dtype in types_of(op)):
        uses = (op is Op.LOAD,) if op in (Op.LOAD, Op.STORE) else (True, False)
        yield from product([op], orders_of(op), scopes, uses)


def compile_lines(lines, dtype, space, target, **options):
    """Each line stands behind an atomic store to `marks[FIRST_MARK + its position]`, by which it can be found."""
    body = ["k, v, w = np.uint32(marks[1]), out[1], out[2]"]
    if space == "local":
        body += ["a = fa.local_array(64, out.dtype)", "a[np.uint32(marks[2])] = w", "fa.barrier()"]
    for number, line in enumerate([*lines, "pass"]):
        body += [f"fa.atomic.store(marks, {FIRST_MARK + number}, k, scope='system')", line]
    if space == "local":
        body += ["fa.barrier()", "out[3] = a[np.uint32(marks[3])]"]
    kernel = kernel_of(
        f"{'a' if space == 'global' else '_'}, out, marks", "\n".join(body), bounds_check=False, **options
    )
    array = np.zeros(4, dtype.numpy)
    return kernel.compile(array, array, np.zeros(4, np.uint32), target=target, group_size=1)
