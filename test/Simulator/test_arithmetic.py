"""Scalar instructions against exact rational and integer arithmetic."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from sim_cases import BF16, F16, F32, assert_same
from sim_ptx import evaluate

FLOATS = {"f16": F16, "bf16": BF16, "f32": F32, "f64": np.dtype(np.float64)}
INTEGERS = {f"{s}{8 * n}": np.dtype(f"{k}{n}") for s, k in ("si", "uu") for n in (1, 2, 4, 8)}
ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
COUNT = 1024

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True, params=[1, 0], ids=["simd", "portable"])
def _host(request, sim):
    sim.set(host_simd=request.param)


def round_exactly(value, dtype, rounding="rn"):
    """Rounds a Fraction. A zero's sign is left to the tests of special values."""
    info = ml_dtypes.finfo(dtype)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = ROUNDINGS[rounding](value / unit) * unit
    if abs(rounded) <= float(info.max):
        return float(rounded)
    stays_finite = rounding in ("rz", "rm" if value > 0 else "rp")
    return (float(info.max) if stays_finite else math.inf) * (1 if value > 0 else -1)


def random_integers(rng, dtype):
    """Values of every magnitude, and often the ends of the range."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, COUNT, dtype, endpoint=True)
    values >>= (rng.integers(0, info.bits, COUNT) * rng.integers(0, 2, COUNT)).astype(dtype)
    ends = rng.choice(np.array([info.min, info.max, 0, 1], dtype), COUNT)
    return np.where(rng.random(COUNT) < 0.1, ends, values)


def random_floats(rng, dtype):
    """Finite values with any exponent. Half have few significant bits, which makes ties."""
    bits = rng.integers(0, 2 ** (8 * dtype.itemsize), COUNT, f"u{dtype.itemsize}")
    dropped = rng.integers(0, ml_dtypes.finfo(dtype).nmant, COUNT) * rng.integers(0, 2, COUNT)
    values = (bits >> dropped.astype(bits.dtype) << dropped.astype(bits.dtype)).view(dtype)
    near_one = rng.normal(size=COUNT).astype(dtype)
    return np.where(np.isfinite(values) & (rng.random(COUNT) < 0.7), values, near_one)


def fractions(array):
    return [Fraction(x) for x in array.astype(np.float64).tolist()]


OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize(
    ("name", "rounding"),
    [("f16", "rn"), ("bf16", "rn"), *((name, r) for name in ("f32", "f64") for r in ROUNDINGS)],
)
def test_float_arithmetic_rounds_once(sim, op, name, rounding):
    rng, dtype = np.random.default_rng(1), FLOATS[name]
    sources = [random_floats(rng, dtype) for _ in range(3 if op == "fma" else 2)]
    exact = map(OPERATIONS[op], *map(fractions, sources))
    expected = [round_exactly(value, dtype, rounding) for value in exact]
    operands = ", ".join(f"${i}" for i in range(len(sources) + 1))
    result = evaluate(sim, f"{op}.{rounding}.{name} {operands}", dtype, *sources)
    np.testing.assert_array_equal(result.astype(np.float64), expected)
    if dtype.itemsize == 2:
        pairs = (source.view(np.uint32) for source in sources)
        assert_same(
            evaluate(sim, f"{op}.rn.{name}x2 {operands}", np.uint32, *pairs).view(dtype), result
        )


@pytest.mark.parametrize(
    ("instruction", "sources", "expected"),
    [
        # The product is a tie, which only the tiny addend breaks.
        ("fma.rn.f16", [48.0, 42.71875, 2.0**-24], 2050),
        ("fma.rn.f16", [3.0, 683.0, 2.0**-24], 2050),
        ("fma.rn.bf16", [7.0, 37.0, -(2.0**-130)], 258),
        ("fma.rn.bf16", [2.0**100, 2.0**28, -(2.0**127)], 2.0**127),
        ("fma.rn.bf16", [2.0, -0.0, -0.0], -0.0),
        ("fma.rn.relu.f16", [2.0, -3.0, 1.0], 0.0),
        ("fma.rn.relu.bf16", [math.nan, 1.0, 1.0], math.nan),
        ("mul.f16", [2.0**-20, 2.0], 2.0**-19),
        ("mul.ftz.f16", [-(2.0**-20), 1024.0], -0.0),
        ("mul.ftz.f32", [2.0**-100, -(2.0**-30)], -0.0),
        ("add.ftz.f32", [2.0**-127, 2.0**-126], 2.0**-126),
        ("add.sat.f32", [math.nan, 1.0], 0.0),
        ("add.sat.f16", [0.75, 0.5], 1.0),
        ("sub.rm.f32", [1.0, 1.0], -0.0),
        ("min.f32", [math.nan, 1.0], 1.0),
        ("max.f16", [2.0, math.nan], 2.0),
        ("max.NaN.f32", [2.0, math.nan], math.nan),
        ("min.bf16", [0.0, -0.0], -0.0),
        ("max.f32", [-0.0, 0.0], 0.0),
        ("max.xorsign.abs.f32", [-3.0, 2.0], -3.0),
        ("copysign.f32", [-1.0, 5.0], -5.0),
        ("div.rn.f32", [175.0, 7.0], 25.0),
        ("div.rz.f32", [1.0, 3.0], float.fromhex("0x1.555554p-2")),
        ("div.approx.f32", [2.0**127, 2.0**127], 0.0),
        ("sqrt.rp.f32", [2.0], float.fromhex("0x1.6a09e8p+0")),
        ("ex2.approx.ftz.f32", [-130.0], 0.0),
        ("ex2.approx.f16", [3.0], 8.0),
        ("neg.bf16", [0.0], -0.0),
    ],
)
def test_special_values_and_modifiers(sim, instruction, sources, expected):
    dtype = FLOATS[instruction.split(".")[-1]]
    operands = ", ".join(f"${i}" for i in range(len(sources) + 1))
    arrays = [np.array([source], dtype) for source in sources]
    assert_same(evaluate(sim, f"{instruction} {operands}", dtype, *arrays), [expected])


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("to", FLOATS)
def test_conversion_to_float(sim, to, rounding):
    rng = np.random.default_rng(2)
    for name, dtype in {**FLOATS, **INTEGERS}.items():
        if name == to:
            continue
        source = (random_floats if name in FLOATS else random_integers)(rng, dtype)[:256]
        exact = fractions(source) if name in FLOATS else map(Fraction, source.tolist())
        widens = name in FLOATS and dtype.itemsize < FLOATS[to].itemsize
        result = evaluate(
            sim, f"cvt{'' if widens else '.' + rounding}.{to}.{name} $0, $1", FLOATS[to], source
        )
        expected = [round_exactly(value, FLOATS[to], rounding) for value in exact]
        np.testing.assert_array_equal(result.astype(np.float64), expected, name)


@pytest.mark.parametrize("to", INTEGERS)
def test_conversion_to_integer(sim, to):
    rng, info = np.random.default_rng(3), np.iinfo(INTEGERS[to])

    def clamped(values):
        return [min(max(value, info.min), info.max) for value in values]

    for name, dtype in INTEGERS.items():
        source = random_integers(rng, dtype)
        assert_same(evaluate(sim, f"cvt.{to}.{name} $0, $1", info.dtype, source), source)
        if not np.can_cast(dtype, info.dtype):
            result = evaluate(sim, f"cvt.sat.{to}.{name} $0, $1", info.dtype, source)
            assert result.tolist() == clamped(source.tolist())
        # A wider register gets the result extended by its own type.
        wide = evaluate(sim, f"cvt.{to}.{name} $0, $1", np.int64, source)
        assert_same(wide, source.astype(info.dtype))
    for (name, dtype), (rounding, function) in zip(FLOATS.items(), ROUNDINGS.items(), strict=True):
        source = random_floats(rng, dtype)
        result = evaluate(sim, f"cvt.{rounding}i.{to}.{name} $0, $1", info.dtype, source)
        assert result.tolist() == clamped(map(function, fractions(source)))


def test_packed_and_saturating_conversions(sim):
    high, low = np.array([[1.0, 1e6, -2.0], [2.0, -1e6, 1 + 2.0**-11]], F32)
    packed = evaluate(sim, "cvt.rn.f16x2.f32 $0, $1, $2", np.uint32, high, low)
    assert_same(packed.view(F16), [2, 1, -np.inf, np.inf, 1, -2])
    packed = evaluate(sim, "cvt.rn.relu.satfinite.f16x2.f32 $0, $1, $2", np.uint32, high, low)
    assert_same(packed.view(F16), [2, 1, 0, 65504, 1, 0])
    assert evaluate(sim, "cvt.rna.tf32.f32 $0, $1", F32, low)[2] == 1 + 2.0**-10
    assert evaluate(sim, "cvt.rzi.s32.f32 $0, $1", np.int32, np.array([np.nan], F32))[0] == 0


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else -1


def permute(a, b, selector):
    source = (b << 32 | a).to_bytes(8, "little")
    picks = [selector >> 4 * i & 15 for i in range(4)]
    result = [(source[p & 7] >> 7) * 255 if p & 8 else source[p] for p in picks]
    return int.from_bytes(bytes(result), "little")


def extract(a, start, length, bits, signed):
    sign = signed and length and a >> min(start + length - 1, bits - 1) & 1
    field = [a >> start + i & 1 if i < length and start + i < bits else sign for i in range(bits)]
    return sum(bit << i for i, bit in enumerate(field))


@pytest.mark.parametrize("name", [name for name in INTEGERS if not name.endswith("8")])
def test_integer_arithmetic(sim, name):
    rng, dtype = np.random.default_rng(4), INTEGERS[name]
    bits, signed = 8 * dtype.itemsize, dtype.kind == "i"
    a, b, c = (random_integers(rng, dtype) for _ in range(3))
    s, t = rng.integers(0, bits + 8, (2, COUNT), np.uint32)

    def check(instruction, function, *sources, result=dtype):
        if "$" not in instruction:
            instruction += " " + ", ".join(f"${i}" for i in range(len(sources) + 1))
        actual = evaluate(sim, instruction, result, *sources)
        expected = map(function, *(source.tolist() for source in sources))
        wrapped = [value % 2 ** (8 * actual.itemsize) for value in expected]
        assert actual.view(f"u{actual.itemsize}").tolist() == wrapped, instruction

    check(f"sub.{name}", operator.sub, a, b)
    check(f"mad.lo.{name}", lambda a, b, c: a * b + c, a, b, c)
    check(f"mad.hi.{name}", lambda a, b, c: (a * b >> bits) + c, a, b, c)
    check(f"div.{name}", quotient, a, b)
    check(f"rem.{name}", lambda a, b: a - quotient(a, b) * b if b else -1, a, b)
    check(f"min.{name}", min, a, b)
    check(f"sad.{name}", lambda a, b, c: abs(a - b) + c, a, b, c)
    check(f"shr.{name}", operator.rshift, a, s)
    check(f"shl.b{bits}", operator.lshift, a, s)
    for test in ("lt", "le", "eq", "ne", "ge", "gt"):
        holds = getattr(operator, test)
        check(f"set.{test}.s32.{name}", lambda a, b, f=holds: -f(a, b), a, b, result=np.int32)
    if bits < 64:
        check(f"mul.wide.{name}", operator.mul, a, b, result=f"u{bits // 4}")
    if bits > 16:
        check(f"bfe.{name}", lambda a, s, t: extract(a, s, t, bits, signed), a, s, t)
        check(f"bfi.b{bits}", lambda a, b, s, t: b ^ (b ^ a << s) & (1 << t) - 1 << s, a, b, s, t)
        check(f"bfind.{name}", lambda a: max(a, ~a).bit_length() - 1, a, result=np.uint32)
    if name == "u32":
        check("prmt.b32", permute, a, b, c)
        check("lop3.b32 $0, $1, $2, $3, 0xEA", lambda a, b, c: a & b | c, a, b, c)
        check("lop3.b32 $0, $1, $2, $3, 0x1A", lambda a, b, c: (a & b | c) ^ a, a, b, c)
        check("shf.l.wrap.b32", lambda a, b, s: (b << 32 | a) << s % 32 >> 32, a, b, s)
        check("shf.r.clamp.b32", lambda a, b, s: (b << 32 | a) >> min(s, 32), a, b, s)
        check("popc.b32", int.bit_count, a)
        check("clz.b32", lambda a: 32 - a.bit_length(), a)
        check("brev.b32", lambda a: int(f"{a:032b}"[::-1], 2), a)
        check(
            "add.cc.u32 %r9, $1, $2; addc.u32 $0, $3, 0", lambda a, b, c: c + (a + b >> 32), a, b, c
        )
        check("sub.cc.u32 %r9, $1, $2; subc.u32 $0, $3, 0", lambda a, b, c: c - (a < b), a, b, c)


@pytest.mark.parametrize("name", FLOATS)
def test_float_comparisons_order_nan_as_asked(sim, name):
    values = np.array([np.nan, -1, -0.0, 0, 2, np.inf], FLOATS[name])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    unordered = np.isnan(a) | np.isnan(b)
    expected = {"num": ~unordered, "nan": unordered}
    for test in ("lt", "le", "eq", "ne", "ge", "gt"):
        holds = getattr(operator, test)(a, b)
        expected |= {test: holds & ~unordered, test + "u": holds | unordered}
    for test, holds in expected.items():
        instruction = f"setp.{test}.{name} %p1, $1, $2; selp.u32 $0, 1, 0, %p1"
        assert_same(evaluate(sim, instruction, np.uint32, a, b), holds)
