"""The GPU bundle on AMD's and Blackwell's cards, as far as the simulators and a fake HIP show."""

import json
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from fake_hip import with_fake_hip

from gpu_bundle import cases as bundle_cases
from gpu_bundle import jobs, make
from gpu_bundle.bench import Bench
from gpu_bundle.report import print_times
from gpu_bundle.run import STAGES, choose_target
from gpu_targets import BLACKWELL, GPUS
from layers.dot_bounds import count_outside, layer_bounds
from lowp_abi import Device

pytestmark = pytest.mark.xdist_group("bundle-cards")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """For gfx1151, with two checked cases and one timed layer."""
    folder = tmp_path_factory.mktemp("made") / "bundle"
    cases = {name: [] for name in bundle_cases.SMALL}
    cases["formats"] = list(bundle_cases.int4_sweep(0))
    cases["floats"] = list(islice(bundle_cases.float_weights(), 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(make, "sections", lambda _small: cases)
        for name in "FLOAT_LAYERS", "PAIR_LAYERS", "BLOCKS", "ATTENTIONS":
            patch.setattr(make, f"SMALL_{name}", ())
        make.pack(folder, ["gfx1151"], small=True)
    return folder


@pytest.fixture
def bundle(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "bundle")
    (folder / "torch.py").write_text("raise ImportError('not on this machine')")
    return folder


def run(bundle, *flags, environment=None):
    """What it printed, and the report's stages."""
    command = [sys.executable, "run.py", *flags]
    done = subprocess.run(
        command, cwd=bundle, env=environment or {}, capture_output=True, text=True
    )
    path = bundle / "lowp-results.json"
    report = json.loads(path.read_text()) if path.exists() else {"ok": False, "stages": {}}
    assert (done.returncode == 0) == report["ok"], done.stderr
    lines = (done.stdout + done.stderr).splitlines()
    return [" ".join(line.split()) for line in lines], report["stages"]


def with_status(stages, status):
    return {name for name, stage in stages.items() if stage["status"] == status}


def test_gfx11s_sums_pass_their_bounds_and_the_rest_is_skipped(bundle):
    lines, stages = run(bundle, "--device=sim")
    assert with_status(stages, "ok") == {"formats", "floats", "lowp"}
    assert len(with_status(stages, "skipped")) == len(stages) - 3
    assert "cublas skipped 0 cases in 0.0 s it is for NVIDIA's cards" in lines
    assert stages["block-scaled"]["log"] == "it has no kernels for gfx1151"


def test_one_wrong_term_is_outside_the_bounds():
    layer = make.SMALL_LAYER
    exact, bounds = layer.expected(16), layer_bounds(layer, 16)
    assert count_outside(exact, bounds) == 0
    assert count_outside(exact + np.float16(2**-7), bounds) == exact.size
    assert count_outside(exact * np.nan, bounds) == exact.size
    case = next(bundle_cases.float_weights())
    (exact,) = case.results()
    assert count_outside(exact, case.bounds()) == 0
    assert count_outside(exact - 0.25, case.bounds()) == exact.size


def test_a_radeon_is_found_and_timed_and_its_zeros_are_wrong(bundle, tmp_path):
    path = bundle / "gpu_bundle/bench.py"
    path.write_text(path.read_text().replace("COLD_BYTES = 512 * 2**20", "COLD_BYTES = 500_000"))
    hip = with_fake_hip(tmp_path, "gfx1151")
    lines, stages = run(bundle, "--only=floats", "--only=lowp", "--only=copy", environment=hip)
    assert "device: Fake Radeon; target: gfx1151" in lines and "aim: 200 GB/s" in lines
    assert with_status(stages, "wrong values") == {"floats", "lowp"}
    assert "copy 500 GB/s 100% of copy" in lines
    first = stages["lowp"]["cases"][0]
    moved = make.SMALL_LAYER.packed_bytes + 2 * (256 + 1024)
    assert (first["m"], first["gb_per_s"]) == (
        1,
        pytest.approx(moved / first["microseconds"] / 1e3),
    )
    assert first["microseconds"] in (pytest.approx(2), pytest.approx(4))  # It may clear counters.


def test_a_card_with_no_target_is_named(bundle, tmp_path):
    lines, stages = run(bundle, environment=with_fake_hip(tmp_path, "gfx942"))
    assert not stages and lines[0] == "error: Fake Radeon is gfx942, which cannot run gfx1151"


def test_each_card_gets_its_target():
    wanted = {"sm_80": "sm_80", "sm_90": "sm_90a", "sm_100": "sm_100a", "sm_120": "sm_120a"}
    wanted |= {"gfx1100": "gfx1100", "gfx1151": "gfx1151", "sm_87": "sm_86", "sm_121": "sm_89"}
    wanted |= dict.fromkeys(["sm_75", "gfx1201", ""])
    assert {card: choose_target(card, GPUS) for card in wanted} == wanted


@pytest.mark.parametrize("target", BLACKWELL)
def test_blackwells_scaled_products_are_exact_and_rated(target, tmp_path, monkeypatch, capsys):
    (tmp_path / target).mkdir()
    entries = list(make.scaled_modules(tmp_path, target, small=True))
    monkeypatch.setattr("gpu_bundle.bench.COLD_BYTES", 1)
    monkeypatch.setattr(Bench, "read", lambda _, name: (tmp_path / name).read_bytes())
    manifest, device = {"exact_sums": True, "block-scaled": entries}, Device("sim")
    device.set_options()
    bench = Bench(tmp_path, manifest, device, lambda _launch, _copies: 2**21 / 3e6)
    cases = list(jobs.lowp(bench, "block-scaled"))
    for case, instruction in zip(cases, (".mx.", ".mxf4", ".nvf4"), strict=True):
        assert case["ok"] and instruction in case["schedule"]
    print_times({"block-scaled": {"cases": cases}})
    words = "TFLOPS: N, K, M lowp mxfp8 lowp mxfp4 lowp nvfp4 (256, 256, 16) 3.0 3.0 3.0"
    assert capsys.readouterr().out.split() == words.split()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx1151", "sm_100a"])
def test_every_stage_of_a_small_bundle_passes(target, tmp_path):
    make.pack(tmp_path / "bundle", [target], small=True)
    stages = run(tmp_path / "bundle", "--device=sim")[1]
    own = {stage.name for stage in STAGES if stage.required and not stage.sanitizer}
    assert with_status(stages, "ok") == own - ({"block-scaled"} if "gfx" in target else set())
