"""The syntax walk, for expressions."""

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from inspect import getattr_static
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fetchadd._errors import CompileError
from fetchadd._frontend import (
    arrays,
    attributes,
    indexing,
    linear_algebra,
    lists,
    messages,
    mixed_numbers,
    objects,
    outside,
    sequences,
)
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.indexing import Slice
from fetchadd._frontend.joins import Binding, Meeting, Mismatch, deliver, holder
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.storage import FIXED_LIMIT
from fetchadd._frontend.values import (
    Dynamic,
    Function,
    Listed,
    Maybe,
    Method,
    Never,
    Rejected,
    Result,
    Scalar,
    Structure,
    Value,
    describe,
    is_complex,
    is_number,
    is_static,
    known_number,
    rebuilt,
)
from fetchadd._frontend.variables import MIXING, Variables
from fetchadd._frontend.views import Records, View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr

NESTING_LIMIT = 150  # of statements, expressions and inlined calls together
SIZE_LIMIT = 50_000  # syntax nodes, after inlining and unrolling

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_COPIED = (tuple, str, bytes, range, int, float, complex, np.generic)  # equal ones may or may not be one object
_SPECIAL = {"Mult": "mul", "MatMult": "matmul", "Div": "truediv", "USub": "neg", "UAdd": "pos"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_UNSUPPORTED = {
    "Set": ("a set", "Use a tuple or a list."),
    "SetComp": ("a set", "Use a list."),
    "DictComp": ("a dict comprehension", "Use a list, or write the dict's entries out."),
    "Try": ("try", "Test the condition with `if`."),
    "Import": ("import", "Import at the top of the file."),
    "ImportFrom": ("import", "Import at the top of the file."),
    "Global": ("global", "Globals are constants here; write to an array argument instead."),
    "Nonlocal": ("nonlocal", "Return the value instead."),
    "ClassDef": ("a class", "Define it outside the kernel."),
}
_MAKE_LISTS = (ast.List, ast.ListComp, ast.BinOp, ast.Call, ast.Subscript)
_SPELLINGS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def special_name(op: ast.AST) -> str:
    return _SPECIAL.get(name := type(op).__name__, name.removeprefix("Bit").lower())


class Expressions(Variables):
    depth = size = visits = 0

    def visit(self, node: ast.AST) -> Result:
        """Gives the value of an expression, which fails the launch if it is None on some paths."""
        found = self.visit_optional(node)
        if isinstance(found, Maybe):
            outer, self.code.at = self.code.at, self.frame.function.text.locate(node)
            found, self.code.at = self.surely(found), outer
        return found

    def spot(self, node: ast.AST) -> object:
        """Tells apart the places in the source."""
        assert isinstance(node, ast.expr | ast.stmt)
        return self.frame.function.text.file, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset

    def visit_optional(self, node: ast.AST) -> Result:
        outer, self.code.at = self.code.at, self.frame.function.text.locate(node)
        site, self.site = self.site, hash((self.site, type(node), self.spot(node)))
        self.depth += 1
        self.size += 1
        self.visits += 1  # which, unlike the size, counts each walk of a loop
        try:
            if self.depth > NESTING_LIMIT:
                advice = "Split long expressions and `elif` chains, and replace recursion with a loop."
                raise Rejected(f"the code is nested past the limit of {NESTING_LIMIT} levels", advice)
            if self.size > SIZE_LIMIT or self.visits > 16 * SIZE_LIMIT:
                advice = "Every call is inlined: use loops rather than repeated calls."
                raise Rejected(f"the kernel is past the size limit of {SIZE_LIMIT:,} syntax nodes", advice)
            kind = type(node).__name__
            if method := getattr(self, f"on_{kind}", None):
                found = method(node)
                is_new_list = isinstance(found, Listed) and found.makers is None and isinstance(node, _MAKE_LISTS)
                return self.new_list(found, self.spot(node)) if is_new_list else found
            what, advice = _UNSUPPORTED.get(kind, (kind.lower(), "Move it out of the kernel."))
            raise Rejected(f"{what} is not supported in a kernel", advice)
        except Rejected as rejection:
            raise self.error(node, rejection) from None
        finally:
            self.code.at, self.site = outer, site
            self.depth -= 1

    def new_list(self, items: Listed, maker: object) -> Listed | Growing:
        if maker in self.findings.changed:
            return lists.made_of(self, items)
        items.makers = frozenset({maker})
        return items

    def error(self, node: ast.AST, rejection: Rejected) -> CompileError:
        return CompileError(self.frame.function.text.locate(node).describe(rejection.problem, rejection.advice))

    def on_Constant(self, node: ast.Constant) -> Result:
        if isinstance(node.value, bytes):
            raise Rejected(f"{node.value!r} is not supported in a kernel", "Use numbers and strings.")
        return node.value

    def on_Name(self, node: ast.Name) -> Result:
        return self.look_up(node.id)

    def on_Tuple(self, node: ast.Tuple) -> Result:
        return tuple(self.spread(node.elts))

    def on_List(self, node: ast.List) -> Result:
        return Listed(self.spread(node.elts))

    def on_Dict(self, node: ast.Dict) -> Result:
        if None in node.keys:
            raise Rejected("** is not supported in a dict", "Write each entry.")
        pairs = zip(filter(None, node.keys), node.values, strict=True)
        return objects.blank(self, dict, {objects.key_of(self.visit(key)): self.visit_optional(e) for key, e in pairs})

    def spread(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += sequences.items(self, self.visit_whole(node.value))
            else:
                values.append(self.visit_optional(node))
        return values

    def visit_whole(self, node: ast.expr) -> Result:
        """As `visit`, for what is gone through at once, so that a generator expression may as well be a list."""
        raise NotImplementedError

    def on_NamedExpr(self, node: ast.NamedExpr) -> Result:
        if self.frame.is_comprehension:
            raise Rejected("the := operator is not supported in a comprehension", "Write a `for` loop.")
        self.bind(node.target.id, self.visit_optional(node.value))
        return self.look_up(node.target.id)

    def on_Slice(self, node: ast.Slice) -> Result:
        return Slice(*(self.visit(part) if part else None for part in (node.lower, node.upper, node.step)))

    def on_JoinedStr(self, node: ast.JoinedStr) -> Result:
        return messages.text_of(self, [self.visit(part) for part in node.values], lambda *parts: "".join(parts))

    def on_FormattedValue(self, node: ast.FormattedValue) -> Result:
        spell = _SPELLINGS.get(node.conversion, lambda value: value)
        parts = [self.visit(node.value), self.visit(node.format_spec) if node.format_spec else ""]
        return messages.text_of(self, parts, lambda value, how: format(spell(value), how))

    def on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Function:
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        pairs = [
            *zip(reversed(positional), reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        defaults = {argument.arg: self.freeze(self.visit(value)) for argument, value in pairs if value}
        return Function(node, self.frame.function.text, self.frame, defaults)

    def on_UnaryOp(self, node: ast.UnaryOp) -> Result:
        if isinstance(node.op, ast.Not):
            return n.negation(self, self.test(node.operand))
        if method := attributes.special(self, value := self.visit(node.operand), special_name(node.op)):
            return self.apply(method)
        return self.arithmetic(node.op, value)

    def arithmetic(self, op: ast.operator | ast.unaryop, *values: Value) -> Result:
        function = getattr(operator, f"__{special_name(op)}__")
        return self.typed(function, partial(arrays.arithmetic, self, OPERATORS[type(op)]), *values)

    def on_BinOp(self, node: ast.BinOp) -> Result:
        return self.operate(node.op, self.visit(node.left), self.visit(node.right))

    def operate(self, op: ast.operator, left: Value, right: Value) -> Result:
        if method := attributes.special(self, left, special_name(op)):
            return self.apply(method, right)
        if not isinstance(left, View) and (method := attributes.special(self, right, f"r{special_name(op)}")):
            return self.apply(method, left)
        if isinstance(op, ast.MatMult):
            return linear_algebra.matmul(self, left, right)
        if isinstance(op, ast.Add) and Growing in (kinds := {type(left), type(right)}) and kinds <= {Growing, Listed}:
            return self.library("lists.joined", left, right)
        if isinstance(op, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
            self.size += len(left) + len(right)
            return (Listed if isinstance(left, Listed) else tuple)((*left, *right))
        for parts, times in ((left, right), (right, left)) if isinstance(op, ast.Mult) else ():
            is_count = is_number(times) and n.type_of(self, times).dtype.is_integer
            if is_count and isinstance(parts, Listed | Growing):
                count = self.known(times, FIXED_LIMIT)
                if isinstance(parts, Growing) or count is None or count * len(parts) > FIXED_LIMIT:
                    return self.library("lists.repeated", parts, times)
            if is_count and isinstance(parts, tuple):
                count = max(self.integer(times, "the number of repeats"), 0)
                self.size += len(parts) * count
                return (Listed if isinstance(parts, Listed) else tuple)(tuple(parts) * min(count, SIZE_LIMIT))
        return self.arithmetic(op, left, right)

    def test(self, node: ast.expr) -> Result:
        """An expression of which only the truth matters, so that the sides of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            return self.short_circuit(node.op, [partial(self.test, part) for part in node.values])
        try:
            return self.as_bool(self.visit_optional(node))
        except Rejected as rejection:
            raise self.error(node, rejection) from None

    def as_bool(self, value: Value) -> Result:
        if isinstance(value, Maybe):
            return self.either(value.present.expr, partial(self.as_bool, value.value), lambda: False)
        if method := attributes.special(self, value, "bool") or attributes.special(self, value, "len"):
            value = self.apply(method)
        elif isinstance(value, Structure):
            return value.kind is not dict or bool(value.fields)
        return n.as_bool(self, lists.length(self, value) if isinstance(value, Growing) else v.settled(self, value))

    def on_BoolOp(self, node: ast.BoolOp) -> Result:
        return self.short_circuit(node.op, [partial(self.visit_optional, part) for part in node.values])

    def short_circuit(self, op: ast.boolop, parts: list[Callable[[], Value]]) -> Result:
        value = parts[0]()
        for part in parts[1:]:
            sides = (part, lambda value=value: value)
            value = self.either(
                n.truth(self, self.as_bool(value)), *(sides if isinstance(op, ast.And) else reversed(sides))
            )
        return value

    def on_IfExp(self, node: ast.IfExp) -> Result:
        condition = n.truth(self, self.test(node.test))
        return self.either(condition, *(partial(self.visit_optional, e) for e in (node.body, node.orelse)))

    def either(self, condition: Expr | bool, yes: Callable[[], Value], no: Callable[[], Value]) -> Result:
        """Evaluates only the side that is chosen."""
        if isinstance(condition, bool):
            return yes() if condition else no()
        flow, paths, branches, arrivals = self.flow, [], [], []
        before = flow.names
        self.depth_of_branches += 1
        for side in (yes, no):
            flow.names = dict(before)  # which := may change
            with self.code.aside() as branch, suppress(Never):
                value = Binding(side(), self.code.at)
                arrivals.append(self.arrive())
                paths.append((value, arrivals[-1].gap))
            branches.append(tuple(branch))
        self.depth_of_branches -= 1
        self.code.emit(s.If(condition, branches[0], branches[1], at=self.code.at))
        if not arrivals:
            raise Never
        flow.join(arrivals)
        try:
            merged = holder(self, [binding.value for binding, _ in paths], Meeting())
        except Mismatch as mismatch:
            raise Rejected(
                f"cannot choose between {mismatch.first} and {mismatch.second} at run time", MIXING
            ) from None
        deliver(self, merged, paths)
        return merged

    def on_Compare(self, node: ast.Compare) -> Result:
        def chain(left: Value, step: int) -> Result:
            right = self.visit_optional(node.comparators[step])
            holds = self.compare(node.ops[step], left, right)
            if step + 1 == len(node.ops):
                return holds
            return self.either(n.truth(self, holds), lambda: chain(right, step + 1), lambda: holds)

        return chain(self.visit_optional(node.left), 0)

    def compare(self, op: ast.cmpop, left: Value, right: Value) -> Result:
        if isinstance(op, ast.IsNot | ast.NotIn):
            return n.negation(self, self.compare(ast.Is() if isinstance(op, ast.IsNot) else ast.In(), left, right))
        if isinstance(op, ast.Is):
            if isinstance(optional := left if right is None else right if left is None else None, Maybe):
                return n.negation(self, optional.present)
            if left is not None and right is not None and not (is_static(left) and is_static(right)):
                raise Rejected("`is` works only with None and constants", "Use ==.")
            if type(left) is type(right) and isinstance(left, _COPIED) and not isinstance(left, bool | Enum):
                self.findings.has_told_copies_apart = True
            return left is right
        if isinstance(op, ast.Eq | ast.NotEq) and (left is None or right is None):
            return self.compare(ast.Is() if isinstance(op, ast.Eq) else ast.IsNot(), left, right)
        left, right = self.surely(left), self.surely(right)
        if isinstance(op, ast.In):
            if isinstance(right, View):
                return self.apply(bool, self.apply(np.any, self.compare(ast.Eq(), left, right)))
            if isinstance(left, str) and isinstance(right, str):
                return left in right
            if method := attributes.special(self, right, "contains"):
                return self.apply(method, left)
            if isinstance(right, Structure) and right.kind is dict:
                return objects.key_of(left) in right.fields
            if not isinstance(right, tuple | frozenset):
                return self.library("sequences.contains", right, left)
            matches = [self.compare(ast.Eq(), left, item) for item in right]
            return reduce(lambda a, b: n.arithmetic(self, "bitwise_or", a, b), matches, False)
        compare = partial(c.compare, self, name := _COMPARISONS[type(op)])
        for a, b, how in ((left, right, name), (right, left, _MIRRORED[name]))[: 1 if isinstance(left, tuple) else 2]:
            if method := attributes.special(self, a, how):
                return self.apply(method, b)
        if name == "ne" and attributes.special(self, left, "eq"):
            return n.negation(self, self.compare(ast.Eq(), left, right))
        if isinstance(left, View) or isinstance(right, View):
            return self.typed(getattr(operator, name), partial(arrays.elementwise, self, compare), left, right)
        if isinstance(op, ast.Eq | ast.NotEq) and not (v.is_numeric(left) and v.is_numeric(right)):
            if is_static(left) and is_static(right):
                alike = isinstance(left, Listed) == isinstance(right, Listed)
                return bool(alike and left == right) == isinstance(op, ast.Eq)
            if isinstance(left, tuple) and isinstance(right, tuple):
                equal: Value = len(left) == len(right) and isinstance(left, Listed) == isinstance(right, Listed)
                for pair in zip(left, right, strict=False):
                    equal = n.arithmetic(self, "bitwise_and", equal, self.apply(bool, self.compare(ast.Eq(), *pair)))
                return equal if isinstance(op, ast.Eq) else n.negation(self, equal)
        if isinstance(left, tuple) and isinstance(right, tuple):
            return self.library("sequences.in_order", left, right, name)
        return self.typed(getattr(operator, name), compare, left, right)

    def on_Attribute(self, node: ast.Attribute) -> Result:
        return self.attribute(self.visit(node.value), node.attr)

    def attribute(self, owner: Value, name: str) -> Result:
        if isinstance(owner, Dynamic | Listed | np.number) or (isinstance(owner, tuple) and hasattr(owner, "_fields")):
            return attributes.attribute(self, owner, name)
        if is_complex(owner) and callable(getattr(owner, name, None)):
            return attributes.attribute(self, owner, name)
        if not isinstance(owner, type) and isinstance(method := getattr_static(type(owner), name, None), FunctionType):
            if getattr_static(owner, name) is method:  # of an object from outside
                return Method(self.constants.attribute(type(owner), name), owner, name)
        return self.static(owner, name)

    def static(self, owner: object, name: str) -> Result:
        # What belongs to these modules stays put, and watching it would cost every launch.
        package = owner.__name__.split(".")[0] if isinstance(owner, ModuleType) else ""
        constants = self.constants.unwatched() if package in ("numpy", "math") else self.constants
        try:
            is_fixed = package == "fetchadd" or (owner is np and name in ("r_", "c_"))  # those cannot be described
            return outside.value_of(self, name, getattr(owner, name) if is_fixed else constants.attribute(owner, name))
        except (LookupError, AttributeError):
            raise Rejected(f"{describe(owner)} has no attribute '{name}'", "Check the spelling.") from None

    def on_Subscript(self, node: ast.Subscript) -> Result:
        return self.subscript(self.visit(node.value), self.visit(node.slice))

    def subscript(self, owner: Value, key: Value) -> Result:
        if method := attributes.special(self, owner, "getitem"):
            return self.apply(method, key)
        if isinstance(owner, Structure) and owner.kind is dict:
            return objects.entry(self, owner, key)
        if isinstance(owner, Listed | Growing) and isinstance(key, Slice):
            if isinstance(owner, Growing) or not is_static((key.start, key.stop, key.step)):
                return self.library("lists.sliced", owner, key.start, key.stop, key.step)
        if owner is np.r_ or owner is np.c_:
            parts = key if type(key) is tuple else (key,)
            if any(isinstance(each, Slice | str) for each in parts):
                raise Rejected("np.r_ and np.c_ take only numbers and arrays in a kernel", "Use np.arange for a range.")
            return self.library("shapes.run_together", parts) if owner is np.r_ else self.apply(np.column_stack, parts)
        if isinstance(owner, Growing):
            return lists.item(self, owner, key)
        if isinstance(owner, tuple):
            return self.pick(owner, key)
        if isinstance(owner, sequences.Steps) and not owner.once and not isinstance(key, Slice):
            return sequences.item_of_range(self, owner, key)
        if isinstance(owner, str) and isinstance(key, int) and -len(owner) <= key < len(owner):
            return owner[key]
        if not isinstance(owner, View | Records):
            raise Rejected(f"{describe(owner)} cannot be indexed", "Only arrays, tuples, lists and dicts can.")
        return indexing.subscript(self, owner, key, self.frame.is_library)

    def pick(self, items: tuple[Value, ...], index: Value) -> Result:
        if isinstance(index, Slice):
            parts = (index.start, index.stop, index.step)
            start, stop, step = (None if p is None else self.integer(p, "a slice of a tuple") for p in parts)
            if step == 0:
                raise Rejected("a slice cannot have a step of zero", "Use another step.")
            return (Listed if isinstance(items, Listed) else tuple)(items[start:stop:step])
        count = len(items)
        position = Scalar(n.integer(self, index, "an index"))
        if not count or not (isinstance(index, Scalar) or -count <= known_number(index) < count):
            raise Rejected(f"index {describe(index)} is out of range for a tuple of {count}", "Check the index.")
        if not isinstance(index, Scalar):
            return items[int(known_number(index))]
        self.size += count
        signed = index.expr.dtype.is_signed
        problem = f"index {{}} is out of range for a tuple of {count}"
        self.require_range(position.expr, -count if signed else 0, count - 1, signed, problem=problem)
        position = n.arithmetic(self, "remainder", position, count)

        def among(items: tuple[Value, ...]) -> Result:
            tuples = [item for item in items if isinstance(item, tuple)]
            if len(tuples) == len(items) and len({*map(len, tuples)}) == 1:
                return rebuilt(tuples[0], map(among, zip(*tuples, strict=True)))

            def choose(*numbers: Value) -> Result:
                chosen = numbers[0]
                for at, item in enumerate(numbers[1:], 1):
                    chosen = mixed_numbers.either(self, n.compare(self, "eq", position, at), item, chosen)
                return chosen

            def branch(first: int) -> Result:
                if first == len(items) - 1:
                    return items[first]
                return self.either(position.expr.eq(first), lambda: items[first], lambda: branch(first + 1))

            if all(is_number(item) or is_complex(item) for item in items):
                return choose(*items)
            views = [item for item in items if isinstance(item, View) and item.is_small]
            if len(views) < len(items) or len({each.shape for each in views}) > 1:
                return branch(0)
            return arrays.standing_for(self, arrays.elementwise(self, choose, *views), *views)

        return among(items)
