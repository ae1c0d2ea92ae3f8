"""Exact sums. Every finite float is an integer times the smallest one, so its sums can be formed in integers.

A slot's sum is a row of int64 limbs, `width` bits apart. A term's exponent picks one limb, and its shifted mantissa
is added there by a relaxed integer atomic, to which every contention strategy applies. `width` is chosen from the
number of terms so that no limb can overflow, and the row covers only the exponents that a first pass has seen.
"""
