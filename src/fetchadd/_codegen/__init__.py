"""Lowered IR to machine code."""
