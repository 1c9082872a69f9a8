"""Compares the counts of every target, and the times of this processor, with recorded ones."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from regression import Record, counts, cpu, golden, moves, repeats, times
from regression.cases import CASES

ADVICE = "if that is intended, record it with scripts/regress --update"


def _count(job: tuple[int, str]) -> Record:
    return counts.count(CASES[job[0]], job[1])


def compare_counts(targets: list[str], *, update: bool) -> bool:
    same = True
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        records = pool.map(_count, [(at, target) for target in targets for at in range(len(CASES))])
        for target in targets:
            path = golden.counts_path(target)
            old = golden.read(path) if path.exists() else {}
            new = {case.name: next(records) for case in CASES}
            for name in old | new:
                is_in_both = name in old and name in new
                moved = moves.describe(old[name], new[name]) if is_in_both else ["is new, or gone"]
                if moved:
                    print(f"{target}, {name}:", *moved, sep="\n  ")
            print(f"{target}: {'as recorded' if old == new else 'moved'}", flush=True)
            same &= old == new
            if update:
                golden.write(path, new)
    return same


def measure_cpu(*, peers: bool, update: bool) -> Record:
    """What is recorded, or outside its band, takes the median of several runs."""
    results = cpu.measure(peers=peers)
    path = golden.times_path(results["device"], results["target"])
    handover = results["handover"] = repeats.usual_handover(results)
    if update:
        names = times.summarize(results)["microseconds"]
    elif path.exists():
        recorded = golden.read(path)
        names, handover = times.outside(recorded, results), recorded.get("handover", handover)
    else:
        return results
    repeats.settle(results, names, handover, lambda only: cpu.measure(only=only))
    return results


def compare_times(results: Record, *, update: bool, required: bool) -> bool:
    path = golden.times_path(results["device"], results["target"])
    found = times.outside(golden.read(path), results) if path.exists() else None
    for name, problem in (found or {}).items():
        print(f"{name}: {problem}")
    count = len(times.default_cases(results))
    verdict = "none is recorded" if found is None else f"{len(found)} outside their band"
    print(f"{results['device']}: {count} times, {verdict}")
    if update:
        golden.write(path, times.summarize(results))
    return not required if found is None else not found


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/regress", description=__doc__)
    parser.add_argument("layer", nargs="?", choices=("counts", "times"), help="default: both")
    parser.add_argument("--update", action="store_true", help="record what is measured")
    parser.add_argument("--target", nargs="+", choices=counts.TARGETS, default=counts.TARGETS)
    parser.add_argument("--results", type=Path, help="take the times of a GPU bundle's JSON")
    parser.add_argument("--json", type=Path, help="write the times here")
    parser.add_argument(
        "--report", type=Path, help="plot the times beside the peers', as PNG or SVG"
    )
    parser.add_argument("--any-device", action="store_true", help="pass one that has no record")
    options = parser.parse_args()
    passed = True
    if options.layer != "times" and not options.results:
        passed &= compare_counts(options.target, update=options.update)
    if options.layer != "counts":
        if options.results:
            results = golden.read(options.results)
            if not results.keys() >= {"device", "target", "stages"}:
                raise ValueError(f"{options.results} is not what the GPU bundle writes")
        else:
            results = measure_cpu(peers=bool(options.report), update=options.update)
        passed &= compare_times(results, update=options.update, required=not options.any_device)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
        if options.report:
            importlib.import_module("regression.report").plot(results, options.report)
    if not (passed or options.update):
        sys.exit(f"error: the figures are not those recorded; {ADVICE}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
