"""The only module that calls llvmlite."""

import ctypes
import itertools
import os
import sys
import threading
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from fetchadd._model.records import record

VERSION = llvm.llvm_version_info
_STACK = 16 << 20
# What CPU code may call. The last row is for processors that lack the instruction.
C_MEMORY = "malloc", "free", "memset", "memcpy", "memmove"
C_MATHS = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "pow", "fmod", "hypot", "sin", "cos", "tan",
    "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "tgamma",
    "lgamma",
    "fma", "floor", "ceil", "trunc", "rint", "nearbyint",
)  # fmt: skip

# A child forked while another thread is inside LLVM would inherit its locks held, and hang.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # Finalisers and Numba take only llvmlite's own lock. Hooks run in reverse, so it is taken after ours.
    for held in (llvm.ffi.lib._lock._lock, lock):
        os.register_at_fork(before=held.acquire, after_in_parent=held.release, after_in_child=held.release)


@record()
class Machine:
    triple: str
    processor: str
    features: str = ""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@cache
def host() -> Machine:
    with lock:
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def set_option(option: str) -> None:
    """Options hold for the whole process, so this is only for those of one GPU back end."""
    with lock:
        llvm.set_option("fetchadd", option)


@cache
def _target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(machine.triple)
    # Windows has only the linker that maps each section on its own, so there code must reach any address.
    reloc, model = ("static", "jitdefault") if "windows" in machine.triple else ("pic", "default")
    # x86's gather and scatter instructions mostly lose to one access for each lane, on Ice Lake by far.
    tuning = ["+prefer-no-gather", "+prefer-no-scatter"] * ("x86" in machine.triple)
    features = ",".join(filter(None, (machine.features, *tuning)))
    return target.create_target_machine(machine.processor, features, opt=2, reloc=reloc, codemodel=model)


def _parse(text: str, machine: Machine) -> Any:
    generator = _target_machine(machine)
    layout = f'target triple = "{generator.triple}"\ntarget datalayout = "{generator.target_data}"\n'
    module = llvm.parse_assembly(layout + text, llvm.create_context())
    module.verify()
    return module


def _optimize(module: Any, machine: Machine, vectorize: bool) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = vectorize
    builder = llvm.create_pass_builder(_target_machine(machine), tuning)
    builder.getModulePassManager().run(module, builder)


def emit(text: str, machine: Machine, *outputs: str, optimize: bool = True, vectorize: bool = True) -> list[bytes]:
    """Each of `outputs` is "llvm", "assembly" or "object"."""
    if threading.current_thread() is threading.main_thread():
        return _emit(text, machine, outputs, optimize, vectorize)
    from concurrent.futures import Future  # which is slow to import

    # LLVM overflows a stack of 256 KiB, and there is no telling how large another thread's is.
    result: Future[list[bytes]] = Future()

    def work() -> None:
        try:
            result.set_result(_emit(text, machine, outputs, optimize, vectorize))
        except BaseException as error:
            result.set_exception(error)

    with lock:
        usual = threading.stack_size(_STACK)
        try:
            threading.Thread(target=work, name="fetchadd-compiler").start()
        except RuntimeError:  # the system allows no more threads, or Python is shutting down
            work()
        finally:
            threading.stack_size(usual)
    return result.result()


def _emit(text: str, machine: Machine, outputs: tuple[str, ...], optimize: bool, vectorize: bool) -> list[bytes]:
    with lock:
        module = _parse(text, machine)
        if optimize:
            _optimize(module, machine, vectorize)
        generator = _target_machine(machine)
        writers = {
            "llvm": lambda: str(module).encode(),
            "assembly": lambda: generator.emit_assembly(module.clone()).encode(),  # emitting changes a module
            "object": lambda: generator.emit_object(module.clone()),
        }
        return [writers[output]() for output in outputs]  # type: ignore[no-untyped-call]


def link(code: bytes, *symbols: str, imports: dict[str, int] | None = None) -> list[int]:
    """Loads object code into this process for good, since another thread may be running it at any time."""
    with lock:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        for symbol, address in (_windows_runtime() | (imports or {})).items():
            builder.import_symbol(symbol, address)
        _libraries.append(library := builder.link(_linker(), f"library{next(_numbers)}"))
        return [library[symbol] for symbol in symbols]


@cache
def _windows_runtime() -> dict[str, int]:
    """By their addresses, since several libraries of a process export these names, and not all equally well.

    `__chkstk` touches each page of a large frame in turn, as Windows demands.
    """
    if sys.platform != "win32":
        return {}
    c, maths = ctypes.CDLL("ucrtbase"), [name + suffix for name in C_MATHS for suffix in ("", "f")]
    found = {name: c[{"hypotf": "_hypotf"}.get(name, name)] for name in (*maths, *C_MEMORY)}
    found |= {"__chkstk": ctypes.CDLL("ntdll")["__chkstk"], "SwitchToThread": ctypes.CDLL("kernel32").SwitchToThread}
    return {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in found.items()}


_libraries: list[Any] = []
_numbers = itertools.count()  # a link that fails or is interrupted uses up its name too


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The default linker maps each section on its own, and aborts if code and constants land over 2 GB apart.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")


def pause(machine: Machine) -> str:
    """The instruction for a loop that waits. Arm's YIELD does nothing on most cores, but ISB takes a moment."""
    return "call void @llvm.x86.sse2.pause()" if "x86" in machine.triple else "call void @llvm.aarch64.isb(i32 15)"
