"""Outside programs and headers. Where one is missing its tests skip, except in CI."""

import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.support.programs import ROOT

FULL = bool(os.environ.get("FULL_TESTS"))  # every case on every device, however long it takes
CONDA = ROOT / ".tools"  # made by `make tools`
NVIDIA = Path(sysconfig.get_path("platlib")) / "nvidia" / "cu13"


def missing(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def existing(path):
    return path if path.exists() else missing(path)


def module(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else missing(name)


def run(name, *arguments, folder=None):
    path = os.pathsep.join(map(str, (NVIDIA / "bin", CONDA / "bin", os.environ["PATH"])))
    command = [shutil.which(name, path=path) or missing(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


class Header:
    """Asks the C compiler about a vendor's header."""

    def __init__(self, folder, name, *flags):
        self.text, self.flags = f"#include <{name}>\n", (f"-I{folder}", *flags)
        existing(folder / name)

    def values(self, *expressions):
        lines = "".join(f'printf("%lld\\n", (long long)({each}));\n' for each in expressions)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "ask.c").write_text(
                f"{self.text}#include <stddef.h>\n#include <stdio.h>\nint main() {{\n{lines}}}"
            )
            run("gcc", "-w", *self.flags, "ask.c", "-o", "ask", folder=folder)
            return list(map(int, run(f"{folder}/ask").split()))

    @cache  # noqa: B019
    def parameter_sizes(self, *symbols):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "ask.c").write_text(self.text)
            source = run("gcc", "-E", "-P", *self.flags, "ask.c", folder=folder)
        lists = [re.search(rf"\b{symbol}\s*\(([^)]*)\)\s*;", source)[1] for symbol in symbols]
        lists = [[] if each.strip() in ("", "void") else each.split(",") for each in lists]
        sizes = iter(self.values(*(f"sizeof(struct {{ {parameter}; }})" for each in lists for parameter in each)))
        return {symbol: [next(sizes) for _ in each] for symbol, each in zip(symbols, lists, strict=True)}
