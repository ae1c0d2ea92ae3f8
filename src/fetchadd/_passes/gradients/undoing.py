"""What a loop overwrites in arrays that it also reads, kept so that memory can be put back as it was."""

from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Var, extents, ravel, select, unravel
from fetchadd._ir.rewrite import find, rewrite
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._passes.emulation import from_bits, to_bits

_UNDO = Array("undo", INT64, 0)


class Journal:
    """Until it is `spelt_out`, an entry is a store to a twin of the array, so that pruning can drop it whole."""

    def __init__(self, body: s.Body) -> None:
        self._twins = {each.place.array: replace(each.place.array) for each in find(body, s.Store)}
        self.twins = {twin: array for array, twin in self._twins.items()}
        self.top = Var("entries", INT64)
        self.array = Array("journal", INT64, 3)  # work-item, entry, and its place or its old bits

    def logged(self, body: s.Body) -> s.Body:
        """With no atomics, whose results nothing reads."""

        def change(each: s.Statement) -> s.Body | None:
            if isinstance(each, s.Store):
                return (replace(each, place=replace(each.place, array=self._twins[each.place.array])),)
            return () if isinstance(each, s.Atomic) else None

        return rewrite(body, change)

    def undo(self, code: Builder, mark: Expr) -> None:
        """Back to when `top` was `mark`."""
        code.store(element(_UNDO), mark)

    def is_undo(self, each: s.Statement) -> bool:
        return isinstance(each, s.Store) and each.place.array is _UNDO

    def arrays(self, body: s.Body) -> list[Array]:
        stored = (each.place.array for each in find(body, s.Store))
        return list(dict.fromkeys(self.twins[each] for each in stored if each in self.twins))

    def spelt_out(self, body: s.Body, item: Expr | None) -> s.Body:
        """With no `item`, entries are only counted."""
        arrays, top = self.arrays(body), self.top

        def change(each: s.Statement) -> s.Body | None:
            if not isinstance(each, s.Store):
                return None
            code = Builder(each.at)
            if array := self.twins.get(each.place.array):
                place, shape = replace(each.place, array=array), extents(array)
                if item:
                    bits = to_bits(code.load(place)).to(UINT64).to(INT64)
                    indices = tuple(
                        select(at < 0, at + size, at) for at, size in zip(place.indices, shape, strict=True)
                    )
                    code.store(
                        element(self.array, item, top, 0), ravel(indices, shape) * len(arrays) + arrays.index(array)
                    )
                    code.store(element(self.array, item, top, 1), bits)
                code.assign(top, top + 1)
                code.store(place, each.value)
            elif not self.is_undo(each):
                return None
            elif item:
                with code.count(each.value, code.variable(top)):
                    code.assign(top, top - 1)
                    where, bits = (code.load(element(self.array, item, top, k)) for k in (0, 1))
                    for number, array in enumerate(arrays):
                        with code.when((where % len(arrays)).eq(number)):
                            place = element(array, *unravel(code.let(where // len(arrays)), extents(array)))
                            code.store(place, from_bits(bits.to(array.dtype.unsigned), array.dtype))
            return code.body

        return (s.Assign(top, top.like(0)), *rewrite(body, change))
