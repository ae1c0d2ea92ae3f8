"""Gives a work-item's positions their values."""

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr, Position, const
from fetchadd._ir.rewrite import all_nodes, substitute


def rank_of(program: s.Program) -> int:
    """How many axes the kernel asks about."""
    return 1 + max((node.axis for node in all_nodes(program.body) if isinstance(node, Position)), default=0)


def with_positions(body: s.Body, known: dict[str, tuple[Expr, ...]]) -> s.Body:
    def change(node: Expr) -> Expr | None:
        if not isinstance(node, Position) or node.kind not in known:
            return None
        axes = known[node.kind]
        return axes[node.axis] if node.axis < len(axes) else const(0 if node.kind.endswith("id") else 1)

    return substitute(body, change)
