"""Instances of classes, and dicts, that a kernel makes and changes."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial
from inspect import getattr_static, signature
from types import FunctionType, MemberDescriptorType, SimpleNamespace

from fetchadd._frontend import joins
from fetchadd._frontend.context import Again, Context
from fetchadd._frontend.joins import Cell
from fetchadd._frontend.storage import Mark
from fetchadd._frontend.values import (
    Builtin,
    Listed,
    Method,
    Rejected,
    Result,
    Structure,
    Unusable,
    Value,
    describe,
)
from fetchadd._frontend.views import View


def blank(context: Context, kind: type, fields: dict[str, Value] | None = None) -> Structure:
    made = Structure(kind, {}, joins.new_token(context), context.depth_of_branches)
    assert made.token
    context.code.emit(Mark("made", made.token))
    for name, value in (fields or {}).items():
        set_field(context, made, name, value)
    return made


def construct(context: Context, kind: type, arguments: list[Value], keywords: dict[str, Value]) -> Structure:
    """Calls a class."""
    if kind in (dict, SimpleNamespace):
        if arguments:
            raise Rejected(f"{kind.__name__} takes only keywords in a kernel", "Name each entry.")
        return blank(context, kind, keywords)
    start = context.constants.attribute(kind, "__init__")
    if dataclasses.is_dataclass(kind) and start.__code__.co_filename == "<string>":  # which has no source
        made = blank(context, kind, _fields_given(context, kind, arguments, keywords))
        if hasattr(kind, "__post_init__"):
            context.apply(context.constants.attribute(kind, "__post_init__"), made)
        return made
    made = blank(context, kind)
    if isinstance(start, FunctionType) or arguments or keywords:
        context.call(start, [made, *arguments], keywords)
    return made


def _fields_given(context: Context, kind: type, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    try:
        given = signature(kind).bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise Rejected(f"wrong arguments for {describe(kind)}: {error}", "Match its fields.") from None
    fields = {}
    for each in dataclasses.fields(kind):
        if each.name in given:
            fields[each.name] = given[each.name]
        elif each.default_factory is list:
            fields[each.name] = context.library("sequences.collect", ())
        elif each.default_factory is not dataclasses.MISSING:
            fields[each.name] = context.apply(each.default_factory)
        elif each.default is not dataclasses.MISSING:
            fields[each.name] = each.default
    return fields


def get_field(context: Context, owner: Structure, name: str) -> Result:
    found = owner.fields[name]
    if isinstance(found, Unusable):
        raise Rejected(found.problem, "Pass the arrays and numbers that the kernel needs of it.")
    if not isinstance(found, Cell):
        return found if isinstance(found, View) else context.freeze(found)
    assert owner.token
    context.code.emit(Mark("read", owner.token, at=context.code.at))
    return found.variables if isinstance(found.variables, View) else context.freeze(found.variables)


def set_field(context: Context, owner: Structure, name: str, value: Value) -> None:
    if not owner.token:
        problem = f"'{name}' belongs to an argument or to an item of a list, so it cannot be assigned"
        raise Rejected(problem, "Keep what changes in an array, and assign to its elements.")
    is_changed = (owner.kind, name) in context.findings.changed
    if name not in owner.fields:
        if context.depth_of_branches != owner.depth:
            raise Rejected(f"'{name}' gets its first value under a condition", "Give it one when the object is made.")
        value = context.freeze(value, name)
        owner.fields[name] = Cell(context, context.site, name, [value]) if is_changed else value
    elif not is_changed:
        context.findings.changed.add((owner.kind, name))
        raise Again
    if isinstance(cell := owner.fields[name], Cell):
        context.code.emit(Mark("changed", owner.token, at=context.code.at))
        cell.set(context, value)


def set_attribute(context: Context, owner: Structure, name: str, value: Value) -> None:
    member = getattr_static(owner.kind, name, None)
    if isinstance(member, property) and member.fset:
        context.apply(member.fset, owner, value)
    elif owner.kind is dict or isinstance(member, property) or owner.kind.__setattr__ not in _PLAIN_SETTERS:
        raise Rejected(f"the attribute '{name}' of {describe(owner)} cannot be assigned", "Make a new one.")
    else:
        set_field(context, owner, name, value)


_PLAIN_SETTERS: tuple[object, ...] = (object.__setattr__, SimpleNamespace.__setattr__)


def member(context: Context, owner: Value, kind: type, name: str) -> Callable[[], Value] | None:
    """Finds what gives the value of a method, a property or a constant of the class."""
    found = getattr_static(kind, name, MemberDescriptorType)
    if found is MemberDescriptorType or isinstance(found, MemberDescriptorType):
        return None
    if isinstance(found, FunctionType):
        return partial(Method, context.constants.attribute(kind, name), owner, name)
    if isinstance(found, classmethod):
        return partial(Method, found.__func__, kind, name)
    if isinstance(found, cached_property):
        return partial(context.apply, found.func, owner)
    if isinstance(found, property):
        return partial(context.apply, found.fget, owner)
    return partial(context.static, kind, name)


def key_of(key: Value) -> str:
    if not isinstance(key, str):
        problem = f"a dict's keys must be constant strings in a kernel, not {describe(key)}"
        raise Rejected(problem, "For numbers, use an array or a list.")
    return key


def entry(context: Context, owner: Structure, key: Value) -> Result:
    if key_of(key) not in owner.fields:
        raise Rejected(f"the dict has no key {key!r}", f"It has {', '.join(owner.fields) or 'none'}.")
    return get_field(context, owner, key_of(key))


def _values(context: Context, self: Structure) -> Listed:
    return Listed(get_field(context, self, name) for name in self.fields)


def _get(context: Context, self: Structure, key: Value, default: Value = None, /) -> Result:
    return entry(context, self, key) if key_of(key) in self.fields else default


DICT_METHODS = {
    "get": Builtin(_get),
    "keys": Builtin(lambda context, self: Listed(self.fields)),
    "values": Builtin(_values),
    "items": Builtin(lambda context, self: Listed(zip(self.fields, _values(context, self), strict=True))),
}


def _replace(context: Context, obj: Value, /, **changes: Value) -> Structure:
    if not (isinstance(obj, Structure) and dataclasses.is_dataclass(obj.kind)):
        raise Rejected(f"replace takes a dataclass, not {describe(obj)}", "Call the class.")
    names = [each.name for each in dataclasses.fields(obj.kind) if each.init]
    return construct(context, obj.kind, [], {name: get_field(context, obj, name) for name in names} | changes)


HANDLERS = {dataclasses.replace: _replace}
