"""Each row of the table of CPUs against the reference: on its own instructions, if this processor
has them, and else emulated. With LOWP_TEST_CPU, the other folders' tests run on one row.
"""

import re
import subprocess

import attentions
import numpy as np
import pytest
import tokens
from pairs import (
    BF16,
    BY_ID,
    CONTIGUOUS,
    E8M0,
    F16,
    FP8_1X128,
    FP8_128X128,
    FP8_ROW,
    INT4,
    INT8_ROW,
    MASKED,
    MXFP4,
    NVFP4,
    PAIRS,
    RARE_PAIRS,
    UINT4,
    Product,
    Side,
    draw_grouped,
    grouped_source,
)
from programs import BIN, assert_same_bits, run_tool
from sweeps import seeds

ROWS = re.findall(r'{"(cpu_\w+)"', (BIN.parents[1] / "include/lowp/Target/Cpus.h").read_text())
each_row = pytest.mark.parametrize("row", ROWS)
F32, INT8_32 = Side("f32"), Side("i8", "f16", 1, 32)
WEIGHTS = [
    *dict.fromkeys(side for pair in PAIRS + RARE_PAIRS for side in pair),
    Side("f6E2M3FN"),
    Side("i8", E8M0, 16, 16),
]


def run(program, *inputs):
    """Passes `--check`, and returns the only result."""
    output = program.folder / "y.npy"
    program.check(*inputs, flags=[f"--output={output}"])
    return np.load(output)


def assembly(source, row):
    command = [BIN / "lowp-compile", "-", "--target", row]
    return subprocess.run(command, input=source, text=True, capture_output=True, check=True).stdout


@each_row
@pytest.mark.parametrize(
    ("x", "w"), [(BF16, UINT4), (F16, MXFP4), (INT8_32, INT4), (INT8_ROW, INT8_ROW)], ids=str
)
def test_each_loop_of_each_instruction_is_exact(build, row, x, w):
    """A group of 1, 3, 19 or 199 rows takes each of the loops, and a ragged tile."""
    sizes = {"g": 4, "m": 222, "n": 70, "k": 300}
    program = build(grouped_source(CONTIGUOUS, x, w, sizes), row)
    rng, groups = np.random.default_rng(0), np.array([1, 199, 3, 19])
    inputs, expected = draw_grouped(rng, CONTIGUOUS, x, w, sizes, groups)
    np.testing.assert_array_equal(run(program, *inputs), expected)


@pytest.mark.parametrize(
    "w", [INT4, Side("ui4"), Side("i4", "f32", 1, 32, zero="i4"), MXFP4], ids=str
)
def test_each_table_of_pairs(build, w):
    product = Product(BF16, w, {"m": 3, "n": 40, "k": 200})
    inputs, expected = product.draw(np.random.default_rng(0))
    np.testing.assert_array_equal(
        run(build(product.source(), "cpu_avx512_bf16"), *inputs), expected
    )


@pytest.mark.parametrize("seed", seeds(2 * len(ROWS), 30 * len(ROWS)))
def test_random_products(build, seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([F32, BF16, F16, INT8_32, rng.choice(WEIGHTS)])
    sizes = {"b": 2, "m": int(2 ** rng.uniform(0, 7.5)), "n": int(rng.integers(1, 150))}
    sizes["k"] = int(rng.integers(1, 40)) * int(rng.choice([1, 16, 32]))
    equation = str(rng.choice(["mk,nk->mn", "mk,kn->mn", "km,nk->nm", "bmk,bnk->bmn"]))
    product = Product(x, rng.choice(WEIGHTS), sizes, equation, marked=rng.random() < 0.7)
    program = build(product.source(), ROWS[seed % len(ROWS)])
    inputs, expected = product.draw(rng)
    np.testing.assert_array_equal(run(program, *inputs), expected)
    program.check(flags=[f"--seed={seed}"])


@pytest.mark.parametrize("seed", seeds(len(ROWS), 10 * len(ROWS)))
@pytest.mark.parametrize(
    "draw", [attentions.random_case, tokens.random_preparation, tokens.random_append]
)
def test_attention_and_its_tokens(build, draw, seed):
    case = draw(seed)
    build(case.source, ROWS[seed % len(ROWS)]).check(*case.inputs)


@pytest.mark.parametrize("equation", [MASKED, BY_ID])
def test_the_other_groupings(build, equation):
    sizes = {"g": 5, "m": 41, "n": 40, "k": 160, "j": 2}
    inputs, expected = draw_grouped(np.random.default_rng(1), equation, BF16, NVFP4, sizes)
    program = build(grouped_source(equation, BF16, NVFP4, sizes))
    np.testing.assert_array_equal(program(*inputs)[0], expected)


@each_row
def test_every_half_converts_as_the_reference_does(build, row):
    source = """!x = tensor<?xf32>
    !q = !lowp.qtensor<?xf4E2M1FN, block = [32], scale = f8E8M0FNU>
    func.func @main(%x: !x) -> (!x, !x, !q) {
      %h = arith.truncf %x : !x to tensor<?xf16>
      %b = arith.truncf %x : !x to tensor<?xbf16>
      %0 = arith.extf %h : tensor<?xf16> to !x
      %1 = arith.extf %b : tensor<?xbf16> to !x
      %q = lowp.quantize %h rule(floor) : tensor<?xf16> -> !q
      return %0, %1, %q : !x, !x, !q
    }"""
    bits = np.arange(2**16, dtype=np.uint32)
    exact = [bits.astype(np.uint16).view(np.float16).astype(np.float32).view(np.uint32), bits << 16]
    near = np.add.outer([0, 0xFFF, 0x1000, 0x1001, 0x8000, 0x8001], exact).astype(np.uint32)
    build(source, row).check(near.ravel().view(np.float32))


@pytest.mark.parametrize("row", ["cpu", "cpu_avx512_bf16"])
def test_tiny_activations_are_not_flushed(build, row):
    product = Product(BF16, Side("i4", "f32"), {"n": 16, "k": 64}, dynamic="m")
    program = build(product.source(), row)
    for m in 1, 8, 50:
        x = np.ones((m, 64))
        x[-1] = 2.0**-130
        y = run(program, x, np.ones((16, 64)), np.full((16, 1), 2.0**60))
        np.testing.assert_array_equal(y, np.tile(x[:, :1], 16) * 2.0**66)


def test_the_largest_products_of_bytes_do_not_saturate(build):
    for row in "cpu_avx2", "cpu_avx512":
        program = build(Product(Side("i8"), Side("ui4"), {"m": 5, "n": 16, "k": 256}).source(), row)
        y = run(program, np.full((5, 256), -128), np.full((16, 256), 15))
        assert (y == -128 * 15 * 256).all()


@pytest.mark.parametrize(
    ("row", "x", "w", "instruction"),
    [
        ("cpu_avx2", INT8_32, INT4, r"vpmaddubsw\s+%ymm"),
        ("cpu_avx2", F16, MXFP4, r"vpshufb\s+%ymm"),
        ("cpu_avx2_vnni", INT8_ROW, INT8_ROW, r"{vex}\s+vpdpbusd\s+%ymm"),
        ("cpu_avx512", INT8_32, INT4, r"vpmaddubsw\s.*%zmm"),
        ("cpu_avx512", F16, MXFP4, r"vpshufb\s.*%zmm"),
        ("cpu_avx512_vnni", INT8_32, UINT4, r"vpdpbusd\s.*%zmm"),
        ("cpu_avx512_bf16", BF16, UINT4, r"vdpbf16ps\s.*%zmm"),
        ("cpu_avx512_bf16", BF16, MXFP4, r"vpermw\s.*%zmm"),
        ("cpu_aarch64", F16, FP8_ROW, r"fmla\s+v\d+\.4s"),
    ],
    ids=str,
)
def test_a_row_uses_its_instructions_and_calls_nothing(row, x, w, instruction):
    text = assembly(Product(x, w, {"m": 8, "n": 64, "k": 256}, y="bf16").source(), row)
    assert re.search(instruction, text)
    assert not re.search(r"\t(callq|bl)\t", text)


def test_a_library_is_cross_compiled_for_aarch64(tmp_path):
    source, library = BIN.parents[1] / "examples/mlp.mlir", tmp_path / "mlp.so"
    run_tool("lowp-compile", source, "--target=cpu_aarch64", "--emit=so", "-o", library)
    described = subprocess.check_output(["llvm-readelf-22", "-h", "--dyn-syms", library], text=True)
    assert "AArch64" in described and "lowp_module" in described
    assert not re.search(r"UND \w", described)


@pytest.mark.parametrize(("x", "w"), [(BF16, UINT4), (FP8_1X128, FP8_128X128)], ids=str)
def test_batch_invariant_rows_keep_their_bits(build, x, w):
    product = Product(x, w, {"n": 40, "k": 700}, dynamic="m", options="batch_invariant")
    program, rng = build(product.source()), np.random.default_rng(0)
    inputs, _ = product.draw(rng, m=100)
    count = 1 if x == BF16 else 2
    inputs[count - 1] = inputs[count - 1] * attentions.rounded(rng.normal(size=(100, 1)), "bf16")
    inputs[count + 1] = inputs[count + 1] * rng.uniform(1, 2, inputs[count + 1].shape)
    (whole,) = program(*inputs)
    for m in 1, 3, 7:
        assert_same_bits(
            program(*(part[:m] for part in inputs[:count]), *inputs[count:]), [whole[:m]]
        )


@pytest.mark.parametrize("w", [*WEIGHTS[::3], NVFP4, UINT4, BF16], ids=str)
def test_prepare_can_be_undone(build, w):
    product = Product(BF16, w, {"m": 2, "n": 37, "k": 200}, "mk,kn->mn")
    function = build(product.source()).function
    inputs, _ = product.draw(np.random.default_rng(0))
    arguments = function.upload(*inputs)
    prepared = function.prepare(arguments)
    for part in arguments[1:]:
        part.buffer.fill(0)
    function.unprepare(arguments, prepared)
    for part, given in zip(arguments, inputs, strict=True):
        np.testing.assert_array_equal(part.read(), given)
