"""Plots each layer's throughput against M, beside its peers and the roofline."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.figure

from regression import Record
from regression.times import default_cases, peer_cases

COLUMNS = 3


def _draw(axes: Any, cases: list[Record], bandwidth: float | None, peak: float) -> None:
    curves: dict[str, dict[int, Record]] = defaultdict(dict)
    for case in sorted(cases, key=lambda case: case["tflops"]):  # A peer's best schedule stays.
        curves[case["kernel"]][case["m"]] = case
    for kernel, curve in sorted(curves.items()):
        ms, is_own = sorted(curve), kernel.startswith("lowp")
        tflops = [curve[m]["tflops"] for m in ms]
        [line] = axes.plot(ms, tflops, "o-" if is_own else "s--", label=kernel, markersize=3)
        if is_own and bandwidth:
            shares = [curve[m]["gb_per_s"] / bandwidth for m in ms]
            roof = [min(own / share, peak) for own, share in zip(tflops, shares, strict=True)]
            axes.plot(ms, roof, ":", color=line.get_color(), label=f"roofline of {kernel}")
    axes.set_xscale("log", base=2)
    axes.set(yscale="log", xlabel="M", ylabel="TFLOPS")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="x-small")


def plot(results: Record, path: Path) -> None:
    """A roof is the lesser of what the measured bandwidth allows and the run's best throughput."""
    cases = default_cases(results) + peer_cases(results)
    bandwidth = next((case["gb_per_s"] for case in cases if case["kernel"] == "copy"), None)
    layers: dict[tuple[int, int], list[Record]] = defaultdict(list)
    for case in cases:
        if "m" in case:
            layers[case["n"], case["k"]].append(case)
    if not layers:
        raise ValueError("the results have no timed layer to plot")
    peak = max(case["tflops"] for layer in layers.values() for case in layer)
    rows = -(-len(layers) // COLUMNS)
    figure = matplotlib.figure.Figure(figsize=(5 * COLUMNS, 4 * rows), layout="constrained")
    figure.suptitle(f"{results['device']}, as {results['target']}")
    for at, ((n, k), layer) in enumerate(layers.items(), 1):
        _draw(
            figure.add_subplot(rows, COLUMNS, at, title=f"N = {n}, K = {k}"), layer, bandwidth, peak
        )
    figure.savefig(path, dpi=100)
