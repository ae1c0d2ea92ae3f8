"""The operators behind `fetchadd.torch` and `fetchadd.torch_scatter`."""
