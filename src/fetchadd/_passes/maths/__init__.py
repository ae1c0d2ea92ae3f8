"""The maths functions, for targets whose vendor library does not come with the driver.

They are written in the kernel language, once for float32 and float64, and are good to a few units in the last place.
"""
