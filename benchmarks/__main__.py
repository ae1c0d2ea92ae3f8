import argparse
import importlib

from benchmarks.timing import ROUNDS

SUITES = (
    "workloads", "language", "kernels", "groups", "library", "sweeps", "exact", "gradients", "graphs", "groupby",
    "overheads", "calls", "cores", "opencl", "chunked", "host", "instructions",
)  # fmt: skip

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; by default all")
chosen = parser.parse_args().suites
if unknown := set(chosen) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()!r}")
print(f"Best of {2 * ROUNDS} runs, or {8 * ROUNDS} brief ones.")
print("A ratio is the fastest peer's time over ours; the peers' times are in brackets.")
for name in chosen or SUITES:
    suite = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{suite.__doc__}")
    for row in suite.run():
        print(f"  {row}", flush=True)
