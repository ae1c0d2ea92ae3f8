"""The front end's entry: a Python function and the types of its arguments in, a program out."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FunctionType

from fetchadd._errors import CompileError
from fetchadd._frontend.aliasing import check_aliases, in_registers
from fetchadd._frontend.context import Again, Findings
from fetchadd._frontend.interface import PLAIN, ArgumentType, ArrayType, Dialect, Example, Form, Pairs, Translation
from fetchadd._frontend.joins import close_gaps
from fetchadd._frontend.nan_indices import check_nan_indices
from fetchadd._frontend.source import Text
from fetchadd._frontend.statements import Statements
from fetchadd._frontend.values import Complex, Rejected, Result, Scalar, Strength, Structure, Unusable, Value
from fetchadd._frontend.variables import Frame
from fetchadd._frontend.views import Records, View
from fetchadd._ir.expressions import Array, Memory, Var
from fetchadd._ir.rewrite import written_arrays
from fetchadd._ir.statements import Program
from fetchadd._ir.verifier import verify


class Walker(Statements):
    """The whole walk of a kernel. That of an ordinary loop adds arrays for its results."""

    def results(self) -> list[Array]:
        return []

    def outcome(self) -> object:
        return None


def translate(
    function: FunctionType,
    types: dict[str, ArgumentType],
    dialect: Dialect,
    snapshot: Text | None = None,
    example: Example = Example(),  # noqa: B008
    new_walker: Callable[[Dialect, Findings], Walker] = Walker,
) -> Translation:
    """An argument whose type is None is the constant None, and no parameter of the program.

    Those that go to `*rest` are called `rest[0]` and so on.
    """
    findings = Findings(example.shapes, example.rank, example.integers)
    forms, apart = example.forms or dict.fromkeys(types, PLAIN), Pairs()
    while True:
        walker, known = new_walker(dialect, findings), findings.count
        walker.snapshot, leaves = snapshot, iter(types.items())
        arguments = {name: _argument(form, leaves, findings, walker.arguments) for name, form in forms.items()}
        if rest := inspect.getfullargspec(function).varargs:
            arguments[rest] = tuple(arguments.pop(name) for name in forms if name.startswith(f"{rest}["))
        try:
            _walk(walker, function, arguments)
        except Again:
            continue
        except CompileError:
            if findings.count == known:
                raise
        if findings.count != known:
            continue
        body = close_gaps(walker.code.body)
        watched = check_aliases(body, walker.small, findings)
        written = [each for each in written_arrays(body) if each.memory is Memory.GLOBAL and each in walker.arguments]
        pairs = {(a, b) for a in written for b in watched if a is not b} | walker.apart
        if not findings.is_eager:
            apart = frozenset((a, b) for a, b in pairs if b not in walker.captured)
            findings.is_eager = any(example.overlap(a.name, b.name) for a, b in apart)
        if findings.count == known:
            break
    copied = {(a, b) for a, b in pairs if findings.is_eager} | {(a, b) for a in written for b in walker.captured}
    parameters = (*walker.arguments, *walker.results(), *walker.captured, *([walker.log.array] if walker.log else []))
    body = check_nan_indices(walker, in_registers(body, walker.small))
    program = Program(function.__name__, parameters, body, tuple(walker.guards))
    if reducer := walker.reducer:
        program = replace(program, in_order=True, reducer=replace(reducer, body=close_gaps(reducer.body)))
    verify(program)
    return Translation(
        program,
        walker.constants,
        findings.fixed,
        tuple(walker.conditions.values()),
        apart,
        findings.is_eager,
        frozenset(copied),
        {parameter: array for parameter, (_, array) in walker.captured.items()},
        walker.log,
        walker.outcome(),
        not (findings.has_read_sizes or findings.has_told_copies_apart or walker.captured or walker.log),
    )


def _argument(
    form: Form, leaves: Iterator[tuple[str, ArgumentType]], findings: Findings, parameters: list[Array | Var]
) -> Result:
    if form.kind == "constant":
        return form.detail
    if form.kind == "unusable":
        return Unusable(form.detail)
    if form.parts or form.kind == "structure":
        parts = {name: _argument(part, leaves, findings, parameters) for name, part in form.parts}
        if form.kind == "structure":
            is_tuple = issubclass(form.detail, tuple)
            return tuple.__new__(form.detail, parts.values()) if is_tuple else Structure(form.detail, parts)
        return Records(parts, form.detail) if form.kind == "records" else Complex(*parts.values())
    name, kind = next(leaves)
    if isinstance(kind, ArrayType):
        fixed = [findings.fixed.get((name, axis)) for axis in range(kind.ndim)]
        fixed[-1:] = [2] if form.kind == "pairs" else fixed[-1:]
        parameters.append(array := Array(name, *kind, fixed=tuple(fixed) if set(fixed) - {None} else ()))
        return View.of(array, form.kind == "pairs")
    if kind:
        parameters.append(scalar := Var(name, kind.dtype))
        return Scalar(scalar, Strength.WEAK if kind.weak else Strength.STRONG, name)
    return None


def _walk(walker: Statements, function: FunctionType, arguments: dict[str, Value]) -> None:
    where = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
    try:
        walker.frame = frame = Frame.of(walker.capture(function), 0)
        walker.code.at = frame.function.text.locate(frame.function.node)
        walker.enter(arguments)
    except Rejected as rejection:
        raise CompileError(f"{where}: {rejection.problem}\n{rejection.advice}") from None
    except RecursionError:
        raise CompileError(f"{where}: the code is nested too deeply\nSplit long expressions.") from None
