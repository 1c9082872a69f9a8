"""The layer that the others build on: ui4 weights with zero points, in groups of 128, and f16.

It needs only NumPy, because the GPU bundle carries it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
GROUP = 128
PERIOD = 257  # Rows of x repeat, which keeps the oracle cheap. No tile divides this.


@dataclass(frozen=True)
class Layer:
    """Seeded data for which every product and partial sum is exact in f32.

    A term is a multiple of 2^-8 below 2^-2, so K may reach 2^18. A right kernel
    therefore gives the same bits whatever order it sums in.
    """

    n: int
    k: int
    x: str = field(default="f16", kw_only=True)  # Or bf16. The result is f16 either way.

    def source(self, m: int | None, schedule: str = "") -> str:
        """The layer in MLIR. With no `m`, M is dynamic."""
        rows = "?" if m is None else m
        pin = f" {{lowp.schedule = {schedule}}}" if schedule else ""
        return f"""\
!x = tensor<{rows}x{self.k}x{self.x}>
!w = {self.weight_type}
!y = tensor<{rows}x{self.n}xf16>
func.func @main(%x: !x, %w: !w {{lowp.weight}}) -> !y {{
  %y = lowp.einsum "mk,nk->mn" %x, %w{pin} : (!x, !w) -> !y
  return %y : !y
}}
"""

    @property
    def weight_type(self) -> str:
        return (
            f"!lowp.qtensor<{self.n}x{self.k}xui4, block = [1, {GROUP}], scale = f16, zero = ui4>"
        )

    @cached_property
    def parts(self) -> tuple[Array, ...]:
        """Codes, scales and zero points."""
        rng = np.random.default_rng([self.n, self.k])
        groups = (self.n, -(-self.k // GROUP))
        codes = rng.integers(0, 16, (self.n, self.k), np.uint8)
        scale = np.ldexp(1.0, rng.integers(-8, -6, groups)).astype(np.float16)
        return codes, scale, rng.integers(0, 16, groups, np.uint8)

    @property
    def packed_bytes(self) -> int:
        """The least that a kernel can read: 4 bits a code or zero point, and 16 a scale."""
        return self.n * (self.k + 5 * -(-self.k // GROUP)) // 2

    def activations(self, m: int) -> Array:
        rows = np.random.default_rng(self.k).integers(-2, 3, (PERIOD, self.k), np.int8)
        return rows.astype(np.float16)[np.arange(m) % PERIOD]

    def inputs(self, m: int) -> list[Array]:
        """The parts of x."""
        return [self.activations(m)]

    @property
    def x_bytes(self) -> int:
        return 2

    def weights(self, rows: slice = slice(None)) -> Array:
        """Dequantized to f32. Each is also exact in f16 and bf16."""
        codes, scale, zero = (part[rows] for part in self.parts)
        group = np.arange(self.k) // GROUP
        values: Array = (codes.astype(np.float32) - zero[:, group]) * scale[:, group]
        return values

    def expected(self, m: int) -> Array:
        """The exact product with `activations(m)`, rounded once to f16."""
        return self._products[np.arange(m) % PERIOD]

    @cached_property
    def _products(self) -> Array:
        x = self.activations(PERIOD).astype(np.float32)
        bands = (self.weights(slice(row, row + 1024)) for row in range(0, self.n, 1024))
        return np.concatenate([x @ band.T for band in bands], axis=1).astype(np.float16)
