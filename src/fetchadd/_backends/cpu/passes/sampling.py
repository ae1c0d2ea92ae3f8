"""Sizes cannot show skew or locality, so before a long launch a few work-items are asked where they would update."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fetchadd._backends.cpu.passes.costs import Sample
from fetchadd._backends.cpu.passes.items import FIRST, LAST
from fetchadd._backends.cpu.passes.pipeline import Processor, TaskLoops
from fetchadd._backends.cpu.passes.variant import Variant
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Var, extent, product
from fetchadd._ir.rewrite import accesses, rewrite
from fetchadd._model.dtypes import INT64
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.combining import Reduction
from fetchadd._passes.slicing import rehearsal, without_failures

STRETCH = 12  # neighbouring work-items
_NONE = INT64.limits[1]


def make_sampler(program: s.Program, targets: Sequence[Reduction], rank: int) -> s.Program | None:
    """Its units are evenly spaced stretches. Each item leaves its lowest and highest slot for each of `targets`.

    The parameters are the kernel's, then `found` of the shape (targets, 2, stretches, STRETCH), then the size.
    """
    wanted = {
        each: at
        for each in accesses(program.body)
        for at, target in enumerate(targets)
        if isinstance(each, s.Atomic | s.Update) and target.covers(each.place)
    }
    if (body := rehearsal(program.body, wanted)) is None:
        return None
    found, ends = Array("found", INT64, 4), [(Var("low", INT64), Var("high", INT64)) for _ in targets]

    def note(each: s.Statement) -> s.Body | None:
        """A load, which is dropped again, carries the checks."""
        if each not in wanted:
            return None
        assert isinstance(each, s.Access)
        marks[marker := Var("", each.place.array.dtype)] = wanted[each]
        return (s.Load(marker, each.place),)

    def record(each: s.Statement) -> s.Body | None:
        if not (isinstance(each, s.Load) and each.result in marks):
            return None
        (low, high), slot = ends[marks[each.result]], targets[marks[each.result]].slot(each.place)
        return s.Assign(low, low.apply("minimum", slot)), s.Assign(high, high.apply("maximum", slot))

    marks: dict[Var, int] = {}
    body = without_failures(rewrite(lower_guards(rewrite(body, note), True), record))
    code, loops = Builder(), TaskLoops(program, s.Options(), Variant(rank), Processor())
    gap = code.let((product(loops.size) - STRETCH) // (extent(found, 2) - 1))
    with code.count(FIRST, LAST, hint="cold") as stretch, code.count(0, STRETCH, hint="cold") as k:
        for low, high in ends:
            code.assign(low, _NONE)
            code.assign(high, -1)
        code.emit(*loops.one_item(body, stretch * gap + k))
        for at, pair in enumerate(ends):
            for side, value in enumerate(pair):
                code.store(element(found, at, side, stretch, k), value)
    return replace(program, parameters=(*program.parameters, found, *loops.size), body=code.body)


def summarize(found: Any, itemsize: int) -> Sample | None:
    """From one target's part of `found`."""
    lows, highs = found[0].min(1), found[1].max(1)
    lines = np.sort(found[0][found[1] >= 0] * itemsize >> 6)
    if len(lines) < 64:
        return None
    apart = np.diff(lines, prepend=-9, append=_NONE) > 1
    spans = np.sort((highs - lows)[highs >= 0])
    usual = (
        float(spans[len(spans) // 2 if spans[len(spans) // 2] * 256 < spans[-1] else len(spans) * 3 // 4]) * 1.15 + 1
    )
    jumps = np.count_nonzero(spans > 256 * usual) / (len(spans) * (STRETCH - 1))
    return Sample(lows, highs, usual, np.count_nonzero(apart[1:] & apart[:-1]) / len(lines), jumps)
