import argparse
import importlib
import json

from benchmarks import against, timing

SUITES = (
    "loops", "programs", "workloads", "language", "spellings", "kernels", "groups", "library", "sweeps", "exact",
    "gradients", "graphs", "groupby", "tables", "neighbors", "overheads", "calls", "cores", "opencl", "chunked",
    "host", "instructions",
)  # fmt: skip

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; by default all")
parser.add_argument("--against", metavar="COMMIT", help="time that commit's source and this tree's in turns")
parser.add_argument("--figures", action="store_true", help=argparse.SUPPRESS)  # how --against runs each side
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()!r}")
if options.against:
    raise SystemExit(against.compare(options.against, options.suites or SUITES))
timing.WITH_PEERS = not options.figures
if not options.figures:
    print(f"Best of {2 * timing.ROUNDS} runs, or {8 * timing.ROUNDS} brief ones.")
    print("A ratio is the fastest peer's time over ours; the peers' times are in brackets.")
for name in options.suites or SUITES:
    suite = importlib.import_module(f"benchmarks.{name}")
    if options.figures:
        print(json.dumps([(row.work, row.ours) for row in suite.run() if row.unit in ("s", "ms", "µs")]))
        continue
    print(f"\n{suite.__doc__}")
    for row in suite.run():
        print(f"  {row}", flush=True)
