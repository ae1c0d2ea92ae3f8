"""How one launch's failure stops later ones where the host cannot wait for it, as in a captured graph."""

from enum import IntEnum


class Role(IntEnum):
    """What a launch does with its gate, a word in the device's memory."""

    NONE = 0
    CLOSES = 1  # if it fails
    HEEDS = 2
