"""Compiles tasks for this processor, through the disk cache."""

from collections.abc import Callable, Sequence
from functools import cache

from fetchadd._backends.cpu.passes.variant import Variant
from fetchadd._backends.cpu.pool import CompiledTask
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._codegen.cache import cached
from fetchadd._errors import DeviceError
from fetchadd._ir.expressions import words_of
from fetchadd._ir.printer import show
from fetchadd._ir.statements import Program
from fetchadd._passes.combining import Reduction
from fetchadd._targets.cpu import AARCH64, AARCH64_WITHOUT_LSE, X86_64
from fetchadd._targets.rules import Target

_loaded: dict[str, CompiledTask] = {}


@cache
def host_target() -> Target:
    architecture = llvm.host().triple.split("-")[0]
    if architecture not in ("x86_64", "aarch64", "arm64"):
        raise DeviceError(f"this processor is {architecture}, but fetchadd runs on x86-64 and aarch64")
    if architecture == "x86_64":
        return X86_64
    return AARCH64 if llvm.host().has("lse") or "apple" in llvm.host().triple else AARCH64_WITHOUT_LSE


def for_kernel(kernel: Specialization, variant: Variant) -> CompiledTask:
    extra = [each for strategy in variant.strategies for each in strategy.parameters]
    words = sum(map(words_of, (*kernel.program.parameters, *extra))) + variant.rank
    places = [kernel.positions[strategy.array] for strategy in variant.strategies]

    def build() -> Program:
        from fetchadd._backends.cpu.lowering import processor_of
        from fetchadd._backends.cpu.passes.pipeline import make_task

        return make_task(kernel.program, kernel.options, variant, processor_of(llvm.host()))

    return _compile(build, words, kernel.text, kernel.program.own_maths, kernel.options.bounds_check, variant, places)


def for_sample(kernel: Specialization, targets: Sequence[Reduction], rank: int) -> CompiledTask | None:
    from fetchadd._backends.cpu.passes.sampling import make_sampler

    if (program := make_sampler(kernel.program, targets, rank)) is None:
        return None
    return _compile(lambda: program, sum(map(words_of, program.parameters)), show(program))


def _compile(build: Callable[[], Program], words: int, *key: object) -> CompiledTask:
    def generate() -> bytes:
        from fetchadd._backends.cpu.lowering import write_module  # which a warm cache never needs

        return llvm.emit(write_module(build(), host_target(), llvm.host()), llvm.host(), "object")[0]

    if (name := repr(key)) not in _loaded:
        _loaded[name] = CompiledTask(llvm.link(cached(generate, llvm.host(), name), "task")[0], words)
    return _loaded[name]
