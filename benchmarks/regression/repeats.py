"""Times a CPU's cases again, until each has runs with the cores placed as they were recorded.

A host moves a guest's cores nearer to each other or further apart. That changes a call of many
small launches by more than its band, and shows in the time that one core takes to hand data on.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection

from regression import Record, times

REPEATS, MOST_RUNS = 3, 16


def _is_placed(case: Record, handover: float) -> bool:
    ratio: float = case["handover"] / handover
    return max(ratio, 1 / ratio) <= 1 + times.CPU_BAND


def settle(
    results: Record, names: Collection[str], handover: float, measure: Callable[[set[str]], Record]
) -> None:
    """Gives each named case the median of its runs so placed or, with none, of all its runs."""
    cases = {times.name_of(case): case for case in times.default_cases(results)}
    runs = {name: [case.copy()] for name, case in cases.items() if name in names}

    def placed(name: str) -> list[Record]:
        return [run for run in runs[name] if _is_placed(run, handover)]

    for _ in range(MOST_RUNS - 1):
        if wanted := {name for name in runs if len(placed(name)) < REPEATS}:
            for run in times.default_cases(measure(wanted)):
                runs[times.name_of(run)].append(run)
    for name, every in runs.items():
        if not placed(name):
            print(f"{name}: no run of {len(every)} had the cores placed as they were recorded")
        ordered = sorted(placed(name) or every, key=lambda run: run["microseconds"])
        cases[name].update(ordered[(len(ordered) - 1) // 2])


def usual_handover(results: Record) -> float:
    handovers: list[float] = [case["handover"] for case in times.default_cases(results)]
    return statistics.median_low(handovers)
