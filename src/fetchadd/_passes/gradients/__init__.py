"""Reverse mode, on the IR and before any strategy is chosen. The adjoint of a load is an atomic add.

A work-item runs forward again, keeping what each statement overwrites, and then backward. A loop keeps nothing: its
rounds are replayed one at a time, from checkpoints where they carry values.
"""
