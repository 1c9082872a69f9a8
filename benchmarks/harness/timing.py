"""Times jobs in turns, so that whatever else loads the machine slows them all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

Calls = Sequence[Callable[[], object]]


def race(contenders: dict[str, Calls], rounds: int, turn: float = 0.05) -> dict[str, float]:
    """Median milliseconds a call. In each round, each contender has a turn of some seconds."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    made = dict.fromkeys(contenders, 0)
    for calls in contenders.values():
        for call in calls:
            call()
    for _ in range(rounds):
        for name, calls in contenders.items():
            first, start = made[name], time.perf_counter()
            while (spent := time.perf_counter() - start) < turn or made[name] == first:
                calls[made[name] % len(calls)]()
                made[name] += 1
            times[name].append(1e3 * spent / (made[name] - first))
    return {name: statistics.median(each) for name, each in times.items()}
