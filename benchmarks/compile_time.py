"""Times lowp-compile on the Llama of examples/frontends, from 4 to 40 blocks.

It needs the peers that scripts/test --all installs.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from harness import ROOT
from harness.tables import Manual, Table

BLOCKS = 4, 10, 20, 40
TARGET = "sm_90a"


def compile_model(model: Path, *flags: str | Path) -> tuple[float, bytes]:
    command: list[str | Path] = [
        ROOT / "build/bin/lowp-compile",
        model,
        "--raise",
        f"--target={TARGET}",
    ]
    start = time.perf_counter()
    done = subprocess.run([*command, *flags], capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout


def measure(folder: Path, runs: int) -> Table:
    table: Table = []
    last = None
    for blocks in BLOCKS:
        export = [ROOT / ".venv-peers/bin/python", ROOT / "examples/frontends/torch_llama.py"]
        subprocess.run([*export, folder, f"--blocks={blocks}"], capture_output=True, check=True)
        model = folder / "model.mlir"
        seconds = min(
            compile_model(model, "--emit=so", "-o", folder / "model.so")[0] for _ in range(runs)
        )
        table.append(
            {
                "Blocks": blocks,
                "Kernels": compile_model(model)[1].count(b".entry"),
                "Seconds": seconds,
                "Seconds for each added block": (seconds - last[1]) / (blocks - last[0])
                if last
                else "",
            }
        )
        last = blocks, seconds
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the fastest counts")
    parser.add_argument("--update-docs", action="store_true")
    options = parser.parse_args()
    manual = Manual("compile_time.py")
    with tempfile.TemporaryDirectory() as folder:
        manual.add(
            f"From torch-mlir's output to a library for {TARGET}",
            measure(Path(folder), options.runs),
        )
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
