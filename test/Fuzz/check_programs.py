"""Runs random programs on each target, and checks them against the reference."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from random_programs import Program

from gpu_targets import GPUS

BUILD = Path(__file__).resolve().parents[2] / "build"
TARGETS = ("cpu", *GPUS)
MOST_SECONDS = 300


def check(seed, target, folder, build=BUILD):
    """Empty if it passes. Otherwise what went wrong, and a command that shows it again."""
    program, path = Program(seed), folder / f"{seed}-{target}.mlir"
    path.write_text(text := str(program))
    command = [build / "bin/lowp-run", path, f"--target={target}", f"--seed={seed}", "--check"]
    command += [f"--size={program.rows}"] * ("?" in text) + ["--device=sim"] * (target != "cpu")
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=MOST_SECONDS)
        errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
        problem = "\n".join(errors) or f"status {done.returncode}: {done.stderr[-500:]}"
        if done.returncode == 0:
            path.unlink()
            return ""
    except subprocess.TimeoutExpired:
        problem = f"it took over {MOST_SECONDS} s"
    return f"{' '.join(map(str, command))}\n{problem}"


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz programs", description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--target", nargs="+", default=TARGETS)
    parser.add_argument("--each", type=int, help="how many targets get a program (default: all)")
    parser.add_argument("--build", type=Path, default=BUILD, help="the folder of a build")
    options = parser.parse_args()
    targets, folder = options.target, BUILD / "fuzz/programs"
    folder.mkdir(parents=True, exist_ok=True)
    each = min(options.each or len(targets), len(targets))
    jobs = [
        (seed, targets[(seed * each + at) % len(targets)], folder, options.build)
        for seed in range(options.first, options.first + options.count)
        for at in range(each)
    ]
    failed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for done, problem in enumerate(pool.map(lambda job: check(*job), jobs), 1):
            failed += bool(problem)
            if problem or done % 500 == 0:
                print(problem or f"{done} of {len(jobs)} runs", flush=True)
    print(f"{options.count} programs in {len(jobs)} runs, of which {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
