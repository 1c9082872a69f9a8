"""Prints the main loops' counts for a 4096 x 4096 layer in each float format, on sm_80.

FP8 and MXFP4 stand beside Triton. It needs no GPU, and checks every value in the simulator.
None of the figures is a time.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from counting.figures import Figures, LowpLayer
from harness.tables import Manual, Table
from layers.floats import FORMATS, FloatLayer
from lowp_abi import Device
from peers.triton_kernels import best_kernel

MS = (8, 16, 256)
# The activations with which Triton can compile each format for sm_80.
PEERS = {"fp8": "f16", "mxfp4": "bf16"}


def row(name: str, kernel: str, figures: Figures) -> dict[str, str | int | float]:
    return {
        "Weights": name,
        "x": figures.layer.x,
        "M": figures.m,
        "Kernel": kernel,
        "Schedule": figures.schedule,
        "Per 256 weights": figures.per_256_weights if figures.m <= 16 else "",
        "Per useful MMA": figures.per_useful_mma if figures.m > 16 else "",
        "Warps": figures.warps,
        "Registers": figures.registers,
        "Spill bytes": figures.spill_bytes,
        "Loads / weights": figures.load_ratio,
        "Bank conflicts": figures.total("shared_bank_conflicts"),
    }


def count(device: Device, name: str) -> Table:
    table = []
    for x in dict.fromkeys(["f16", PEERS.get(name, "f16")]):
        layer = FloatLayer(4096, 4096, name, x=x)
        module = LowpLayer(device, layer)
        for m in MS:
            table.append(row(name, "lowp", module.measure(m)))
            if PEERS.get(name) == x:
                peer = best_kernel(name, layer, m)
                table.append(row(name, "Triton", peer.measure(device, layer, m)))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    some = parser.add_mutually_exclusive_group()
    some.add_argument("--only", choices=FORMATS, action="append", help="print only this format")
    some.add_argument("--update-docs", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    device = Device("sim")
    title = "Counts: float weights, with every value checked"
    table = [row for name in options.only or FORMATS for row in count(device, name)]
    manual = Manual("float_weights.py")
    manual.add(title, table)
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
