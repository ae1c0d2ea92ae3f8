"""A name that holds one of several arrays, as the path decides. Each access branches on which it is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import formulas, scratch
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import Indices, Length
from fetchadd._frontend.values import Complex, Rejected, Result, Scalar, Value, is_complex, is_number
from fetchadd._frontend.views import View
from fetchadd._ir.expressions import Array, Expr, Memory, Var


class Choice(formulas.Indirect):
    def __init__(self, options: Sequence[View], selector: Expr) -> None:
        element = options[0].element
        super().__init__(Array("", element.dtype, options[0].ndim, True, Memory.PRIVATE), element)
        self.options, self.selector = options, selector
        self.strays = frozenset().union(*map(formulas.reads, options))

    @property
    def is_changing(self) -> bool:
        return super().is_changing or any(each.storage.is_changing for each in self.options)

    def describe(self) -> str:
        return " or ".join(dict.fromkeys(each.describe() for each in self.options))

    def load(self, context: Context, indices: Indices) -> Result:
        return _merged(context, self.branches(context), lambda option: option.load(context, indices))

    def branches(self, context: Context, first: int = 0) -> Iterator[View]:
        """What the caller emits for each option runs only if that is the one."""
        if first == len(self.options) - 1:
            yield self.options[first]
            return
        with context.code.when(self.selector.eq(first)):
            yield self.options[first]
        with context.code.otherwise():
            yield from self.branches(context, first + 1)


def options_of(view: View) -> Sequence[View]:
    return view.storage.options if isinstance(view.storage, Choice) and view.locate is tuple else [view]


def settled_now(context: Context, view: View) -> View | None:
    """Gives a view of the array that is chosen now, whatever is chosen later. None if that array itself will change."""
    choice = view.storage
    if not isinstance(choice, Choice) or any(each.storage.is_changing for each in choice.options):
        return None
    shape: list[Length] = [scratch.held(context, each) for each in view.shape]
    return replace(view, storage=Choice(choice.options, context.code.variable(choice.selector)), shape=tuple(shape))


def with_each(context: Context, view: View, action: Callable[[View], Value]) -> Result:
    """Does something with a view of the array that was chosen."""
    if not isinstance(choice := view.storage, Choice):
        return action(view)

    def narrowed(option: View) -> Result:
        part = option.through(view.shape, view.axes, view.locate)
        return with_each(context, replace(part, part=option.part if view.part is None else view.part), action)

    return _merged(context, choice.branches(context), narrowed)


def _merged(context: Context, options: Iterator[View], action: Callable[[View], Value]) -> Result:
    slots: list[Var] = []
    for option in options:
        if (found := v.settled(context, action(option))) is None:
            continue
        if not (is_number(found) or is_complex(found)):
            raise Rejected("this needs to know which array it is", "Use an `if`, with the operation in each branch.")
        dtype = c.element_of(context, found).dtype
        slots = slots or [Var("", dtype) for _ in c.split(found)]
        for slot, part in zip(slots, c.split(found), strict=True):
            context.code.assign(slot, n.cast(context, part, dtype))
    return Complex(*map(Scalar, slots)) if len(slots) == 2 else Scalar(slots[0]) if slots else None
