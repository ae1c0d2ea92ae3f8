"""The `fetchadd` command."""

import argparse
import sys
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import track
from rich.table import Table

from fetchadd import __version__, _targets
from fetchadd._backends import devices
from fetchadd._errors import Error
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, types_of
from fetchadd._model.memory import Space
from fetchadd._selftest.suite import PARTS, Outcome, Suite
from fetchadd._targets.rules import ASPECTS, Plan, Target

_COLOURS = {"native": "green", "emulated": "yellow", "unsupported": "red"}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fetchadd", description="Ask what this machine does with atomics.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list what can run kernels here")
    atomics = commands.add_parser("atomics", help="show which atomics are native, emulated or unsupported")
    atomics.add_argument("--target", help=f"one of {', '.join(_targets.TARGETS)}; by default this machine's processor")
    selftest = commands.add_parser("selftest", help="run every atomic under contention, and check the results")
    selftest.add_argument("--device", default="cpu", help="a name from `fetchadd devices`; by default cpu")
    given = parser.parse_args(arguments)
    console = Console(markup=False, highlight=False)
    try:
        if given.command == "selftest":
            return _selftest(console, given.device)
        if given.command == "devices":
            _list_devices(console)
        else:
            _list_atomics(console, devices.cpu().target if given.target is None else _targets.target(given.target))
    except (Error, ValueError) as error:
        print(f"fetchadd: {error}", file=sys.stderr)
        return 2
    return 0


def _table(*columns: str, title: str | None = None) -> Table:
    table = Table(*columns, title=title, title_justify="left", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    return table


def _list_devices(console: Console) -> None:
    table = _table("device", "target", "aspects", "description")
    for device in devices.devices():
        table.add_row(device.name, device.target.name, " ".join(filter(device.has, ASPECTS)), device._description)
    console.print(table)


def _list_atomics(console: Console, target: Target) -> None:
    notes: dict[str, int] = {}
    for space in Space:
        title = f"{target}, {space} memory (relaxed, device scope, old value used)"
        table = _table("operation", "types", "strategy", "instruction", "notes", title=title)
        for op in Op:
            plans: dict[Plan, list[dtypes.DType]] = {}
            for dtype in types_of(op):
                plans.setdefault(target.atomic(op, dtype, space=space), []).append(dtype)
            for plan, types in plans.items():
                numbers = " ".join(str(notes.setdefault(caveat, len(notes) + 1)) for caveat in plan.caveats)
                cells = op, name_types(types), plan.strategy, plan.instruction, numbers
                table.add_row(*cells, style=_COLOURS[plan.strategy])
        console.print(table, "")
    console.print("emulated: a retry loop around the instruction shown")
    for caveat, number in notes.items():
        console.print(f"{number}: {caveat}")


def name_types(types: list[dtypes.DType]) -> str:
    names = []
    for name, family in (("all", dtypes.ALL), ("integers", dtypes.INTEGERS), ("floats", dtypes.FLOATS)):
        if set(family) <= set(types):
            names.append(name)
            types = [each for each in types if each not in family]
    return ", ".join((*map(str, types), *names))


def _selftest(console: Console, name: str) -> int:
    suite, start = Suite.sized_for(devices.device(name)), time.monotonic()
    checked, failed = 0, 0
    for dtype, space in track(PARTS, f"Testing {name}", console=console, disable=not console.is_terminal):
        try:
            outcomes = list(suite.run(dtype, space))
        except Error as error:
            outcomes = [Outcome(f"{dtype} {space}", str(error))]
        failures = [outcome for outcome in outcomes if outcome.problem]
        for failure in failures:
            console.print(f"FAILED {failure.case}: {failure.problem}", style="red", soft_wrap=True)
        verdict = f"{len(outcomes) - len(failures)} of {len(outcomes)} passed" if outcomes else "not supported"
        console.print(f"{dtype} in {space} memory: {verdict}")
        checked, failed = checked + len(outcomes), failed + len(failures)
    console.print(f"{name}: {checked - failed} of {checked} cases passed in {time.monotonic() - start:.0f} s")
    return 1 if failed else 0
