"""Prints the counts of lowp's quantize and dequantize kernels, beside Triton kernels.

It needs no GPU, and measures no time. Rows are 4096 bf16 elements long.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

import numpy as np

from counting import sass
from counting.figures import compile_lowp
from harness.tables import Manual, Table
from lowp_abi import Device, Module
from peers.triton_quantize import compile_quantize

ROWS, COLUMNS = 128, 4096
TARGETS = ("sm_80", "sm_90a")
MX = "scale = f8E8M0FNU"
BY_ROWS, BY_COLUMNS = (f"f8E4M3FN, block = {block}, {MX}" for block in ("[1, 32]", "[32, 1]"))
FP4 = f"f4E2M1FN, block = [1, 32], {MX}"
# How each case quantizes, and to which types.
CASES = {
    "MXFP8": ("rule(floor)", [BY_ROWS]),
    "MXFP8, columns": ("rule(floor)", [BY_COLUMNS]),
    "MXFP8, both": ("rule(floor)", [BY_ROWS, BY_COLUMNS]),
    "MXFP6": ("rule(floor)", [f"f6E2M3FN, block = [1, 32], {MX}"]),
    "MXFP4": ("rule(floor)", [FP4]),
    "MXFP4, stochastic": ("rule(floor) stochastic(%seed : tensor<i64>)", [FP4]),
    "MXINT8": ("rule(floor)", [f"i8, block = [1, 32], {MX}"]),
    "NVFP4, given global": (
        "rule(nvfp4) global(%g : tensor<f32>)",
        ["f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32"],
    ),
    "FP8 per row": ("rule(absmax)", ["f8E4M3FN, block = [1, *], scale = f32"]),
    "FP8 128 x 128": ("rule(absmax)", ["f8E4M3FN, block = [128, 128], scale = f32"]),
    "ui4 in groups of 128": ("rule(minmax)", ["ui4, block = [1, 128], scale = f16, zero = ui4"]),
}


def source(how: str, formats: list[str]) -> str:
    x = f"tensor<?x{COLUMNS}xbf16>"
    types = [f"!lowp.qtensor<?x{COLUMNS}x{format}>" for format in formats]
    ops = "".join(f"%q{i} = lowp.quantize %x {how} : {x} -> {q}\n" for i, q in enumerate(types))
    return f"""
      func.func @forward(%x: {x}, %g: tensor<f32>, %seed: tensor<i64>) -> ({", ".join(types)}) {{
        {ops} return {", ".join(f"%q{i}" for i in range(len(types)))} : {", ".join(types)}
      }}
      func.func @backward(%q: {types[0]}) -> {x} {{
        %x = lowp.dequantize %q : {types[0]} -> {x}
        return %x : {x}
      }}"""


def body_length(kernel: sass.Kernel) -> int:
    """The instructions up to the last exit. After it come the slow paths of divisions."""
    return 1 + max(i for i, one in enumerate(kernel.code) if one.opcode == "EXIT")


def measure_lowp(device: Device, name: str, target: str) -> dict[str, float]:
    text = source(*CASES[name])
    with tempfile.TemporaryDirectory() as folder:
        library, ptx = Path(folder, "kernels.so"), Path(folder, "kernels.ptx")
        compile_lowp(text, target, "so", library)
        compile_lowp(text, target, "ptx", ptx)
        module = Module(device, library)
        cubin, spills = sass.assemble(ptx.read_text())
    kernels = sass.disassemble(cubin)
    forward, backward = module.function("forward"), module.function("backward")
    x = np.random.default_rng(0).integers(-99, 99, (ROWS, COLUMNS))
    device.take_counts()
    parts = forward(x, 1, 0)
    backward(*parts[: len(backward.arguments)])
    quantize, dequantize = device.take_counts()

    def per_element(launch: dict[str, Any]) -> float:
        threads: int = launch["threads"] * launch["blocks"]
        return body_length(kernels[launch["name"]]) * threads / x.size

    written = sum(p.bits * a.size / 8 for p, a in zip(forward.results, parts, strict=True))
    moved = quantize["global_load_bytes"] + quantize["global_store_bytes"]
    return {
        "quantize": per_element(quantize),
        "dequantize": per_element(dequantize),
        "registers": kernels[quantize["name"]].registers,
        "spills": sum(spills.values()),
        "bytes": moved / (2 * x.size + written),
    }


def measure_triton(name: str) -> float:
    """Instructions per element on sm_90a, with lowp's 32 elements a thread. It is not run."""
    ptx = compile_quantize("mxfp8" if name == "MXFP8" else "per_row", COLUMNS).ptx
    [code] = sass.disassemble(sass.assemble(ptx, flags=())[0]).values()
    return body_length(code) / 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/quantize.md")
    options = parser.parse_args()
    device = Device("sim")
    table: Table = []
    for name in CASES:
        old, new = (measure_lowp(device, name, target) for target in TARGETS)
        table.append(
            {
                "Format": name,
                "Quantize, sm_80": old["quantize"],
                "sm_90a": new["quantize"],
                "Triton, sm_90a": measure_triton(name) if name in ("MXFP8", "FP8 per row") else "",
                "Dequantize, sm_80": old["dequantize"],
                "sm_90a ": new["dequantize"],
                "Registers": max(old["registers"], new["registers"]),
                "Spill bytes": old["spills"] + new["spills"],
                "Bytes / least": f"{new['bytes']:.3f}",
            }
        )
    manual = Manual("quantize.py", "quantize.md")
    manual.add("SASS instructions per element", table)
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
