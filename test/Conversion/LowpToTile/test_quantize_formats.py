"""Quantize and dequantize kernels give the right bits for every format and rule."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from programs import assert_same_bits
from quantize_cases import (
    CODES,
    E2M1,
    E4M3,
    E8M0,
    FLAVOURS,
    FLOATS,
    NARROW,
    POWER_RULES,
    TARGETS,
    Format,
    Quantize,
    dequantize,
    draw_values,
    module,
    pick,
    round_trip,
)
from retarget import CPU

VECTORS = np.load(Path(__file__).resolve().parents[2] / "Vectors/mx.npz")
MX = {"e4m3": E4M3, "e5m2": "f8E5M2", "e2m3": "f6E2M3FN", "e3m2": "f6E3M2FN", "e2m1": E2M1}
WITH_AND_WITHOUT_FP8 = pytest.mark.parametrize("target", ["sm_80", "sm_89"])


def bytes_of(program, *values):
    """Each result's values, and the code of each of its elements if it is a narrow float."""
    results = program(*values)
    parts = zip(program.function.results, results, strict=True)
    return [part.encode(result) if part.bits <= 8 else result for part, result in parts]


@WITH_AND_WITHOUT_FP8
@pytest.mark.parametrize("name", MX)
@pytest.mark.parametrize("rule", POWER_RULES)
def test_mx_vectors(build, target, name, rule):
    program = build(round_trip(Format((192, 128), MX[name], (1, 32), E8M0), rule), target)
    expected = [VECTORS[f"{name}_{rule}_{part}"] for part in ("codes", "scale", "dequant")]
    assert_same_bits(bytes_of(program, VECTORS["x"]), expected)


@WITH_AND_WITHOUT_FP8
def test_special_vectors(build, target):
    program = build(round_trip(Format((8, 128), E4M3, (1, 32), E8M0), "floor"), target)
    expected = [VECTORS[f"special_e4m3_floor_{part}"] for part in ("codes", "scale", "dequant")]
    assert_same_bits(bytes_of(program, VECTORS["special_x"]), expected)


@WITH_AND_WITHOUT_FP8
@pytest.mark.parametrize("given", [False, True])
def test_nvfp4_vectors(build, target, given):
    format = Format((64, 128), E2M1, (1, 16), E4M3, global_axes=())
    program = build(module([Quantize(format, "nvfp4", given)], result="f32"), target)
    expected = [VECTORS[f"nvfp4_{part}"] for part in ("codes", "scale", "tensor_scale", "dequant")]
    values = [VECTORS["nvfp4_x"], VECTORS["nvfp4_tensor_scale"]][: 1 + given]
    assert_same_bits(bytes_of(program, *values), expected)


# A seeded sweep against the reference.

RULES = [None, "absmax", "minmax", "aqt", *POWER_RULES, "nvfp4", None, "absmax"]
LENGTHS = [1, 1, 2, 3, 8, 16, 24, 32, 32, 128, 1000, "*", "*"]


def draw_sizes(rng):
    """Mostly with rows that vectors can take."""
    rank = pick(rng, [1, 2, 2, 2, 2, 3, 4])
    longest = [None, 1, 150, 20, 6][rank]
    rows = [
        int(pick(rng, [1, 4, longest // 16 * 16 or 8, *rng.integers(1, longest + 1, 3)]))
        for _ in range(rank - 1)
    ]
    multiple = pick(rng, [1, 4, 8, 16, 32, 32, 64, 64])
    return (*rows, multiple * int(rng.integers(1, (40000 if rank == 1 else 400) // multiple + 1)))


def draw_quantize(rng, rule, shape):
    order = tuple(rng.permutation(len(shape)).tolist()) if rng.random() < 0.25 else ()
    shape = tuple(shape[axis] for axis in order) or shape
    block = tuple(pick(rng, LENGTHS) for _ in shape)
    if rng.random() < 0.6:
        axis = rng.integers(len(shape))
        block = tuple(
            max(b, 4) if i == axis and b != "*" else 1 if i != axis else b
            for i, b in enumerate(block)
        )
    code = pick(rng, [*NARROW, "i4", "i8"] + ["ui4", "ui8"] * (rule in (None, "absmax")))
    scale, shift, global_axes = pick(rng, [*FLOATS, E8M0, E8M0, E4M3]), (), None
    if rule == "minmax":
        code = pick(rng, CODES)
    if rule == "nvfp4":
        code, scale = E2M1, E4M3
    if code in CODES and rule in (None, "absmax", "minmax"):
        zeros = [("zero", code), ("zero", pick(rng, FLOATS))]
        offsets = [("offset", pick(rng, FLOATS))] * (rule != "absmax")
        shift = pick(rng, zeros + offsets + [()] * (rule != "minmax"))
    if rule in (None, "nvfp4") and "offset" not in shift and rng.random() < 0.7:
        global_axes = tuple(i for i, b in enumerate(block) if b == 1 and rng.random() < 0.4)
    format = Format(shape, code, block, scale, shift, global_axes)
    given_global = global_axes is not None and rng.random() < 0.5
    return Quantize(format, rule, given_global, rng.random() < 0.25, order)


def assert_each_byte_is_stored_once(program, values):
    """The simulator sees no race in global memory, but one between stores would add bytes."""
    function = program.function
    arguments = function.upload(*values)
    if CPU or function.plan(arguments, function.empty_results(arguments)).workspace_size:
        return
    program.device.take_counts()
    needed = sum(
        math.prod(result.shape[:-1]) * math.ceil(result.shape[-1] * part.bits / 8)
        for part, result in zip(function.results, map(np.atleast_1d, program(*values)), strict=True)
    )
    assert sum(launch["global_store_bytes"] for launch in program.device.take_counts()) == needed


def sweep(build, seed):
    """Dense buffers take the kernels with vectors, and scattered ones the others."""
    rng = np.random.default_rng(seed)
    sizes = draw_sizes(rng)
    shape = tuple(size if rng.random() < 0.7 else "?" for size in sizes)
    rules = [pick(rng, RULES)] * (seed % 3 == 0) + [RULES[seed % len(RULES)]]
    quantizes = [draw_quantize(rng, rule, shape) for rule in rules]
    source = pick(rng, FLOATS)
    program = build(module(quantizes, source, pick(rng, FLOATS)), pick(rng, TARGETS))
    for flavour in rng.permutation(FLAVOURS)[:4]:
        values = [draw_values(rng, sizes, source, flavour)]
        for _, counts, type in (operand for q in quantizes for operand in q.operands(sizes)):
            values.append(draw_values(rng, counts, type, pick(rng, ["ties", flavour])))
        expected = program.reference(*values)
        assert_same_bits(program(*values), expected)
        assert_same_bits(program.strided(rng, *values), expected)
    assert_each_byte_is_stored_once(program, values)


@pytest.mark.parametrize("seed", range(33))
def test_random_formats(build, seed):
    sweep(build, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(33, 600))
def test_more_random_formats(build, seed):
    sweep(build, seed)


@pytest.mark.parametrize(
    ("shape", "block", "code"),
    [
        ((2, 28672), (1, "*"), "f6E3M2FN"),
        ((300, 64), (256, 1), E2M1),
        ((16384, 1), ("*", 1), "f6E2M3FN"),
        ((520, 96), ("*", 1), "i8"),
    ],
)
def test_blocks_at_the_limits_of_one_pass(build, shape, block, code):
    """sm_86 has the least shared memory, and f32 takes the most."""
    rng = np.random.default_rng(0)
    program = build(round_trip(Format(shape, code, block), "aqt"), "sm_86")
    x = draw_values(rng, shape, "f32", "normal")
    expected = program.reference(x)
    assert_same_bits(program(x), expected)
    assert_same_bits(program.strided(rng, x), expected)


def test_rows_of_unknown_size_are_held_by_one_kernel(build):
    rng = np.random.default_rng(0)
    program = build(round_trip(Format(("?", "?"), E4M3, (1, "*")), "absmax", "bf16", "bf16"))
    for size, kernels in [
        (0, ["main_quantize_512"]),
        (512, ["main_quantize_512"]),
        (528, ["main_quantize_2048"]),
        (7168, ["main_quantize_8192"]),
        (32768, ["main_quantize_32768"]),
        (32784, ["main_scales", "main_quantize"]),
        (100, ["main_scales", "main_quantize_general"]),
    ]:
        x = draw_values(rng, (3, size), "bf16", "normal")
        arguments = program.function.upload(x)
        plan = program.function.plan(arguments, program.function.empty_results(arguments))
        assert [launch.kernel for launch in plan.launches][: len(kernels)] == kernels
        assert_same_bits(program(x), program.reference(x))


ANY = ("?", "?", "?")


@pytest.mark.parametrize(
    "q",
    [
        Quantize(Format(ANY, "ui4", (2, 2, 24), "f16", ("zero", "ui4"), ()), stochastic=True),
        Quantize(Format(ANY, "i4", ("*", "*", 8), "f16", ("offset", "f16")), "minmax"),
        Quantize(Format(ANY, E2M1, (1, 1, 16), E4M3, (), (0, 1)), "nvfp4", False, True, (1, 0, 2)),
    ],
)
def test_exchanged_axes_keep_their_scales_and_random_bits(build, q):
    rng = np.random.default_rng(0)
    program = build(module([q]))
    for sizes in [(9, 3, 64), (3, 9, 64), (5, 0, 64)]:
        operands = [("x", sizes, "f32"), *q.operands(sizes)]
        values = [draw_values(rng, shape, type, "normal") for _, shape, type in operands]
        expected = program.reference(*values)
        assert_same_bits(program(*values), expected)
        assert_same_bits(program.strided(rng, *values), expected)


@pytest.mark.parametrize("rule", ["rceil", "nvfp4"])
def test_empty_tensors(build, rule):
    format = Format(("?", "?"), E2M1, (1, 16), E4M3, global_axes=() if rule == "nvfp4" else None)
    program = build(round_trip(format, rule))
    for sizes in [(0, 64), (3, 0), (0, 0)]:
        assert_same_bits(program(np.zeros(sizes)), program.reference(np.zeros(sizes, np.float32)))


def test_a_given_global_scale_must_fit(build):
    format = Format(("?", 16), E2M1, (1, 16), E4M3, global_axes=(0,))
    program = build(module([Quantize(format, "nvfp4", given_global=True)]))
    with pytest.raises(RuntimeError, match="has size 2 along axis 0, but the codes have 3"):
        program(np.ones((3, 16)), np.ones(2))


@pytest.mark.parametrize(("code", "scale"), [("f8E5M2", "f32"), ("i8", "f32")])
def test_quotients_beside_every_tie(build, code, scale):
    """Each element is within two f32 steps of a tie times its scale, at every exponent."""
    rng = np.random.default_rng(0)
    grid = np.arange(124, dtype=np.uint8).view(NARROW.get(code, np.int8)).astype(np.float64)
    ties = np.resize((grid[1:] + grid[:-1]) / 2, 128)
    scales = rng.integers(1, 0x7F800000, (512, 1), np.uint32).view(np.float32)
    scales[:64] = (scales[:64].view(np.uint32) | 0x7FFFF0).view(np.float32)
    with np.errstate(over="ignore"):
        near = (ties * scales).astype(np.float32).view(np.int32)
        x = np.hstack([np.clip(near + step, 0, 0x7F800000) for step in range(-2, 3)]).view(
            np.float32
        )
        t = np.minimum(x / scales, 57344 if code in NARROW else 127)
    program = build(module([Quantize(Format(x.shape, code, (1, "*"), scale))]))
    expected = t.astype(NARROW[code]).astype(np.float32) if code in NARROW else np.rint(t)
    np.testing.assert_array_equal(program(x, scales)[0], expected)


@pytest.mark.parametrize("stochastic", [False, True])
def test_blocks_that_are_not_finite(build, stochastic):
    rng = np.random.default_rng(0)
    x = draw_values(rng, (4, 64), "f32", "normal")
    x[:3, 40] = np.nan, -np.inf, -np.nan
    formats = [Format(x.shape, code, (1, 32), E8M0) for code in [*NARROW, "i8"]]
    program = build(module([Quantize(f, "floor", stochastic=stochastic) for f in formats]))
    values = [x, *[np.int64(1)] * len(formats) * stochastic]
    results = program(*values)
    assert np.isnan(results[1]).tolist() == [[False, True]] * 3 + [[False, False]]
    assert_same_bits(results, program.reference(*values))


def test_any_given_global_scale(build):
    """The least ones have no finite reciprocal, whose product with 0 is NaN."""
    g = np.float32([0, -0.0, 1e-45, -1e-39, 1e-37, -1, 3e38, np.inf, np.nan])
    x = np.tile(np.float32([0, -0.0, 1e-45, -1e-45, 1, -3e38, *[0] * 26]), (g.size, 1))
    format = Format(x.shape, E2M1, (1, 16), E4M3, global_axes=(0,))
    program = build(module([Quantize(format, "nvfp4", given_global=True)]))
    assert_same_bits(program(x, g), program.reference(x, g))


def test_stochastic_rounding_is_unbiased_and_follows_the_seed(build):
    program = build(module([Quantize(Format((64, 256), E2M1, ("*", "*")), stochastic=True)]))
    x = np.full((64, 256), 4.5)
    first, again, other = (program(x, [[1]], seed)[0] for seed in (7, 7, 7 + 2**32))
    assert set(first.ravel()) == {4, 6}
    # Five standard deviations of the mean of 16384 draws that give 6 a quarter of the time.
    assert abs(first.mean() - 4.5) < 5 * 2 * np.sqrt(0.25 * 0.75 / x.size)
    assert (first == again).all()
    assert (first != other).any()


# Known faults of quantized kernels, each with its right value. A row of 32 takes the kernel with
# vectors, and one of 33 the other.

BOTH_KERNELS = pytest.mark.parametrize("size", [32, 33])


def rows(size, *firsts):
    """One row for each list, which starts with it and goes on with zeros."""
    return np.array([np.pad(np.float32(first), (0, size - len(first))) for first in firsts])


@BOTH_KERNELS
@pytest.mark.parametrize(("rule", "scale"), [("absmax", "f32"), ("aqt", "f32"), ("floor", E8M0)])
def test_zero_amax(build, size, rule, scale):
    program = build(round_trip(Format((3, size), E4M3, (1, "*"), scale), rule))
    x = rows(size, [0], [448, -1], [2.0**-126])
    y = program(x)[-1]
    np.testing.assert_array_equal(y[:2], x[:2])
    assert np.isfinite(y[2]).all()


@WITH_AND_WITHOUT_FP8
@BOTH_KERNELS
def test_ends_of_e8m0(build, target, size):
    format = Format((4, size), E4M3, (1, "*"), E8M0)
    scales = np.uint8([[0], [134], [254], [255]]).view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    codes = rows(size, [256], [1], [1], [1])
    y = build(dequantize(format), target)(codes, scales)[0]
    np.testing.assert_array_equal(y[:, 0], [2.0**-119, 128, 2.0**127, np.nan])
    codes[3] = np.nan
    np.testing.assert_array_equal(build(round_trip(format), target)(y, scales)[0], codes)


@WITH_AND_WITHOUT_FP8
@BOTH_KERNELS
def test_a_subnormal_scale(build, target, size):
    program = build(dequantize(Format((1, size), E2M1, (1, "*"), E4M3)), target)
    assert program(rows(size, [6]), [[2.0**-9]])[0][0, 0] == 0.01171875


@WITH_AND_WITHOUT_FP8
def test_a_bf16_scale_never_passes_through_f16(build, target):
    """These codes widen through f16, and the result is f16, but the scale does not fit it."""
    program = build(dequantize(Format((4, 64), "f8E5M2", (4, 64), "bf16"), "f16"), target)
    assert (program(np.full((4, 64), 2.0**-14), [[2.0**20]])[0] == 64).all()


@WITH_AND_WITHOUT_FP8
@BOTH_KERNELS
def test_saturation_and_true_division(build, target, size):
    """175 / 7 is a tie, which the rounded reciprocal of 7 would break upwards."""
    program = build(round_trip(Format((2, size), E4M3, (1, "*"))), target)
    codes = program(rows(size, [464, 465, -1000, np.nan], [175]), [[1], [7]])[0]
    np.testing.assert_array_equal(codes, rows(size, [448, 448, -448, np.nan], [24]))


@BOTH_KERNELS
@pytest.mark.parametrize("rule", ["rceil", "absmax"])
def test_a_scale_is_rounded_before_use(build, size, rule):
    program = build(round_trip(Format((1, size), E4M3, (1, "*"), E8M0), rule))
    assert [part[0, 0] for part in program(rows(size, [500]))] == [256, 2, 512]


@BOTH_KERNELS
def test_rounding_and_clamp_order(build, size):
    program = build(round_trip(Format((2, size), "i8", (1, "*"), shift=("zero", "i8"))))
    codes = program(rows(size, [0.5, 1.5, 2.5, -2.5, 2.7], [231]), [[1], [1]], [[0], [-128]])[0]
    assert (codes[0, :5].tolist(), codes[1, 0]) == ([0, 2, 2, -2, 3], 103)
