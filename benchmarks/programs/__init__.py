"""Whole programs over all their steps, beside Numba in its best mode, and beside other tools."""

import os
from collections.abc import Iterator

import numpy as np

from benchmarks.programs import adjoints, graphics, grids, particles, sparse
from benchmarks.programs.running import Program
from benchmarks.timing import Row, averages, race

FORWARD = (*grids.PROGRAMS, *particles.PROGRAMS, *graphics.PROGRAMS, *sparse.PROGRAMS)


def _raced(program: Program, goal: float) -> Row:
    ours, peers = program.contestants()
    expected = np.asarray(next(iter(peers.values()))())
    return race(program.name, ours, peers, expected, goal, program.tolerance * np.abs(expected).max())


def run() -> Iterator[Row]:
    """`ONLY` in the environment picks the programs whose names have that text."""
    only, rows = os.environ.get("ONLY", ""), []
    for program in (each for each in FORWARD if only in each.name):
        rows.append(_raced(program, 0.95))
        yield rows[-1]
    yield from averages(rows, 1.5) if rows else ()
    yield from (_raced(program, 0.8) for program in adjoints.PROGRAMS if only in program.name)
