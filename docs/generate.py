"""A MkDocs hook that fills in the parts of the manual which come from the code."""

import ast
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fetchadd as fa
import fetchadd.jax
import fetchadd.torch
import fetchadd.torch_scatter
from fetchadd._cli import name_types
from fetchadd._frontend import advice, calls
from fetchadd._model.atomics import Op, types_of
from fetchadd._targets import TARGETS

_FAMILIES = {"cpu": "CPUs", "nvidia": "NVIDIA", "amd": "AMD", "spirv": "SPIR-V"}


def _documented(owner: type) -> Iterator[tuple[str, str]]:
    """Python keeps the docstrings of attributes only in the source."""
    classes = (node for path in Path(fa.__path__[0]).rglob("*.py") for node in ast.parse(path.read_text()).body)
    definition = next(
        node
        for node in classes
        if isinstance(node, ast.ClassDef)
        and node.name == owner.__name__
        and ast.get_docstring(node) == inspect.getdoc(owner)
    )
    for body in (definition.body, *(each.body for each in definition.body if isinstance(each, ast.FunctionDef))):
        for first, second in itertools.pairwise(body):
            if (
                isinstance(first, ast.Assign | ast.AnnAssign)
                and isinstance(second, ast.Expr)
                and isinstance(second.value, ast.Constant)
            ):
                yield re.findall(r"(?:self\.)?(\w+)", ast.unparse(first))[0], inspect.cleandoc(str(second.value.value))


def choices() -> Iterator[str]:
    for kind in (fa.Order, fa.Scope, fa.Space):
        yield f"## {kind.__name__}s\n\n{inspect.getdoc(kind)}\n"
        yield from (f"### {name.rstrip('_')}\n\n{text}\n" for name, text in _documented(kind))


def _native(target: fa.Target, op: Op, space: fa.Space, notes: dict[str, int]) -> str:
    found: dict[tuple[int, tuple[str, ...]], list[Any]] = {}
    for dtype, width in itertools.product(types_of(op), (1, 2, 4) if op is Op.ADD else (1,)):
        plan = target.atomic(op, dtype, space=space, width=width)
        if plan.strategy == "native" and plan._width == width:
            found.setdefault((width, plan.caveats), []).append(dtype)
    return ", ".join(
        name_types(types)
        + f" x {width}" * (width > 1)
        + "".join(f" [{notes.setdefault(each, len(notes) + 1)}]" for each in caveats)
        for (width, caveats), types in found.items()
    )


def targets() -> Iterator[str]:
    for family, title in _FAMILIES.items():
        notes: dict[str, int] = {}
        tables: dict[Any, list[str]] = {}
        for target in (each for each in TARGETS.values() if each._family == family):
            rows: dict[tuple[str, ...], list[str]] = {}
            for op in Op:
                rows.setdefault(tuple(_native(target, op, space, notes) for space in fa.Space), []).append(op)
            tables.setdefault(
                tuple(f"| {', '.join(ops)} | {' | '.join(cells)} |" for cells, ops in rows.items()), []
            ).append(target.name)
        yield f"### {title}\n"
        for lines, names in tables.items():
            yield "\n".join(
                (f"| {', '.join(names)} | Global memory | Local memory |", "| --- | --- | --- |", *lines, "")
            )
        yield from (f"{number}. {caveat}" for caveat, number in notes.items())
        yield ""


def _entry(name: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} {name}\n"
    if inspect.isfunction(thing):
        bare = [
            each.replace(annotation=each.empty)
            for each in inspect.signature(thing).parameters.values()
            if each.name != "self"
        ]
        yield f"`{name}{inspect.Signature(bare)}`\n"
    yield re.sub(r"(?s)(>>> .*)", r"```pycon\n\1\n```", inspect.getdoc(thing) or "") + "\n"
    if inspect.ismodule(thing):
        for each in thing.__all__:
            yield from _entry(f"{name}.{each}", getattr(thing, each), "###")
    elif inspect.isclass(thing) and not issubclass(thing, str | Exception):
        yield from (f"- `.{each}`: {text}" for each, text in _documented(thing))
        for each, member in vars(thing).items():
            if inspect.isfunction(member) and not each.startswith("_"):
                yield from ("", *_entry(f"{name}.{each}", member, "###"))


def functions() -> Iterator[str]:
    by_module: dict[str, list[str]] = {}
    for module, _, name in (each.rpartition(".") for each in advice.supported(calls.HANDLERS)):
        by_module.setdefault(module or "Python", []).append(name)
    yield "| From | Functions |\n| --- | --- |"
    yield from (f"| {module} | `{' '.join(names)}` |" for module, names in sorted(by_module.items()))


def reference() -> Iterator[str]:
    for name in (*sorted(fa.__all__, key=str.lower), "torch", "torch_scatter", "jax"):
        yield from _entry(name, getattr(fetchadd, name), "##")


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: "\n".join(globals()[found[1]]()), markdown)
