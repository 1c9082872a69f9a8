"""Quantizes a layer, compiles it, runs it and checks it, and shows each command."""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
FILES = Path("build/demo")
SIZE = 4096
TARGETS = {"8.0": "sm_80", "8.6": "sm_86", "8.9": "sm_89", "9.0": "sm_90a"}
WEIGHTS = [FILES / f"{part}.npy" for part in ("codes", "scales", "zeros")]


def detect_target() -> str:
    """That of the first GPU that lowp has a target for, or else sm_80."""
    capabilities = []
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        capabilities = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return next((TARGETS[name] for name in capabilities if name in TARGETS), "sm_80")


def run(tool: str, *arguments: object) -> None:
    command = [f"build/bin/{tool}", *map(str, arguments)]
    print("$", shlex.join(command), flush=True)
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"error: the demo stopped because {tool} failed")


def each(flag: str, paths: list[Path]) -> list[str]:
    return [f"{flag}={path}" for path in paths]


def print_cost(stats: Path, m: int) -> None:
    launches = [one for one in json.loads(stats.read_text())["kernels"] if not one["prepare"]]

    def total(count: str) -> int:
        return sum(int(launch[count]) for launch in launches)

    least = SIZE * (SIZE // 2 + SIZE // 128 * 3 + m * 2)
    print(
        f"cost: {len(launches)} launch, {total('instructions'):,} PTX warp instructions "
        f"({total('mma_instructions'):,} MMAs), {total('shared_bank_conflicts')} bank conflicts\n"
        f"cost: {total('global_load_bytes') / 1e6:.2f} MB loaded, where the inputs are "
        f"{least / 1e6:.2f} MB and f16 weights would be {2 * SIZE**2 / 1e6:.2f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--target", choices=list(TARGETS.values()))
    target = f"--target={parser.parse_args().target or detect_target()}"
    (ROOT / FILES).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    dense = rng.normal(0, 0.02, (SIZE, SIZE)).astype(np.float16)
    np.save(ROOT / FILES / "dense.npy", dense)

    print(f"\n1. Quantize {SIZE} x {SIZE} weights to 4 bits")
    files = [f"--input={FILES / 'dense.npy'}", *each("--output", WEIGHTS)]
    run("lowp-run", "examples/quantize.mlir", target, *files, "--check")

    print("\n2. Compile the layer, once for every M")
    run("lowp-compile", "examples/linear.mlir", target, "--emit=so", "-o", FILES / "linear.so")

    for step, m in enumerate((1, 16), start=3):
        print(f"\n{step}. Run it for M = {m}, and check it against the reference")
        x, y, stats = FILES / "x.npy", FILES / "y.npy", FILES / "stats.json"
        rows = rng.standard_normal((m, SIZE)).astype(np.float16)
        np.save(ROOT / x, rows)
        layer = ["examples/linear.mlir", target, *each("--input", [x, *WEIGHTS])]
        run("lowp-run", *layer, f"--output={y}", "--check", "--print-schedule")
        exact = rows.astype(np.float32) @ dense.astype(np.float32).T
        loss = np.linalg.norm(np.load(ROOT / y) - exact) / np.linalg.norm(exact)
        print(f"quantization: the result is {loss:.1%} (RMS) from that of the f16 weights")
        # Only the simulator counts, so this is a run of its own.
        run("lowp-run", *layer, "--device=sim", "--count-only", f"--stats={stats}")
        print_cost(ROOT / stats, m)

    print("\nEvery check passed. The costs are counts, not times; see docs/performance.md.")


if __name__ == "__main__":
    main()
