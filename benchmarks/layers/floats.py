"""The benchmarks' layer with float codes. It needs only NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layers.base import Array, Layer


@dataclass(frozen=True)
class Format:
    code: str
    scale: str
    group: int | None  # None is a whole row.
    has_global: bool = False


FORMATS = {
    "fp8": Format("f8E4M3FN", "f32", None),
    "mxfp8": Format("f8E4M3FN", "f8E8M0FNU", 32),
    "mxfp6": Format("f6E2M3FN", "f8E8M0FNU", 32),
    "mxfp4": Format("f4E2M1FN", "f8E8M0FNU", 32),
    "nvfp4": Format("f4E2M1FN", "f8E4M3FN", 16, has_global=True),
}
GLOBAL = 0.5


@dataclass(frozen=True)
class FloatLayer(Layer):
    """Its codes are the values of E2M1, which each of these formats holds.

    A term is a multiple of 2^-8 below 2^-1, so sums are exact for K up to 2^17.
    """

    name: str

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    @property
    def weight_type(self) -> str:
        form = self.format
        extra = ", global = f32" if form.has_global else ""
        block = f"block = [1, {form.group or '*'}]"
        return f"!lowp.qtensor<{self.n}x{self.k}x{form.code}, {block}, scale = {form.scale}{extra}>"

    @cached_property
    def parts(self) -> tuple[Array, ...]:
        rng = np.random.default_rng([self.n, self.k])
        magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
        codes = rng.choice(np.concatenate([magnitudes, -magnitudes]), (self.n, self.k))
        groups = (self.n, -(-self.k // (self.format.group or self.k)))
        scale = np.ldexp(1.0, rng.integers(-6, -4, groups)).astype(np.float32)
        return (codes, scale, np.array(GLOBAL, np.float32))[: 2 + self.format.has_global]

    @property
    def packed_bytes(self) -> int:
        codes, scale = self.parts[:2]
        scale_bytes = 4 if self.format.scale == "f32" else 1
        return codes.size * int(self.format.code[1]) // 8 + scale.size * scale_bytes

    def weights(self, rows: slice = slice(None)) -> Array:
        codes, scale = (part[rows] for part in self.parts[:2])
        values: Array = codes * scale[:, np.arange(self.k) // (self.format.group or self.k)]
        return values * GLOBAL if self.format.has_global else values
