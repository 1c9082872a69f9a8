"""The GPU bundle works away from the repository, on the simulator, with no PyTorch or Triton."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpu_bundle import attention, jobs
from gpu_bundle.bench import Bench
from gpu_bundle.report import print_times
from gpu_targets import AMPERE_TO_HOPPER
from lowp_abi import Device

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.xdist_group("bundle")
CHECKS = ["formats", "floats", "rules", "einsums", "pairs", "attention"]


def make(*arguments):
    command = [ROOT / "scripts/gpu-bundle", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made") / "bundle"
    done = make("--small", "--target", "sm_80", folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def bundle(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "a bundle")
    for name in ("torch", "triton", "ml_dtypes"):
        (folder / f"{name}.py").write_text("raise ImportError('not on this machine')")
    return folder


def run(bundle, *flags):
    command = [sys.executable, bundle / "run.py", "--device", "sim", *flags]
    environment = {**os.environ, "PATH": "", "PYTHONPATH": ""}
    done = subprocess.run(command, cwd=bundle.parent, env=environment, capture_output=True)
    report = json.loads((bundle.parent / "lowp-results.json").read_text())
    assert (done.returncode == 0) == report["ok"], done.stderr
    return report


def families(cases):
    return {kernel.split("_")[1] for case in cases for kernel in case.get("kernels", [])}


def test_every_kernel_is_checked_and_none_is_timed(bundle):
    report = run(bundle)
    ran = {name: stage for name, stage in report["stages"].items() if stage["status"] != "skipped"}
    statuses = {name: stage["status"] for name, stage in ran.items()}
    timed = ["lowp", "lowp-floats", "quantize", "triton", "triton-floats"]
    timed += ["lowp-pairs", "triton-pairs", "blocks", "lowp-attention"]
    assert statuses == dict.fromkeys([*CHECKS, *timed], "ok"), ran
    cases = [case for stage in ran.values() for case in stage["cases"]]
    kernels = {case["kernel"] for case in cases if "kernel" in case}
    assert kernels == {
        *("lowp", "lowp pinned", "lowp fp8 f16", "lowp mxfp4 bf16"),
        *("lowp fp8-row", "lowp fp8-block", "lowp mlp", "lowp experts"),
        *("lowp default", "lowp fp8-cache"),
        *("quantize-mxfp6", "quantize-nvfp4-given-global", "dequantize-mxfp4"),
        *("Triton plain", "Triton tuned", "Triton fp8", "Triton mxfp4"),
    }
    assert families(cases) >= {"matmul", "quantize", "dequantize", "contract", "route"}
    assert report["ok"] and not any("microseconds" in case for case in cases)


def test_a_peer_that_fails_loses_only_its_later_cases(bundle):
    shutil.unpack_archive(bundle / "sm_80.tar.xz", bundle)
    (bundle / "sm_80/triton-1.ptx").write_text("not PTX")
    shutil.make_archive(bundle / "sm_80", "xztar", bundle, "sm_80")
    report = run(bundle, "--only", "formats", "--only", "triton")
    triton = report["stages"]["triton"]
    assert triton["status"] == "failed" and "cuModuleLoadData" in triton["log"]
    assert report["ok"] and triton["cases"] and report["stages"]["formats"]["cases"]


@pytest.mark.parametrize(
    ("stage", "case", "value", "wrong"),
    [
        ("formats", "quantize", 7, 6),
        ("rules", "f8E5M2-to-bf16", 0, -0.0),
        ("rules", "f8E5M2-to-bf16", 1, np.nan),
        ("quantize", "quantize-mxfp6", 0.25, 0.5),
    ],
)
def test_one_wrong_value_fails_the_run(bundle, stage, case, value, wrong):
    path = bundle / f"cases/{stage}-{case}.npz"
    *others, result = np.load(path).values()
    result.flat[np.flatnonzero(result == value)[0]] = wrong
    np.savez(path, *others, result)
    report = run(bundle, "--only", stage)
    assert not report["ok"] and report["stages"][stage]["status"] == "wrong values"
    assert sum(not case["ok"] for case in report["stages"][stage]["cases"]) == 1


def test_rates_follow_from_the_timer(original, monkeypatch, capsys):
    def timer(launch, copies):
        for copy in range(copies):
            launch(copy, 0)
        return 2.0

    monkeypatch.setattr("gpu_bundle.bench.COLD_BYTES", 1)
    manifest = json.loads((original / "lowp-bundle.json").read_text())["sm_80"]
    device = Device("sim")
    device.set_options()
    bench = Bench(original, manifest, device, timer)
    cases = {
        "lowp-floats": list(jobs.lowp(bench, "lowp-floats")),
        "quantize": list(jobs.streams(bench, "quantize")),
        "lowp-attention": list(attention.lowp(bench, "lowp-attention")),
        "copy": [{"kernel": "copy", "ok": True, "microseconds": 1, "gb_per_s": 1000}],
    }
    print_times({name: {"cases": records} for name, records in cases.items()})
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "(64, 512, 16) 2.0 2.0" in lines
    # 512 x 512 elements, of 16 + 6 + 8 / 32 bits, in 2 microseconds.
    assert "quantize-mxfp6 365 GB/s 36% of copy" in lines
    # K and V of 2 x 2 x 512 x 32 bytes each.
    assert "2 x 4/2 x 1/512 x 32, paged lowp fp8-cache 2.0 us 66 GB/s 7% of copy" in lines
    assert cases["lowp-attention"][0]["tflops"] == 2 * 2 * 2 * 70 * 70 * 32 / 2e6


@pytest.mark.slow
def test_pytorchs_attention_does_the_same_job_on_a_cpu(original):
    script = """if True:
        import json, pathlib, lowp_abi
        from gpu_bundle import bench, pytorch
        here = pathlib.Path.cwd()
        manifest = json.loads((here / "lowp-bundle.json").read_text())["sm_80"]
        device = lowp_abi.Device("sim", library_dir=here / "lib")
        given = bench.Bench(here, manifest, device, None)
        peers = pytorch.flash_attention, pytorch.cudnn_attention
        print(json.dumps([list(peer(given, "lowp-attention")) for peer in peers]))"""
    command = [ROOT / ".venv-peers/bin/python", "-Bc", script]
    flash, cudnn = json.loads(subprocess.check_output(command, cwd=original))
    # Two roundings to bf16.
    assert [case["relative_error"] < 2**-7 for case in flash] == [True, True]
    assert ["refused" in case for case in cudnn] == [True, True]


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "run.py").write_text("mine")
    done = make("--small", tmp_path)
    assert done.returncode == 1 and "not a bundle" in done.stderr
    assert (tmp_path / "run.py").read_text() == "mine"


@pytest.mark.slow
def test_the_whole_bundle_fits_and_its_checks_pass(tmp_path):
    bundle = tmp_path / "bundle"
    done = make(*(f"--target={target}" for target in AMPERE_TO_HOPPER), bundle)
    assert done.returncode == 0, done.stderr
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 60 * 2**20
    for target in AMPERE_TO_HOPPER:
        report = run(bundle, f"--target={target}", *(f"--only={name}" for name in CHECKS))
        assert report["ok"], {name: stage["status"] for name, stage in report["stages"].items()}
        cases = {name: stage["cases"] for name, stage in report["stages"].items()}
        assert all("matmul" in families([case]) for case in cases["floats"])
        assert families(cases["einsums"]) >= {"contract", "widen", "add"}
        assert families(cases["rules"]) >= {"quantize", "dequantize", "ranges", "scales"}
