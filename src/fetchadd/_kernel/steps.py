"""`fetchadd.explain`: the steps of a call's plan, in words."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass

import numpy as np

from fetchadd._arrays.adapters import adapter_of, as_pairs, is_complex_array
from fetchadd._arrays.views import DeviceArray, Foreign
from fetchadd._backends.device import Device
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.site import HOST, Site
from fetchadd._plan.reports import listening

_UNCHANGING = (int, float, complex, np.generic, list, range, str, Device, type(None))


def explain(function: Callable[..., object], /, *args: object, **keywords: object) -> str:
    """Lists the steps of a call: what it allocates, fills, launches and waits for.

    The call is made on copies of the arrays, which do not overlap even if the arrays do.
    `function` is one of the library's, such as `fetchadd.index_add`, or a kernel's `launch` or `backward`.

    >>> import numpy as np, fetchadd as fa
    >>> print(fa.explain(fa.propagate, np.ones(3), [0, 1], [2, 2]))
    1. launch check_indices: 2 work-items, on the caller's thread
    2. launch check_indices: 2 work-items, on the caller's thread
    3. allocate zeros: float64 of the shape (3,)
    4. launch send: 2 work-items, on the caller's thread
       'out': direct updates
    """
    args, keywords = _copied(args), _copied(keywords)
    with listening() as steps:
        function(*args, **keywords)
    return "\n".join(f"{number}. {text}" for number, text in enumerate(steps, 1)) or "The call takes no steps."


def _copied(value: Foreign) -> Foreign:
    """Copies every array in it that a call could change."""
    if isinstance(value, Mapping):
        return {name: _copied(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_copied, value))
    if is_dataclass(value) and not isinstance(value, type):
        twin = copy(value)
        for each in fields(value):
            object.__setattr__(twin, each.name, _copied(getattr(value, each.name)))
        return twin
    if isinstance(value, np.ndarray | np.void):
        return value.copy(order="K") if value.flags.writeable else value
    adapter = adapter_of(value)
    if adapter.is_immutable or adapter.waiting_on(value) or isinstance(value, _UNCHANGING) or callable(value):
        return value
    if (own := adapter.copy(value)) is not None:
        return own
    is_complex = is_complex_array(value)
    try:
        array, obstacle = as_array("", as_pairs("", value) if is_complex else value)
    except TypeError:  # so no call can write it either
        return value
    if obstacle:
        return value
    if hasattr(value, "dims"):  # xarray's names matter
        return value.copy()
    own = Site.of(array).copy(array) if isinstance(array, DeviceArray) else array.copy()
    return HOST.fetch(own).view(f"c{2 * own.itemsize}")[..., 0] if is_complex else own
