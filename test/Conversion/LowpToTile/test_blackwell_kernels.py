"""Block-scaled MMAs on sm_100a and sm_120a, and tcgen05."""

import re
import subprocess

import numpy as np
import pytest
from pairs import (
    BF16,
    BY_ID,
    CONTIGUOUS,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    F16,
    FP8_1X128,
    FP8_128X128,
    FP8_ROW,
    INT4,
    INT8_ROW,
    MASKED,
    MXFP4,
    MXFP8,
    NVFP4,
    UINT4,
    Product,
    Side,
    draw_grouped,
    grouped_source,
    launches,
    names,
)
from programs import BIN, run_tool
from reference_formats import rounded
from retarget import as_written, gpu_only
from sweeps import seeds

pytestmark = [as_written, gpu_only]
TARGETS = ["sm_100a", "sm_120a"]
each_target = pytest.mark.parametrize("target", TARGETS)
MX = [Side(code, E8M0, 1, 32) for code in (E4M3, E5M2, "f6E2M3FN", "f6E3M2FN", E2M1)]
each_format = pytest.mark.parametrize(
    "side", [MXFP8, MXFP4, NVFP4], ids=["mxfp8", "mxfp4", "nvfp4"]
)


def remarks(program):
    command = [BIN / "lowp-compile", program.path, "--target", program.target, "--emit=cubin"]
    done = subprocess.run(
        [*command, "-o", program.folder / "f.cubin"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def assert_exact(program, product, rng, **sizes):
    inputs, expected = product.draw(rng, **sizes)
    np.testing.assert_array_equal(program(*inputs)[0], rounded(expected, product.y))


def after_a_quantize(side, rule, sizes, dynamic=""):
    x, y = BF16.type("mk", sizes, dynamic), Side("f32").type("mn", sizes, dynamic)
    q, w = side.type("mk", sizes, dynamic), side.type("nk", sizes)
    return f"""func.func @main(%x: {x}, %w: {w} {{lowp.weight}}) -> {y} {{
      %q = lowp.quantize %x rule({rule}) : {x} -> {q}
      %y = lowp.einsum "mk,nk->mn" %q, %w : ({q}, {w}) -> {y}
      return %y : {y}
    }}"""


def products_in(kernel):
    return {form for form in kernel["forms"] if form.startswith(("mma.", "tcgen05.mma"))}


@each_target
@each_format
@pytest.mark.parametrize("marked", [True, False], ids=["weight", "plain"])
def test_an_einsum_is_one_launch_of_block_scaled_mmas(build, target, side, marked):
    product = Product(side, side, {"m": 150, "n": 200, "k": 640}, y="bf16", marked=marked)
    program = build(product.source(), target)
    assert remarks(program) == ""
    assert_exact(program, product, np.random.default_rng(0))
    (kernel,) = launches(program.check())
    (form,) = products_in(kernel)
    assert "block_scale" in form


@pytest.mark.parametrize("seed", seeds(10, 120))
def test_random_block_scaled_products(build, seed):
    """Sizes need not fill a tile, a block, or a word of four scales."""
    rng = np.random.default_rng(seed)
    x, w = (NVFP4, NVFP4) if seed % 3 == 0 else (MX[i] for i in rng.integers(len(MX), size=2))
    sizes = {"m": int(2 ** rng.uniform(0, 8.5)), "n": int(rng.integers(1, 300)), "b": 2}
    sizes["k"] = int(rng.integers(1, 30)) * int(rng.choice([1, 16, 32]))
    equation = str(rng.choice(["mk,nk->mn", "mk,nk->mn", "mk,kn->mn", "km,nk->nm", "bmk,bnk->bmn"]))
    dynamic = str(rng.choice(["", "", "m", "k", "bmnk"]))
    product = Product(x, w, sizes, equation, dynamic=dynamic, marked=rng.random() < 0.5)
    program = build(product.source(), TARGETS[seed % 2])
    inputs, expected = product.draw(rng)
    np.testing.assert_array_equal(program(*inputs)[0], expected)
    np.testing.assert_array_equal(program.strided(rng, *inputs)[0], expected)


@each_target
@pytest.mark.parametrize("marked", [True, False], ids=["weight", "plain"])
def test_nvfp4_scales_may_be_negative_or_nan(build, target, marked):
    """The instruction's scales have no sign."""
    rng = np.random.default_rng(0)
    product = Product(NVFP4, NVFP4, {"m": 40, "n": 140, "k": 320}, marked=marked)
    inputs, _ = product.draw(rng)
    for scales in inputs[1], inputs[4]:
        scales *= rng.choice([1, 1, -1, 0], scales.shape)
        scales[3, 5] = np.nan
    x, w = (inputs[i] * inputs[i + 1].repeat(16, 1) * inputs[i + 2] for i in (0, 3))
    np.testing.assert_array_equal(build(product.source(), target)(*inputs)[0], x @ w.T)


@each_target
@pytest.mark.parametrize("place", [None, (0, 0, 0), (1, 139, 19)], ids=str)
def test_prepare_finds_the_only_sign_of_two_weights(build, target, place):
    """x comes from a rule, so with no sign in either weight no step is tested."""
    rng, y = np.random.default_rng(0), "tensor<40x140xf32>"
    x, w = (
        f"!lowp.qtensor<{n}x320xf4E2M1FN, block = [1, 16], scale = f8E4M3FN>" for n in (40, 140)
    )
    program = build(
        f"""
        !w = {w}
        func.func @main(%h: tensor<40x320xf32>, %v: !w {{lowp.weight}}, %w: !w {{lowp.weight}})
            -> {y} {{
          %x = lowp.quantize %h rule(nvfp4) : tensor<40x320xf32> -> {x}
          %a = lowp.einsum "mk,nk->mn" %x, %v : ({x}, !w) -> {y}
          %b = lowp.einsum "mk,nk->mn" %x, %w : ({x}, !w) -> {y}
          %y = arith.subf %a, %b : {y}
          return %y : {y}
        }}""",
        target,
    )
    h = rng.choice([-6.0, -1, 2, 6], (40, 320))
    h[:, ::16] = 6  # Each block's scale is 1.
    codes, scales = rng.choice([-2, 1, 3], (2, 140, 320)), rng.choice([1.0, 2.0], (2, 140, 20))
    if place:
        scales[place] *= -1
    v, w = codes * scales.repeat(16, 2)
    (result,) = program(h, codes[0], scales[0], codes[1], scales[1])
    np.testing.assert_array_equal(result, h @ (v - w).T)


@each_target
@pytest.mark.parametrize("side", [MXFP8, MXFP4], ids=["mxfp8", "mxfp4"])
def test_e8m0_scales_keep_their_range_and_their_nan(build, target, side):
    scales = np.array([[2.0**-127, 2.0**127], [1, np.nan]])
    product = Product(side, side, {"m": 2, "n": 1, "k": 64})
    (y,) = build(product.source(), target)(
        np.ones((2, 64)), scales, np.ones((1, 64)), 1 / scales[:1]
    )
    np.testing.assert_array_equal(y, [[64], [np.nan]])


@each_target
@pytest.mark.parametrize(
    ("side", "rule"), [(MXFP8, "rceil"), (MXFP4, "floor"), (NVFP4, "nvfp4")], ids=str
)
@pytest.mark.parametrize(("m", "k", "dynamic"), [(130, 256, ""), (5, 96, "m")])
def test_a_quantize_writes_its_scales_as_the_mma_reads_them(
    build, target, side, rule, m, k, dynamic
):
    source = after_a_quantize(side, rule, {"m": m, "n": 72, "k": k}, dynamic)
    stats = build(source, target).check(flags=[f"--size={m}"] * bool(dynamic))
    assert names(stats)[-2:] == ["quantize", "matmul"]


@each_target
def test_a_tall_tile_takes_swizzled_scales_by_bulk_copies(build, target):
    schedule = {"sm_100a": "tcgen05.k32", "sm_120a": "mma.m16n8k32"}[target] + ".mx.e4m3.e4m3"
    schedule = f'tile = [128, 128, 128], warps = [8, 1, 1], stages = 2, instruction = "{schedule}"'
    source = after_a_quantize(MXFP8, "rceil", {"m": 200, "n": 200, "k": 256})
    source = source.replace(
        "%q, %w :", f"%q, %w {{lowp.schedule = #lowp_plan.schedule<{schedule}>}} :"
    )
    forms = launches(build(source, target).check())[-1]["forms"]
    assert not any(form.startswith(("cp.async.ca", "ld.global.b8")) for form in forms)


@each_target
@pytest.mark.parametrize("equation", [CONTIGUOUS, MASKED, BY_ID])
@pytest.mark.parametrize("side", [MXFP8, pytest.param(NVFP4, marks=pytest.mark.slow)], ids=str)
def test_groups_of_block_scaled_weights(build, target, equation, side):
    sizes = {"g": 4, "m": 70, "j": 2, "n": 136, "k": 256}
    inputs, expected = draw_grouped(np.random.default_rng(1), equation, side, side, sizes)
    program = build(grouped_source(equation, side, side, sizes), target)
    np.testing.assert_array_equal(program(*inputs)[0], expected)


@each_target
@pytest.mark.parametrize(
    ("x", "w", "said"),
    [
        (MXFP8, FP8_ROW, "do not both have E8M0 scales"),
        (Side(E4M3, E4M3, 1, 16), NVFP4, "need E2M1 codes on both sides"),
        (Side(E4M3, E8M0, 1, 16), MXFP8, "a multiple of 32"),
    ],
    ids=str,
)
def test_a_remark_says_why_the_scales_are_applied_apart(build, target, x, w, said):
    product = Product(x, w, {"m": 20, "n": 40, "k": 128})
    program = build(product.source(), target)
    assert said in remarks(program)
    assert_exact(program, product, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("x", "w", "instruction", "tile", "warps", "rest"),
    [
        (
            FP8_1X128,
            FP8_128X128,
            "tcgen05.k32.e4m3.e4m3",
            [128, 128, 128],
            [8, 1, 1],
            "cluster = 2",
        ),
        (FP8_ROW, FP8_ROW, "tcgen05.k32.e4m3.e4m3", [128, 256, 128], [8, 1, 1], "split = 3"),
        (INT8_ROW, INT8_ROW, "tcgen05.k32.s8.s8", [32, 128, 128], [1, 4, 1], "cluster = 4"),
        (BF16, BF16, "tcgen05.k16.bf16", [128, 64, 64], [4, 1, 1], "split = 2, cluster = 2"),
        (F16, UINT4, "tcgen05.k16.f16", [64, 128, 128], [1, 4, 1], "cluster = 2"),
        (MXFP8, MXFP8, "tcgen05.k32.mx.e4m3.e4m3", [128, 256, 128], [8, 1, 1], "split = 2"),
        (NVFP4, NVFP4, "tcgen05.k64.nvf4", [128, 128, 256], [4, 1, 1], "cluster = 2"),
        (MXFP4, MXFP4, "mma.m16n8k64.mxf4", [128, 128, 128], [2, 4, 1], "split = 3"),
        (MXFP8, MXFP8, "mma.m16n8k32.mx.e4m3.e4m3", [64, 64, 128], [2, 2, 1], "split = 1"),
    ],
    ids=str,
)
def test_few_persistent_blocks_take_many_tiles(build, device, x, w, instruction, tile, warps, rest):
    schedule = f'tile = {tile}, warps = {warps}, stages = 3, instruction = "{instruction}", {rest}'
    sizes = {"m": 270, "n": 392, "k": 896}
    product = Product(x, w, sizes, y="bf16", marked=x != BF16, schedule=schedule)
    program = build(product.source(), TARGETS[instruction.startswith("mma")])
    device.set_options(sm_count=4, order="reversed")
    try:
        assert_exact(program, product, np.random.default_rng(0))
    finally:
        device.set_options()


def test_no_block_can_wait_for_tensor_memory_that_a_waiting_one_holds(build):
    schedule = (
        'tile = [16, 128, 256], warps = [1, 4, 1], stages = 3, instruction = "tcgen05.k32.s8.s8"'
    )
    product = Product(
        INT8_ROW, INT4, {"m": 16, "n": 256, "k": 512}, schedule=f"{schedule}, cluster = 2"
    )
    program = build(product.source(), "sm_100a")
    run_tool("lowp-compile", program.path, "--target=sm_100a", "-o", program.folder / "f.ptx")
    ptx = (program.folder / "f.ptx").read_text().split(".entry main_matmul")[1]
    columns = int(re.search(r"tcgen05.alloc.*, (\d+);", ptx)[1])
    blocks = 233472 // (launches(program.check())[-1]["shared_bytes"] + 1024)
    assert blocks * columns <= 512
    assert ptx.index("tcgen05.alloc") < ptx.index("launch_dependents")
