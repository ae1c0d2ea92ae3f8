"""Programs written against a release must keep working, so the public names and signatures are pinned."""

import inspect
from pathlib import Path

import fetchadd as fa
from tests.support import tools
from tests.support.programs import run_script


def describe(name, thing):
    if inspect.isfunction(thing):
        bare = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
        yield f"{name}{inspect.Signature(bare)}"
    elif inspect.ismodule(thing):
        yield from (line for each in sorted(thing.__all__) for line in describe(f"{name}.{each}", getattr(thing, each)))
    elif inspect.isclass(thing):
        yield f"{name} < {thing.__base__.__name__}" if issubclass(thing, Exception) else name
        members = {*getattr(thing, "__members__", vars(thing)), *getattr(thing, "__dataclass_fields__", ())}
        for each in sorted(members):
            if not each.startswith("_") or (thing, each) == (fa.AtomicRef, "__init__"):
                yield from describe(f"{name}.{each}", getattr(thing, each, None))
    else:
        yield name


def interface():
    return [
        *describe("fa", fa),
        *(
            line
            for name in ("torch", "torch_scatter", "jax")
            for line in describe(f"fa.{name}", tools.module(f"fetchadd.{name}"))
        ),
    ]


def test_names_and_signatures():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()


def test_importing_loads_no_optional_package(tmp_path):
    optional = {
        "torch",
        "jax",
        "numba",
        "dask",
        "cupy",
        "pyopencl",
        "dpctl",
        "cloudpickle",
        "scipy",
        "ml_dtypes",
        "rich",
    }
    loaded = run_script(tmp_path, "import sys\nfa.bincount([1])\nprint(*sys.modules)").split()
    assert "fetchadd" in loaded and optional.isdisjoint(loaded)
