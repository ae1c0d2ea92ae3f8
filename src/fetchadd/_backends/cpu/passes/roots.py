"""With `fastmath`, turns a division by a square root into a product with its inverse.

Forces and unit vectors are made of these. A vector's root and its division queue for one slow unit, whereas AVX-512
gets the inverse from an estimate and a few products.
"""

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Expr, Var
from fetchadd._ir.rewrite import all_nodes, assigned, definitions, dominating, rewrite, with_expressions

_PRODUCTS = ("product", "multiply")


def with_inverse_roots(body: s.Body) -> s.Body:
    """Each root, and each product of roots, gets a second variable that has its inverse."""
    if not {"sqrt", "ratio"} <= {node.op for node in all_nodes(body) if isinstance(node, Apply)}:
        return body
    changing = assigned(body).keys() - dominating(body)
    inverses: dict[Expr, Expr] = {}
    squares: dict[Expr, Expr] = {}  # what each root is the root of
    divisions: list[Expr] = []
    copies: dict[Expr, Expr]
    copies = {var: value for var, value in definitions(body).items() if isinstance(value, Var) and var not in changing}

    def origin(value: Expr) -> Expr:
        return origin(copies[value]) if value in copies and copies[value] not in changing else value

    def square_of(root: Expr) -> Expr | None:
        found = root.args[0] if isinstance(root, Apply) and root.op == "sqrt" else squares.get(root)
        return origin(found) if isinstance(found, Var) and found not in changing else None

    def inverse(value: Expr) -> Expr | None:
        if not isinstance(value, Apply):
            return inverses.get(value)
        if value.op == "sqrt" and not value.dtype.is_half:
            return value.args[0].apply("inverse_root")
        if value.op not in _PRODUCTS:
            return None
        for root, other in (value.args, value.args[::-1]):
            if first := inverse(root):
                second = first * first if square_of(root) is origin(other) else inverse(other)
                return second and first * second
        return None

    def divide(node: Expr) -> Expr | None:
        if not (isinstance(node, Apply) and node.op == "ratio" and (factor := inverse(node.args[1]))):
            return None
        divisions.append(node)
        return node.args[0].apply("product", factor)

    def change(each: s.Statement) -> s.Body:
        changed = with_expressions(each, divide)
        if not (isinstance(each, s.Assign) and each.result not in changing and (value := inverse(each.value))):
            return (changed,)
        inverses[each.result] = twin = Var("inverse", value.dtype)
        if square := square_of(each.value):
            squares[each.result] = square
        return changed, s.Assign(twin, value, at=each.at)

    changed = rewrite(body, change)
    return changed if divisions else body
