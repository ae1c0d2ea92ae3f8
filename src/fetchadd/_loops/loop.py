"""One loop of a function: from its variables' values to a launch, and back."""

import importlib
from collections.abc import Iterator
from functools import cached_property, partial
from types import FunctionType
from typing import NamedTuple, cast

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.views import Foreign, Values
from fetchadd._backends.device import Device
from fetchadd._errors import CompileError, Error, warn
from fetchadd._frontend.context import Findings
from fetchadd._frontend.interface import Dialect, Example, Translation
from fetchadd._frontend.source import Text, compiled
from fetchadd._frontend.translate import translate
from fetchadd._frontend.values import Function
from fetchadd._ir.statements import Options
from fetchadd._kernel.arguments import Arguments, Where, choose_device
from fetchadd._kernel.backward import BackwardPass
from fetchadd._kernel.launcher import Launcher, Purpose, Types, with_hidden
from fetchadd._kernel.site import Site
from fetchadd._kernel.structures import is_plain_object
from fetchadd._loops import words
from fetchadd._loops.inputs import LONGEST, Inputs, Table, as_closure, is_inner_function
from fetchadd._loops.outlining import ENDED, Outline
from fetchadd._loops.results import Found, Outcome
from fetchadd._loops.running import Run
from fetchadd._loops.walker import LoopWalker
from fetchadd._loops.ways import Ways
from fetchadd._model.records import record
from fetchadd._plan.cache import Plans
from fetchadd._plan.trace import under_way
from fetchadd._plan.tracing import choose, do, once, opaque, step

PATIENCE = 10_000  # rounds in Python before a warning
_ROUNDS_OF_A_LIST = 16  # the items that are worth converting for each round of a loop that is run again and again


class Settings(NamedTuple):
    options: Options
    exact: bool
    device: Where


class Body(Launcher):
    """A loop's function, with its translations."""

    _unpacking = Inputs

    def __init__(self, outline: Outline, around: FunctionType, text: Text, options: Options) -> None:
        code = compiled(outline.definition, around.__code__).replace(co_name=around.__name__)
        self._outline = outline
        self._kernel = Function(outline.definition, text, FunctionType(code, around.__globals__))
        super().__init__(self._kernel.outer, options)

    def _forget(self) -> None:
        super()._forget()
        self._ways: dict[object, Ways | str] = {}

    def _translations_for(self, types: Types, dialect: Dialect, example: Example) -> Iterator[Translation]:
        """None is stored, since the way back to Python's values is made of closures."""
        yield translate(self._function, types, dialect, self._source, example, self._new_walker)

    def _new_walker(self, dialect: Dialect, findings: Findings) -> LoopWalker:
        is_strict = self._options.bounds_check and not self._options.fastmath
        return LoopWalker(dialect, findings, self._outline, self._kernel, is_strict)

    def ways(self, arguments: Arguments, device: Device, purpose: Purpose) -> Ways | str:
        """Translates for these arguments, or says why it cannot."""
        key = device.target, purpose, *arguments.types.values()
        if key in self._ways:
            return self._ways[key]
        try:
            versions = self._versions(arguments, device.target, 1, purpose)
            if versions not in self._ways:
                obstacle = Ways.obstacle(versions.program)
                self._ways[versions] = obstacle or Ways(versions, self._names, self._outline, purpose is Purpose.EXACT)
        except Error as error:
            return self._ways.setdefault(key, words.of_error(error))
        return self._ways[versions]


@record()
class Refusal:
    reason: str
    is_slow: bool = True  # and not by choice


class Loop:
    def __init__(
        self, outline: Outline, around: FunctionType, text: Text, settings: Settings, is_explained: bool
    ) -> None:
        self.outline, self.around, self.text, self.settings = outline, around, text, settings
        self.plans, self.rounds_in_python = Plans(self._run), 0
        self._direct = set[bytes]()  # the keys of the arguments that go to a plan as they are
        self.notes: dict[str, None] | None = {} if is_explained else None

    @cached_property
    def body(self) -> Body:
        return Body(self.outline, self.around, self.text, self.settings.options)

    def attempt(self, *args: Foreign) -> tuple[object, ...] | None:
        """Runs the loop, and returns as `Outcome.read` does. Returns None if Python must run it."""
        plans = self.plans
        if (key := plans.describe(args)) in self._direct and (plan := plans.by_key.get(key)) and not under_way:
            found = plan.run(args)
        elif any(adapter_of(each).waiting_on(each) == "dask" for each in args):
            found = importlib.import_module("fetchadd._interop.dask_loops").run(self, args)
        else:
            found = self.enter(args)
            if not any(type(each) in (list, dict, FunctionType) for each in args):
                self._direct.add(key)
        if type(found) is tuple:
            return found
        assert isinstance(found, Refusal)
        if self.notes is not None:
            self.notes[f"in Python, since {found.reason}"] = None
        elif found.is_slow and self.rounds_in_python <= PATIENCE:
            self._count_rounds(found.reason, args)
        return None

    def enter(self, args: Values) -> tuple[object, ...] | Refusal:
        """Deals with the values that a plan cannot take as they are."""
        if self.outline.obstacle:
            return Refusal(self.outline.obstacle)
        given = [as_closure(each) if is_inner_function(each) else each for each in args]
        for at, (name, each) in enumerate(zip(self.outline.inputs, args, strict=True)):
            if type(each) in (list, dict) and name in self.outline.changed_in_place:
                return Refusal(f"it changes the {type(each).__name__} '{name}', which would have to be an array")
            if type(each) is list and name in self.outline.only_indexed:
                if not self.outline.is_nested or len(each) <= max(_ROUNDS_OF_A_LIST * self._rounds(args), LONGEST):
                    given[at] = Table(each)
        return cast("tuple[object, ...] | Refusal", self.plans.run(tuple(given)))

    def _rounds(self, args: Values) -> int:
        """Estimates the rounds from what the loop goes over."""
        return words.rounds_of(self.outline, dict(zip(self.outline.inputs, args, strict=True)), self.around.__globals__)

    def _count_rounds(self, reason: str, args: Values) -> None:
        self.rounds_in_python = self._rounds(args) + self.rounds_in_python * self.outline.is_nested
        if self.rounds_in_python <= PATIENCE:
            return
        indexed = (e for name, e in zip(self.outline.inputs, args, strict=True) if name in self.outline.read_by_element)
        if any(getattr(each, "ndim", 0) or is_plain_object(each) for each in indexed):
            warn(f"this loop runs in Python, and so slowly, since {reason}")

    def _run(self, *args: Foreign) -> object:
        """What the plan is traced from."""
        if not (found := self.body._unpack(args)):
            return self._run_flat(self.body, args, args)
        flat, inputs = found
        if problem := next((form.detail for _, form in inputs.forms if form.kind == "unusable"), ""):
            return Refusal(problem)
        with inputs.written_back():
            return self._run_flat(flat, tuple(inputs.leaves.values()), args)

    def _run_flat(self, body: Body, leaves: Values, inputs: Values) -> object:
        adapters = [adapter_of(each) for each in leaves]
        is_exact = self.settings.exact or any(each.wants_repeatable_sums() for each in adapters)
        try:
            arguments = body._bind(leaves)
            device = choose_device(arguments.arrays, self.settings.device)
            ways = choose(
                lambda: body.ways(arguments.of_this_call(), device, Purpose.EXACT if is_exact else Purpose.LAUNCH),
                lambda ways: isinstance(ways, str) or body._translation_serves(ways.versions, arguments),
            )
            if isinstance(ways, str):
                return Refusal(ways)
            if problem := ways.changes_constant(arguments.by_name):
                return Refusal(problem)
            arguments.prepare_to_write(ways.written)
        except (TypeError, ValueError) as error:
            return Refusal(words.of_error(error))
        tensors = [each for each, adapter in zip(leaves, adapters, strict=True) if adapter.has_scalars]
        site, results = Site.beside(device, arguments.values), _Results(ways.outcome, tensors[:1])
        given = results.allocate(site)
        values = with_hidden(ways.whole, (*arguments.values, *given))
        way = ways.choose(device, arguments.all, values)
        if way.in_python:
            return Refusal(f"its rounds are launches, and {way.reason}", is_slow=False)
        if any(adapter.needs_gradient(each) for adapter, each in zip(adapters, leaves, strict=True)):
            do(_record, body, leaves, results.made, device, is_exact)
        way = Run(ways, device, values).start(way)
        if self.notes is not None:
            self.notes[once(words.of_way, way, way.grid, values)] = None
        if not (given or self.outline.outputs):
            return (ENDED,)
        numbers = tuple(site.fetch(each) for each in given)
        return opaque(_read, ways.outcome, numbers, tuple(results.made) or numbers, inputs)


class _Results:
    """The arrays of results. Among tensors they are tensors too, as the elements of those are."""

    def __init__(self, outcome: Outcome, like: list[Foreign]) -> None:
        self.layout, self.like = [((outcome.lengths[dtype],), dtype) for dtype in outcome.arrays], like
        self.made: list[Foreign] = []

    def allocate(self, site: Site) -> Values:
        if not self.like:
            return tuple(site.empty(*each) for each in self.layout)
        self.made = [step(adapter_of(self.like[0]).empty, self.like[0], *each) for each in self.layout]
        return Arguments([str(each) for each in self.layout], self.made).values


def _record(body: Body, leaves: Values, results: list[Foreign], device: Device, is_exact: bool) -> None:
    """Tells autograd of a loop that is about to run."""
    arguments = body._bind(leaves)
    ways = body.ways(arguments, device, Purpose.GRADIENT)
    if isinstance(ways, str):
        raise CompileError(f"this loop has no gradient, since {ways}")
    version, grid = ways.for_gradient(arguments.all)
    names = [each.name for each in ways.results]
    whole = Arguments([*arguments.given, *names], [*leaves, *results])
    backward = partial(BackwardPass, version, grid, whole, device, is_exact, body._options.fastmath)
    importlib.import_module("fetchadd._interop.torch.recording").record(whole, [*ways.written, *names], backward)


def _read(outcome: Outcome, numbers: Values, arrays: Values, inputs: Values) -> tuple[object, ...]:
    return outcome.read(Found(numbers, arrays, inputs))
