"""Finds a function's syntax tree, and makes sure that it is the code Python has loaded."""

import __future__

import ast
import dis
import inspect
import linecache
import re
import sys
import warnings
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from itertools import chain, pairwise
from types import CodeType, FunctionType

from fetchadd._errors import CompileError, Source
from fetchadd._model.records import record

SOURCE_LIMIT = 200_000  # characters of one function

Definition = ast.FunctionDef | ast.Lambda

# How a call is prepared depends on whether the module imported the name, which a lone function cannot tell.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}


@record()
class Text:
    """The lines of one file."""

    file: str
    lines: tuple[str, ...]

    def locate(self, node: ast.AST) -> Source:
        assert isinstance(node, ast.expr | ast.stmt | ast.arg)
        line = self.lines[node.lineno - 1].rstrip()
        raw = line.encode()  # the tree counts columns in bytes
        end = node.end_col_offset if node.end_lineno == node.lineno else len(raw)
        return Source(self.file, node.lineno, line, len(raw[: node.col_offset].decode()), len(raw[:end].decode()))


@record()
class Pinned(Text):
    """Code whose every part is said to stand at one place of another file."""

    at: Source | None

    def locate(self, node: ast.AST) -> Source:
        assert self.at
        return self.at


def snapshot(function: FunctionType) -> Text:
    """The function's file as it reads now."""
    file = function.__code__.co_filename
    linecache.checkcache(file)
    return Text(file, tuple(linecache.getlines(file, function.__globals__)))


def definition(function: FunctionType, earlier: Text | None) -> tuple[Definition, Text]:
    """`earlier` is a snapshot from when the kernel was defined, in case the file has been edited since."""
    code = function.__code__
    if earlier and earlier.file == code.co_filename and (node := _match(code, earlier)):
        return node, earlier
    for each in chain([text := snapshot(function)], _typed_in(code)):
        if node := _match(code, each):
            return node, each
    where = f"{code.co_filename}:{code.co_firstlineno}"
    if text.lines and not code.co_filename.startswith("<"):
        raise CompileError(
            f"{where}: the source of '{code.co_name}' has changed since Python loaded it\n"
            "Reload the module, or restart Python."
        )
    raise CompileError(
        f"{where}: Python keeps no source code for '{code.co_name}', so it cannot be compiled\n"
        "Define it in a file, in IPython or Jupyter, or at the prompt of Python 3.13 or later, rather than with exec."
    )


def _typed_in(code: CodeType) -> Iterator[Text]:
    """Finds the texts that code with no file may have come from: a prompt, `python -c` or a cell under `%%time`."""
    texts = []
    with suppress(OSError):
        texts.append("".join(inspect.findsource(code)[0]))
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        texts.append(sys.orig_argv[-len(sys.argv)])
    if shell := "IPython" in sys.modules and code.co_filename.startswith("<") and sys.modules["IPython"].get_ipython():
        cells = (each.lstrip().partition("\n") for each in reversed(shell.history_manager.input_hist_raw))
        texts += [shell.transform_cell(rest) for first, _, rest in cells if first.startswith("%%")]
    yield from (Text(code.co_filename, tuple(each.splitlines(keepends=True))) for each in texts)


@lru_cache(maxsize=512)
def _match(code: CodeType, text: Text) -> Definition | None:
    for found in _definitions(_tree(text), code.co_firstlineno, code.co_name):
        node = _mangled(found, code.co_qualname)
        if sum(map(len, text.lines[node.lineno - 1 : node.end_lineno])) > SOURCE_LIMIT:
            problem = f"'{code.co_name}' is longer than the limit of {SOURCE_LIMIT:,} characters"
            raise CompileError(text.locate(node).describe(problem, "Use loops, and pass tables as arrays."))
        with warnings.catch_warnings(action="ignore"):
            if _is_rewritten(code) or _are_alike(compiled(node, code, code.co_freevars), code):
                return node
    return None


def _mangled(node: Definition, qualified: str) -> Definition:
    """Spells a method's private names, such as `self.__x`, as Python has compiled them."""
    scopes = qualified.split(".")
    classes = [name for name, after in pairwise(scopes) if "<locals>" not in (name, after)]

    def private_names(tree: ast.AST) -> list[tuple[ast.AST, str]]:
        named = ((each, field) for each in ast.walk(tree) for field in ("attr", "id", "arg"))
        return [pair for pair in named if re.fullmatch("__.*(?<!__)", getattr(*pair, None) or "")]

    if classes and private_names(node):
        for each, field in private_names(node := deepcopy(node)):
            setattr(each, field, f"_{classes[-1].lstrip('_')}{getattr(each, field)}")
    return node


def _is_rewritten(code: CodeType) -> bool:
    """By pytest, which does so to asserts."""
    return "@pytest_ar" in code.co_names or any(_is_rewritten(e) for e in code.co_consts if isinstance(e, CodeType))


@lru_cache(maxsize=32)
def _tree(text: Text) -> ast.Module:
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        return _parse("".join(text.lines))
    return _parse("")


def _definitions(tree: ast.Module, line: int, name: str) -> Iterator[Definition]:
    """Finds the functions of this name that start on a line. It looks only into what spans that line."""
    pending = deque[ast.AST]([tree])
    while pending:
        node = pending.popleft()
        if isinstance(node, ast.stmt | ast.expr):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if not first <= line <= (node.end_lineno or line):
                continue
            if isinstance(node, Definition) and first == line and getattr(node, "name", "<lambda>") == name:
                yield node
        pending.extend(ast.iter_child_nodes(node))


def _parse(text: str) -> ast.Module:
    for _ in range(20):
        with suppress(SystemError):  # CPython 3.11.7 raises this when another thread parses at the same time
            return ast.parse(text)
    return ast.parse(text)


def compiled(node: Definition, like: CodeType, free: Collection[str] = ()) -> CodeType:
    """Compiles a function as if it stood in the same file, within one that has the `free` names."""
    module = _parse(f"def outer({', '.join(free)}): pass")
    outer = module.body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.body = [node if isinstance(node, ast.FunctionDef) else ast.copy_location(ast.Expr(node), node)]
    if isinstance(node, ast.FunctionDef) and node.name not in free:
        outer.body.insert(0, ast.copy_location(ast.Global([node.name]), node))
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("module", "outer"):  # a function's code comes after that of any lambda among its defaults
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return code


def _are_alike(a: CodeType, b: CodeType) -> bool:
    """Compares their instructions one by one only if they are not the very same, since that is slow."""
    return a.replace(co_flags=a.co_flags & ~inspect.CO_NESTED | b.co_flags & inspect.CO_NESTED) == b or _fingerprint(
        a
    ) == _fingerprint(b)


def _fingerprint(code: CodeType) -> list[object]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        return bisect_left(offsets, step.argval) if step.opcode in dis.hasjrel else _exactly(step.argval)

    parameters = code.co_varnames, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return [parameters, *((step.opname.replace("METHOD", "ATTR"), operand(step)) for step in steps)]


def _exactly(constant: object) -> object:
    """Something that is equal only for constants that behave alike, as 1 and 1.0, or 0.0 and -0.0, do not."""
    if isinstance(constant, CodeType):
        return _fingerprint(constant)
    if isinstance(constant, tuple | frozenset):
        return type(constant)(map(_exactly, constant))
    return type(constant), repr(constant) if isinstance(constant, float | complex) else constant


def yields(nodes: Iterable[ast.AST]) -> bool:
    """Tells whether some code makes its own function a generator."""
    return any(
        isinstance(each, ast.Yield | ast.YieldFrom)
        or (not isinstance(each, Definition) and yields(ast.iter_child_nodes(each)))
        for each in nodes
    )


@lru_cache(maxsize=512)
def is_generator(node: Definition) -> bool:
    return isinstance(node, ast.FunctionDef) and yields(node.body)


@lru_cache(maxsize=512)
def local_names(node: Definition) -> frozenset[str]:
    arguments = node.args
    named = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg)
    body = node.body if isinstance(node.body, list) else [node.body]
    return frozenset({each.arg for each in named if each} | stored(body))


def stored(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    pending = list(nodes)
    while pending:
        inner = pending.pop()
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
            names.add(inner.id)
        elif isinstance(inner, ast.FunctionDef):
            names.add(inner.name)
        elif isinstance(inner, ast.MatchAs | ast.MatchStar):
            names.update(filter(None, [inner.name]))
            pending.extend(ast.iter_child_nodes(inner))
        elif isinstance(inner, ast.comprehension):  # whose target is its own
            pending += [inner.iter, *inner.ifs]
        elif not isinstance(inner, ast.Lambda):
            pending.extend(ast.iter_child_nodes(inner))
    return names
