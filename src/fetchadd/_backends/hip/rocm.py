"""Finds ROCm's libraries, and links an object into a code object with comgr or ld.lld."""

import ctypes.util
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from fetchadd._backends.hip import comgr
from fetchadd._errors import DeviceError


class NoLinker(DeviceError):
    pass


def _root() -> Path:
    return Path(os.environ.get("ROCM_PATH") or os.environ.get("HIP_PATH", "/opt/rocm"))


def find(name: str) -> str | None:
    """A process must have only one HIP, so the one that is loaded comes first, then the one that PyTorch will load."""
    if sys.platform == "win32":
        # The names end in a version. The SDK has its own copies, and the driver's are in System32.
        folders = _root() / "bin", Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        return next((str(path) for each in folders for path in sorted(each.glob(f"{name}*.dll"), reverse=True)), None)
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text().splitlines():
            if f"/lib{name}.so" in line:
                return line.split(None, 5)[-1]
    torch = importlib.util.find_spec("torch")
    for folder in (*([Path(torch.origin).parent] if torch and torch.origin else []), _root(), Path(sys.prefix)):
        for path in sorted((folder / "lib").glob(f"lib{name}.so*")):
            return str(path)
    return ctypes.util.find_library(name)


def _linkers() -> list[str]:
    """ROCm's own come first: the system's may be too old for the chip."""
    found = (shutil.which("ld.lld", path=folder) for folder in (_root() / "llvm/bin", _root() / "bin", None))
    return list(dict.fromkeys(filter(None, found)))


def link(code: bytes, chip: str) -> bytes:
    commands = []
    if library := find("amd_comgr"):
        commands.append([sys.executable, "-I", "-S", comgr.__file__, library, chip, "task.o", "task.hsaco"])
    commands += [[linker, "-shared", "task.o", "-o", "task.hsaco"] for linker in _linkers()]
    problem = "there is no linker for AMD code objects"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.o").write_bytes(code)
        for command in commands:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if not done.returncode:
                return Path(folder, "task.hsaco").read_bytes()
            problem = f"the kernel could not be linked for {chip} ({done.stderr.strip()[-300:]})"
    raise NoLinker(f"{problem}; install a current ROCm's comgr, or put a current ld.lld on PATH")
