"""The backward pass of the scatters in `fetchadd.torch`, in operations that can themselves be traced."""

from collections.abc import Callable

import torch
from torch import Tensor

from fetchadd._arrays.torch_internals import is_transformed
from fetchadd._ops.reducers import Gradient
from fetchadd._ops.reducing import ScatterOptions


def spread(options: ScatterOptions, target: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Views the values with one element for each update."""
    if options.elementwise:
        shape = index.shape or (1,)
        return values[tuple(slice(each) for each in shape)] if values.ndim else values.expand(shape)
    axis = options.axis % max(target.ndim, 1)
    whole = (*target.shape[:axis], *index.shape, *target.shape[axis + 1 :])
    return values.reshape(whole) if values.ndim > len(whole) else values.expand(whole)


def gradients(
    scatter: Callable[..., Tensor],
    options: ScatterOptions,
    grad: Tensor,
    index: Tensor,
    target: Tensor,
    given: Tensor,
    result: Tensor,
) -> tuple[Tensor, Tensor]:
    """Finds the gradients of `target` and the values. As in PyTorch, ties for an extreme share theirs evenly."""
    if not target.numel():
        return grad, torch.zeros_like(given)
    elementwise, mode, reducer = options.elementwise, options.mode, options.reducer
    shape, values = target.shape, spread(options, target, index, given)
    grad, target, result = (each.reshape(shape or (1,)) for each in (grad, target, result))
    axis, index = options.axis % target.ndim, torch.atleast_1d(index).long() if elementwise else index.long()
    size, after, whole = target.shape[axis], target.shape[axis + 1 :], values.shape
    # Counts and products would overflow a half.
    narrow, wide = target.dtype, torch.promote_types(target.dtype, torch.float32)
    grad, target, result = grad.to(wide), target.to(wide), result.to(wide)
    values = values.to(narrow).to(wide)
    safe = index.clamp(0, size - 1) if mode == "drop" else torch.where(index < 0, index + size, index)

    def pick(table: Tensor) -> Tensor:
        return table.gather(axis, safe) if elementwise else table.index_select(axis, safe.flatten()).reshape(whole)

    def gather(start: Tensor, terms: Tensor, reduce: str = "sum") -> Tensor:
        return scatter(start, index, terms, ScatterOptions(elementwise, reduce, axis, True, mode))

    def count(flags: Tensor) -> Tensor:
        return gather(torch.zeros_like(target, dtype=torch.int64), flags.long())

    hits = count(index.new_ones(())) if options.is_counted else None
    takes_part = torch.ones_like(target, dtype=torch.bool) if options.include_self or hits is None else hits == 0
    if reducer.gradient is Gradient.PRODUCT:
        zeros = count(values == 0) + (takes_part & (target == 0))
        rest = grad * gather(
            torch.where(takes_part & (target != 0), target, 1), torch.where(values != 0, values, 1), "prod"
        )
        to_target, to_values = (
            torch.where(many == (own == 0), product / torch.where(own == 0, 1, own), 0)
            for own, many, product in ((target, zeros, rest), (values, pick(zeros), pick(rest)))
        )
        # Beside one zero the gradient is zero, but its own derivative is not.
        if torch.is_grad_enabled() or is_transformed():
            lone = gather(torch.where(takes_part & (target == 0), target, 0), torch.where(values == 0, values, 0))
            to_target = to_target + _beside_a_zero(target, zeros, rest, lone)
            to_values = to_values + _beside_a_zero(values, pick(zeros), pick(rest), pick(lone))
    elif reducer.gradient is Gradient.LINEAR:
        to_target = grad / (hits + takes_part) if hits is not None and reducer.averages else grad
        to_values = pick(to_target)
    else:
        wins, takes_part = values == pick(result), takes_part & (target == result)
        to_target = grad / (count(wins) + takes_part).clamp(min=1)
        to_values = torch.where(wins, pick(to_target), 0)
    if mode == "drop":
        kept = (safe == index).reshape(index.shape if elementwise else (*index.shape, *[1] * len(after)))
        to_values = torch.where(kept, to_values, 0)
    if elementwise and given.ndim:
        padding = [n for a, b in zip(given.shape[::-1], whole[::-1], strict=True) for n in (0, a - b)]
        to_values = torch.nn.functional.pad(to_values, padding)
    to_values = to_values.reshape(given.shape) if given.ndim > to_values.ndim else to_values.sum_to_size(given.shape)
    to_target = to_target if options.include_self and not reducer.picks else torch.where(takes_part, to_target, 0)
    return to_target.reshape(shape).to(narrow), to_values.to(given.dtype)


def _beside_a_zero(own: Tensor, zeros: Tensor, product: Tensor, lone: Tensor) -> Tensor:
    """The product of the other factors, where just one of them is zero. `lone` is the sum of the zeros."""
    other, one = lone - torch.where(own == 0, own, 0), zeros == 1 + (own == 0)
    return other * torch.where(one & product.isfinite(), product, 0) / torch.where(one & (own != 0), own, 1)
