"""The programs of one backward pass."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Apply, Array, Memory, Position, Var, const, unravel
from fetchadd._ir.rewrite import accesses, find, rewrite, substitute, writes
from fetchadd._ir.verifier import verify
from fetchadd._model.atomics import EXTREMES, Op
from fetchadd._model.dtypes import INT32, INT64, DType, accumulator
from fetchadd._passes.dependence.analysis import Dependences
from fetchadd._passes.emulation import unshare
from fetchadd._passes.gradients.activity import Thing, active, relevant_code
from fetchadd._passes.gradients.pruning import pruned
from fetchadd._passes.gradients.reversal import Reversal, cleared_as_reached
from fetchadd._passes.positions import with_positions


class Adjoint:
    """Each program takes the kernel's parameters and then some of these, in any order:

    - `gradients`: those that were given, and one for each other array that the kernel both writes and reads;
    - for each array in `extremes`, its final values and the share of each tie, and its number of `ties`;
    - if `counting` is needed, `longest`, then the `journal` and the `piece` of the launch that it has room for.
    """

    def __init__(self, program: s.Program, given: Mapping[Thing, Array], rank: int, apart: bool) -> None:
        """`apart` says that no two gradients overlap."""
        self.program, body = replace(program, in_order=False, is_adjoint=True), relevant_code(program, given)
        self.used = {each.place.array for each in accesses(body)}
        things = active(body, given)
        self.gradients = dict(given)
        for array in dict.fromkeys(each.place.array for each in accesses(body)):
            if array in things and array not in given:
                self.gradients[array] = _like(array, f"d_{array.name}", accumulator(array.dtype))
        extreme = [each for each in find(body, s.Atomic) if each.op in EXTREMES and each.place.array in given]
        self.extremes = {
            array: (_like(array, "final", array.dtype), _like(array, "share", accumulator(array.dtype)))
            for array in (each.place.array for each in extreme)
        }
        self.ties = {array: _like(array, "ties", INT32) for array in self.extremes}
        self.finding = self._forward(body, extreme, self._find_extreme)
        self.tying = self._forward(body, extreme, self._count_tie)

        arrays = {each: gradient for each, gradient in self.gradients.items() if isinstance(each, Array)}
        reversal = Reversal(body, things, arrays, self.extremes)
        journal, code = reversal.journal, Builder()
        code.emit(*reversal.write(body))
        for scalar in (each for each in given if isinstance(each, Var) and each in things):
            code.atomic(Op.ADD, element(given[scalar]), code.let(reversal.adjoints[scalar].to(given[scalar].dtype)))
        results = {*given.values()}

        def matters(each: s.Statement) -> bool:
            return isinstance(each, s.Require) or (
                isinstance(each, s.Access) and writes(each) and each.place.array in results
            )

        both = pruned(code.body, matters, journal.twins)
        self.journal, self.longest, self.counting = journal.array, Array("longest", INT64, 0), None
        self.piece = tuple(Var("piece", INT64) for _ in range(1 + rank))  # its first work-item, and the launch's size
        if logged := journal.arrays(both):
            both = pruned(code.body, lambda each: matters(each) or journal.is_undo(each), journal.twins)
            logged = journal.arrays(both)
            stores = pruned(
                journal.logged(body),
                lambda e: isinstance(e, s.Store) and journal.twins[e.place.array] in logged,
                journal.twins,
            )
            most = s.Atomic(Op.MAX, element(self.longest), (journal.top,))
            self.counting = self._program((*journal.spelt_out(stores, None), most))
        both = journal.spelt_out(both, Position("piece") if logged else None)
        both = cleared_as_reached(both, arrays.values())
        both = _without_needless_atomics(replace(program, body=both), rank).body if apart else both
        self.main = self._program(self._in_pieces(both), *self.piece) if logged else self._program(both)

    def _find_extreme(self, code: Builder, each: s.Atomic) -> None:
        code.emit(replace(each, place=replace(each.place, array=self.extremes[each.place.array][0])))

    def _count_tie(self, code: Builder, each: s.Atomic) -> None:
        array, wide = each.place.array, accumulator(each.dtype)
        with code.when(
            code.load(replace(each.place, array=self.extremes[array][0])).to(wide).eq(each.operands[0].to(wide))
        ):
            code.atomic(Op.ADD, replace(each.place, array=self.ties[array]), const(1, INT32))

    def _forward(
        self, body: s.Body, atomics: list[s.Atomic], instead: Callable[[Builder, s.Atomic], None]
    ) -> s.Program:
        def change(each: s.Statement) -> s.Body | None:
            if not isinstance(each, s.Atomic):
                return None
            if each in atomics:
                instead(code := Builder(each.at), each)
                return code.body
            return ()

        return self._program(rewrite(pruned(body, atomics.__contains__), change))

    def _in_pieces(self, body: s.Body) -> s.Body:
        code, (start, *size), item = Builder(), self.piece, Position("global_id")
        ids = tuple(code.let(each) for each in unravel(code.let(start + item), tuple(size)))
        return (*code.body, *with_positions(body, {"piece": (item,), "global_id": ids, "global_size": tuple(size)}))

    def _program(self, body: s.Body, *more: Var) -> s.Program:
        body = substitute(body, lambda node: node.args[0] if isinstance(node, Apply) and node.op == "sloped" else None)
        own = [each.place.array for each in accesses(body) if each.place.array.memory is Memory.GLOBAL]
        program = replace(
            self.program, parameters=tuple(dict.fromkeys((*self.program.parameters, *own, *more))), body=body
        )
        verify(program)
        return program


def _like(array: Array, name: str, dtype: DType) -> Array:
    return replace(array, name=name, dtype=dtype, contiguous=True)


def _without_needless_atomics(program: s.Program, rank: int) -> s.Program:
    """An array needs none if no two work-items can touch the same element."""
    found = Dependences(program, rank)
    updated = {each.place.array for each in find(program.body, s.Atomic)}
    own = {array for array, uses in found.by_array.items() if array in updated and found.apart(uses, uses) is not None}
    return replace(program, body=unshare(program.body, lambda each: each.place.array in own))
