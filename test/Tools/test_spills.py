"""A kernel that spills is named, and only then."""

import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

TOOL = Path(__file__).resolve().parents[2] / "build/bin/lowp-compile"
PTXAS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin/ptxas"
SOURCE = """
!w = !lowp.qtensor<128x512xui4, block = [1, 128], scale = f16, zero = ui4>
func.func @main(%x: tensor<16x512xf16>, %w: !w {lowp.weight}) -> tensor<16x128xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<16x512xf16>, !w) -> tensor<16x128xf16>
  return %y : tensor<16x128xf16>
}
"""


@pytest.mark.parametrize(("registers", "spills"), [(40, True), (255, False)])
def test_warnings_match_the_report(tmp_path, registers, spills):
    ptxas = tmp_path / "ptxas"
    limit = f"--override-directive-values --maxrregcount={registers}"
    ptxas.write_text(f'#!/bin/sh\nexec {shlex.quote(str(PTXAS))} {limit} "$@"\n')
    ptxas.chmod(0o755)
    command = [TOOL, "-", "--target=sm_80", "-v", f"--ptxas={ptxas}"]
    log = subprocess.run(command, input=SOURCE, capture_output=True, text=True, check=True).stderr
    reported = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", log)
    warned = re.findall(r"^warning: kernel (\w+) spills (\d+) bytes.*lowp.schedule", log, re.M)
    assert len(reported) > 1
    assert warned == [(name, size) for name, size in reported if size != "0"]
    assert bool(warned) == spills
