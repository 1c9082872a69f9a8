"""Input past a limit is refused by name, under a cap of 1 GiB, and input within it is not."""

import subprocess

import pytest

import lowp
from harness import ROOT
from harness.checkpoints import PAST_CHECKPOINT_LIMITS
from limits import (
    GROWING,
    PAST_LIMITS,
    ROW,
    aliases,
    bytecode,
    compile_text,
    function,
    import_checkpoint,
    sum_of_many,
    tanh_of,
    with_attribute,
)

TANH = tanh_of(ROW)


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_past_a_limit(name):
    make, words = PAST_LIMITS[name]
    outcome = compile_text(make(), capped=True)
    assert outcome.status == 1
    assert words in outcome.errors.partition("error: ")[2].splitlines()[0]
    assert "f.mlir" in outcome.errors


@pytest.mark.parametrize("name", PAST_CHECKPOINT_LIMITS)
def test_a_checkpoint_past_a_limit(name):
    write, words = PAST_CHECKPOINT_LIMITS[name]
    outcome = import_checkpoint(write)
    assert outcome.status == 1
    assert words in outcome.errors.partition("error: f.pt: ")[2]


@pytest.mark.parametrize(
    "text",
    [
        aliases("#", "[1]", "[^]", 1990) + with_attribute("#a1990"),
        aliases("#", "loc(unknown)", 'loc("n"(^))', 990) + TANH + "loc(#a990)",
        f"#m = affine_map<(d) -> ({'-' * 1990}d)>\n{TANH}",
        f"#c = dense<{[-1] * 5000}> : tensor<5000xi32>\n{TANH}",
        function(
            "".join(f"%c{at} = arith.constant -1.0e-3 : f32\n" for at in range(3000))
            + TANH.split("\n")[1]
        ),
        f'#s = "{"(" * (1 << 20)}"\n'
        + function(
            "".join(f"%c{at} = arith.constant {{a = #s}} 1 : i8\n" for at in range(20))
            + TANH.split("\n")[1]
        ),
        f'#s = "{"(" * (1 << 20)}"\nmodule {{\n'
        + "".join(f"func.func private @f{at}() attributes {{a = #s}}\n" for at in range(20))
        + f"{TANH}}}",
        pytest.param(sum_of_many(100), marks=pytest.mark.slow),
    ],
    ids=[
        "aliases",
        "locations",
        "signs",
        "elements",
        "ops",
        "a long alias",
        "declarations",
        "parameters",
    ],
)
def test_within_the_limits(text):
    outcome = compile_text(text, "--emit=cubin")
    assert outcome.status == 0, outcome.errors
    command = [ROOT / "build/bin/lowp-opt", "-o", "/dev/null", "--mlir-print-debuginfo"]
    subprocess.run(command, input=text, text=True, check=True)


def test_bytecode_within_the_limits():
    deep = bytecode(aliases("#", "[1]", "[^]", 1990) + with_attribute("#a1990"))
    outcome = compile_text(deep, capped=True)
    assert outcome.status == 0, outcome.errors


def test_every_reader_of_bytecode_has_the_limits():
    make, words = PAST_LIMITS["regions in bytecode"]
    done = subprocess.run([ROOT / "build/bin/lowp-opt"], input=make(), capture_output=True)
    assert (done.returncode, words in done.stderr.decode()) == (1, True)
    with pytest.raises(lowp.CompileError, match=words):
        lowp.compile(make())


def test_damaged_bytecode_never_crashes_a_tool():
    tool = ROOT / "build/bin/lowp-opt"
    whole = subprocess.check_output([tool, "examples/mlp.mlir", "--emit-bytecode"], cwd=ROOT)
    refused = 0
    for at in range(55, 80):  # Here lie the counts that MLIR's reader trusts.
        damaged = whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]
        done = subprocess.run([tool], input=damaged, capture_output=True, timeout=60)
        assert done.returncode == (b"error: " in done.stderr), at
        refused += done.returncode
    assert refused


def test_an_endless_stream_of_zeros():
    command = [ROOT / "build/bin/lowp-opt", "/dev/zero"]
    assert (
        "a NUL byte" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    )


@pytest.mark.parametrize(
    ("name", "size"), [("Inputs of one sum", 200), ("Ops after one einsum", 140)]
)
def test_a_long_chain_is_cut_into_kernels_that_fit(name, size):
    text = GROWING[name][1](size).replace("?x", "3x")
    command = [
        ROOT / "build/bin/lowp-run",
        "-",
        "--target=sm_80",
        "--device=sim",
        "--print-schedule",
    ]
    done = subprocess.run([*command, "--check"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 1 < done.stdout.count("launch: ") < 10
