"""What happens where PyTorch's deterministic mode asks for a result that a call cannot repeat."""

import sys

from fetchadd._errors import warn
from fetchadd._plan.tracing import as_step

PRODUCTS_VARY = "a product of floats depends on the order of its terms"


@as_step
def cannot_repeat(reason: str) -> None:
    """Raises as PyTorch's own operators do in its deterministic mode, or warns if that has `warn_only` set."""
    message = f"PyTorch asks for deterministic algorithms, but this call is not repeatable: {reason}"
    if not sys.modules["torch"].is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(
            f"{message}\nTo run it anyway, use torch.use_deterministic_algorithms(True, warn_only=True)."
        )
    warn(message)
