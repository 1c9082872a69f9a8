"""Checks the bundle's kernels, times them beside their peers, and writes JSON.

The exit status is 0 if every lowp kernel ran and was right, whatever became of the peers.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from gpu_bundle import hip
from gpu_bundle.bench import Bench, Record
from gpu_bundle.report import print_times
from lowp_abi import Device, LowpError, is_amd

HERE = Path(__file__).resolve().parent  # A bundle has this file at its top.
BUDGET_SECONDS = 460
AIMS = {
    "gfx1151": "200 GB/s",
    "sm_100a": "2,900 TFLOPS in MXFP8, and 5,750 in MXFP4 and NVFP4, on a B200",
}


@dataclass(frozen=True)
class Stage:
    """Each runs in its own process, since one fault ruins a GPU's context."""

    name: str
    function: str  # As module.name, in this package. It yields records.
    seconds: int  # The most that it may take, if the budget has that much left.
    section: str = ""  # Of the manifest, for a function that takes one.
    required: bool = False
    timed: bool = True
    sanitizer: str = ""
    on_amd: str = ""  # Its function there, if that is another.


STAGES = (
    *(
        Stage(name, "jobs.check", 45, name, required=True, timed=False)
        for name in ("formats", "floats", "rules", "einsums", "pairs", "attention")
    ),
    Stage("lowp", "jobs.lowp", 180, "lowp", required=True),
    Stage("block-scaled", "jobs.lowp", 120, "block-scaled", required=True),
    Stage("lowp-floats", "jobs.lowp", 120, "lowp-floats", required=True),
    Stage("lowp-pairs", "jobs.lowp", 150, "lowp-pairs", required=True),
    Stage("blocks", "jobs.blocks", 60, "blocks", required=True),
    Stage("quantize", "jobs.streams", 60, "quantize", required=True),
    Stage("lowp-attention", "attention.lowp", 90, "lowp-attention", required=True),
    Stage("copy", "pytorch.copy_bandwidth", 40, on_amd="hip.copy_bandwidth"),
    *(
        Stage(tool, "jobs.small", 60, required=True, timed=False, sanitizer=tool)
        for tool in ("memcheck", "racecheck", "synccheck")
    ),
    Stage("flash", "pytorch.flash_attention", 45, "lowp-attention"),
    Stage("cudnn", "pytorch.cudnn_attention", 45, "lowp-attention"),
    Stage("scaled-mm", "pytorch.scaled_mm", 60),
    Stage("triton-pairs", "jobs.triton", 60, "lowp-pairs"),
    Stage("cublas", "pytorch.cublas", 60),
    Stage("triton", "jobs.triton", 120, "layers"),
    Stage("triton-floats", "jobs.triton", 60, "lowp-floats"),
    Stage("torch-int4", "pytorch.torch_int4", 60),
    Stage("humming", "pytorch.humming", 150),
)


def find_sanitizer() -> str | None:
    folders = [os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def reason_to_skip(stage: Stage, device: Device, target: str, manifest: Record) -> str:
    needs_cuda = stage.sanitizer or "torch" in stage.function
    if is_amd(target) and needs_cuda and not stage.on_amd:
        return "it is for NVIDIA's cards"
    section = "triton" if "triton" in stage.function else stage.section
    if section and not manifest.get(section):
        return f"it has no kernels for {target}"
    if device.kind == "sim":
        return "it needs a GPU" if needs_cuda else ""
    if stage.sanitizer and not find_sanitizer():
        return "compute-sanitizer is not installed"
    if stage.name == "humming" and not importlib.util.find_spec("humming"):
        return "humming-kernels is not installed"
    return ""


def work(stage: Stage, device: Device, target: str, manifest: Record, output: Path) -> None:
    """Writes each record at once, so that a crash or a timeout keeps the earlier ones."""
    timer = None
    if stage.timed and device.kind == "gpu":
        timer = (
            partial(hip.microseconds, device)
            if is_amd(target)
            else importlib.import_module("gpu_bundle.pytorch").microseconds
        )
    module, name = ((is_amd(target) and stage.on_amd) or stage.function).split(".")
    with output.open("w") as file:
        function = getattr(importlib.import_module(f"gpu_bundle.{module}"), name)
        bench = Bench(HERE, manifest, device, timer)
        for record in function(bench, stage.section) if stage.section else function(bench):
            print(json.dumps(record), file=file, flush=True)


def supervise(stage: Stage, flags: list[str], seconds: float) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        output, log = Path(folder, "records"), Path(folder, "log")
        output.touch()
        command = [sys.executable, __file__, *flags, f"--work={stage.name}", f"--json={output}"]
        if stage.sanitizer:
            options = ["--tool", stage.sanitizer, "--error-exitcode", "1"]
            command = [str(find_sanitizer()), *options, *command]
        with log.open("w") as sink:
            child = subprocess.Popen(command, stdout=sink, stderr=sink, start_new_session=True)
        try:
            status = "failed" if child.wait(seconds) else "ok"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            if child.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        records = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
        if not all(record["ok"] for record in records):
            status = "wrong values"
        return {"status": status, "log": log.read_text(errors="replace")[-4000:], "cases": records}


def choose_target(architecture: str, targets: list[str]) -> str | None:
    """Its own, or else the newest of NVIDIA's that later cards can also run."""
    for target in targets:
        if target.removesuffix("a") == architecture:
            return target
    sm = int(architecture[3:]) if architecture.startswith("sm_") else 0
    return next((name for n in range(sm, 0, -1) if (name := f"sm_{n}") in targets), None)


def open_device(kind: Literal["gpu", "sim"], targets: list[str]) -> tuple[Device, str]:
    """The first card of NVIDIA's, or else of AMD's, with the best of `targets` for it."""
    problems = []
    for make in targets[:1] if kind == "sim" else ("sm_", "gfx"):
        try:
            device = Device(kind, target=make, library_dir=HERE / "lib")
        except (OSError, LowpError) as error:
            problems.append(str(error))
            continue
        if target := make if kind == "sim" else choose_target(device.architecture, targets):
            return device, target
        found = f"{device.name} is {device.architecture or 'of an unknown architecture'}"
        problems.insert(0, f"{found}, which cannot run {', '.join(targets)}")
    advice = "With no GPU, pass --device sim to a bundle made with --small."
    sys.exit("\n".join([*(f"error: {problem}" for problem in problems), advice]))


def main() -> None:
    start = time.monotonic()
    manifest = json.loads((HERE / "lowp-bundle.json").read_text())
    names = [stage.name for stage in STAGES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "sim"), default="gpu")
    parser.add_argument("--target", choices=list(manifest), help="default: the GPU's own")
    parser.add_argument("--only", choices=names, action="append", help="run only this stage")
    parser.add_argument("--json", type=Path, default=Path("lowp-results.json"))
    parser.add_argument("--work", choices=names, help=argparse.SUPPRESS)
    options = parser.parse_args()
    device, target = open_device(
        options.device, [options.target] if options.target else [*manifest]
    )
    if options.work:
        work(STAGES[names.index(options.work)], device, target, manifest[target], options.json)
        return

    print(f"device: {device.name}; target: {target}")
    report: Record = {"device": device.name, "target": target, "ok": False, "stages": {}}
    passed = True
    for stage in (stage for stage in STAGES if stage.name in (options.only or names)):
        began = time.monotonic()
        left = min(stage.seconds, start + BUDGET_SECONDS - began)
        if reason := reason_to_skip(stage, device, target, manifest[target]):
            result: Record = {"status": "skipped", "log": reason, "cases": []}
        else:
            result = supervise(stage, [f"--device={device.kind}", f"--target={target}"], left)
            passed &= result["status"] == "ok" or not stage.required
        result["seconds"] = round(time.monotonic() - began, 1)
        report["stages"][stage.name] = result
        options.json.write_text(json.dumps(report, indent=1) + "\n")
        last_words = "" if result["status"] == "ok" else result["log"].strip().split("\n")[-1]
        counts = f"{len(result['cases'])} cases in {result['seconds']} s"
        print(f"{stage.name:15}{result['status']:14}{counts:24}{last_words}".rstrip(), flush=True)
    options.json.write_text(json.dumps(report | {"ok": passed}, indent=1) + "\n")
    print_times(report["stages"])
    if target in AIMS and device.kind == "gpu":
        print(f"aim: {AIMS[target]}")
    print(f"wrote {options.json}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
