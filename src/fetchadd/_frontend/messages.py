"""Text with run-time numbers in it: f-strings, `print`, and the messages of `raise` and `assert`.

A kernel only records numbers. The host makes the text.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context
from fetchadd._frontend.groups import flat_id
from fetchadd._frontend.log import LINE_LIMIT, Log, Reader
from fetchadd._frontend.values import (
    Dynamic,
    Function,
    Listed,
    Rejected,
    Scalar,
    Value,
    describe,
    is_complex,
    is_static,
    rebuilt,
)
from fetchadd._ir.builder import element
from fetchadd._ir.expressions import Expr, const
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import BOOL, INT64
from fetchadd._model.records import record


@record(eq=False)
class Text(Dynamic):
    words: tuple[Expr, ...]
    read: Reader

    def describe(self) -> str:
        return "a string with run-time values"


def _recorded(context: Context, value: Value) -> Text:
    """Records a value as words, with a reader that gives what Python would have had."""
    if isinstance(value, Text):
        return value
    if isinstance(value, tuple):
        parts, make = [_recorded(context, each) for each in value], list if isinstance(value, Listed) else None
        return _joined(parts, make or (lambda found: rebuilt(value, found)))
    if isinstance(value, v.View):
        view = v.copied(context, value)
        shape = v.known_shape(context, view)
        parts = [_recorded(context, each) for each in v.cells(context, view, shape)]
        return _joined(parts, lambda found: np.array(found, view.element.numpy).reshape(shape))
    if is_static(value) and not isinstance(value, Function):
        return Text((), lambda words: value)
    if is_complex(value):
        kind = complex if n.type_of(context, value.real).weak else c.element_of(context, value).numpy.type
        return _joined([_recorded(context, each) for each in c.split(value)], lambda found: kind(complex(*found)))
    if not isinstance(value, Scalar):
        raise Rejected(f"{describe(value)} cannot be shown", "Show numbers, small arrays, tuples and strings.")
    dtype, weak = value.expr.dtype, n.type_of(context, value).weak
    shown = n.convert(context, value, dtype)

    def read(words: Iterator[int]) -> Any:
        number = np.array(next(words) % (1 << 64), np.uint64).astype(dtype.unsigned.numpy).view(dtype.numpy)[()]
        return number.item() if weak else number

    bits = shown if dtype is BOOL else shown.view(dtype.unsigned)
    return Text((context.code.variable(bits.to(INT64)),), read)


def _joined(parts: list[Text], make: Callable[[list[Any]], Any]) -> Text:
    words = tuple(word for part in parts for word in part.words)
    return Text(words, lambda found: make([part.read(found) for part in parts]))


def text_of(context: Context, values: list[Value], make: Callable[..., str]) -> Text | str:
    """`make` takes the values as Python would have them."""
    text = _joined([_recorded(context, each) for each in values], lambda found: make(*found))
    try:
        sample: str = text.read(iter([0] * len(text.words)))
    except (TypeError, ValueError) as error:
        raise Rejected(f"this text cannot be formatted: {error}", "Check the format.") from None
    return text if text.words else sample


def print(context: Context, *values: Value, sep: Value = " ", end: Value = "\n", flush: Value = False) -> None:
    sep, end = " " if sep is None else sep, "\n" if end is None else end
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise Rejected("sep and end must be constant strings", "Put run-time values among the things to print.")
    line = _recorded(context, text_of(context, list(values), lambda *found: sep.join(map(str, found)) + end))
    log = context.log = context.log or Log()
    log.readers.append(line.read)
    log.width, code = max(log.width, 2 + len(line.words)), context.code
    row = code.let(code.fetch(Op.ADD, element(log.array, 0, 0), const(1)) + 1)
    with code.when(row <= LINE_LIMIT):
        for at, word in enumerate((const(len(log.readers) - 1), flat_id(context), *line.words)):
            code.store(element(log.array, row, at), word)


def throw(context: Context, error: Value, arguments: list[Value]) -> None:
    """Fails the launch."""
    if not (isinstance(error, type) and issubclass(error, Exception)):
        raise Rejected(f"cannot raise {describe(error)}", "Raise a class of exception, as in ValueError('why').")
    try:
        error("message")
    except TypeError:
        problem = f"a kernel can raise only exceptions that take a message, and {error.__name__} does not"
        raise Rejected(problem, "Raise another, such as ValueError.") from None
    message = _recorded(context, text_of(context, arguments, lambda *found: str(Exception(*found)) or error.__name__))
    if len(message.words) > 1:
        raise Rejected("a message can show only one run-time number", "Print the others on the line before.")
    if message.words:
        context.fail(message.words[0], error=error, problem="{}", spell=lambda word: message.read(iter([word])))
    else:  # with no closure, so that the translation can be stored
        context.fail(const(0), error=error, problem=message.read(iter([])).replace("{", "{{").replace("}", "}}"))


HANDLERS = {builtins.print: print}
