"""The exceptions that fetchadd raises, and the source positions that they quote."""

import inspect
import warnings
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Source:
    """A span of one line of the user's code. Columns count characters."""

    file: str
    line: int
    text: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def describe(self, problem: str, advice: str = "") -> str:
        """Where, why, the line with a caret under the span, and what to do."""
        text = self.text.strip()
        start = max(self.start - (len(self.text) - len(self.text.lstrip())), 0)
        caret = " " * start + "^" * max(min(self.end - self.start, len(text) - start), 1)
        return f"{self}: {problem}\n    {text}\n    {caret}\n{advice}".rstrip()


class Error(Exception):
    """The base of fetchadd's own exceptions."""

    __module__ = "fetchadd"


class CompileError(Error):
    """A kernel is not valid. The message gives the file, the line and what to write instead."""

    __module__ = "fetchadd"


class UnsupportedError(Error):
    """A valid kernel needs something that this device or target lacks."""

    __module__ = "fetchadd"


class DeviceError(Error):
    """There is no such device, or its driver failed."""

    __module__ = "fetchadd"


def warn(message: str) -> None:
    """Points at the first caller outside fetchadd."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fetchadd":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
