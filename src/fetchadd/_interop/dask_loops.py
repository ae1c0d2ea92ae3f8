"""An ordinary loop over Dask arrays. Each block is a chunk of its rounds, and what those leave is merged in a tree."""

import os
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import delayed

from fetchadd._arrays.views import Foreign, HostArray, Values
from fetchadd._backends import devices
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import CompileError
from fetchadd._frontend.constants import Constants
from fetchadd._frontend.interface import Translation
from fetchadd._interop.chunks import tree
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr, Layout, const
from fetchadd._ir.rewrite import accesses, rewrite, substitute
from fetchadd._kernel.launcher import Purpose, with_hidden
from fetchadd._loops.loop import Loop, Refusal
from fetchadd._loops.results import Found
from fetchadd._loops.ways import Ways
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import as_dtype
from fetchadd._model.grid import Grid
from fetchadd._passes.combining import combinable
from fetchadd._passes.dependence.launch import on_host
from fetchadd._passes.dependence.trace import Trace
from fetchadd._passes.emulation import FUNCTIONS
from fetchadd._passes.loops.chunks import Chunks
from fetchadd._passes.loops.verdict import Verdict

_ADVICE = "A loop may read Dask arrays only at its own position, and may only reduce. Compute them first for any other."
_ONE = Grid((1,))


class _Unfit(Exception):
    """Says why a loop cannot run block by block."""


class _Partial(NamedTuple):
    """What some neighbouring blocks leave."""

    table: HostArray  # with a row for each block
    targets: list[HostArray]  # the arrays that are reduced into, each started afresh
    error: Exception | None = None


@dataclass(frozen=True, eq=False)
class _Task:
    """Runs a block. It travels to the workers, which compile it once."""

    program: s.Program
    options: s.Options
    values: Values  # with None for each block and each target
    lazy: list[int]  # their positions
    targets: dict[int, tuple[Op, tuple[int, ...], np.dtype[np.generic]]]
    width: int
    token: bytes = field(default_factory=lambda: os.urandom(16))

    def run(self, first: int, *blocks: HostArray) -> _Partial:
        values, table, count = list(self.values), np.empty((1, self.width), np.uint64), len(blocks[0])
        for at, block in zip(self.lazy, blocks, strict=True):
            if np.ma.isMaskedArray(block):
                raise TypeError("a block is a masked array, whose mask would be ignored; use dask.array.ma.filled")
            values[at] = np.require(block, self.program.parameters[at].dtype.numpy, ("C", "A"))
        for at, (op, shape, dtype) in self.targets.items():
            values[at] = np.full(shape, _identity(op, dtype), dtype)
        try:
            given = *values, table, first, count, first + count, 1
            devices.cpu()._run(_kernel(self.token, _Program(self.program, self.options)), _ONE, given)
        except Exception as error:  # so that the first round's can be told from the others
            return _Partial(table, [], error)
        return _Partial(table, [values[at] for at in self.targets])

    def merge(self, *parts: _Partial) -> _Partial:
        for each in parts:
            if each.error:
                return each
        targets = [each.copy() for each in parts[0].targets]
        for part in parts[1:]:
            self.add(targets, part.targets)
        return _Partial(np.concatenate([each.table for each in parts]), targets)

    def add(self, totals: list[HostArray], terms: list[HostArray]) -> None:
        for total, term, (op, _, _) in zip(totals, terms, self.targets.values(), strict=True):
            getattr(np, FUNCTIONS[op])(total, term, out=total)


@dataclass(frozen=True)
class _Program:
    """It is no part of a cache's key."""

    program: s.Program = field(compare=False)
    options: s.Options


@lru_cache(maxsize=16)
def _kernel(token: bytes, given: _Program) -> Specialization:
    return Specialization(Translation(given.program, Constants()), given.options, devices.cpu().target)


def _identity(op: Op, dtype: np.dtype[np.generic]) -> object:
    if op in (Op.NANMIN, Op.NANMAX):
        return np.nan
    low, high = as_dtype(dtype).limits if dtype.kind in "biu" else (-np.inf, np.inf)
    return {Op.MUL: 1, Op.MIN: high, Op.MAX: low, Op.AND: -1 if low else high}.get(op, 0)


def run(loop: Loop, args: Values) -> tuple[object, ...] | Refusal:
    """Returns as a loop's plan does."""
    outline = loop.outline
    lazy = [name for name, each in zip(outline.inputs, args, strict=True) if isinstance(each, da.Array) and each.ndim]
    args = tuple(each.compute()[()] if isinstance(each, da.Array) and not each.ndim else each for each in args)
    if not lazy:
        return loop.enter(args)
    try:
        found = _Blocks(loop, args).run()
    except _Unfit as unfit:
        if outline.read_by_element.isdisjoint(lazy):
            return Refusal("it leaves the Dask arrays to Dask, or to the loops in it", is_slow=False)
        problem = f"this loop cannot go over Dask arrays, since {unfit}"
        raise CompileError(loop.text.locate(outline.node).describe(problem, _ADVICE)) from None
    if loop.notes is not None:
        loop.notes["in parallel, block by block on Dask's scheduler"] = None
    return found


class _Blocks:
    def __init__(self, loop: Loop, args: Values) -> None:
        self.loop, self.args = loop, args
        self.lazy = {name: e for name, e in zip(loop.outline.inputs, args, strict=True) if isinstance(e, da.Array)}
        if any(np.isnan(each.shape).any() for each in self.lazy.values()):
            raise _Unfit("their shape is not known; call compute_chunk_sizes()")
        models = tuple(np.broadcast_to(np.zeros((), e.dtype), e.shape) if isinstance(e, da.Array) else e for e in args)
        body, inputs = loop.body._unpack(models) or (loop.body, None)
        self.arguments = body._bind(tuple(inputs.leaves.values()) if inputs else models)
        ways = loop.outline.obstacle or body.ways(self.arguments, devices.cpu(), Purpose.LAUNCH)
        if isinstance(ways, str) or not ways.state:
            raise _Unfit(ways if isinstance(ways, str) else ways.reason)
        if not self.lazy.keys().isdisjoint(ways.written):
            raise _Unfit("it writes one")
        if problem := ways.changes_constant(self.arguments.by_name):
            raise _Unfit(problem)
        self.ways: Ways = ways
        self.state = ways.state
        self.arguments.prepare_to_write(ways.written)

    def run(self) -> tuple[object, ...]:
        ways, outcome = self.ways, self.ways.outcome
        results = [np.empty(outcome.lengths[dtype], dtype.numpy) for dtype in outcome.arrays]
        values, count = with_hidden(ways.whole, (*self.arguments.values, *results)), ways.counts[0](self.arguments.all)
        if count > 0:
            verdict = ways.rounds(1).for_rounds(Grid((max(count, 2),)), self.arguments.all).decision
            assert isinstance(verdict, Verdict)
            self._reduce(verdict, values, count)
        else:
            devices.cpu()._run(ways.whole, _ONE, values)
        return outcome.read(Found(results, results, self.args))

    def _reduce(self, verdict: Verdict, values: Values, count: int) -> None:
        whole, ops = self.ways.whole, combinable(verdict.program)[0]
        written = [each for each in whole.written if each.name in self.ways.written]
        if verdict.reason or verdict.counting or any(each.may_fail for each in self.state.selections):
            raise _Unfit(verdict.reason or "a round needs what earlier ones have left")
        for array in (each for each in written if each not in ops):
            raise _Unfit(f"its writes of '{array.name}' are no reduction")
        if self.loop.settings.exact and any(each.dtype.is_float for each in (*written, *self.state.totals)):
            raise _Unfit("exact sums are not kept from block to block; fa.scatter_add keeps them")
        arrays = [each for each in whole.positions if each.name in self.lazy]
        start = self._start(verdict.program, arrays)
        chunks = Chunks(self.state, verdict, False)
        lazy, places = [whole.positions[each] for each in arrays], [whole.positions[each] for each in written]
        targets = {at: (ops[e], values[at].shape, values[at].dtype) for e, at in zip(written, places, strict=True)}
        kept = tuple(None if at in (*lazy, *places) else each for at, each in enumerate(values))
        task = _Task(_on_blocks(chunks, arrays, self.lazy), whole.options, kept, lazy, targets, chunks.width)
        shared = delayed(task, name=f"loop-{task.token.hex()}", traverse=False)
        parts = [delayed(_Task.run)(shared, *each) for each in self._blocks(arrays, start, count)]
        found: _Partial = tree(parts, replace(task, values=()).merge).compute()
        if found.error:
            raise found.error
        task.add([values[at] for at in places], found.targets)
        merging = whole.with_program(chunks.merging())
        devices.cpu()._run(merging, _ONE, (*values, found.table, 0, 1, count, 1))

    def _start(self, program: s.Program, arrays: list[Array]) -> int:
        """Finds the row of the Dask arrays that the first round reads. Each later one must read the next."""
        starts = set()
        for touch in (each for each in Trace(program, 1, {}).touches.values() if each.array in arrays):
            index = touch.indices[0]
            if index.op == "global_id":
                starts.add(0)
            elif index.op == "add" and index.args[0].on_host and index.args[1].op == "global_id":
                starts.add(on_host(index.args[0], self.ways.versions.places)(self.arguments.all))
            else:
                starts.add(-1)
            if len(starts) > 1 or min(starts) < 0:
                assert touch.access.at
                raise _Unfit(f"line {touch.access.at.line} reads '{touch.array.name}' at another position")
        if any(each.place.array in arrays for each in accesses((*self.state.nest.before, *self.state.nest.after))):
            raise _Unfit("it reads one outside its rounds")
        return min(starts, default=0)

    def _blocks(self, arrays: list[Array], start: int, count: int) -> list[tuple[Foreign, ...]]:
        """Gives the first round and the arrays of each block."""
        cut = []
        for name in (each.name for each in arrays):
            if start + count > len(array := self.lazy[name]):
                raise IndexError(
                    f"index {max(start, len(array))} is out of range for '{name}', whose shape is {array.shape}"
                )
            cut.append(array[start : start + count].rechunk(dict.fromkeys(range(1, array.ndim), -1)))
        lengths = min((each.chunks[0] for each in cut), key=max)
        blocks = [each.rechunk({0: lengths}).to_delayed().ravel() for each in cut]
        firsts = np.cumsum((0, *lengths)).tolist()
        return [(firsts[k], *(each[k] for each in blocks)) for k, length in enumerate(lengths) if length]


def _on_blocks(chunks: Chunks, arrays: list[Array], lazy: dict[str, da.Array]) -> s.Program:
    """Makes the program of a chunk that reads blocks in place of the whole arrays."""
    program = chunks.main()
    blocks = {each: replace(each, contiguous=True, fixed=each.fixed and (None, *each.fixed[1:])) for each in arrays}

    def read(each: s.Statement) -> s.Body | None:
        if not (isinstance(each, s.Load) and (place := each.place).array in blocks):
            return None
        indices = chunks.round - chunks.first, *place.indices[1:]
        return (replace(each, place=s.Place(blocks[place.array], indices, (None, *place.guards[1:]))),)

    def measure(node: Expr) -> Expr | None:
        if not (isinstance(node, Layout) and node.array in blocks):
            return None
        return replace(node, array=blocks[node.array]) if node.axis else const(len(lazy[node.array.name]))

    parameters = tuple(blocks.get(each, each) if isinstance(each, Array) else each for each in program.parameters)
    return replace(program, parameters=parameters, body=substitute(rewrite(program.body, read), measure))
