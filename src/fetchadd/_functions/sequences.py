"""Python's functions of iterables."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fetchadd._functions.compiler import has_own_code, indexable, is_constant, is_generator, refuse
from fetchadd._functions.table import at_compile_time, provides
from fetchadd._language.intrinsic import Array, Scalar

Items = Iterable[Scalar]
Key = Callable[[Scalar], Scalar] | None


def as_index(number: Scalar) -> int:
    """As `operator.index`, so that a narrow integer does not wrap in what follows."""
    if np.result_type(number).kind not in "biu":
        refuse("a position or a count must be an integer", "Convert it with int(...).")
    return int(number)


def each_of(iterable: Items) -> Iterator[Scalar]:
    for item in iterable:  # noqa: UP028, since `yield from` is made of this
        yield item


@provides("builtins.list")
def collect(iterable: Items = ()) -> list[Scalar]:
    items = []
    for item in iterable:
        items.append(item)
    return items


@at_compile_time
def up_to(count: int) -> tuple[int, ...]:
    """As `range`, but a loop over it is always spelt out."""
    return tuple(range(count))


def exactly(iterable: Array, count: int) -> tuple[Scalar, ...]:
    """Unpacks something whose length is known only at run time."""
    items = collect(iterable) if is_generator(iterable) else iterable
    if len(items) != count:
        raise ValueError(f"cannot unpack {len(items)} values into {count} names")
    return tuple(items[k] for k in up_to(count))


def contains(iterable: Items, wanted: Scalar) -> bool:
    return any(item == wanted for item in iterable)


def in_order(left: tuple[Scalar, ...], right: tuple[Scalar, ...], how: str) -> bool:
    """Compares two tuples, as a dictionary orders words."""
    a, b = (left[0], right[0]) if left and right else (len(left), len(right))
    if left and right and a == b:
        return in_order(left[1:], right[1:], how)
    return bool(a < b if how == "lt" else a <= b if how == "le" else a > b if how == "gt" else a >= b)


@provides("builtins.sum")
def total(iterable: Items, start: Scalar = 0) -> Scalar:
    for item in iterable:
        start = start + item
    return start


@provides("math.prod")
def product(iterable: Items, *, start: Scalar = 1) -> Scalar:
    for item in iterable:
        start = start * item
    return start


@provides("builtins.any")
def any_is_true(iterable: Items) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@provides("builtins.all")
def all_are_true(iterable: Items) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(values: tuple[Items, ...], key: Key, default: Scalar, is_least: bool) -> Scalar:
    best, best_key = None, None
    for item in values[0] if len(values) == 1 else values:
        own: Scalar = item if key is None else key(item)
        if best_key is None or (own < best_key if is_least else own > best_key):
            best, best_key = item, own
    if best is not None:
        return best
    if default is ...:
        raise ValueError("the iterable is empty")
    return default


@provides("builtins.min")
def least(*values: Items, key: Key = None, default: Scalar = ...) -> Scalar:
    return _extreme(values, key, default, True)


@provides("builtins.max")
def greatest(*values: Items, key: Key = None, default: Scalar = ...) -> Scalar:
    return _extreme(values, key, default, False)


@provides("builtins.next")
def first(iterator: Items, default: Scalar = ...) -> Scalar:
    for item in iterator:
        return item
    if default is ...:
        raise StopIteration("the iterator is empty")
    return default


@provides("builtins.enumerate")
def numbered(iterable: Items, start: int = 0) -> Iterator[tuple[int, Scalar]]:
    number = as_index(start)
    for item in iterable:
        yield number, item
        number += 1


@provides("builtins.reversed")
def backwards(sequence: Array) -> Iterator[Scalar]:
    for k in range(len(sequence) - 1, -1, -1):
        yield sequence[k]


@provides("builtins.zip")
def paired(*iterables: Array, strict: bool = False) -> Iterator[tuple[Scalar, ...]]:
    """Goes through the first generator among them, and indexes the others."""
    places = up_to(len(iterables))
    lead = min(k if has_own_code(iterables[k]) else len(places) for k in places) % len(places)
    others = [each if k == lead else indexable(each) for k, each in enumerate(iterables)]
    count = 0

    def has_ended(among: tuple[int, ...]) -> bool:
        return any(k != lead and count >= len(others[k]) for k in among)

    # Python does not resume a generator once an iterable before it has ended.
    if strict or not has_ended(places[:lead]):
        for item in iterables[lead]:
            if has_ended(places if strict else places[lead:]):
                count = -1
                break
            yield tuple(item if k == lead else others[k][count] for k in places)
            count += 1
            if not strict and has_ended(places[:lead]):
                break
    if strict and (count < 0 or any(k != lead and count != len(others[k]) for k in places)):
        raise ValueError("the arguments of zip have different lengths")


@provides("builtins.map")
def mapped(function: Callable[..., Scalar], *iterables: Items) -> Iterator[Scalar]:
    for items in zip(*iterables):  # noqa: B905
        yield function(*items)


@provides("builtins.filter")
def filtered(function: Key, iterable: Items) -> Iterator[Scalar]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


def _combined(iterables: tuple[Items, ...]) -> Iterator[tuple[Scalar, ...]]:
    if not iterables:
        yield ()
        return
    for item in iterables[0]:
        for rest in _combined(iterables[1:]):
            yield item, *rest


def _as_it_is_now(iterable: Array) -> Array:
    if isinstance(iterable, range):
        return iterable
    if isinstance(iterable, np.ndarray):
        return iterable.copy() if iterable.ndim == 1 else iterable
    return iterable if isinstance(iterable, tuple) else list(iterable)


@provides("itertools.product")
def all_picks(*iterables: Items, repeat: int = 1) -> Iterator[tuple[Scalar, ...]]:
    return _combined(tuple(_as_it_is_now(each) for each in iterables) * repeat)


def _subsets(items: Array, start: int, size: int) -> Iterator[tuple[Scalar, ...]]:
    if not size:
        yield ()
        return
    for k in range(start, len(items)):
        for rest in _subsets(items, k + 1, size - 1):
            yield items[k], *rest


@provides("itertools.combinations")
def subsets(iterable: Items, r: int) -> Iterator[tuple[Scalar, ...]]:
    return _subsets(_as_it_is_now(iterable), 0, r)


@provides("itertools.chain")
def chained(*iterables: Items) -> Iterator[Scalar]:
    for iterable in iterables:
        yield from iterable


@provides("itertools.pairwise")
def neighbours(iterable: Items) -> Iterator[tuple[Scalar, Scalar]]:
    previous = None
    for item in iterable:
        if previous is not None:
            yield previous, item
        previous = item


@provides("numpy.ndenumerate")
def with_indices(arr: Array) -> Iterator[tuple[tuple[int, ...], Scalar]]:
    for at in np.ndindex(arr.shape):
        yield at, arr[at]


@provides("itertools.count")
def counting(start: Scalar = 0, step: Scalar = 1) -> Iterator[Scalar]:
    while True:
        yield start
        start = start + step


@provides("itertools.repeat")
def repeating(object: Scalar, times: int | None = None) -> Iterator[Scalar]:
    for _ in counting() if times is None else range(times):
        yield object


@provides("itertools.islice")
def some_of(iterable: Items, *bounds: Scalar) -> Iterator[Scalar]:
    start, stop, step = (None, bounds[0], None) if len(bounds) == 1 else (*bounds, None)[:3]
    start, step = 0 if start is None else as_index(start), 1 if step is None else as_index(step)
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError("islice takes bounds that are not negative, and a positive step")
    for k, item in enumerate(iterable) if stop is None else zip(range(max(start, stop)), iterable, strict=False):
        if k >= start and (k - start) % step == 0:
            yield item


@provides("itertools.takewhile")
def as_long_as(predicate: Callable[[Scalar], bool], iterable: Items) -> Iterator[Scalar]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@provides("itertools.accumulate")
def running(iterable: Items, func: Callable[..., Scalar] | None = None, *, initial: Scalar = None) -> Iterator[Scalar]:
    if initial is not None:
        yield initial
    for item in iterable:
        initial = item if initial is None else initial + item if func is None else func(initial, item)
        yield initial


@provides("functools.reduce")
def folded(function: Callable[..., Scalar], iterable: Items, initial: Scalar = None) -> Scalar:
    for item in iterable:
        initial = item if initial is None else function(initial, item)
    if initial is None:
        raise TypeError("the iterable is empty, and there is no initial value")
    return initial


@provides("operator.itemgetter")
def getter(key: Scalar, /, *more: Scalar) -> Callable[[Array], Scalar]:
    if not is_constant((key, *more)):  # since an index is not checked here
        refuse("itemgetter takes only constants in a kernel", "Write a lambda.")
    return lambda item: tuple(item[each] for each in (key, *more)) if more else item[key]


provides("operator.add")(lambda a, b: a + b)
provides("operator.sub")(lambda a, b: a - b)
provides("operator.mul")(lambda a, b: a * b)
provides("operator.matmul")(lambda a, b: a @ b)
provides("operator.and_")(lambda a, b: a & b)
provides("operator.or_")(lambda a, b: a | b)
provides("operator.xor")(lambda a, b: a ^ b)
