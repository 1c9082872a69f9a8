"""The MMA's accumulation against the model that docs/simulator.md states."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from sim_cases import BF16, F16, F32, assert_same
from sim_ptx import run

ROW, PAIR = np.arange(32)[:, None] // 4, np.arange(32)[:, None] % 4 * 2 + np.arange(2)


def multiply(sim, a, b, c):
    """One m16n8k16, with fragments laid out as in the PTX manual."""
    name = "f16" if a.dtype == F16 else "bf16"
    pieces = [a[ROW + m, PAIR + k] for k in (0, 8) for m in (0, 8)]
    pieces += [b[PAIR + k, ROW] for k in (0, 8)] + [c[ROW + m, PAIR] for m in (0, 8)]
    body = "".join(f"ld.global.b32 %r{i + 1}, [%own+{4 * i}];\n" for i in range(10))
    body += f"""
      mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32
        {{%r7, %r8, %r9, %r10}}, {{%r1, %r2, %r3, %r4}}, {{%r5, %r6}}, {{%r7, %r8, %r9, %r10}};
      st.global.v2.b32 [%own], {{%r7, %r8}};
      st.global.v2.b32 [%own+8], {{%r9, %r10}};"""
    data, _ = run(sim, body, np.hstack([piece.view(F32) for piece in pieces]))
    d = np.empty_like(c)
    d[ROW, PAIR], d[ROW + 8, PAIR] = data[:, :2], data[:, 2:4]
    return d


def exponent(value, dtype):
    return max(math.frexp(value)[1] - 1, ml_dtypes.finfo(dtype).minexp)


def model(row, column, total):
    for start in (0, 8):
        pairs = [(float(row[k]), float(column[k])) for k in range(start, start + 8)]
        terms = [(x * y, exponent(x, row.dtype) + exponent(y, row.dtype)) for x, y in pairs]
        terms = [(value, e) for value, e in [*terms, (total, exponent(total, F32))] if value]
        unit = Fraction(2) ** (max((e for _, e in terms), default=0) - 24)
        exact = sum(math.trunc(Fraction(value) / unit) for value, _ in terms) * unit
        unit = Fraction(2) ** (exponent(exact, F32) - 23)
        total = float(math.trunc(exact / unit) * unit)
    return total


@pytest.mark.parametrize("host_simd", [1, 0])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(F16, -1, 1), (F16, -24, 13), (BF16, -34, 34), (BF16, -90, -60), (BF16, 30, 58)],
)
def test_sums_follow_the_model(sim, dtype, low, high, host_simd):
    sim.set(host_simd=host_simd)
    rng = np.random.default_rng(5)

    def sample(shape, power=1):
        scales = 2.0 ** (power * rng.integers(low, high, shape))
        return rng.uniform(-2, 2, shape) * scales * (rng.random(shape) < 0.8)

    a, b, c = (
        sample((16, 16)).astype(dtype),
        sample((16, 8)).astype(dtype),
        sample((16, 8), 2).astype(F32),
    )
    expected = [[model(a[m], b[:, n], float(c[m, n])) for n in range(8)] for m in range(16)]
    np.testing.assert_array_equal(multiply(sim, a, b, c), expected)


def test_sums_truncate_and_small_terms_vanish(sim):
    a, b, c = np.zeros((16, 16), F16), np.ones((16, 8), F16), np.full((16, 8), 2.0**24, F32)
    a[0, :3] = 1  # Rounding to nearest would give 2^24 + 4.
    a[1, :] = 0.75
    assert_same(multiply(sim, a, b, c)[:2, 0], [2**24 + 2, 2**24])


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_nan_and_infinity_stay_in_their_rows(sim, dtype):
    a, b, c = np.ones((16, 16), dtype), np.ones((16, 8), dtype), np.zeros((16, 8), F32)
    a[0, 0], a[1, 9], a[2, :2], c[3] = np.nan, -np.inf, [np.inf, -np.inf], np.inf
    b[9, 1] = 0
    result = multiply(sim, a, b, c)
    assert_same(result[:5, 0], [np.nan, -np.inf, np.nan, np.inf, 16])
    assert_same(result[:5, 1], [np.nan, np.nan, np.nan, np.inf, 15])


def test_count_only_gives_zeros(sim):
    sim.set(count_only=1)
    result = multiply(sim, np.ones((16, 16), F16), np.ones((16, 8), F16), np.ones((16, 8), F32))
    assert not result.any()
    assert sim.last_launch().mma_instructions == 1
