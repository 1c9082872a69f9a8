"""Quantized formats in NumPy, written from the op reference."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
CODES = {"i4": (-8, 7), "ui4": (0, 15), "i8": (-128, 127), "ui8": (0, 255)}
f32 = np.float32


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def rounded(values, name):
    return np.asarray(values, f32).astype(FLOATS[name]).astype(f32)


def random_values(rng, shape, name):
    if name in CODES:
        return rng.integers(*CODES[name], shape, endpoint=True)
    return rounded(rng.standard_normal(shape), name)


def assert_same_bits(got, expected):
    """Zeros' signs count. Any NaN equals any other."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@dataclass(frozen=True)
class Format:
    shape: tuple
    block: tuple  # None is the whole axis.
    code: str
    scale: str
    field: str | None = None  # "zero" or "offset"
    shift: str | None = None

    @staticmethod
    def random(rng, shape):
        block = tuple(pick(rng, [1, 2, 3, 16, None]) for _ in shape)
        field = pick(rng, [None, "zero", "zero", "offset"])
        shift = field and pick(rng, FLOATS | CODES if field == "zero" else FLOATS)
        return Format(tuple(shape), block, pick(rng, CODES), pick(rng, FLOATS), field, shift)

    def __str__(self):
        block = ", ".join(str(size or "*") for size in self.block)
        extra = f", {self.field} = {self.shift}" if self.field else ""
        head = tensor(self.shape, self.code).removeprefix("tensor")[:-1]
        return f"!lowp.qtensor{head}, block = [{block}], scale = {self.scale}{extra}>"

    @property
    def counts(self):
        pairs = zip(self.shape, self.block, strict=True)
        return tuple(-(-size // block) if block else 1 for size, block in pairs)

    def spread(self, per_block):
        """From one value per block to one per element."""
        for axis, (size, block) in enumerate(zip(self.shape, self.block, strict=True)):
            per_block = np.take(per_block, np.arange(size) // (block or max(size, 1)), axis)
        return per_block

    def reduce(self, function, x):
        result = np.zeros(self.counts, f32)
        for at in np.ndindex(self.counts):
            pairs = zip(at, self.block, strict=True)
            part = x[tuple(slice(i * b, (i + 1) * b) if b else slice(None) for i, b in pairs)]
            result[at] = function(part) if part.size else 0
        return result

    def random_parts(self, rng):
        parts = [random_values(rng, self.shape, self.code)]
        names = [self.scale, self.shift] if self.field else [self.scale]
        return parts + [random_values(rng, self.counts, name) for name in names]

    def values(self, parts, dtype):
        codes, scale, shift = parts[0].astype(dtype), self.spread(parts[1]).astype(dtype), dtype(0)
        if self.field:
            shift = self.spread(parts[2]).astype(dtype)
        return codes * scale + shift if self.field == "offset" else (codes - shift) * scale
