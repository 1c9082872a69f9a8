"""Prints lowp's counts for attention, beside Triton's. It needs no GPU, and none is a time."""

from __future__ import annotations

import argparse
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from counting import sass
from counting.figures import Compiled
from harness.tables import Manual, Table
from layers.attention import MOST_ERROR, AttentionLayer
from lowp_abi import Device
from peers import triton_attention

PREFILL = AttentionLayer("fp8", 1, 1, 1, 2048, 2048, 128)
DECODE = AttentionLayer("fp8-cache", 16, 32, 8, 1, 4096, 128, page=16)
CALLS = (
    PREFILL,
    replace(PREFILL, causal=True),
    replace(PREFILL, recipe="default", causal=True),
    DECODE,
    replace(DECODE, batch=1, keys=32768),
    replace(DECODE, batch=1),
)


def require_close(layer: AttentionLayer, result: Any, who: str) -> None:
    if not (error := layer.error(result)) < MOST_ERROR:
        raise AssertionError(f"{who}'s {layer.recipe} attention of {layer} is off by {error}")


def loop_row(kernel: sass.Kernel, spills: int, tile: tuple[int, ...], warps: int) -> dict[str, Any]:
    """Of the shortest loop, which takes the tiles that no mask cuts. A trip is one tile."""
    loop = min(kernel.mma_loops(), key=lambda loop: loop.instructions)
    rows, keys, depth = tile
    return {
        "Tile": f"{rows}x{keys}, {warps} warps",
        "Loop": loop.instructions,
        "MMAs": loop.mmas,
        "Per MFLOP": loop.instructions * warps / (4 * rows * keys * depth / 1e6),
        "Spill bytes": spills,
    }


def lowp_loop(device: Device, layer: AttentionLayer) -> dict[str, Any]:
    module = Compiled(device, layer.source(), "sm_90a")
    if "serializ" in module.report:
        raise AssertionError(f"ptxas serialized the wgmma of {layer.recipe}")
    small = replace(layer, queries=128, keys=512)
    result, launches = module.run(small.upload(module.function))
    require_close(small, result, "lowp")
    name = launches[-1]["name"]
    tile = (*map(int, re.findall(r"(\d+)x(\d+)", name)[0]), layer.depth)
    warps = launches[-1]["threads"] // 32 - 4  # One group only loads.
    return loop_row(sass.disassemble(module.cubin)[name], module.spills[name], tile, warps)


def triton_loop(device: Device, depth: int) -> dict[str, Any]:
    """The best candidate, with any spill code in its loop."""
    rows = []
    for config in triton_attention.candidates(depth):
        compiled = triton_attention.compile_attention(config)
        cubin, spills = sass.assemble(compiled.ptx, flags=())
        kernel, tile = sass.disassemble(cubin)[config.kind], (config.m, config.n, depth)
        rows.append((loop_row(kernel, spills[config.kind], tile, config.warps), compiled))
    row, compiled = min(rows, key=lambda pair: pair[0]["Per MFLOP"])
    small = AttentionLayer("fp8", 1, 2, 2, 256, 1024, depth)
    device.set_options(strict=0)  # Triton leaves out fences that the PTX manual asks for.
    require_close(small, triton_attention.run(device, compiled, small), "Triton")
    return row


def loop_table(device: Device) -> Table:
    table: Table = []
    for depth in 128, 64, 256:
        start = {"Head": depth, "Operands": "fp8"}
        table.append({**start, "Kernel": "Triton", **triton_loop(device, depth)})
        for recipe in "fp8", "default", "bf16":
            row = lowp_loop(device, replace(PREFILL, recipe=recipe, depth=depth, causal=True))
            table.append({**start, "Operands": recipe, "Kernel": "lowp", **row})
    return table


def call_row(device: Device, layer: AttentionLayer, target: str = "sm_90a") -> dict[str, Any]:
    module = Compiled(device, layer.source(), target)
    result, launches = module.run(layer.upload(module.function))
    require_close(layer, result, "lowp")

    def total(count: str) -> int:
        return sum(int(launch[count]) for launch in launches)

    return {
        "Shape": str(layer),
        "Operands": layer.recipe,
        "Launches": len(launches),
        "Blocks": total("blocks"),
        "MMAs": total("mma_instructions"),
        "Loads / cache": total("global_load_bytes") / layer.cache_bytes,
        "Bank conflicts": total("shared_bank_conflicts"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    device, manual = Device("sim"), Manual("attention.py")
    manual.add("Counts: attention's main loop on sm_90a", loop_table(device))
    manual.add("Counts: whole attentions on sm_90a", [call_row(device, layer) for layer in CALLS])
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
