"""`@fetchadd.parallel`: the loops of an ordinary function, compiled.

`rewriting` has each loop of the function first offered to a `Loop`, as the kernel that `outlining` makes of it. The
loop's Python values become arguments in `inputs`, and come back through `results`. `ways` chooses how its rounds run.
"""
