"""Every entry of a target's capability table, as kernels."""

from itertools import product

import numpy as np

import fetchadd as fa
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, orders_of, types_of
from tests.support.programs import kernel_of
from tests.support.tools import FULL

FIRST_MARK = 250


def call(op, order, scope, used=True, array="a", index="k"):
    operands = {Op.LOAD: "", Op.COMPARE_EXCHANGE: ", v, w", Op.UPDATE: ", lambda old: v if old < w else w"}.get(
        op, ", v"
    )
    text = f"fa.atomic.{op}({array}, {index}{operands}, order='{order}', scope='{scope}')"
    return f"out[0] = {text}" if used and op is not Op.STORE else text


def _all_entries(dtype, scopes=tuple(fa.Scope)):
    for op in (op for op in Op if dtype in types_of(op)):
        uses = (op is Op.LOAD,) if op in (Op.LOAD, Op.STORE) else (True, False)
        yield from product([op], orders_of(op), scopes, uses)


def entries(dtype, scopes=tuple(fa.Scope)):
    """The operation, order, scope, and whether the old value is used. All but float32 take a shifting third."""
    table = list(_all_entries(dtype, scopes))
    return table if FULL or dtype is dtypes.FLOAT32 else table[dtypes.ALL.index(dtype) % 3 :: 3]


def share_of(dtype, targets):
    """Lists of entries for each target: a shifting thirteenth. An integer type goes to every third target."""
    table, shift = list(_all_entries(dtype)), dtypes.ALL.index(dtype)
    for turn, name in enumerate(targets):
        if FULL:
            yield from ((name, table[part::7]) for part in range(7))
        elif not dtype.is_integer or (turn + shift) % 3 == 0:
            yield name, table[(turn + shift) % 13 :: 13]


def compile_lines(lines, dtype, space, target, group=1, **options):
    """Each line stands behind an atomic store to `marks[FIRST_MARK + its position]`, by which it can be found."""
    body = ["k, v, w = np.uint32(marks[i]), out[i], out[i + 1]"]
    if space == "local":
        body += ["a = fa.local_array(64, out.dtype)", "a[np.uint32(marks[2])] = w", "fa.barrier()"]
    for number, line in enumerate([*lines, "pass"]):
        body += [
            f"fa.atomic.store(marks, {FIRST_MARK + number}, k, scope='system')",
            line.replace("out[0]", f"out[k ^ {number}]"),
        ]
    if space == "local":
        body += ["fa.barrier()", "out[3] = a[np.uint32(marks[3])]"]
    parameters = f"{'a' if space == 'global' else '_'}, out, marks"
    kernel = kernel_of(parameters, "\n".join(body), bounds_check=False, race_check=False, **options)
    array = np.zeros(4, dtype.numpy)
    return kernel.compile(array, array, np.zeros(4, np.uint32), target=target, group_size=group)


def trace(lines, marks, jumps, count):
    """The code that can be reached from each mark without passing another, and whether it has a cycle.

    `marks` goes from line numbers to marks. Each of `jumps` is None, or a line number and whether it is always taken.
    """
    seen, looped = [{} for _ in range(count + 1)], [False] * (count + 1)
    for start, number in marks.items():
        paths = [(start + 1, frozenset())]
        while paths and number < count:
            at, before = paths.pop()
            looped[number] |= at in before
            if at not in marks and at < len(lines) and at not in seen[number]:
                seen[number][at] = lines[at]
                destination, always = jumps[at] or (at + 1, True)
                paths += [(each, before | {at}) for each in ([destination] if always else [destination, at + 1])]
    assert all(number in marks.values() for number in range(count))
    return [("\n".join(line for _, line in sorted(seen[k].items())), looped[k]) for k in range(count)]
