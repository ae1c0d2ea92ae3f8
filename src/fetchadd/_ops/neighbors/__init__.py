"""Neighbour search. `lattice` cuts space into cells, `grid` sorts points into those, and `search` has the calls."""
