"""Numba, JAX and Dask. Each module is imported only when its package's own arrays or compiler call for it."""
