"""A linker that is missing, and a ptxas that is too old."""

import subprocess
from pathlib import Path

import pytest

import lowp
from lowp import _calls

ROOT = Path(__file__).resolve().parents[2]
LAYER = ROOT / "examples/quantize.mlir"


@pytest.mark.parametrize(
    ("target", "emit", "remedy"),
    [("gfx1100", "hsaco", "install lld"), ("cpu", "so", "install binutils or lld-22")],
)
def test_a_missing_linker_is_named(tmp_path, target, emit, remedy):
    if target != "cpu" and Path("/opt/rocm/llvm/bin/ld.lld").exists():
        pytest.skip("ROCm's linker is found with no PATH")
    command = [ROOT / "build/bin/lowp-compile", LAYER, f"--target={target}", f"--emit={emit}"]
    done = subprocess.run(
        [*command, "-o", tmp_path / "out"], env={"PATH": tmp_path}, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert remedy in done.stderr
    assert not list(tmp_path.iterdir())
