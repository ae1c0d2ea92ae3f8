"""What each kind of hardware can do. Pure data: nothing here touches LLVM or a driver."""

from fetchadd._targets import amd, cpu, nvidia, spirv
from fetchadd._targets.rules import Target

TARGETS = {each.name: each for each in (cpu.X86_64, cpu.AARCH64, *nvidia.TARGETS, *amd.TARGETS, spirv.SPIRV)}


def target(name: str | Target) -> Target:
    """The capabilities of a kind of hardware, such as `"x86-64"` or `"sm_90"`. Needs no device."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str) or name not in TARGETS:
        raise ValueError(f"unknown target {name!r}; use one of {', '.join(TARGETS)}")
    return TARGETS[name]
