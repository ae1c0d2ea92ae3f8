"""`launch(exact=True)`: surveys the terms, sums them in integers, and rounds each sum once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.claims import hold
from fetchadd._arrays.torch_determinism import cannot_repeat
from fetchadd._arrays.views import AnyArray, Foreign, KernelArray, Values, flattened, is_contiguous, sliced
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import Error, UnsupportedError
from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import accesses
from fetchadd._ir.statements import Options, Program
from fetchadd._kernel.launcher import Exactness, Launcher, UnroundedSums
from fetchadd._kernel.positions import unravel
from fetchadd._kernel.site import TO_ODD, Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT32, INT64
from fetchadd._model.grid import Grid, Shape
from fetchadd._passes.exact import rewriting, terms
from fetchadd._plan.cache import Plans
from fetchadd._plan.tracing import do, formula, pinned

ROWS_LIMIT = 680 << 20  # bytes of limbs at a time, which with a contention strategy's own stay under 1 GB
_unchecked = partial(Launcher, options=Options(bounds_check=False))


@Launcher
def _survey(seen: KernelArray, target: KernelArray) -> None:
    terms.survey(target[unravel(global_id(), target.shape)], seen, None)


@_unchecked
def _begin(
    limbs: KernelArray,
    flags: KernelArray | None,
    target: KernelArray,
    start: int,
    first: int,
    width: int,
    reciprocal: int,
) -> None:
    terms.begin(target[unravel(start + global_id(), target.shape)], global_id(), limbs, flags, first, width, reciprocal)


@_unchecked
def round_rows(
    limbs: KernelArray, flags: KernelArray | None, target: KernelArray, start: int, first: int, width: int, to_odd: bool
) -> None:
    target[unravel(start + global_id(), target.shape)] = terms.rounded(
        limbs, flags, global_id(), first, width, target.dtype, to_odd
    )


class Window(NamedTuple):
    """The exponents that a row of limbs covers, counted from the smallest."""

    first: int
    width: int
    limbs: int
    flagged: bool

    @classmethod
    def fitting(cls, dtype: np.dtype[np.generic], low: int, high: int, count: int, flagged: bool) -> "Window":
        digits = terms.format_of(dtype).digits + 1
        bits, high = min(digits, terms.PIECE), high + terms.PIECE * (digits > terms.PIECE)
        if not (width := formula(_widest, bits, count)):
            raise UnsupportedError(f"an exact sum of {dtype} can have {1 << 62 - bits:,} terms, but this has {count:,}")
        return cls(low, width, (high - low) // width + 1, flagged)

    @property
    def numbers(self) -> tuple[np.int32, np.int32, np.uint32]:
        """The first exponent, the width and its reciprocal, as kernels take them."""
        reciprocal = -(-(1 << 20) // self.width)
        return formula(np.int32, self.first), formula(np.int32, self.width), formula(np.uint32, reciprocal)


def _widest(bits: int, count: int) -> int:
    """Finds the most exponents that a limb can cover, or 0 if there are too many terms.

    It must hold all its terms and the carry from below, which is the larger the narrower they are.
    """
    for width in range(30, 0, -1):
        if count + 1 << bits + width - 1 < (7 << 60 if width > 3 else 1 << 62):
            return width
    return 0


def _whole_window(dtype: np.dtype[np.generic], count: int) -> Window:
    return Window.fitting(dtype, 0, terms.format_of(dtype).top - 2, count, True)


def launch_exactly(device: Device, original: Specialization, grid: Grid, values: Values, how: Exactness) -> bool:
    """Returns False, having done nothing, if the kernel has no float sums.

    `how` is true, or `TO_ODD`, or a `Ledger` that takes the sums unrounded. If it is false, only the arrays' library
    asks for the same result on every run, and decides what happens to a kernel that cannot give it.
    """
    try:
        if "exact" not in original.loaded:
            original.loaded["exact"] = _Exact(original)
        exact: _Exact = original.loaded["exact"]
        if exact.summed:
            exact.check_apart(values)
    except (Error, ValueError) as error:
        if how:
            raise
        cannot_repeat(str(error))
        return False
    if exact.summed and grid.total:
        with hold(values, [original.positions[array] for array in original.written]):
            # A plan of its own, whose limbs are freed when it ends.
            do(exact.plans.run, (device, grid.size, grid.group, how, *values))
    return bool(exact.summed)


class _Exact:
    def __init__(self, original: Specialization) -> None:
        self.original, self.program = original, original.program
        self.summed = rewriting.summed_arrays(self.program)
        self.rereads = [original.positions[array] for array in rewriting.rereads(self.program)]
        self.repeats = rewriting.repeats_itself(self.program)
        self.variants: dict[object, Specialization] = {}
        self.plans = Plans(self._launch)

    def _launch(self, device: Device, size: Shape, group: Shape | None, how: Exactness, *values: Foreign) -> None:
        device, grid = pinned(device), Grid(tuple(size), pinned(group))
        site = Site.beside(device, values)
        targets = [values[self.original.positions[array]] for array in self.summed]
        targets = [flattened(each) if is_contiguous(each) else each for each in targets]

        def run(key: object, change: Callable[[Program, int], Program], trial: bool, extra: list[Any]) -> None:
            if (key, trial) not in self.variants:
                program = rewriting.as_trial(self.program, self.summed) if trial else self.program
                for at in range(len(targets)):
                    program = change(program, at)
                self.variants[key, trial] = self.original.with_program(program)
            variant = self.variants[key, trial]
            given = [site.copy(each) if trial and at in self.rereads else each for at, each in enumerate(values)]
            device._run(variant, grid, (*given, *(each for each in extra if each is not None)))

        arrays = list(self.summed)
        if site.capturing:  # the host cannot see a survey, so there is room for every exponent
            proof = self.original.prove(grid, values)
            if any(each.place.array in self.summed for each in accesses(proof.open_loops)):
                problem = "in a graph, the lengths of the loops around them must be known"
                raise self._refusal(UnsupportedError, arrays[0], problem)
            windows = [_whole_window(each.dtype, 4 * math.trunc(proof.work) * grid.total) for each in targets]
        else:
            surveys = [(site.full((3,), INT32, terms.NOTHING), site.zeros((1,), INT64)) for _ in targets]
            seen = [each for pair in surveys for each in pair]
            run("survey", lambda program, at: rewriting.as_survey(program, arrays[at]), True, seen)
            windows = [self._window(site, target, *survey) for target, survey in zip(targets, surveys, strict=True)]
        steps = [max(ROWS_LIMIT // len(targets) // (8 * each.limbs + 4 * each.flagged), 1) for each in windows]
        pieces = pinned(max(1, *(-(-target.size // step) for target, step in zip(targets, steps, strict=True))))
        if pieces > 1 and not self.repeats:
            problem = "it is too large for one pass, and atomics' old values could make passes differ"
            raise self._refusal(UnsupportedError, arrays[0], problem)

        def deposit(program: Program, at: int) -> Program:
            return rewriting.as_deposit(program, arrays[at], windows[at].flagged, pieces > 1)

        tables = [
            (site.empty((count, window.limbs), INT64), site.empty((count,), INT32) if window.flagged else None)
            for window, count in zip(windows, map(min, steps, [each.size for each in targets]), strict=True)
        ]
        for piece in range(pieces):  # only the last pass has the kernel's other effects
            begun = []
            extra: list[Any] = []
            for target, window, step, (limbs, flags) in zip(targets, windows, steps, tables, strict=True):
                count, start = limbs.shape[0], piece * step
                if piece:
                    count = max(min(step, target.size - start), 0)
                    limbs = sliced(limbs, [slice(count)])
                    flags = None if flags is None else sliced(flags, [slice(count)])
                _begin.launch(count, limbs, flags, target, start, *window.numbers, device=site.device)
                begun.append((count, limbs, flags, target, start, window))
                offset = formula(np.int64, start) if pieces > 1 else None
                extra += [flattened(limbs), formula(np.uint32, window.limbs), flags, offset, *window.numbers]
            run((pieces > 1, *(each.flagged for each in windows)), deposit, piece < pieces - 1, extra)
            for count, limbs, flags, target, start, window in begun:
                if isinstance(how, UnroundedSums):
                    fetched = site.fetch(limbs), None if flags is None else site.fetch(flags)
                    how.enter(window.first, window.width, *fetched, start, target.size)
                else:
                    first, width, _ = window.numbers
                    to_odd = how is TO_ODD
                    round_rows.launch(count, limbs, flags, target, start, first, width, to_odd, device=site.device)

    def _window(self, site: Site, target: AnyArray, seen: AnyArray, counter: AnyArray) -> Window:
        _survey.launch(target.size, seen, target, device=site.device)
        (lowest, highest, flagged), count = site.fetch(seen).tolist(), site.fetch(counter).item()
        if not self.repeats:  # the survey is then only a guide
            return _whole_window(target.dtype, count + 1024 << 8)
        return Window.fitting(target.dtype, -lowest if highest >= 0 else 0, max(highest, 0), count, flagged > 0)

    def check_apart(self, values: Values) -> None:
        for array, other in self.original.overlaps(values).items():
            problem = f"'{array.name}' overlaps {other}; pass a copy"
            raise self._refusal(ValueError, array if array in self.summed else next(iter(self.summed)), problem)

    def _refusal(self, error: type[Exception], array: Array, problem: str) -> Exception:
        at = self.summed[array].at
        assert at
        return error(at.describe(f"the updates of '{array.name}' cannot be made exact: {problem}"))
