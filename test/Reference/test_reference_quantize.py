"""The interpreter's quantize and dequantize equal the op reference, bit for bit."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from reference_formats import (
    CODES,
    FLOATS,
    Format,
    assert_same_bits,
    f32,
    pick,
    rounded,
    tensor,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
HUGE = np.finfo(f32).max


def rne(t):
    return np.where(np.isnan(t), f32(0), np.rint(t))


def store(values, name):
    top = f32(ml_dtypes.finfo(FLOATS[name]).max)
    return rounded(np.clip(values, -top, top), name)


def apply_rule(q, rule, x):
    """The scale, the zero point or offset, and each block's least element."""
    qmin, qmax = map(f32, CODES[q.code])
    levels, limits = qmax - qmin, ml_dtypes.finfo(FLOATS[q.scale])
    lo, hi = q.reduce(np.min, x), q.reduce(np.max, x)
    finite = np.isfinite(lo) & np.isfinite(hi)
    if rule == "minmax":
        lo, hi = (np.clip(v, f32(-(2.0**126)), f32(2.0**126)) for v in (lo, hi))
    amax = np.maximum(abs(lo), abs(hi))

    def keep(v, unless_zero=True):
        kept = np.maximum(store(v, q.scale), f32(limits.smallest_subnormal))
        return np.where((amax == 0) & unless_zero, f32(1), kept)

    if rule == "absmax":
        shift = (qmax + 1) / 2 if qmin == 0 and q.field else f32(0)
        top = qmax - shift + f32(0.5)
        cap = f32(limits.max) / (1 if q.scale == "f16" else top + f32(0.5))
        s = keep(np.minimum(amax / top, cap))
    elif q.field == "offset":
        s = keep(np.maximum(hi - lo, f32(1e-6)) / levels, unless_zero=False)
        shift = store(lo + (0 - qmin) * s, q.shift)
    elif q.shift in CODES:
        lo, hi = np.minimum(lo, 0), np.maximum(hi, 0)
        s = keep((hi - lo) / levels)
        shift = np.clip(qmin - rne(lo / s), qmin, qmax)
    else:
        s = keep(np.maximum((hi - lo) / levels, amax * f32(2**-14)))
        shift = store(qmin - lo / s, q.shift)
    return np.where(finite, s, f32("nan")), np.where(finite, shift, f32(0)), lo


def encode(q, x, scale, shift, lo=None):
    s, shift = q.spread(scale).astype(f32), q.spread(shift).astype(f32)
    if q.field == "offset" and lo is not None:
        c = rne((x - q.spread(lo)) / s) + CODES[q.code][0]
    elif q.field == "offset":
        c = rne((x - shift) / s)
    else:
        c = rne(x / s + shift) if q.shift in FLOATS else rne(x / s) + shift
    return np.clip(c, *CODES[q.code]).astype(int)


def round_trip(interpret, q, how, x, given=(), result="f32"):
    """The parts of the quantized `x`, then its dequantized values."""
    types = [tensor(q.shape, "f32"), tensor(q.counts, q.scale), tensor(q.counts, q.shift)]
    arguments = ", ".join(f"%{i}: {t}" for i, t in enumerate(types[: 1 + len(given)]))
    if given:
        how = f"scale(%1 : {types[1]})" + (f" {q.field}(%2 : {types[2]})" if q.field else "")
    y = tensor(q.shape, result)
    source = f"""func.func @main({arguments}) -> ({q}, {y}) {{
      %q = lowp.quantize %0 {how} : {types[0]} -> {q}
      %y = lowp.dequantize %q : {q} -> {y}
      return %q, %y : {q}, {y}
    }}"""
    return interpret(source, x, *given, outputs=4 if q.field else 3)


def edge_rows(rng):
    """Rows of 8: each binade's noise, with and without a large mean, then the extremes."""
    noise = np.ldexp(rng.standard_normal((2, 275, 8)), np.arange(-151, 124)[:, None])
    noise[1] = abs(noise[1]) / 1000 + abs(noise[1, :, :1])
    ends = [0, -0.0, 2.0**-149, 2.0**-126, 1, -5, 65504, HUGE, -HUGE, np.inf, -np.inf, np.nan]
    pairs = [[a, b] * 4 for a, b in itertools.product(ends, ends)]
    return np.concatenate([*noise, pairs]).astype(f32)


@pytest.mark.parametrize("scale", FLOATS)
@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(
    ("rule", "field", "integer"),
    [
        ("absmax", None, False),
        ("absmax", "zero", True),
        ("absmax", "zero", False),
        ("minmax", "zero", True),
        ("minmax", "zero", False),
        ("minmax", "offset", False),
    ],
)
def test_rules_on_edge_values(interpret, rule, field, integer, code, scale):
    x = edge_rows(np.random.default_rng(0))
    q = Format(x.shape, (1, 8), code, scale, field, field and (code if integer else scale))
    *parts, y = round_trip(interpret, q, f"rule({rule})", x)
    s, shift, lo = apply_rule(q, rule, x)
    assert_same_bits(parts[1], s)
    if field:
        assert_same_bits(parts[2], shift.astype(int) if integer else shift)
    assert_same_bits(parts[0], encode(q, x, s, shift, lo))
    assert_same_bits(y, q.values(parts, f32))

    # What the rules promise, whatever their formulas are.
    finite = np.isfinite(x).all(axis=1)
    assert np.isfinite(y[finite]).all() and (parts[1][finite] > 0).all()
    assert np.isnan(y[~finite]).all()
    assert not y[(x == 0).all(axis=1)].any()
    amax = abs(x).max(axis=1, keepdims=True)
    usual = ((amax > 1) & (amax < 1e4)).ravel()
    if field or CODES[code][0] < 0:
        slack = parts[1] * 0.51 + amax * 2.01 * float(ml_dtypes.finfo(FLOATS[scale]).eps)
        assert (abs(y - x) <= slack)[usual].all()


@pytest.mark.parametrize("seed", range(30))
def test_random_blocks(interpret, seed):
    rng = np.random.default_rng(seed)
    shape = [pick(rng, [0, 1, 2, 5, 7, 7, 17, 17]) for _ in range(seed % 4)]
    if seed % 10 == 1:
        shape = [9001]  # Longer than one run of the interpreter's loop.
    q, result = Format.random(rng, shape), pick(rng, FLOATS)
    x = np.asarray(rng.standard_normal(shape) * 4, f32)

    given = q.random_parts(rng)[1:]
    *parts, y = round_trip(interpret, q, "", x, given, result)
    assert_same_bits(parts[0], encode(q, x, given[0], given[1] if q.field else 0 * given[0]))
    assert_same_bits(y, rounded(q.values([parts[0], *given], f32), result))

    q = Format(q.shape, q.block, q.code, q.scale, "zero", q.code)
    *parts, _ = round_trip(interpret, q, "rule(minmax)", x)
    s, zero, _ = apply_rule(q, "minmax", x)
    assert_same_bits(parts[1], s)
    assert_same_bits(parts[0], encode(q, x, s, zero))


@pytest.mark.parametrize(
    ("x", "zero", "codes"),
    [([0.5, 1.5, 2.5, -2.5, 2.7], 0, [0, 2, 2, -2, 3]), ([231], -128, [103])],
)
def test_rounds_then_shifts_then_clamps(interpret, x, zero, codes):
    q = Format((len(x),), (None,), "i8", "f32", "zero", "i8")
    assert round_trip(interpret, q, "", f32(x), [[1], [zero]])[0].tolist() == codes
