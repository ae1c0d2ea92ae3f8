"""`fetchadd.explain`: the steps of a call's plan, in words."""

from collections.abc import Callable

from fetchadd._kernel.copies import Copier
from fetchadd._plan.reports import listening


def explain(function: Callable[..., object], /, *args: object, **keywords: object) -> str:
    """Lists the steps of a call: what it allocates, fills, launches and waits for.

    The call is made on copies of the arrays.
    `function` is one of the library's, such as `fetchadd.index_add`, or a kernel's `launch` or `backward`.

    >>> import numpy as np, fetchadd as fa
    >>> print(fa.explain(fa.propagate, np.ones(3), [0, 1], [2, 2]))
    1. launch check_indices: 2 work-items, on the caller's thread
    2. launch check_indices: 2 work-items, on the caller's thread
    3. allocate zeros: float64 of the shape (3,)
    4. launch send: 2 work-items, on the caller's thread
       'out': direct updates
    """
    args, keywords = Copier().of((args, keywords))
    with listening() as steps:
        function(*args, **keywords)
    return "\n".join(f"{number}. {text}" for number, text in enumerate(steps, 1)) or "The call takes no steps."
