"""Updates in place: `a[j] += v` and its spellings lose nothing, whichever work-items share the element.

`deciding` asks the dependence analysis which stores are shared. `recognition` makes one indivisible `Update` of each
that only reads and writes back its element, and `operations` finds the atomic operation that such an update is.
"""
