"""Runs this tree's suites on another commit's source and on its own, in turns, and names the rows that lost."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent
TURNS = 2
LOSS = 1.1  # times the other commit's time
Times = dict[tuple[int, str], float]  # by the row's number and name, since some names repeat


def _times(source: Path, suite: str) -> Times:
    command = [sys.executable, "-m", "benchmarks", suite, "--figures"]
    environment = os.environ | {"PYTHONPATH": str(source)}
    printed = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {(number, work): time for number, (work, time) in enumerate(json.loads(printed.splitlines()[-1]))}


def best(runs: Sequence[Times]) -> Times:
    return {row: min(run[row] for run in runs) for row in runs[0]}


def losses(before: Mapping[tuple[int, str], float], now: Mapping[tuple[int, str], float]) -> Iterator[str]:
    """Prints each row, and yields the names of those that lost."""
    for row, time in now.items():
        print(f"  {row[1]:<50} {before[row] * 1e3:10.3f} ms {time * 1e3:10.3f} ms {time / before[row]:6.2f}x the time")
        if time > LOSS * before[row]:
            yield row[1]


def compare(commit: str, suites: Sequence[str]) -> int:
    """Returns 1 if a row lost, or if a suite could not be compared."""
    lost, failed = [], []
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for suite in suites:
            print(f"{suite}: {commit}, then this tree", flush=True)
            try:
                runs = [_times(root / "src", suite) for _ in range(TURNS) for root in (Path(folder), ROOT)]
            except subprocess.CalledProcessError:  # as when the suite uses something that the commit lacks
                failed.append(suite)
                continue
            lost += [f"{suite}: {work}" for work in losses(best(runs[::2]), best(runs[1::2]))]
    print(f"\n{len(lost)} rows lost {LOSS - 1:.0%} or more", *lost, sep="\n  ")
    if failed:
        print(f"These suites failed on one of the two: {', '.join(failed)}")
    return int(bool(lost or failed))
