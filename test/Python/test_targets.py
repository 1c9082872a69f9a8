"""AMD's and Blackwell's targets, and the choice of one for a card."""

import os
import subprocess
import sys

import numpy as np
import pytest
from fake_hip import with_fake_hip

import lowp
from gpu_targets import BLACKWELL, GFX11, GPUS
from layers.dot_bounds import count_outside, sum_bounds
from lowp import _calls


def test_the_tests_know_every_target():
    assert set(lowp.targets()) == {"ref", *GPUS, "cpu"}


@pytest.mark.filterwarnings("ignore::lowp.PerformanceWarning")
@pytest.mark.parametrize("target", GFX11 + BLACKWELL)
def test_the_simulators_quantize_and_multiply(target):
    rng, where = np.random.default_rng(0), {"target": target, "device": "sim"}
    x, w = (rng.integers(-4, 5, (rows, 128)).astype(np.float16) for rows in (5, 64))
    y = lowp.einsum("mk,nk->mn", x, lowp.quantize(w, "mxfp4", **where), dtype=np.float32, **where)
    x, w = x.astype(np.float64), w.astype(np.float64)
    exact = x @ w.T
    bounds = sum_bounds(128, exact, abs(x) @ abs(w.T)) if "gfx" in target else (exact, exact)
    assert target in lowp.targets() and count_outside(y, bounds) == 0


@pytest.mark.parametrize(
    ("card", "target", "device"),
    [("gfx1151", "gfx1151", "gpu"), ("gfx1100", "gfx1100", "sim"), ("gfx942", "cpu", "sim")],
)
def test_the_default_target_matches_a_radeon(card, target, device, tmp_path):
    script = """if True:
        import lowp
        text = "!t = tensor<4xf32> func.func @f(%x: !t) -> !t {"
        text += "%y = arith.negf %x : !t return %y : !t }"
        print("chose", lowp.default_target(), lowp.compile(text, "gfx1151").device)"""
    environment = os.environ | with_fake_hip(tmp_path, card)
    shown = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert f"chose {target} {device}\n" in shown
    assert ("load hsaco" in shown) == (device == "gpu")


def test_a_frameworks_card_gets_one_of_nvidias_targets():
    wanted = {80: "sm_80", 87: "sm_86", 90: "sm_90a", 100: "sm_100a", 120: "sm_120a"}
    wanted |= dict.fromkeys([103, 121, 1151], "sm_89")
    assert {sm: _calls.choose_nvidia_target(sm) for sm in wanted} == wanted
    with pytest.raises(RuntimeError, match="sm_80 or newer, but this one is sm_75"):
        _calls.choose_nvidia_target(75)
