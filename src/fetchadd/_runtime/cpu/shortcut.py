"""The way of launches that are known to need just one thread: no analysis, and no pool."""

from threading import get_ident
from typing import Any, NamedTuple, Protocol

from fetchadd._passes.cpu.pipeline import Variant
from fetchadd._passes.cpu.tactics import SMALL_WORK
from fetchadd._runtime.claims import running
from fetchadd._runtime.cpu.native import native
from fetchadd._runtime.cpu.pool import Task
from fetchadd._runtime.device import Shortcut
from fetchadd._runtime.overlap import belongs_to_process, overlap
from fetchadd._runtime.specialization import Specialization

_REMEMBERED = 64  # layouts
_BUSY = 1  # from `run`, when another launch is under way


class Solo(NamedTuple):
    """A launch that needs only the caller's thread, and no scratch memory."""

    task: Task
    units: int
    holds_back: bool  # updates, so that the arrays must not overlap
    brief: bool  # enough to keep the GIL, which spares it a claim


class Compiler(Protocol):
    """Positions are among the arguments that are not None."""

    kernel: Specialization
    targets: tuple[int, ...]
    integers: list[int]
    solos: dict[object, Solo]

    def task(self, variant: Variant) -> Task: ...

    def fail(self, fault: bytes, values: tuple[Any, ...]) -> Exception: ...


def make_shortcut(loaded: Compiler, example: tuple[Any, ...]) -> Shortcut:
    kernel, (run, _, measure, _) = loaded.kernel, native()
    places = [at for at, each in enumerate(example) if each is not None]
    targets, integers = [places[at] for at in loaded.targets], [places[at] for at in loaded.integers]
    views = [at for at in targets if not example[at].flags.owndata]
    pairs = [(a, places[b]) for a in targets for b in kernel.positions.values() if a != places[b]]
    strided = any(not array.contiguous for array in kernel.operations)  # which may overlap itself
    estimate = kernel.ranges.estimate(None, {}, {})
    limit = 0 if estimate.open_ended else SMALL_WORK / estimate.work
    always: Task | None = None  # for sizes that are small whatever the arguments
    known: dict[object, Solo] = {}

    def look_up(key: object, shape: tuple[int, ...], args: tuple[Any, ...]) -> Solo | None:
        shapes = [args[places[at]].shape for at in kernel.positions.values()]
        solo = loaded.solos.get((shape, *shapes, *[args[at] for at in integers]))
        if not solo or (solo.holds_back and strided):
            return None
        if len(known) >= _REMEMBERED:
            known.clear()
        return known.setdefault(key, solo)

    def launch(size: Any, args: tuple[Any, ...]) -> bool:
        nonlocal always
        if type(size) is int and 0 < size < limit:
            always = task = always or loaded.task(Variant(unshared=loaded.targets))
            units, words, brief = size, args, True
        else:
            if type(size) is int:
                words = args
            elif type(size) is tuple and {*map(type, size)} == {int}:
                words = args + size if len(size) > 1 else args
            else:
                return False
            layout = measure(args)
            key = (size, layout, *[args[at] for at in integers]) if integers else (size, layout)
            if not (solo := known.get(key) or look_up(key, (size,) if type(size) is int else size, args)):
                return False
            task, units, holds_back, brief = solo
            if holds_back and layout[-1] and any(overlap(args[a], args[b]) for a, b in pairs):
                return False
        for at in views:
            if not belongs_to_process(args[at]):
                return False
        if brief:
            fault = run(task[0], words, task[1], units, running)
        else:
            ticket = object()
            try:
                running[ticket] = get_ident(), args, targets, kernel.may_wait
                fault = _BUSY if len(running) > 1 else run(task[0], words, task[1], units)
            finally:
                running.pop(ticket, None)
        if fault and fault != _BUSY:
            raise loaded.fail(fault, tuple([args[at] for at in places]))
        return not fault

    return launch
