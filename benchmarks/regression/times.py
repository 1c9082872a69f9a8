"""Compares a device's times with those recorded for it, within a band on both sides."""

from __future__ import annotations

from collections.abc import Iterator

from regression import Record

# A GPU replays graphs on its own. A CPU shares its caches and memory with its neighbours.
GPU_BAND, CPU_BAND = 0.08, 0.25
# The stages of a results file that time lowp's kernels.
OWN_STAGES = ("lowp", "block-scaled", "blocks", "quantize")


def _cases(results: Record, *, own: bool) -> Iterator[Record]:
    for name, stage in results["stages"].items():
        if name.startswith(OWN_STAGES) == own:
            yield from (case for case in stage["cases"] if case["ok"] and "microseconds" in case)


def default_cases(results: Record) -> list[Record]:
    """lowp's timed cases, without those whose schedule is pinned."""
    return [case for case in _cases(results, own=True) if "pinned" not in case["kernel"]]


def peer_cases(results: Record) -> list[Record]:
    return list(_cases(results, own=False))


def name_of(case: Record) -> str:
    sizes = " ".join(f"{side.upper()} = {case[side]}" for side in "nkm" if side in case)
    return f"{case['kernel']}, {case.get('shape', sizes)}".rstrip(", ")


def summarize(results: Record) -> Record:
    cases = {name_of(case): case for case in default_cases(results)}
    return {
        "device": results["device"],
        "target": results["target"],
        "band": CPU_BAND if results["target"].startswith("cpu") else GPU_BAND,
        **({"handover": round(results["handover"], 1)} if "handover" in results else {}),
        "microseconds": {name: round(case["microseconds"], 2) for name, case in cases.items()},
        "yardsticks": {
            name: [round(time, 1) for time in case["yardsticks"]]
            for name, case in cases.items()
            if "yardsticks" in case
        },
    }


def _pace(golden: Record, now: Record, name: str, ratio: float) -> float:
    """How much of a case's `ratio` the machine accounts for.

    A kernel is bound by some mix of the yardsticks, so any factor between theirs may be its own.
    """
    pairs = zip(*(each["yardsticks"].get(name, ()) for each in (golden, now)), strict=True)
    paces: list[float] = [new / old for old, new in pairs] or [1]
    return min(max(ratio, min(paces)), max(paces))


def outside(golden: Record, results: Record) -> dict[str, str]:
    """What is wrong with each case. A faster one is named too, so that its gain is kept."""
    now = summarize(results)
    old, new = golden["microseconds"], now["microseconds"]
    found = {}
    for name in old | new:
        if name not in new:
            found[name] = "has no time now: it failed, or did not run"
        elif name not in old:
            found[name] = "has no recorded time"
        else:
            pace = _pace(golden, now, name, new[name] / old[name])
            ratio, band = new[name] / old[name] / pace, golden["band"]
            way = f"{ratio - 1:.0%} slower" if ratio > 1 else f"{1 / ratio - 1:.0%} faster"
            way += f" once the machine's own factor of {pace:.2f} is taken out" * (pace != 1)
            if max(ratio, 1 / ratio) > 1 + band:
                found[name] = f"{old[name]} -> {new[name]} us, {way}; the band is {band:.0%}"
    return found
