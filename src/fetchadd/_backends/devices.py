"""Finds devices by name. A driver's module is imported only when it is asked for."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache

from fetchadd import _targets
from fetchadd._arrays.queues import driver
from fetchadd._backends.cpu.device import Cpu
from fetchadd._backends.device import Device
from fetchadd._errors import DeviceError
from fetchadd._model.once import once
from fetchadd._targets.interpreter import INTERPRETER
from fetchadd._targets.rules import Target

DRIVERS = ("cuda", "hip", "opencl")

cpu = once(Cpu).get


@cache
def _interpreter(target: Target, lanes: int, seed: int) -> Device:
    from fetchadd._backends.interpreter.device import Interpreter

    return Interpreter(_with_lanes(target, lanes), seed)


@cache
def _with_lanes(target: Target, lanes: int) -> Target:
    return target if lanes == target._lanes else replace(target, _lanes=lanes)


def devices() -> list[Device]:
    """What can run kernels here. A missing driver only makes the list shorter."""
    found: list[Device] = [cpu()]
    for kind in DRIVERS:
        with suppress(DeviceError):
            for ordinal in range(driver(kind).count):
                with suppress(DeviceError):
                    found.append(device(f"{kind}:{ordinal}"))
    return [*found, device("interpreter")]


def device(
    name: str | Device = "cpu", *, target: str | Target | None = None, subgroup_size: int | None = None, seed: int = 0
) -> Device:
    """The device called `name`: `"cpu"`, `"cuda:0"`, `"hip:0"`, `"opencl:0"` or `"interpreter"`.

    The keywords are for the interpreter. It can follow the rules of any `target`, emulations included, with a
    `subgroup_size` of 32 or 64. The `seed` decides how it interleaves work-items.
    """
    if name == "interpreter":
        rules = INTERPRETER if target is None else _targets.target(target)
        if subgroup_size not in (None, 32, 64):
            raise ValueError(f"subgroup_size is {subgroup_size!r}; use 32 or 64")
        return _interpreter(rules, subgroup_size or rules._lanes, seed)
    if target is not None or subgroup_size is not None or seed:
        raise ValueError("target, subgroup_size and seed are only for the device 'interpreter'")
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise TypeError(f"a device is a name or comes from fetchadd.device, not a {type(name).__name__}")
    if name == "cpu":
        return cpu()
    if (parts := re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", name)) and parts[1] in DRIVERS:
        found: Device = driver(parts[1]).device(int(parts[2] or 0))
        return found
    raise DeviceError(f"there is no device {name!r} here; use one of {', '.join(map(str, devices()))}")
