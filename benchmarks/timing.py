"""The method: each contestant's result is checked, then all are timed in turns, and the best time of each counts."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

ROUNDS = 5
WITH_PEERS = True  # when two commits are compared, their peers are not timed, and they take turns
WAITING = "waiting for a turn"
Contestant = Callable[[], Any]


@dataclass(frozen=True)
class Row:
    work: str
    ours: float  # seconds, unless `unit` says otherwise
    peers: Mapping[str, float]
    goal: float | None = None  # times the fastest peer; with no peer, the most that `ours` may be
    unit: str = "ms"
    note: str = ""

    @property
    def ratio(self) -> float:
        return min(self.peers.values(), default=self.ours) / self.ours

    def __str__(self) -> str:
        scale = {"ms": 1e3, "µs": 1e6}.get(self.unit, 1)
        text = f"{self.work:<46} {self.ours * scale:8.2f} {self.unit:<3}"
        if self.peers:
            text += f" {self.ratio:6.2f}x"
        if self.goal:
            met = self.ratio >= self.goal if self.peers else self.ours <= self.goal
            goal = f"{self.goal:g}x" if self.peers else f"{self.goal * scale:g} {self.unit}"
            text += f"  goal {goal} {'met' if met else 'MISSED'}"
        peers = ", ".join(f"{name} {each * scale:.1f}" for name, each in sorted(self.peers.items(), key=lambda p: p[1]))
        return "  ".join(filter(None, (text, f"({peers})" * bool(peers), self.note)))


def give_way() -> None:
    """Lets the other commit have its turn, if two are being compared."""
    if not WITH_PEERS:
        input(WAITING + "\n")


def best_times(contestants: Mapping[str, Contestant], repeats: int = 1, rounds: int = ROUNDS) -> dict[str, float]:
    if not WITH_PEERS and "fetchadd" in contestants and len(contestants) > 1:
        alone = best_times({"fetchadd": contestants["fetchadd"]}, repeats, rounds)
        return dict.fromkeys(contestants, alone["fetchadd"])
    best = dict.fromkeys(contestants, float("inf"))
    for turn in range((4 if WITH_PEERS else 2) * rounds):
        give_way()
        if WITH_PEERS and turn >= rounds and max(best.values()) * repeats > 0.02:
            break  # brief runs are the noisiest, so only they get more turns
        for name, run in contestants.items():
            if best[name] > 1 and best[name] != float("inf"):
                continue
            time.sleep(0.03)  # the last contestant's threads may still be spinning
            for _ in range(2):
                start = time.perf_counter()
                for _ in range(repeats):
                    run()
                best[name] = min(best[name], (time.perf_counter() - start) / repeats)
    return best


def check(name: str, result: Any, expected: Any, tolerance: Any = 0) -> None:
    result = np.asarray(result)
    if result.shape != np.shape(expected) or not np.all((result == expected) | (abs(result - expected) <= tolerance)):
        raise SystemExit(f"{name} gave a wrong result")


def race(
    work: str,
    ours: Contestant,
    peers: Mapping[str, Contestant],
    expected: Any,
    goal: float | None = None,
    tolerance: Any = 0,
    repeats: int = 1,
    note: str = "",
) -> Row:
    """Each contestant's first call must return `expected`."""
    contestants = {"fetchadd": ours, **peers} if WITH_PEERS else {"fetchadd": ours}
    for name, run in contestants.items():
        check(f"{name} on {work}", run(), expected, tolerance)
    times = best_times(contestants, repeats)
    mine = times.pop("fetchadd")
    return Row(work, mine, times, goal, "µs" if mine < 1e-3 else "ms", note)


def averages(rows: list[Row], goal: float) -> list[Row]:
    ratios = [row.ratio for row in rows]
    mean = statistics.geometric_mean(ratios)
    return [
        Row("geometric mean", mean, {}, None, "x", f"goal {goal:g}x {'met' if mean >= goal else 'MISSED'}"),
        Row("median", statistics.median(ratios), {}, None, "x"),
    ]
