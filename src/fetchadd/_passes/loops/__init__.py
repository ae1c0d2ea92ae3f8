"""Turns a program that is one ordinary loop into programs that run its rounds in parallel, with the same result.

`nests` finds the loop. `state` puts the variables that outlive a round into cells, and finds the role of each.
`verdict` asks the dependence analysis about the arrays. `chunks` writes the programs for a loop that has state.
"""
