"""Takes the rare branches out of vector code that only fills buffers. Each costs a test of all lanes where it stands.

The code notes instead which rounds would have taken one. If any would, its results are dropped.
"""

from collections.abc import Container
from dataclasses import replace

from fetchadd._backends.cpu.passes.divergence import Divergence
from fetchadd._ir import statements as s
from fetchadd._ir.builder import element
from fetchadd._ir.expressions import FALSE, Array, Var
from fetchadd._ir.rewrite import contains, walk, with_bodies
from fetchadd._model.dtypes import BOOL


def speculated(loop: s.For, buffers: Container[Array], misses: Array) -> s.For | None:
    """Gives the loop that also fills `misses`, unless a wrong value could reach an address or outlast the loop."""
    steps, missed = Divergence(loop), Var("missed", BOOL)
    dropped: list[s.If] = []

    def straight(body: s.Body) -> s.Body:
        kept: list[s.Statement] = []
        for each in body:
            if isinstance(each, s.If) and each.rare and steps.varies(each.condition):
                dropped.append(each)
                kept += (s.Assign(missed, missed | each.condition), *straight(each.otherwise))
            else:
                kept.append(with_bodies(each, straight))
        return tuple(kept)

    has_failed = False
    for each in walk(loop.body):
        if isinstance(each, s.Load) and (has_failed or None in map(steps.step, each.place.indices)):
            return None  # a failure may be all that keeps a later load in range
        has_failed |= isinstance(each, s.If) and each.rare and steps.varies(each.condition) and contains([each], s.Fail)

    def is_harmless(each: s.Statement) -> bool:
        if isinstance(each, s.Store):
            return each.place.array in buffers
        return isinstance(each, s.Assign | s.If | s.Load)

    body = straight(loop.body)
    if len(dropped) < 2 or not all(map(is_harmless, walk(body))):
        return None
    note = s.Store(element(misses, loop.counter - loop.start), missed.to(misses.dtype))
    return replace(loop, body=(s.Assign(missed, FALSE), *body, note))
