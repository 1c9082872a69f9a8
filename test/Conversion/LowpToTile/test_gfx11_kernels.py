"""The hybrid kernel of AMD's gfx11, and what is peculiar to its arithmetic."""

import re

import numpy as np
import pytest
from pairs import (
    BF16,
    E4M3,
    E5M2,
    E8M0,
    F16,
    FP8_ROW,
    INT4,
    INT8_ROW,
    MXFP4,
    NVFP4,
    UINT4,
    UINT8_ROW,
    Product,
    Side,
)
from programs import assert_same_bits, run_tool
from reference_rules import all_values
from retarget import as_written, gpu_only

pytestmark = [as_written, gpu_only]
WEIGHTS = [
    UINT4,
    INT4,
    MXFP4,
    NVFP4,
    FP8_ROW,
    Side("f6E2M3FN", E8M0, 1, 32),
    Side("i8", "f32", 1, 64, zero="i8"),
    Side("ui4", "bf16", 1, 32, offset="bf16"),
]


@pytest.mark.parametrize(
    ("x", "w"),
    [
        pytest.param(x, w, marks=pytest.mark.slow if (i + j) % 2 or j > 4 else (), id=f"{x}*{w}")
        for i, x in enumerate([F16, BF16])
        for j, w in enumerate(WEIGHTS)
    ],
)
def test_one_buffer_of_weights_serves_dot2_and_wmma(build, x, w):
    # For FP8 beside bf16, the cost model prefers WMMA at every M on a layer of 200 rows.
    sizes = {"n": 4104 if (x, w) == (BF16, FP8_ROW) else 200, "k": 416}
    rng = np.random.default_rng(0)
    function = build(Product(x, w, sizes, dynamic="m").source(), "gfx1151").function
    parts, values = w.draw(rng, "nk", sizes)
    weights = function.upload(np.zeros((1, 416)), *parts)
    prepared = function.prepare(weights)
    for m, instruction in (1, "dot2"), (13, "wmma"), (70, "wmma"):
        rows = rng.integers(-3, 4, (m, 416))
        arguments = [function.device.upload(function.arguments[0], rows), *weights[1:]]
        results = function.empty_results(arguments)
        (launch,) = function.plan(arguments, results).launches
        assert instruction in launch.schedule
        workspace = function.workspace(arguments, results)
        function.run(arguments, results, prepared=prepared, workspace=workspace)
        np.testing.assert_array_equal(results[0].read(), rows @ values.T)


@pytest.mark.parametrize(("m", "instruction"), [(2, "dot2"), (8, "dot2"), (48, "wmma")])
@pytest.mark.parametrize("warps", [[1, 1, 2], [1, 2, 1]], ids=str)
def test_pinned_schedules_are_exact(build, m, instruction, warps):
    tile = [m, warps[1] * (64 if instruction == "dot2" else 32), warps[2] * 64]
    schedule = (
        f'tile = {tile}, warps = {warps}, stages = 2, split = 3, instruction = "{instruction}.f16"'
    )
    product = Product(F16, UINT4, {"m": 19, "n": 150, "k": 1664}, schedule=schedule)
    inputs, expected = product.draw(np.random.default_rng(0))
    np.testing.assert_array_equal(build(product.source(), "gfx1100")(*inputs)[0], expected)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_few_rows_of_a_transposed_x(build, is_pinned):
    schedule = 'tile = [4, 64, 64], warps = [1, 1, 1], stages = 2, instruction = "dot2.f16"'
    pin = f"{{lowp.schedule = #lowp_plan.schedule<{schedule}>}}" * is_pinned
    source = f"""func.func @main(%x: tensor<64x?xf16>, %w: tensor<40x64xi8> {{lowp.weight}})
        -> tensor<?x40xf32> {{
      %y = lowp.einsum "km,nk->mn" %x, %w {pin}
          : (tensor<64x?xf16>, tensor<40x64xi8>) -> tensor<?x40xf32>
      return %y : tensor<?x40xf32>
    }}"""
    x, w = (np.random.default_rng(0).integers(-3, 4, shape) for shape in [(64, 3), (40, 64)])
    np.testing.assert_array_equal(build(source, "gfx1151")(x, w)[0], x.T @ w.T)


@pytest.mark.parametrize(("x", "w"), [(INT8_ROW, INT8_ROW), (UINT8_ROW, UINT4)], ids=str)
def test_integer_wmma_is_exact_with_the_cards_own_arithmetic(build, x, w):
    product = Product(x, w, {"m": 37, "n": 100, "k": 384})
    inputs, expected = product.draw(np.random.default_rng(0))
    program = build(product.source(), "gfx1100")
    program.function.device.set_options(dots="hardware")
    np.testing.assert_array_equal(program(*inputs)[0], expected)
    assert any("wmma.i32" in form for form in program.check()["kernels"][-1]["forms"])


@pytest.mark.parametrize("code", [E4M3, E5M2, "f6E3M2FN"])
def test_no_code_becomes_a_subnormal_bf16(build, code):
    """The card would take it for 0."""
    codes = all_values(code)
    codes = np.resize(codes[np.isfinite(codes)], (256, 1)) * np.eye(1, 64)
    product = Product(BF16, Side(code, "f32"), {"m": 1, "n": 256, "k": 64})
    build(product.source(), "gfx1151").check(np.ones((1, 64)), codes, np.ones((256, 1)))


def test_a_bf16_multiply_add_rounds_once(build):
    """The product lies halfway between two bf16, and the addend is too small for f32 to see."""
    source = """!t = tensor<2xbf16>
    func.func @main(%a: !t, %b: !t, %c: !t) -> !t {
      %y = math.fma %a, %b, %c : !t
      return %y : !t
    }"""
    program = build(source, "gfx1151")
    inputs = np.full(2, 1.0625), np.full(2, 1.0625), np.array([2.0**-40, -(2.0**-40)])
    assert_same_bits(program(*inputs), [np.float32([1.1328125, 1.125])])
    forms = program.check(*inputs)["kernels"][0]["forms"]
    assert not any(form.startswith("llvm.fma") and "bf16" in form for form in forms)


def test_the_back_end_keeps_a_product_apart_from_its_rounding(build):
    """v_fma_mixlo_f16 would add +0 to a product of -0. The simulator sees only the IR."""
    source = """!q = !lowp.qtensor<64x256xf8E4M3FN, block = [1, 32], scale = f32>
    func.func @main(%q: !q) -> tensor<64x256xf16> {
      %y = lowp.dequantize %q : !q -> tensor<64x256xf16>
      return %y : tensor<64x256xf16>
    }"""
    program = build(source, "gfx1100")
    run_tool("lowp-compile", program.path, "--target=gfx1100", "-o", program.folder / "f.s")
    assembly = (program.folder / "f.s").read_text()
    assert "v_cvt_f16_f32" in assembly and not re.search("v_fma_mix(lo|hi)", assembly)
