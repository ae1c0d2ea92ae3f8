"""The syntax walk, for assignments."""

import ast
from collections.abc import Callable

from fetchadd._frontend import arrays, attributes, choices, indexing, lists, objects, sequences
from fetchadd._frontend import views as v
from fetchadd._frontend.calls import Calls
from fetchadd._frontend.expressions import OPERATORS, special_name
from fetchadd._frontend.indexing import Slice
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.values import Listed, Rejected, Structure, Value, describe
from fetchadd._frontend.views import Records, View


class Assignments(Calls):
    def on_Assign(self, node: ast.Assign) -> None:
        is_unpacked = isinstance(node.targets[0], ast.Tuple | ast.List)
        value = self.visit_whole(node.value) if is_unpacked else self.visit_optional(node.value)
        value = self.freeze(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.visit_optional(node.value))

    def on_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            owner, key = self.parts_of(target) if isinstance(target, ast.Subscript) else (None, None)
            if not isinstance(owner, Listed | Growing) or isinstance(key, Slice):
                raise Rejected("del is not supported in a kernel, but for one item of a list", "Leave it out.")
            self.apply(self.attribute(owner, "pop"), key)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            return self.bind(target.id, value)
        if isinstance(target, ast.Tuple | ast.List):
            return self.unpack(target.elts, self.surely(value))
        owner, key = self.parts_of(target)
        if not isinstance(owner, View | Records):
            return self.put(target, owner, key, value)
        value = self.surely(value)
        if isinstance(owner, View) and not v.is_array(value) and (mask := indexing.sole_mask(self, owner, key)):
            return arrays.assign(self, owner, value, where=mask)
        return arrays.assign(self, self.destination(target, owner, key)[0], value)

    def parts_of(self, target: ast.expr) -> tuple[Value, Value]:
        """Evaluates what is assigned into, and the index or the attribute's name."""
        assert isinstance(target, ast.Subscript | ast.Attribute)
        owner = self.visit(target.value)
        return owner, self.visit(target.slice) if isinstance(target, ast.Subscript) else target.attr

    def put(self, target: ast.expr, owner: Value, key: Value, value: Value) -> None:
        """Assigns into anything but an array."""
        if isinstance(target, ast.Attribute) and isinstance(owner, Structure):
            return objects.set_attribute(self, owner, target.attr, value)
        if isinstance(target, ast.Subscript):
            if method := attributes.special(self, owner, "setitem"):
                return self.apply(method, key, value)  # type: ignore[no-any-return]
            if isinstance(owner, Structure) and owner.kind is dict:
                return objects.set_field(self, owner, objects.key_of(key), value)
            if isinstance(owner, Listed):
                lists.make_changeable(self, owner)
            if isinstance(owner, Growing) and not isinstance(key, Slice):
                return lists.set_item(self, owner, key, self.surely(value))
        advice = "Only variables, parts of arrays, items of lists, and fields of objects that the kernel made can be."
        raise self.error(target, Rejected("cannot assign to this", advice))

    def destination(
        self, target: ast.expr, owner: View | Records, key: Value
    ) -> tuple[View | Records, indexing.Gather | None]:
        """Finds the view that an assignment writes, and any arrays of indices that gather it."""
        if isinstance(target, ast.Subscript):
            outer, self.code.at = self.code.at, self.frame.function.text.locate(target)
            place = indexing.narrowed(self, owner, key, True, self.frame.is_library)
            self.code.at = outer
            return place
        if isinstance(owner, Records):
            return owner.field(str(key)), None
        if owner.element.complex and key in ("real", "imag"):
            return self.attribute(owner, str(key)), None
        raise self.error(target, Rejected("cannot assign to this", "Assign to the array's elements, as in a[:] = b."))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name):
            return self.augment(node, self.surely(self.look_up(target.id)), lambda new: self.bind(target.id, new))
        owner, key = self.parts_of(target)
        if isinstance(owner, View | Records):
            return self.augment_part(node, owner, key)
        old = self.attribute(owner, target.attr) if isinstance(target, ast.Attribute) else self.subscript(owner, key)
        key = self.freeze(key)
        return self.augment(node, self.surely(old), lambda new: self.put(target, owner, key, new))

    def augment(self, node: ast.AugAssign, old: Value, keep: Callable[[Value], None]) -> None:
        """Updates a whole value in place if it can be changed, and otherwise has a new one kept."""
        if isinstance(old, Listed):
            lists.make_changeable(self, old)
        if method := attributes.special(self, old, f"i{special_name(node.op)}"):
            if (new := self.apply(method, self.visit(node.value))) is not old:
                keep(new)
        elif isinstance(old, Growing):
            if not isinstance(node.op, ast.Add):
                raise Rejected("a list can only be added to in place", "Make a new one.")
            self.library("lists.extend", old, self.visit(node.value))
        elif isinstance(old, View):
            self.augment_view(node, old)
        else:
            keep(self.operate(node.op, old, self.visit(node.value)))

    def augment_part(self, node: ast.AugAssign, owner: View | Records, key: Value) -> None:
        op = OPERATORS.get(type(node.op), "@")
        if isinstance(owner, View) and (mask := indexing.sole_mask(self, owner, key)):
            if not v.is_array(value := self.visit(node.value)):
                return arrays.assign(self, owner, value, op, where=mask)
            return arrays.assign(self, self.destination(node.target, owner, key)[0], value, op)
        target, gather = self.destination(node.target, owner, key)
        if not (gather and isinstance(target, View)):
            return self.augment_view(node, target)
        if not v.is_spelt(v.settled_shape(self, target.shape)):  # an element that is picked twice changes once
            return arrays.assign(self, target, self.visit(node.value), op, where=gather.last_picks(self))
        copy = v.copied(self, target)
        arrays.assign(self, copy, self.visit(node.value), op)
        return arrays.assign(self, target, copy)

    def augment_view(self, node: ast.AugAssign, target: View | Records) -> None:
        if not (isinstance(target, View) and (isinstance(node.op, ast.MatMult) or not target.ndim)):
            return arrays.assign(self, target, self.visit(node.value), OPERATORS.get(type(node.op), "@"))
        if not isinstance(target.storage, choices.Choice):
            old = v.settled(self, target)
            return arrays.assign(self, target, self.operate(node.op, old, self.visit(node.value)))
        value = self.visit(node.value)  # so that each branch has a whole update, which can become an atomic

        def update(chosen: View) -> None:
            arrays.assign(self, chosen, self.operate(node.op, v.settled(self, chosen), value))

        return choices.with_each(self, target, update)  # type: ignore[no-any-return]

    def unpack(self, targets: list[ast.expr], value: Value) -> None:
        stars = [at for at, each in enumerate(targets) if isinstance(each, ast.Starred)]
        is_sequence = isinstance(value, tuple | sequences.Steps) or (isinstance(value, View) and value.ndim)
        if not stars and (sequences.is_lazy(value) or (is_sequence and sequences.constant_count(self, value) is None)):
            items = list(self.library("sequences.exactly", value, len(targets)))
        else:
            items = list(sequences.items(self, value)) if is_sequence else []
        for at in stars:
            if (end := len(items) - len(targets) + at + 1) >= at:
                items[at:end] = [self.new_list(Listed(items[at:end]), self.spot(targets[at]))]
        if len(items) != len(targets):
            given = f"{len(items)} items" if isinstance(value, View) else describe(value)
            raise Rejected(f"cannot unpack {given} into {len(targets)} names", "The right side must have that length.")
        for each, item in zip(targets, items, strict=True):
            self.assign(each.value if isinstance(each, ast.Starred) else each, item)
