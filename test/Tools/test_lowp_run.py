"""lowp-run's files: what it reads, what it writes, and what a failure leaves."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

TOOL = Path(__file__).resolve().parents[2] / "build/bin/lowp-run"
SOURCE = """
!w = !lowp.qtensor<7x45xi4, block = [1, 32], scale = f16, zero = i4>
func.func @main(%x: tensor<?x45xf16>, %w: !w {lowp.weight}) -> tensor<?x7xf32> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x45xf16>, !w) -> tensor<?x7xf32>
  return %y : tensor<?x7xf32>
}
!q = !lowp.qtensor<3x5xi4, block = [1, *], scale = bf16>
func.func @quantize(%x: tensor<3x5xf32>, %s: tensor<3x1xbf16>) -> !q {
  %q = lowp.quantize %x scale(%s : tensor<3x1xbf16>) : tensor<3x5xf32> -> !q
  return %q : !q
}
"""
RANDOM = np.random.default_rng(0)
PARTS = {
    "x": RANDOM.integers(-3, 4, (3, 45)).astype(np.float16),
    "codes": RANDOM.integers(-8, 8, (7, 45)).astype(np.int8),
    "scale": (2.0 ** RANDOM.integers(-2, 3, (7, 2))).astype(np.float16),
    "zero": RANDOM.integers(-8, 8, (7, 2)).astype(np.int8),
}
GROUP = np.arange(45) // 32
EXPECTED = (
    PARTS["x"].astype(float)
    @ ((PARTS["codes"] - PARTS["zero"][:, GROUP]) * PARTS["scale"][:, GROUP].astype(float)).T
)
TARGETS = ["ref", "sm_80"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.mlir").write_text(SOURCE)
    for name, values in PARTS.items():
        np.save(name, values)

    def run(*flags, target="sm_80", inputs=PARTS):
        command = [TOOL, "f.mlir", "--target", target, "--device", "sim", *flags]
        command += [f"--input={name}.npy" for name in inputs]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.asfortranarray,
        lambda values: values.astype(values.dtype.newbyteorder(">")),
        lambda values: np.asfortranarray(values.astype(">f8")),
    ],
    ids=["plain", "fortran", "big-endian", "wide"],
)
def test_files_hold_values(run, target, convert):
    for name, values in PARTS.items():
        np.save(name, convert(values))
    done = run("--output", "y.npy", "--check", target=target)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load("y.npy"), EXPECTED.astype(np.float32), strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_narrow_results_are_widened(run, target):
    x = np.arange(-8, 7, dtype=np.float32).reshape(3, 5)
    np.save("x", x / 2)
    np.save("s", np.full((3, 1), 0.5))
    flags = ["--entry", "quantize", "--output", "q.npy", "--output", "r.npy"]
    done = run(*flags, target=target, inputs="xs")
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load("q.npy"), x.astype(np.int8), strict=True)
    np.testing.assert_array_equal(np.load("r.npy"), np.full((3, 1), 0.5, np.float32), strict=True)


def truncate():
    Path("codes.npy").write_bytes(Path("codes.npy").read_bytes()[:-10])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (truncate, ["codes.npy", "truncated"]),
        (lambda: Path("x.npy").unlink(), ["x.npy", "No such file"]),
        (lambda: np.save("x", PARTS["x"][:, :44]), ["x.npy", "shape", "44", "45"]),
        (lambda: np.save("codes", np.full((7, 45), 8)), ["codes.npy", "8", "range"]),
    ],
    ids=["truncated", "missing", "shape", "code"],
)
def test_a_bad_file_is_named_and_outputs_stay(run, damage, words):
    damage()
    Path("y.npy").write_text("old")
    before = set(Path().iterdir())
    done = run("--output", "y.npy", "--stats", "s.json")
    assert done.returncode == 1 and done.stderr.startswith("error: ")
    assert [word for word in words if word not in done.stderr] == [], done.stderr
    assert Path("y.npy").read_text() == "old" and set(Path().iterdir()) == before


def test_wrong_number_of_inputs(run):
    done = run(inputs=["x", "codes"])
    assert done.returncode == 1 and done.stderr.startswith("error: ")
    assert "4" in done.stderr and "2" in done.stderr


def test_one_unwritable_output_keeps_the_others(run):
    Path("y.npy").write_text("old")
    done = run("--output", "y.npy", "--stats", "/dev/full")
    assert done.returncode == 1 and "error: cannot write /dev/full" in done.stderr
    assert Path("y.npy").read_text() == "old"


@pytest.mark.parametrize("target", TARGETS)
def test_inputs_that_fit_only_one_at_a_time_are_refused_at_once(run, target):
    rows = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 2 // 3 // 4096
    type = f"tensor<{rows}x1024xf32>"
    Path("f.mlir").write_text(f"func.func @main(%a: {type}, %b: {type}) {{ return }}")
    done = run(target=target, inputs=[])
    assert done.returncode == 1 and "too large for this machine's memory" in done.stderr


def test_two_names_for_one_output_are_refused(run):
    done = run("--output", "y.npy", "--stats", "./y.npy")
    assert done.returncode == 1 and "error: two outputs are both named y.npy" in done.stderr


def test_seed_decides_the_inputs(run):
    def output(*flags):
        assert run("--output", "y.npy", *flags, inputs=[]).returncode == 0
        return Path("y.npy").read_bytes()

    assert output() == output("--seed", "0", "--block-order", "shuffled") != output("--seed", "1")


def test_stats(run):
    assert run("--stats", "s.json").returncode == 0
    kernels = json.loads(Path("s.json").read_text())["kernels"]
    assert kernels[0]["prepare"] and not kernels[-1]["prepare"]
    assert kernels[-1].keys() >= {
        *("name", "blocks", "threads", "instructions", "mma_instructions", "global_load_bytes"),
        *("global_store_bytes", "async_bytes_in_flight", "shared_bank_conflicts"),
    }
    assert any(kernel["mma_instructions"] for kernel in kernels)
    assert not any(kernel["extrapolated"] for kernel in kernels)
    assert run("--stats", "c.json", "--count-only").returncode == 0
    assert json.loads(Path("c.json").read_text()) == {"count_only": True, "kernels": kernels}
