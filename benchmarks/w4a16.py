"""Prints lowp's figures for a 4096 x 4096 int4 layer on sm_80, beside two Triton kernels.

It needs no GPU. Only the last table holds times, and those are this machine's CPU times.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from counting.figures import SM_COUNT, Figures, LowpLayer, compile_lowp
from harness.tables import Manual, Table
from layers.base import Layer
from lowp_abi import Device
from peers.triton_kernels import best_kernel, compile_kernel

LAYER = Layer(4096, 4096)
COMPARED = (1, 8, 16, 256)
SWEPT = (1, 2, 4, 8, 9, 16, 17, 32, 33, 64, 65, 96, 128, 129, 192, 256, 512, 1024, 2048, 4096)
REPEATS = 5


def measure(device: Device, m: int) -> dict[str, Figures]:
    peers = {f"Triton {kind}": best_kernel(kind, LAYER, m) for kind in ("tuned", "plain")}
    return {
        "lowp": LowpLayer(device, LAYER, m).measure(m),
        **{name: kernel.measure(device, LAYER, m) for name, kernel in peers.items()},
    }


def loop_table(compared: list[tuple[str, Figures]]) -> Table:
    return [
        {
            "M": figures.m,
            "Kernel": name,
            "Schedule": figures.schedule,
            "Loop": figures.loop_instructions,
            "MMAs": figures.loop_mmas,
            "Per 256 weights": figures.per_256_weights if figures.m <= 16 else "",
            "Per useful MMA": figures.per_useful_mma if figures.m > 16 else "",
            "Registers": figures.registers,
            "Spill bytes": figures.spill_bytes,
        }
        for name, figures in compared
    ]


def launch_table(compared: list[tuple[str, Figures]]) -> Table:
    return [
        {
            "M": figures.m,
            "Kernel": name,
            "Launches": len(figures.launches),
            "Blocks": figures.total("blocks"),
            "Warps": figures.warps,
            "Wave fill": figures.wave_fill,
            "MiB in flight": figures.bytes_in_flight / 2**20,
            "Loads / weights": figures.load_ratio,
            "Bank conflicts": figures.total("shared_bank_conflicts"),
            "All instructions": figures.total("instructions"),
        }
        for name, figures in compared
    ]


def sweep_table(module: LowpLayer) -> Table:
    swept = [module.measure(m) for m in SWEPT]
    return [
        {
            "M": figures.m,
            "Schedule": figures.schedule,
            "Blocks": figures.total("blocks"),
            "Per 256 weights": figures.per_256_weights,
            "Per useful MMA": figures.per_useful_mma,
            "MB loaded": figures.total("global_load_bytes") / 1e6,
            "MB stored": figures.total("global_store_bytes") / 1e6,
        }
        for figures in swept
    ]


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def time_table(module: LowpLayer, cubin: Path) -> Table:
    """lowp's time is a whole process. Triton's leaves out imports and its first compile."""
    jobs: dict[str, Callable[[], object]] = {}
    for m in (1, 16, 256, None):
        text = LAYER.source(m)
        jobs[f"Compile lowp, M = {m or 'any'}"] = partial(
            compile_lowp, text, "sm_80", "cubin", cubin
        )
        for kind in ("tuned", "plain") if m else ():
            config = best_kernel(kind, LAYER, m or 1).compiled.config
            jobs[f"Compile Triton {kind}, M = {m}"] = partial(compile_kernel, config, "sm_80")
    jobs["Simulate lowp, M = 256"] = partial(module.run, LAYER.activations(256))
    # Taking turns spreads any other load on the machine over all the jobs.
    rounds = [[seconds(job) for job in jobs.values()] for _ in range(REPEATS)]
    return [
        {"Job": name, "Median s": statistics.median(times), "Least s": min(times)}
        for name, times in zip(jobs, zip(*rounds, strict=True), strict=True)
    ]


def main() -> None:
    sections = ("peers", "sweep", "times")
    parser = argparse.ArgumentParser(description=__doc__)
    some = parser.add_mutually_exclusive_group()
    some.add_argument("--only", choices=sections, action="append", help="print only this part")
    some.add_argument("--update-docs", action="store_true", help="rewrite docs/performance.md")
    parser.add_argument("--json", type=Path, help="also write the tables here")
    options = parser.parse_args()
    wanted = options.only or sections
    device, manual = Device("sim"), Manual("w4a16.py")
    print(f"4096 x 4096, ui4 with zero points, groups of 128, f16; sm_80 with {SM_COUNT} SMs.")
    if "peers" in wanted:
        compared = [pair for m in COMPARED for pair in measure(device, m).items()]
        manual.add("Counts: the main loop's SASS, for one warp", loop_table(compared))
        manual.add(
            "Counts: one call in the simulator, with every value checked", launch_table(compared)
        )
    if "sweep" in wanted:
        manual.add("Counts: one module with a dynamic M", sweep_table(LowpLayer(device, LAYER)))
    if "times" in wanted:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'an unnamed CPU'}"
        with tempfile.TemporaryDirectory() as folder:
            table = time_table(LowpLayer(device, LAYER, 256), Path(folder, "layer.cubin"))
        manual.add(f"Times: {REPEATS} runs on {cpu}", table)
    if options.update_docs:
        manual.update()
    if options.json:
        options.json.write_text(json.dumps(manual.tables, indent=1) + "\n")


if __name__ == "__main__":
    main()
