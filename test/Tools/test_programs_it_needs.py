"""A linker that is missing, and a ptxas that is too old."""

import subprocess
from pathlib import Path

import pytest

from lowp import _calls, _native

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


def test_an_old_ptxas_leaves_the_ptx_to_the_driver(tmp_path):
    ptxas = tmp_path / "ptxas"
    ptxas.write_text("#!/bin/sh\necho 'fatal : Unsupported .version 8.7'\nexit 255\n")
    ptxas.chmod(0o755)
    on_no_device = _calls._PLACEMENTS.index("none")
    status, reported, program = _native.compile(
        LAYER.read_bytes(), "sm_120a", None, on_no_device, b"", bytes(ptxas), b""
    )
    assert (status, program is None) == (0, False)
    assert any("is too old for sm_120a" in message for _, message, *_ in reported)
