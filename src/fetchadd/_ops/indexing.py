"""NumPy's ways of indexing, as in `np.add.at`: masks, slices, `...` and `None` beside arrays of integers."""

from collections.abc import Callable, Sequence
from typing import Any

from fetchadd._arrays.views import AnyArray, sliced, transposed
from fetchadd._kernel.site import HOST
from fetchadd._model.dtypes import INT64


def is_basic(part: object) -> bool:
    return part is None or part is ... or isinstance(part, slice)


def is_mask(part: Any) -> bool:
    return not is_basic(part) and str(part.dtype).endswith("bool") and part.ndim > 0


def spell_out(parts: Sequence[Any], shape: Sequence[int], axis: int, nonzero: Callable[[Any], Any]) -> list[Any]:
    """`parts` from the first axis on, with only slices, None and integer arrays. `...` leaves an empty tuple behind."""
    covered = sum(part.ndim if is_mask(part) else part is not None and part is not ... for part in parts)
    if covered > len(shape) - axis or sum(part is ... for part in parts) > 1:
        raise ValueError(f"'index' stands for {covered} axes, but 'target' has {len(shape) - axis} from {axis} on")
    spelt: list[Any] = [slice(None)] * axis
    at = axis
    for part in parts:
        if part is ...:
            skipped = len(shape) - axis - covered
            spelt += [slice(None)] * skipped or [()]
            at += skipped
        elif is_mask(part):
            if tuple(part.shape) != (wanted := tuple(shape[at : at + part.ndim])):
                raise IndexError(f"'index' is a mask of the shape {tuple(part.shape)}, but 'target' has {wanted} there")
            spelt += nonzero(part)
            at += part.ndim
        else:
            spelt.append(part)
            at += part is not None
    return spelt


def select(target: AnyArray, spelt: Sequence[Any]) -> tuple[AnyArray, list[Any], int]:
    """A view of `target`, and arrays that index its neighbouring axes, from the axis that is returned on."""
    if all(is_basic(part) or type(part) is tuple for part in spelt):
        return sliced(target, [None, *(part for part in spelt if is_basic(part))]), [HOST.zeros((), INT64)], 0
    arrays = [at for at, part in enumerate(spelt) if not (is_basic(part) or type(part) is tuple)]
    together = arrays[-1] - arrays[0] < len(arrays)
    parts = [part for part in spelt if type(part) is not tuple]
    axes = [at for at, part in enumerate(parts) if not is_basic(part)]
    view = sliced(target, [part if is_basic(part) else slice(None) for part in parts])
    indices = [parts[k] for k in axes]
    if together:
        return view, indices, axes[0]
    # As in NumPy, the axes of arrays that stand apart come first.
    return transposed(view, [*axes, *(k for k in range(view.ndim) if k not in axes)]), indices, 0


def whole_axes_only(
    parts: Sequence[Any], shape: Sequence[int], axis: int, nonzero: Callable[[Any], Any]
) -> tuple[tuple[Any, ...], int]:
    """For a target that has no views: the arrays among `parts`, and their first axis."""
    spelt = spell_out(parts, shape, axis, nonzero)
    kept = [at for at, part in enumerate(spelt) if not (type(part) is tuple or _is_whole(part))]
    arrays = spelt[kept[0] : kept[-1] + 1] if kept else []
    if not arrays or any(is_basic(part) or type(part) is tuple for part in arrays):
        raise TypeError("here 'index' can have only whole slices, before or after its arrays")
    return tuple(arrays), sum(map(_is_whole, spelt[: kept[0]]))


def _is_whole(part: object) -> bool:
    return isinstance(part, slice) and part.start is None and part.stop is None and part.step is None
