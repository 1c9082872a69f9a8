"""Raised products give the source's values. The inputs are such that no step rounds."""

import re

import numpy as np
import pytest
from graphs import Graph, raise_source
from stock_runner import all_values

M, N, K = 5, 48, 128


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_scales(rng, shape):
    return 2.0 ** rng.integers(-2, 2, shape) * rng.choice([1, 1.5], shape)


def draw_x(g, rng, element="f16", shape=(M, K)):
    return g.argument(rng.integers(-3, 4, shape), element)


def run_raised(build, g, result, options="", target="sm_89"):
    """Checks the values, and returns the raised text, the remarks and the kernels of a call."""
    raised, remarks = raise_source(g.source(result), options)
    program = build(raised, target)
    np.testing.assert_array_equal(program(*g.inputs)[0], result.values)
    np.testing.assert_array_equal(program.reference(*g.inputs)[0], result.values)
    return (
        raised,
        remarks,
        [re.sub(r"main_|_\d.*", "", name) for name in program.kernels(*g.inputs)],
    )


def draw_codes(g, rng, place, kind, shape, real):
    """Codes as floats, and the type that they should be found in."""
    packed = (*shape[:-1], shape[-1] // 2, 1)
    if kind in ("nibbles", "signed nibbles"):
        pairs = place(rng.integers(-128, 128, packed), "i8")
        if kind == "nibbles":
            halves = [g.map("shrui", pairs, 4), g.map("andi", pairs, 15)]
        else:
            halves = [g.map("shrsi", g.map("shli", pairs, 4), 4), g.map("shrsi", pairs, 4)]
        codes = g.reshape(g.concat(halves, len(shape)), shape)
        return g.map("sitofp", codes, to=real), "ui4" if kind == "nibbles" else "i4"
    if kind.startswith("f"):
        numbers = [each for each in all_values(kind) if abs(each) <= 6 and each * 2 % 1 == 0]
        return g.cast(place(rng.choice(numbers, shape), kind), real), kind
    bits, is_signed = int(kind[-1]), kind[0] == "i"
    # The reach of 8-bit codes shows in one element, which meets only small ones.
    values = rng.integers(0, 16, shape) - (8 if is_signed else 0)
    values.flat[0] = 20 if bits == 8 else 0
    values.flat[1] = -20 if kind == "i8" else 7
    codes = place(values, f"i{bits}")
    if rng.random() < 0.5:
        codes = g.map("extsi" if is_signed else "extui", codes, to="i32")
    return g.map("sitofp" if is_signed else "uitofp", codes, to=real), kind


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(s, marks=pytest.mark.slow) for s in range(40, 300))]
)
def test_any_dequantize_of_weights_joins_the_matmul(build, seed):
    rng, g = np.random.default_rng(seed), Graph()
    kinds = [
        "i4",
        "ui4",
        "i8",
        "ui8",
        "nibbles",
        "signed nibbles",
        "f8E4M3FN",
        "f8E5M2",
        "f4E2M1FN",
    ]
    kind, element = kinds[seed % len(kinds)], rng.choice(["f16", "bf16"])
    real, group = rng.choice([element, "f32"]), int(rng.choice([32, 64, K]))
    x = draw_x(g, rng, element, [(M, K), (1, M, K), (2, 3, K)][rng.integers(3)])
    are_constants, is_kn = rng.random(2) < 0.5
    place = g.constant if are_constants else g.argument

    stored = (K, N) if is_kn else (N, K)
    grouped = (K // group, group, N) if is_kn else (N, K // group, group)
    blocks = (K // group, 1, N) if is_kn else (N, K // group, 1)
    w, code = draw_codes(g, rng, place, kind, stored, real)
    repeats = rng.random() < 0.3

    def spread(values):
        part = g.cast(place(values, element), real)
        return g.reshape(g.repeat(part, group, 1 if is_kn else 2), stored) if repeats else part

    w = w if repeats else g.reshape(w, grouped)
    form = "" if kind.startswith("f") else rng.choice(["", "zero", "offset"])
    if form == "zero":
        w = g.map("subf", w, spread(rng.integers(0, 8, blocks)))
    w = g.map("mulf", *[w, spread(draw_scales(rng, blocks))][:: rng.choice([1, -1])])
    if form == "offset":
        w = g.map(rng.choice(["addf", "subf"]), w, spread(rng.integers(-2, 3, blocks)))
    w = g.cast(g.reshape(w, stored), element)
    if rng.random() < 0.5:
        w, is_kn = g.transpose(w, [1, 0]), not is_kn
    y = g.contract("mk,kn->mn" if is_kn else "mk,nk->mn", g.reshape(x, (-1, K)), w, "f32")
    y = g.map("addf", y, g.argument(rng.integers(-9, 9, N), "f32"))
    y = g.reshape(g.cast(y, element), (*x.values.shape[:-1], N))

    raised, remarks, kernels = run_raised(
        build, g, y, "weights=1-", rng.choice(["sm_80", "sm_90a"])
    )
    assert (remarks, kernels) == ("", ["matmul"])
    found = re.search(r"einsum.*qtensor<\d+x\d+x(\w+), block = \[(.*?)\]", raised)
    # A constant's few values may fit either sign.
    assert found[1] == code or (are_constants and found[1].lstrip("u") == code.lstrip("u"))
    assert sorted(found[2].split(", ")) == sorted(["1", "*" if group == K else str(group)])


def scaled(g, rng, shape, code, real, blocks):
    values = rng.integers(-4, 5, shape)
    codes = g.argument(values, code)
    wide = g.map("sitofp", codes, to=real) if code.startswith("i") else g.cast(codes, real)
    return g.map("mulf", wide, g.argument(draw_scales(rng, blocks), real))


@pytest.mark.parametrize("code", ["i8", "f8E4M3FN"])
def test_two_operands_that_are_dequantized_in_f32_are_both_raised(build, rng, code):
    g = Graph()
    x, w = (scaled(g, rng, (rows, K), code, "f32", (rows, 1)) for rows in (M, N))
    raised, remarks, kernels = run_raised(
        build, g, g.contract("mk,nk->mn", x, w, "f32"), "weights=2-"
    )
    assert (remarks, kernels, raised.count("lowp.assemble")) == ("", ["matmul"], 2)


def test_beside_codes_a_rounding_to_16_bits_is_kept_unless_it_is_dropped(build, rng):
    g = Graph()
    x, w = (scaled(g, rng, (rows, K), "i8", "bf16", (rows, 1)) for rows in (M, N))
    y = g.contract("mk,nk->mn", x, w, "f32")
    _, remarks, kernels = run_raised(build, g, y, "weights=2-")
    assert re.search("operand 0 is not raised.*rounds them to bf16.*drop-roundings", remarks)
    assert kernels == ["elementwise", "matmul"]
    assert run_raised(build, g, y, "weights=2- drop-roundings")[1:] == ("", ["matmul"])


def test_a_rounding_below_the_other_operands_type_changes_the_result_and_is_kept(build):
    g = Graph()
    codes, scale = (
        g.argument(np.full((N, K), 127), "i8"),
        g.argument(np.full((N, 1), 1.0078125), "bf16"),
    )
    w = g.map("mulf", g.map("sitofp", codes, to="bf16"), scale)
    y = g.contract("mk,nk->mn", g.argument(np.ones((M, K)), "f32"), w, "f32")
    assert y.values[0, 0] == 128 * K != 127 * 1.0078125 * K
    assert "rounds them to bf16" in run_raised(build, g, y)[1]


def test_a_constant_zero_point_beside_an_offset_moves_into_the_codes(build, rng):
    g = Graph()
    x, codes = draw_x(g, rng, "bf16"), g.argument(rng.integers(0, 16, (N, 4, 32)), "i4")
    w = g.map("subf", g.map("uitofp", codes, to="bf16"), 8)
    w = g.map("mulf", w, g.argument(draw_scales(rng, (N, 4, 1)), "bf16"))
    w = g.map("addf", w, g.argument(rng.integers(-2, 3, (N, 4, 1)), "bf16"))
    y = g.contract("mk,nk->mn", x, g.reshape(w, (N, K)), "f32")
    raised, remarks, kernels = run_raised(build, g, y, "weights=1-")
    assert (remarks, kernels) == ("", ["matmul"])
    assert "48x128xi4, block = [1, 32], scale = bf16, offset = bf16" in raised


def test_a_scale_of_all_narrow_scales_is_a_global_one(build, rng):
    g = Graph()
    x, codes = (
        draw_x(g, rng),
        g.argument(rng.choice(all_values("f4E2M1FN"), (N, 8, 16)), "f4E2M1FN"),
    )
    scale = g.cast(g.argument(draw_scales(rng, (N, 8, 1)), "f8E4M3FN"), "f32")
    w = g.map("mulf", g.cast(codes, "f32"), g.map("mulf", scale, g.argument(0.75, "f32")))
    y = g.contract("mk,nk->mn", g.cast(x, "f32"), g.reshape(w, (N, K)), "f32")
    raised, _, kernels = run_raised(build, g, y, "weights=1-")
    assert "block = [1, 16], scale = f8E4M3FN, global = f32" in raised
    assert kernels == ["matmul"]


@pytest.mark.parametrize("is_fp4", [True, False])
def test_only_the_table_of_fp4_makes_float_codes(build, rng, is_fp4):
    g = Graph()
    x, bits = draw_x(g, rng, "bf16"), g.argument(rng.integers(0, 256, (N, 4, 32)), "i8")
    index = g.map("extui", g.map("andi", bits, 15), to="i32")
    table = g.constant(all_values("f4E2M1FN")[:: 1 if is_fp4 else -1], "bf16")
    body = f"""%i = arith.index_cast %x0 : i32 to index
      %r = tensor.extract {table.name}[%i] : {table.type}"""
    w = g.generic(
        [index], [["d0", "d1", "d2"]] * 2, body, "bf16", table.values[index.values.astype(int)]
    )
    w = g.map(
        "mulf", w, g.cast(g.argument(2.0 ** rng.integers(-2, 2, (N, 4, 1)), "f8E8M0FNU"), "bf16")
    )
    raised, _, kernels = run_raised(
        build, g, g.contract("mk,nk->mn", x, g.reshape(w, (N, K)), "f32"), "weights=1-"
    )
    assert ("xf4E2M1FN, block = [1, 32], scale = f8E8M0FNU" in raised) == is_fp4
    assert kernels == ["matmul"]


def test_weights_that_are_repeated_for_a_batch_are_read_once(build, rng):
    g = Graph()
    x, w = draw_x(g, rng, shape=(3, M, K)), scaled(g, rng, (1, K, N), "i8", "f16", (1, 1, N))
    y = g.contract("bmk,bkn->bmn", x, g.repeat(w, 3, 0), "f32")
    raised, _, kernels = run_raised(build, g, y, "weights=1-")
    assert "qtensor<128x48xi8, block = [*, 1]" in raised
    assert kernels == ["matmul"]


def test_a_sum_over_groups_and_their_members_is_one_matmul(build, rng):
    g = Graph()
    x, w = draw_x(g, rng, shape=(M, 4, 32)), scaled(g, rng, (N, 4, 32), "i4", "f16", (N, 4, 1))
    assert run_raised(build, g, g.contract("mgk,ngk->mn", x, w, "f32"), "weights=1-")[1:] == (
        "",
        ["matmul"],
    )


@pytest.mark.parametrize(
    ("last", "blocks", "reason"),
    [
        ("divf", (N, 1), "divides by its scale"),
        ("mulf", (N, K), "not the same in any block"),
        ("addf", (N, 1), "only integer codes have a zero point or an offset"),
    ],
)
def test_a_near_miss_is_explained_and_still_right(build, rng, last, blocks, reason):
    g = Graph()
    x, codes = draw_x(g, rng), g.argument(rng.integers(-4, 5, (N, K)), "f8E4M3FN")
    w = g.map(last, g.cast(codes, "f16"), g.argument(2.0 ** rng.integers(-2, 2, blocks), "f16"))
    raised, remarks, _ = run_raised(build, g, g.contract("mk,nk->mn", x, w, "f32"))
    assert reason in remarks
    assert "qtensor" not in raised


@pytest.mark.parametrize("zeros", [(0, 0), (3, 0), (0, -128), (-128, 127), (2**30, 70001)])
def test_a_quantized_matmul_is_exact_and_wraps(build, rng, zeros):
    g = Graph()
    x, w = (g.argument(rng.integers(-128, 128, shape), "i8") for shape in [(M, K), (K, N)])
    start = g.argument(rng.integers(-99, 99, (M, N)), "i32")
    g.lines += [f"%z{i} = arith.constant {zero} : i32" for i, zero in enumerate(zeros)]
    sums = (x.values.astype(int) - zeros[0]) @ (w.values.astype(int) - zeros[1]) % 2**32
    text = f"""linalg.quantized_matmul ins({x.name}, {w.name}, %z0, %z1
        : {x.type}, {w.type}, i32, i32) outs({start.name} : TYPE) -> TYPE"""
    _, remarks, kernels = run_raised(build, g, g.add(text, "i32", sums + start.values), "weights=1")
    assert (remarks, kernels.count("matmul")) == ("", 1)


def quantize(
    g, x, code, *, limits, rounding="math.roundeven", zero=None, scaling="divf", clamp="imumf"
):
    """A dynamic quantize of each row, and its scales."""
    wide = g.cast(x, "f32")
    scale = g.map("divf", g.reduce("maximumf", g.map("math.absf", wide), 0), limits[1])
    t = g.map(scaling, wide, scale if scaling == "divf" else g.map("divf", 1, scale))
    if code.startswith("i"):
        t = g.map(rounding, t)
    if zero is not None:
        t = g.map("addf", t, zero)
    t = g.map(f"min{clamp}", g.map(f"max{clamp}", t, limits[0]), limits[1])
    return g.map(
        "truncf" if code[0] == "f" else "fptosi" if limits[0] else "fptoui", t, to=code
    ), scale


@pytest.mark.parametrize(
    ("code", "options", "reason"),
    [
        ("i8", {"limits": (-128, 127)}, ""),
        ("i4", {"limits": (-8, 7)}, ""),
        ("i8", {"limits": (0, 255), "zero": 100}, ""),
        ("f8E4M3FN", {"limits": (-448, 448)}, ""),
        ("f4E2M1FN", {"limits": (-6, 6)}, ""),
        ("i8", {"limits": (-127, 127)}, "the whole range of its codes"),
        ("i8", {"limits": (-128, 127), "rounding": "math.floor"}, "ties to even"),
        ("i8", {"limits": (-128, 127), "scaling": "mulf"}, "multiplies by a reciprocal"),
        ("i8", {"limits": (-128, 127), "clamp": "numf"}, "turns NaN into a number"),
        ("f8E4M3FN", {"limits": (-240, 240)}, "the largest finite code"),
    ],
)
def test_a_quantize_is_raised_only_if_it_gives_the_same_codes(build, rng, code, options, reason):
    g = Graph()
    codes, _ = quantize(g, g.argument(rng.standard_normal((M, K)), "bf16"), code, **options)
    raised, remarks, _ = run_raised(build, g, codes)
    assert reason in remarks and bool(remarks) == bool(reason)
    assert ("lowp.quantize" in raised) == (not reason)


def test_a_dynamic_quantize_and_its_matmul_are_two_launches(build, rng):
    g = Graph()
    values = rng.integers(-127, 127, (M, K))
    values[:, 0] = 127
    codes, scale = quantize(g, g.argument(values / 4, "f16"), "i8", limits=(-128, 127))
    x = g.map("mulf", g.map("sitofp", codes, to="f32"), scale)
    y = g.contract("mk,nk->mn", x, scaled(g, rng, (N, K), "i8", "f32", (N, 1)), "f32")
    raised, remarks, kernels = run_raised(build, g, y, "weights=1-")
    assert (remarks, kernels) == ("", ["quantize", "matmul"])
    assert "lowp.disassemble" not in raised


def test_lowps_own_dequantize_is_read_through_a_reshape(build, rng):
    g = Graph()
    x, codes = draw_x(g, rng, "bf16"), g.argument(rng.integers(-8, 8, (N, 2, 64)), "i4")
    scale = g.argument(draw_scales(rng, (N, 2, 2)), "bf16")
    q = f"!lowp.qtensor<{N}x2x64xi4, block = [1, 1, 32], scale = bf16>"
    g.lines.append(
        f"%q = lowp.assemble {codes.name}, {scale.name} : ({codes.type}, {scale.type}) -> {q}"
    )
    w = g.add(
        f"lowp.dequantize %q : {q} -> TYPE", "bf16", codes.values * scale.values.repeat(32, 2)
    )
    y = g.contract("mk,nk->mn", x, g.reshape(w, (N, K)), "f32")
    raised, remarks, kernels = run_raised(build, g, y, "weights=1-")
    assert (remarks, kernels) == ("", ["matmul"])
    assert "48x128xi4, block = [1, 32]" in raised


def test_a_ragged_last_group_is_found_in_an_indexing_map(build, rng):
    g = Graph()
    x, codes = draw_x(g, rng, shape=(M, 80)), g.argument(rng.integers(-8, 8, (N, 80)), "i4")
    scale = g.argument(draw_scales(rng, (N, 3)), "f16")
    maps = [["d0", "d1"], ["d0", "d1 floordiv 32"], ["d0", "d1"]]
    body = "%c = arith.sitofp %x0 : i4 to f16\n%r = arith.mulf %c, %x1 : f16"
    w = g.generic(
        [codes, scale], maps, body, "f16", codes.values * scale.values.repeat(32, 1)[:, :80]
    )
    raised, _, kernels = run_raised(build, g, g.contract("mk,nk->mn", x, w, "f32"), "weights=1-")
    assert "48x80xi4, block = [1, 32]" in raised
    assert kernels[-1] == "matmul"


def test_scaling_casts_make_mx_operands(build, rng):
    g = Graph()

    def operand(rows, code):
        codes = g.argument(rng.integers(-4, 5, (rows, K)), code)
        scale = g.repeat(g.argument(2.0 ** rng.integers(-2, 2, (rows, 4)), "f8E8M0FNU"), 32, 1)
        text = f"arith.scaling_extf {codes.name}, {scale.name} : {codes.type}, {scale.type} to TYPE"
        return g.add(text, "bf16", codes.values * scale.values)

    y = g.contract("mk,nk->mn", operand(M, "f8E4M3FN"), operand(N, "f4E2M1FN"), "f32")
    raised, remarks, kernels = run_raised(build, g, y, "weights=2-")
    assert (remarks, kernels) == ("", ["matmul"])
    assert len(re.findall(r"assemble.*block = \[1, 32\], scale = f8E8M0FNU", raised)) == 2


def test_a_scaling_truncation_becomes_a_quantize(build, rng):
    g = Graph()
    x = g.argument(rng.standard_normal((M, K)) * 4, "f16")
    scale = g.repeat(g.argument(2.0 ** rng.integers(-2, 2, (M, 4)), "f8E8M0FNU"), 32, 1)
    text = f"arith.scaling_truncf {x.name}, {scale.name} : {x.type}, {scale.type} to TYPE"
    raised, remarks, _ = run_raised(
        build, g, g.add(text, "f4E2M1FN", (x.values / scale.values).clip(-6, 6))
    )
    assert re.search(r"lowp.quantize.*block = \[1, 32\], scale = f8E8M0FNU", raised)
    assert remarks == ""


@pytest.mark.parametrize("granularity", ["tensor", "axis", "blocks"])
def test_quant_casts_round_to_even_and_reach_one_matmul(build, rng, granularity):
    g = Graph()
    x = g.argument(rng.integers(-600, 600, (M, K)) / 8, "f32")
    codes = g.argument(rng.integers(-20, 20, (N, K)), "i8")
    shape = {"tensor": (1, 1), "axis": (N, 1), "blocks": (N, 4)}[granularity]
    scales, zeros = draw_scales(rng, shape), rng.integers(-3, 4, shape)
    rows = [
        ", ".join(f"{s}:{z}" for s, z in zip(*row, strict=True))
        for row in zip(scales, zeros, strict=True)
    ]
    parameters = {
        "tensor": f", {rows[0]}",
        "axis": f":0, {{{', '.join(rows)}}}",
        "blocks": f":{{0:1, 1:32}}, {{{', '.join(f'{{{row}}}' for row in rows)}}}",
    }[granularity]
    qx, qw = (
        f"tensor<{M}x{K}x!quant.uniform<u8:f32, 0.25:120>>",
        f"tensor<{N}x{K}x!quant.uniform<i8:f32{parameters}>>",
    )
    g.lines += [
        f"%qx = quant.qcast {x.name} : {x.type} to {qx}",
        f"%qw = quant.scast {codes.name} : {codes.type} to {qw}",
    ]
    x = g.add(
        f"quant.dcast %qx : {qx} to TYPE",
        "f32",
        ((np.round(x.values * 4) + 120).clip(0, 255) - 120) / 4,
    )
    scales, zeros = (each.repeat(K // shape[1], 1) for each in (scales, zeros))
    w = g.add(f"quant.dcast %qw : {qw} to TYPE", "f32", (codes.values - zeros) * scales)
    _, remarks, kernels = run_raised(build, g, g.contract("mk,nk->mn", x, w, "f32"), "weights=1")
    assert (remarks, kernels) == ("", ["quantize", "matmul"])


def test_tosas_block_scaled_ops_quantize_and_multiply(build, rng):
    g = Graph()
    values = rng.integers(-7, 8, (2, M, K))
    values[..., ::32] = 7
    x = g.argument(values * 2.0 ** rng.integers(-2, 2, (2, M, 4)).repeat(32, 2), "f32")
    codes = g.argument(rng.integers(-4, 5, (1, N, K)), "f8E4M3FN")
    scale = g.argument(2.0 ** rng.integers(-2, 2, (1, N, 4)), "f8E8M0FNU")
    parts, size = (
        f"tensor<2x{M}x{K}xf8E4M3FN>, tensor<2x{M}x4xf8E8M0FNU>",
        "{block_size = BLOCK_SIZE_32}",
    )
    g.lines.append(f"%q:2 = tosa.cast_to_block_scaled {x.name} {size} : ({x.type}) -> ({parts})")
    w = codes.values * scale.values.repeat(32, 2)
    text = f"""tosa.matmul_t_block_scaled %q#0, %q#1, {codes.name}, {scale.name} {size}
      : ({parts}, {codes.type}, {scale.type}) -> TYPE"""
    y = g.add(text, "f32", x.values @ w[0].T)
    _, remarks, kernels = run_raised(build, g, y, "weights=1-")
    assert (remarks, kernels) == ("", ["quantize", "matmul"])
    back = g.add(
        f"tosa.cast_from_block_scaled %q#0, %q#1 {size} : ({parts}) -> TYPE", "f32", x.values
    )
    assert "lowp.dequantize" in run_raised(build, g, back)[0]


def test_a_scale_of_each_product_does_not_overflow_a_factor(build):
    g = Graph()
    x, w, scale = (
        g.argument(np.full(shape, n), "f16")
        for shape, n in [((M, 32), 2.0**-8), ((N, 32), 512), (N, 256)]
    )
    body = """%p = arith.mulf %x0, %x1 : f16
      %t = arith.mulf %p, %x2 : f16
      %r = arith.addf %out, %t : f16"""
    maps = [["d0", "d2"], ["d1", "d2"], ["d1"], ["d0", "d1"]]
    assert (
        "lowp.einsum"
        in run_raised(
            build, g, g.generic([x, w, scale], maps, body, "f16", np.full((M, N), 16384), 0)
        )[0]
    )


def test_an_underflow_in_f16_is_kept_beside_bf16(build):
    g = Graph()
    codes, scale = (
        g.argument(np.full((N, K), 2.0**-9), "f8E4M3FN"),
        g.argument(np.full((N, 1), 2.0**-20), "f16"),
    )
    w = g.cast(g.cast(g.map("mulf", g.cast(codes, "f16"), scale), "f32"), "bf16")
    y = g.contract("mk,nk->mn", g.argument(np.ones((M, K)), "bf16"), w, "f32")
    assert not y.values.any()
    assert "rounds them to f16 and bf16" in run_raised(build, g, y)[1]
