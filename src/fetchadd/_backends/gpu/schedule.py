"""Everything about a GPU launch that follows from its sizes and its arrays' places."""

import math
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import field, replace
from functools import cache

from fetchadd._arrays.views import Values, bounds
from fetchadd._backends.gpu.passes import wide
from fetchadd._backends.gpu.passes.items import QUICK, reciprocal
from fetchadd._backends.gpu.passes.pipeline import Variant
from fetchadd._backends.gpu.passes.tactics import THREADS, Choice, choose
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import UnsupportedError
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory
from fetchadd._ir.rewrite import contains, declared_arrays, find, size
from fetchadd._model.dtypes import accumulator
from fetchadd._model.grid import Grid, Shape
from fetchadd._model.records import record
from fetchadd._passes.ranges import Guess, Proof
from fetchadd._passes.support import footprint, plan_for
from fetchadd._plan.tracing import formula, observe, once, pinned
from fetchadd._targets.rules import Method

_BLOCKS_PER_UNIT = 6  # a guess for choosing the tactics. Once there is code, the driver knows
_STEPS = 16
_GROUP_STACK = 4 << 20  # bytes; half of what such a thread has
_UNROLLED = 320  # statements
_SHORT_ROW = 8
_TRACED = 100  # statements
_REMEMBERED = 64  # proofs of one kernel


@record()
class Schedule:
    variant: Variant
    blocks: int
    numbers: tuple[int, ...]  # the parameters of `Items`, but for the last two
    choices: Mapping[Array, Choice] = field(default_factory=dict)

    def in_one_wave(self, blocks: int) -> "Schedule":
        """Where threads take several units each, has as many blocks as the device runs at once."""
        if not self.choices or self.variant.group:
            return self
        laid = _laid_out(Grid(self.numbers[: self.variant.rank]), self.variant, blocks)
        return replace(laid, choices=self.choices)


def plain_launch(grid: Grid, group_limit: int, fine: tuple[int, ...] = ()) -> Schedule:
    if grid.group:
        counts = tuple(a // b for a, b in zip(grid.size, grid.group, strict=True))
        variant = Variant(math.prod(grid.group), len(counts), grid.group, fine=fine)
        return Schedule(variant, math.prod(counts), (*counts, 0, 0, 0, 1, 1))
    return _laid_out(grid, Variant(min(THREADS, group_limit), len(grid.size), fine=fine))


def _laid_out(grid: Grid, variant: Variant, blocks: int = 0, steps: int = _STEPS) -> Schedule:
    """With a number of `blocks`, each thread takes several units, up to `steps` of them in a round."""
    across = -(-grid.size[-1] // variant.width)
    units = math.prod(grid.size[:-1]) * across
    needed = -(-units // variant.threads)
    blocks = min(blocks or needed, needed)
    each = -(-needed // max(blocks, 1))
    rounds = -(-each // steps)
    numbers = (*grid.size, units, *reciprocal(max(across, 1)), rounds, -(-each // max(rounds, 1)))
    # Every driver takes 2**29 threads in one piece.
    return Schedule(variant._replace(quick=units <= QUICK // 4), blocks, numbers)


def reshaped(kernel: Specialization, grid: Grid, values: Values) -> tuple[Specialization, Grid]:
    """Neighbouring threads should take neighbouring elements of a row, however the kernel goes along it."""
    hardware = kernel.target._hardware
    if len(grid.size) == 1 and not (grid.group or hardware.is_cpu) and kernel.operations:
        if kernel.divided and (width := kernel.divided[1](values)) >= _SHORT_ROW:
            if grid.total >= hardware.few_updates and grid.total % width == 0:
                return kernel.divided[0], Grid((grid.total // width, width))
        elif kernel.spread and _SHORT_ROW <= (width := kernel.spread[1](values)) < (1 << 62) // max(grid.total, 1):
            if grid.total * width >= hardware.few_updates and not kernel.overlaps(values):
                return kernel.spread[0], Grid((grid.total, width))
    return kernel, grid


def _guess(kernel: Specialization, grid: Grid, values: Values) -> Guess:
    """Guesses once for all sizes within a factor of two, since a guess can cost only time."""
    if kernel.ranges.walks:
        for number in (*grid.size, *_sizes(kernel, values, kernel.sizing)):
            pinned(number.bit_length())
    return once(kernel.guess, grid, values)


def _prove(kernel: Specialization, grid: Grid, values: Values) -> Proof:
    """Each comparison in a proof becomes a guard. A long kernel would have too many, so its proof is looked up."""
    if size(kernel.program.body) <= _TRACED:
        return kernel.prove(grid, values)
    return observe(_remembered_proof, kernel, grid, _sizes(kernel, values, kernel.program.parameters), values)


def _remembered_proof(kernel: Specialization, grid: Grid, sizes: Shape, values: Values) -> Proof:
    known: dict[object, Proof] = kernel.loaded.setdefault(Proof, {})
    if (proof := known.get((grid, sizes))) is None:
        if len(known) >= _REMEMBERED:
            known.clear()
        full = kernel.prove(grid, values)
        # Rounded up, so that one plan serves many sizes.
        growth = Counter({array: 1 << change.bit_length() for array, change in full.growth.items()})
        proof = known[grid, sizes] = Proof(full.proven, full.open_loops, growth=growth)
    return proof


def _sizes(kernel: Specialization, values: Values, among: Container[object]) -> Shape:
    """Lists the extents and the integers of some parameters."""
    found: list[int] = []
    for parameter, value in zip(kernel.program.parameters, values, strict=True):
        if parameter in among and isinstance(parameter, Array):
            found += value.shape
        elif parameter in among and parameter.dtype.is_integer:
            found.append(formula(int, value))
    return tuple(found)


def _group_limit(kernel: Specialization, grid: Grid) -> int:
    """An OpenCL CPU keeps a whole group's private arrays on one thread's stack, and does not check that they fit."""
    if not kernel.target._hardware.is_cpu:
        return kernel.target._group_limit
    private = sum(footprint(each) for each in declared_arrays(kernel.program.body) if each.memory is Memory.PRIVATE)
    most = 1 << (_GROUP_STACK // max(private, 1)).bit_length() - 1
    if grid.group and math.prod(grid.group) > most:
        raise UnsupportedError(
            f"each work-item has {private:,} bytes of arrays, so a group here can have at most {most}"
        )
    return min(kernel.target._group_limit, most)


def schedule_launch(kernel: Specialization, grid: Grid, values: Values, fine: tuple[int, ...]) -> Schedule:
    prove, guess = cache(lambda: _prove(kernel, grid, values)), _guess(kernel, grid, values)
    target, hardware, operations = kernel.target, kernel.target._hardware, kernel.separate(values)[0]
    # Small launches all share one variant, whatever could be proven about each.
    large = guess.work * grid.total > 16 * hardware.few_updates
    plain = plain_launch(grid, _group_limit(kernel, grid), fine)
    variant = plain.variant._replace(proven=tuple(sorted(prove().proven)) if large else ())
    blocks, room, rows = plain.blocks, None, set()
    if not grid.group:
        room = target._local_limit - target._exchange_bytes(variant.threads)
        if hardware.is_cpu:
            blocks = min(1 << (2 * hardware.units - 1).bit_length(), 1 << grid.total.bit_length() >> 1)
        else:
            blocks = min(blocks, hardware.units * _BLOCKS_PER_UNIT)
            rows = wide.along_rows(kernel.program.body, len(grid.size)) if grid.size[-1] >= _SHORT_ROW else set()
    choices = choose(operations, kernel.shapes(values), prove, guess, grid.total, blocks, room, hardware, rows)
    variant = variant._replace(tactics=tuple((kernel.positions[array], each.tactic) for array, each in choices.items()))
    if grid.group:
        return Schedule(variant, blocks, plain.numbers, choices)
    if hardware.is_cpu and choices:
        laid = _laid_out(grid, variant._replace(threads=1), blocks, grid.total)
    else:
        if large and not (hardware.is_cpu or kernel.overlaps(values)):
            variant = _widened(kernel, grid, values, variant, rows)
        laid = _laid_out(grid, variant, blocks if choices else 0)
    return Schedule(laid.variant, laid.blocks, laid.numbers, choices)


def _four_of(add: s.Atomic, in_copy: bool) -> s.Atomic:
    """An add of four neighbours, to the array itself or to its copy, which holds halves as float32."""
    place, dtype = add.place, accumulator(add.dtype) if in_copy else add.dtype
    place = replace(place, array=replace(place.array, dtype=dtype, contiguous=True)) if in_copy else place
    return s.Atomic(add.op, place, (add.operands[0].to(dtype),) * 4, scope=add.scope)


def _widened(kernel: Specialization, grid: Grid, values: Values, variant: Variant, rows: Container[Array]) -> Variant:
    body, rank, proven = kernel.program.body, variant.rank, set(variant.proven)
    # A thread's stores would be apart from its neighbour's.
    if contains(body, s.Store, s.For, s.Loop, s.Update, s.Fence):
        return variant
    atomics, arrays = find(body, s.Atomic), {each.place.array: None for each in wide.streams(body, rank, proven)}
    sizes = [each.dtype.size for each in arrays]
    packs = any(each.place.array in rows for each in atomics)
    if packs:
        width, fine = wide.BYTES // atomics[0].dtype.size, [kernel.program.parameters[at] for at in variant.fine]
        copied = [kernel.program.parameters[at] for at, tactic in variant.tactics if tactic.only_copies]
        tuples = [_four_of(each, each.place.array in copied) for each in atomics if each.op == "add"]
        native = [plan_for(each, kernel.target, kernel.options.native_floats, fine)._method for each in tuples]
        if len(copied) < len(variant.tactics) or native != [Method.PACKED] * len(atomics):
            return variant
    else:
        width = min(max(wide.BYTES // min(sizes, default=1), 4), 4 * wide.BYTES // max(sizes, default=1))
        while width > 1 and width * size(body) > _UNROLLED:
            width //= 2
    if width < 2 or ((rank > 1 or packs) and grid.size[-1] % width):
        return variant
    aligned = [
        array
        for array in arrays
        if bounds(value := values[kernel.positions[array]])[0] % wide.BYTES == 0
        and (rank == 1 or value.shape[-1] % width == 0)
    ]
    if not (wide.packed(body, rank, width, aligned, kernel.options.bounds_check, proven) if packs else aligned):
        return variant
    return variant._replace(width=width, aligned=tuple(kernel.positions[each] for each in aligned), packs=packs)
