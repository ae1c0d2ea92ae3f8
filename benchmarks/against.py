"""Runs this tree's suites on another commit's source and on its own, in turns, and names the rows that lost."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

from benchmarks.timing import WAITING

ROOT = Path(__file__).parent.parent
LOSS = 1.1  # times the other commit's time
Times = dict[tuple[int, str], float]  # by the row's number and name, since some names repeat


def _in_turns(sources: Sequence[Path], suite: str) -> list[Times]:
    """Runs the suite once for each source. Only one runs at a time, and each gives way before every timing.

    A machine's speed drifts by more than a tenth within seconds, so a row's timings must lie that close together.
    """
    command = [sys.executable, "-m", "benchmarks", suite, "--figures"]
    last: dict[subprocess.Popen[str], str] = {}
    with ExitStack() as stack:
        for source in sources:
            environment = os.environ | {"PYTHONPATH": str(source)}
            process = subprocess.Popen(command, cwd=ROOT, env=environment, stdin=PIPE, stdout=PIPE, text=True)
            last[stack.enter_context(process)] = _until_it_waits(process)
        while waiting := [process for process, line in last.items() if line == WAITING]:
            for process in waiting:
                print(file=process.stdin, flush=True)
                last[process] = _until_it_waits(process)
    if failed := [process.returncode for process in last if process.returncode]:
        raise subprocess.CalledProcessError(failed[0], command)
    return [{(number, work): time for number, (work, time) in enumerate(json.loads(each))} for each in last.values()]


def _until_it_waits(process: "subprocess.Popen[str]") -> str:
    """Returns the last line that it printed before it ended, or began to wait."""
    line = ""
    for line in process.stdout or ():
        if line.rstrip() == WAITING:
            break
    return line.rstrip()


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
        archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for suite in suites:
            print(f"{suite}: {commit}, then this tree", flush=True)
            try:
                before, now = _in_turns([Path(folder) / "src", ROOT / "src"], suite)
            except subprocess.CalledProcessError:  # as when the suite uses something that the commit lacks
                failed.append(suite)
                continue
            lost += [f"{suite}: {work}" for work in losses(before, now)]
    print(f"\n{len(lost)} rows lost {LOSS - 1:.0%} or more", *lost, sep="\n  ")
    if failed:
        print(f"These suites failed on one of the two: {', '.join(failed)}")
    return int(bool(lost or failed))
