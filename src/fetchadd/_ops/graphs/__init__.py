"""Message passing, and what torch_scatter does: reductions and gathers by an index or by pointers."""
