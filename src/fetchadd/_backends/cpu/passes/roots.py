"""With `fastmath`, turns a division by a square root into a product with its inverse.

Forces and unit vectors are made of these. A vector's root and its division queue for one slow unit, whereas AVX-512
gets the inverse from an estimate and a few products.
"""

from itertools import permutations

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Expr, Var, product
from fetchadd._ir.rewrite import all_nodes, assigned, definitions, dominating, rewrite, with_expressions

_PRODUCTS = ("product", "multiply")
_MOST_FACTORS = 16


def with_inverse_roots(body: s.Body) -> s.Body:
    """Each root gets a second variable, which has its inverse."""
    if not {"sqrt", "ratio"} <= {node.op for node in all_nodes(body) if isinstance(node, Apply)}:
        return body
    changing = assigned(body).keys() - dominating(body)
    known: dict[Expr, Expr] = {var: value for var, value in definitions(body).items() if var not in changing}
    inverses: dict[Expr, Expr] = {}  # by the variables that hold roots
    squares: dict[Expr, Expr] = {}  # likewise
    divisions: list[Expr] = []

    def origin(value: Expr) -> Expr:
        """Follows variables that are copies."""
        source = known.get(value)
        return origin(source) if isinstance(source, Var) and source not in changing else value

    def factors(divisor: Expr) -> list[Expr]:
        """Gives those of its inverse, if it is a root or a product of roots."""
        if (divisor := origin(divisor)) in inverses:
            return [inverses[divisor]]
        divisor = known.get(divisor, divisor)
        if not (isinstance(divisor, Apply) and divisor.op in _PRODUCTS):
            return []
        for root, square in permutations(map(origin, divisor.args)):
            if squares.get(root) is square and square not in changing:
                return [abs(inverses[root]), inverses[root], inverses[root]]
        left, right = map(factors, divisor.args)
        return left + right if left and right and len(left + right) <= _MOST_FACTORS else []

    def divide(node: Expr) -> Expr | None:
        if not (isinstance(node, Apply) and node.op == "ratio" and (found := factors(node.args[1]))):
            return None
        divisions.append(node)
        # The whole inverse may overflow where the quotient does not.
        return node.args[0] * found[0] * product(tuple(found[1:])) if found[1:] else node.args[0] * found[0]

    def change(each: s.Statement) -> s.Body:
        if isinstance(each, s.Assign) and isinstance(root := known.get(each.result), Apply) and root.op == "sqrt":
            inverses[each.result] = inverse = Var("inverse", root.dtype)
            squares[each.result] = origin(root.args[0])
            return s.Assign(inverse, root.args[0].apply("inverse_root"), at=each.at), each
        return (with_expressions(each, divide),)

    changed = rewrite(body, change)
    return changed if divisions else body
