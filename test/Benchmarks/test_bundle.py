"""The GPU bundle works away from the repository, on the simulator, with no PyTorch or Triton."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.xdist_group("bundle")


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


def test_every_kernel_is_checked_and_none_is_timed(bundle):
    report = run(bundle)
    ran = {name: stage for name, stage in report["stages"].items() if stage["status"] != "skipped"}
    statuses = {name: stage["status"] for name, stage in ran.items()}
    assert statuses == dict.fromkeys(["formats", "lowp", "triton"], "ok"), ran
    cases = [case for stage in ran.values() for case in stage["cases"]]
    kernels = {case["kernel"] for case in cases if "kernel" in case}
    assert kernels == {"lowp", "lowp pinned", "Triton plain", "Triton tuned"}
    assert report["ok"] and not any("microseconds" in case for case in cases)


def test_a_peer_that_fails_loses_only_its_later_cases(bundle):
    (bundle / "sm_80/triton-1.ptx.gz").write_bytes(gzip.compress(b"not PTX"))
    report = run(bundle, "--only", "formats", "--only", "triton")
    triton = report["stages"]["triton"]
    assert triton["status"] == "failed" and "cuModuleLoadData" in triton["log"]
    assert report["ok"] and triton["cases"] and report["stages"]["formats"]["cases"]


def test_one_wrong_value_fails_the_run(bundle):
    path = bundle / "sm_80/quantize.npz"
    arrays = dict(np.load(path))
    arrays["arr_1"][5, 7] ^= 1
    np.savez(path, **arrays)
    report = run(bundle, "--only", "formats")
    assert not report["ok"] and report["stages"]["formats"]["status"] == "wrong values"


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "run.py").write_text("mine")
    done = make("--small", tmp_path)
    assert done.returncode == 1 and "not a bundle" in done.stderr
    assert (tmp_path / "run.py").read_text() == "mine"


@pytest.mark.slow
def test_the_whole_bundle_fits(tmp_path):
    assert make(tmp_path).returncode == 0
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 60 * 2**20
