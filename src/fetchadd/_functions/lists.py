"""The methods of lists, and heaps."""

from collections.abc import Callable, Iterator

import numpy as np

from fetchadd._functions.compiler import is_constant, is_generator, sample, uninitialized
from fetchadd._functions.sequences import Key, as_index, collect
from fetchadd._functions.sorting import merge_sort
from fetchadd._functions.table import at_compile_time, provides
from fetchadd._language.intrinsic import Array, Scalar

List = list[Scalar]
_FEW = 6  # items that are sorted by swaps which are spelt out


def items(self: List) -> Iterator[Scalar]:
    """As in Python, a loop also sees the items that are appended meanwhile."""
    k = 0
    while k < len(self):
        item = self[k]
        k += 1
        yield item


def as_array(self: List) -> Array:
    model = np.asarray(sample(self))
    array = uninitialized((len(self), *model.shape), model.dtype)
    for k in range(len(self)):
        array[k] = self[k]
    return array


def _as_python(x: Scalar) -> Scalar:
    kind = x.dtype.kind
    return bool(x) if kind == "b" else int(x) if kind in "iu" else complex(x) if kind == "c" else float(x)


def only_item(a: Array) -> Scalar:
    if np.size(a) != 1:
        raise ValueError("only an array of one element has an item")
    return _as_python(np.asarray(a)[(0,) * np.ndim(a)])


def from_array(a: Array) -> List:
    return [_as_python(each) if a.ndim == 1 else from_array(each) for each in a]


def copy(self: List) -> List:
    return list(self)


def count(self: List, wanted: Scalar) -> int:
    return sum(int(item == wanted) for item in self)


def index(self: List, wanted: Scalar) -> int:
    for k, item in enumerate(self):
        if item == wanted:
            return k
    raise ValueError("this is not in the list")


def extend(self: List, iterable: Array) -> None:
    if is_generator(iterable) or isinstance(iterable, tuple):
        for item in iterable:
            self.append(item)
    else:
        for k in range(len(iterable)):  # which may be the list itself
            self.append(iterable[k])


def joined(left: List, right: List) -> List:
    both = collect(left)
    both.extend(right)
    return both


def repeated(self: List, times: int) -> List:
    return collect(item for _ in range(times) for item in self)


def sliced(self: List, start: int | None, stop: int | None, step: int | None) -> List:
    return collect(self[k] for k in np.arange(len(self))[start:stop:step])


def insert(self: List, at: int, item: Scalar) -> None:
    at = as_index(at)
    at = max(at + len(self), 0) if at < 0 else min(at, len(self))
    self.append(item)
    for k in range(len(self) - 1, at, -1):
        self[k] = self[k - 1]
    self[at] = item


def pop_at(self: List, at: int) -> Scalar:
    at = as_index(at)
    item = self[at]
    for k in range(at + len(self) if at < 0 else at, len(self) - 1):
        self[k] = self[k + 1]
    self.pop()
    return item


def remove(self: List, item: Scalar) -> None:
    pop_at(self, index(self, item))


def reverse(self: List) -> None:
    for k in range(len(self) // 2):
        self[k], self[-1 - k] = self[-1 - k], self[k]


def _order(key: Key, reverse: bool) -> Callable[[Scalar, Scalar], bool]:
    def before(a: Scalar, b: Scalar) -> bool:
        x, y = (a, b) if key is None else (key(a), key(b))
        return bool(y < x if reverse else x < y)

    return before


def sort(self: List, *, key: Key = None, reverse: bool = False) -> None:
    merge_sort(self, len(self), _order(key, reverse), collect)


@at_compile_time
def _swaps(count: int) -> tuple[int, ...]:
    return tuple(k for end in range(count) for k in reversed(range(end)))


@provides("builtins.sorted")
def in_order(iterable: Array, /, *, key: Key = None, reverse: bool = False) -> List:
    if is_generator(iterable) or not is_constant(len(iterable)) or len(iterable) > _FEW:
        ordered = collect(iterable)
        ordered.sort(key=key, reverse=reverse)
        return ordered
    few, before = tuple(iterable), _order(key, reverse)
    for k in _swaps(len(few)):
        pair = (few[k + 1], few[k]) if before(few[k + 1], few[k]) else (few[k], few[k + 1])
        few = (*few[:k], *pair, *few[k + 2 :])
    return list(few)


def _rise(heap: List, at: int, top: int, item: Scalar) -> None:
    while at > top and item < heap[(at - 1) >> 1]:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = item


def _sink(heap: List, top: int, item: Scalar) -> None:
    """Goes down to a leaf and up again, as Python does, so that equal items end where they do there."""
    at = top
    while (child := 2 * at + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at] = heap[child]
        at = child
    _rise(heap, at, top, item)


@provides("heapq.heappush")
def push(heap: List, item: Scalar) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0, item)


@provides("heapq.heapreplace")
def replace_least(heap: List, item: Scalar) -> Scalar:
    least = heap[0]
    _sink(heap, 0, item)
    return least


@provides("heapq.heappop")
def pop_least(heap: List) -> Scalar:
    last = heap.pop()
    return replace_least(heap, last) if heap else last


@provides("heapq.heappushpop")
def push_and_pop(heap: List, item: Scalar) -> Scalar:
    return replace_least(heap, item) if heap and heap[0] < item else item


@provides("heapq.heapify")
def make_heap(heap: List) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def _place(a: Array, lo: int, hi: int | None, is_after: Callable[[Scalar], bool]) -> int:
    if lo < 0 or (hi is not None and hi > len(a)):
        raise ValueError("lo and hi must lie within the sequence")
    lo, end = as_index(lo), len(a) if hi is None or hi == -1 else as_index(hi)
    while lo < end:
        middle = (lo + end) >> 1
        lo, end = (middle + 1, end) if is_after(a[middle]) else (lo, middle)
    return lo


@provides("bisect.bisect_left")
def place_before_equals(a: Array, x: Scalar, lo: int = 0, hi: int | None = None) -> int:
    return _place(a, lo, hi, lambda item: item < x)


@provides("bisect.bisect_right")
def place_after_equals(a: Array, x: Scalar, lo: int = 0, hi: int | None = None) -> int:
    return _place(a, lo, hi, lambda item: not x < item)
