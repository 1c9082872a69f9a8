"""A sample of what scripts/fuzz does, and all that it has found."""

import subprocess

import fuzz_pickles
import pytest
import seeds
from check_programs import BUILD, TARGETS, check
from random_programs import Program

SOME = [(seed, TARGETS[seed % len(TARGETS)]) for seed in range(900)]


@pytest.mark.parametrize(
    ("seed", "target"),
    [*SOME[:90], *(pytest.param(*run, marks=pytest.mark.slow) for run in SOME[90:])],
)
def test_a_random_program_passes_the_check(seed, target, tmp_path):
    problem = check(seed, target, tmp_path)
    assert not problem, f"{problem}\n{Program(seed)}"


def test_the_programs_use_every_op_that_is_meant():
    text = "".join(str(Program(seed)) for seed, _ in SOME[:90])
    ops = "einsum grouped_einsum attention quantize dequantize slice transpose"
    assert [op for op in ops.split() if f"= lowp.{op} " not in text] == []


def test_a_failure_comes_with_its_command(tmp_path):
    problem = check(0, "sm_70", tmp_path)
    assert str(tmp_path / "0-sm_70.mlir") in problem
    assert "error: target 'sm_70'" in problem


@pytest.mark.parametrize("name", seeds.VALID)
def test_each_parser_survives_its_seeds(name, tmp_path):
    seeds.write(name, tmp_path)
    files = sorted(tmp_path.iterdir())
    assert files
    if name == "pickles":
        for path in files:
            fuzz_pickles.read(path.read_bytes())
    else:
        subprocess.run([BUILD / f"test/bin/fuzz-{name}", *files], check=True, timeout=60)
