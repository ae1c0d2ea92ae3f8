"""Kernels from text, and whole programs in a process of their own."""

import itertools
import linecache
import math
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

import fetchadd as fa

ROOT = Path(__file__).parents[2]
_numbers = itertools.count()


def define(source, **names):
    """Executes `source`, keeping its text as IPython does, and returns its names."""
    source, file = textwrap.dedent(source).lstrip("\n"), f"cell{next(_numbers)}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"fa": fa, "np": np, "math": math, "ml_dtypes": ml_dtypes, **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def kernel_of(parameters, body, **options):
    """A kernel whose `body` starts on line 3, with its work-item in `i`."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return fa.kernel(**options)(define(f"def example({parameters}):\n    i = fa.global_id()\n{body}\n")["example"])


def run_script(folder, source, *arguments, **environment):
    """Returns what the script printed. It must succeed."""
    path = folder / f"script{next(_numbers)}.py"
    path.write_text("import numpy as np\nimport fetchadd as fa\n" + textwrap.dedent(source))
    return run_python(path, *arguments, folder=folder, **environment)


def run_python(*arguments, folder=ROOT, **environment):
    environment = (
        os.environ
        | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])}
        | environment
    )
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
