"""Analyses of the IR, and rewrites from IR to IR."""
