"""A task's place in its launch."""

from fetchadd._ir.expressions import Position

# What the thread pool tells a task: its range of the units, the phase to run, and which thread it is on.
FIRST, LAST, STEP, THREAD = map(Position, ("first", "last", "step", "thread"))
