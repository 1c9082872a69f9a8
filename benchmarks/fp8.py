"""Prints lowp's figures for products of two narrow operands, beside CUTLASS and Triton.

It needs no GPU, and none of the figures is a time.
"""

from __future__ import annotations

import argparse
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from counting import sass
from counting.figures import COMPILER, Compiled, compile_lowp, require_equal, shorten
from harness import ROOT
from harness.tables import Manual, Table
from layers.blocks import MOST_ERROR, Block
from layers.pairs import RECIPES, PairLayer
from lowp_abi import Device
from peers import cutlass_kernels
from peers.triton_kernels import candidates, compile_kernel

M, N, K = 4096, 7168, 2048
LAYER = PairLayer(N, K, "fp8-block", bias=True)
BLOCKS = (Block("mlp", 2048, 7168), Block("experts", 1024, 256))


def loop_row(kernel: sass.Kernel, spills: int, warps: int, trip: int) -> dict[str, Any]:
    """`trip` is the products that `warps` warps add in one trip of the main loop."""
    loop = kernel.main_loop()
    return {
        "Loop": loop.instructions,
        "MMAs": loop.mmas,
        "Per MFLOP": loop.instructions * warps / (2 * trip / 1e6),
        "Spill bytes": spills,
    }


def lowp_loop(layer: PairLayer, target: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "layer.cubin")
        report = compile_lowp(layer.source(M), target, "cubin", cubin, "-v")
        kernels = sass.disassemble(cubin.read_bytes())
        explained = explain(layer.source(M), target)
    if "serializ" in report:
        raise AssertionError(f"ptxas serialized the wgmma of {layer.recipe}")
    (name,) = (name for name in kernels if "matmul" in name)
    tile, warps = (
        math.prod(map(int, re.findall(rf"{field} = \[(.*?)\]", explained)[0].split(",")))
        for field in ("tile", "warps")
    )
    row = loop_row(kernels[name], sass.parse_spills(report)[name], warps, tile)
    return {"Schedule": shorten(re.findall(r"schedule<.*>", explained)[0]), **row}


def explain(source: str, target: str) -> str:
    command = [str(COMPILER), "-", "--target", target, "--explain"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def cutlass_loop() -> dict[str, Any]:
    kernel = sass.disassemble(cutlass_kernels.blockwise_cubin().read_bytes())[
        cutlass_kernels.KERNEL
    ]
    local = sum(instruction.opcode in ("LDL", "STL") for instruction in kernel.code)
    return {"Schedule": "128x128x128, 8 warps, cluster 2", **loop_row(kernel, 4 * local, 8, 128**3)}


def triton_loop(target: str) -> dict[str, Any]:
    rows = []
    for config in candidates("by_blocks", M):
        cubin, spills = sass.assemble(compile_kernel(config, target).ptx, flags=())
        kernel, trip = sass.disassemble(cubin)[config.kind], config.m * config.n * config.k
        row = loop_row(kernel, spills[config.kind], config.warps, trip)
        rows.append({"Schedule": str(config), **row})
    return min(rows, key=lambda row: row["Per MFLOP"])


def peer_table() -> Table:
    return [
        {"Target": "sm_90a", "Kernel": "lowp", **lowp_loop(LAYER, "sm_90a")},
        {"Target": "sm_90a", "Kernel": "CUTLASS", **cutlass_loop()},
        {"Target": "sm_90a", "Kernel": "Triton", **triton_loop("sm_90a")},
        {"Target": "sm_89", "Kernel": "lowp", **lowp_loop(LAYER, "sm_89")},
        {"Target": "sm_89", "Kernel": "Triton", **triton_loop("sm_89")},
    ]


def recipe_table() -> Table:
    return [
        {"Target": target, "Recipe": name, **lowp_loop(PairLayer(N, K, name), target)}
        for target in ("sm_90a", "sm_89", "sm_80")
        for name in RECIPES
        if target != "sm_80" or name in ("fp8-block", "int8-row", "w4a8-int8")
    ]


def call_row(module: Compiled, m: int) -> dict[str, Any]:
    arguments, is_checked = module.function.upload(*LAYER.inputs(m), *LAYER.parts), m <= 256
    result, launches = module.run(arguments, count_only=not is_checked)
    if is_checked:
        require_equal(result, LAYER.expected(m), f"lowp at M = {m}")
    return {
        "M": m,
        "Schedule": shorten(launches[-1]["schedule"]),
        "Launches": len(launches),
        "Blocks": sum(one["blocks"] for one in launches),
        "Loads / weights": sum(one["global_load_bytes"] for one in launches) / LAYER.packed_bytes,
        "Bank conflicts": sum(one["shared_bank_conflicts"] for one in launches),
    }


def block_row(device: Device, block: Block, m: int) -> dict[str, Any]:
    module = Compiled(device, block.source((ROOT / "examples/mlp.mlir").read_text()), "sm_90a")
    weights = block.upload_weights(device, module.function)
    result, launches = module.run(block.arguments(device, module.function, weights, m))
    if not block.error(result) < MOST_ERROR:
        raise AssertionError(f"the {block.kind} block is off by {block.error(result)}")
    return {
        "Block": f"{block.kind}, {block.width} x {block.hidden}",
        "M": m,
        "Kernels": ", ".join(one["name"].split("_")[1] for one in launches),
        "Loads / weights used": sum(one["global_load_bytes"] for one in launches)
        / block.weight_bytes(m),
        "Spill bytes": sum(module.spills.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    device, manual = Device("sim"), Manual("fp8.py")
    manual.add("Counts: block-scaled FP8 beside its peers", peer_table())
    manual.add("Counts: each recipe's main loop", recipe_table())
    module = Compiled(device, LAYER.source(None), "sm_90a")
    manual.add(
        "Counts: one block-scaled module on sm_90a, with a dynamic M",
        [call_row(module, m) for m in (1, 16, 32, 64, 128, 256, M)],
    )
    manual.add("Counts: whole blocks on sm_90a", [block_row(device, block, 16) for block in BLOCKS])
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
