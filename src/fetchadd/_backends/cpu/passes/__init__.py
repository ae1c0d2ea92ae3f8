"""Turns a work-item program into a CPU task that runs a range of work-items without contention."""
