"""The benchmarks' layers whose operands are both narrow. They need only NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layers.base import PERIOD, Array, Layer

E4M3, E8M0 = "f8E4M3FN", "f8E8M0FNU"


@dataclass(frozen=True)
class Side:
    code: str
    rows: int | None  # None is the whole axis.
    columns: int | None
    scale: str = "f32"

    def type(self, shape: str) -> str:
        block = ["1"] * (shape.count("x") - 1) + [str(self.rows or "*"), str(self.columns or "*")]
        fields = f"block = [{', '.join(block)}], scale = {self.scale}"
        return f"!lowp.qtensor<{shape}x{self.code}, {fields}>"

    def draw(self, rows: int, k: int, seed: int) -> tuple[Array, Array]:
        """Codes of at most 2, and scales of 2^-4 or 2^-3."""
        rng = np.random.default_rng([rows, k, seed])
        blocks = (-(-rows // (self.rows or rows)), -(-k // (self.columns or k)))
        scale = np.ldexp(1.0, rng.integers(-4, -2, blocks)).astype(np.float32)
        return rng.integers(-2, 3, (rows, k), np.int8), scale

    def values(self, codes: Array, scale: Array, rows: slice = slice(None)) -> Array:
        count, k = codes.shape
        blocks = np.arange(count)[rows] // (self.rows or count), np.arange(k) // (self.columns or k)
        values: Array = codes[rows] * scale[np.ix_(*blocks)]
        return values


TOKEN_BLOCKS, WEIGHT_BLOCKS = Side(E4M3, 1, 128), Side(E4M3, 128, 128)
ROWS = Side(E4M3, 1, None)
# The formats of x and of the weights, and the einsum's options.
RECIPES = {
    "fp8-tensor": (Side(E4M3, None, None), Side(E4M3, None, None), ""),
    "fp8-row": (ROWS, ROWS, ""),
    "fp8-row-fast": (ROWS, ROWS, "accumulate(fast)"),
    "fp8-block": (TOKEN_BLOCKS, WEIGHT_BLOCKS, ""),
    "mxfp8": (Side(E4M3, 1, 32, E8M0), Side(E4M3, 1, 32, E8M0), ""),
    "mxfp8-mxfp4": (Side(E4M3, 1, 32, E8M0), Side("f4E2M1FN", 1, 32, E8M0), ""),
    "int8-row": (Side("i8", 1, None), Side("i8", 1, None), ""),
    "w4a8-int8": (Side("i8", 1, None), Side("i4", 1, 128), ""),
    "w4a8-fp8": (ROWS, Side("i4", 1, 128), ""),
}


@dataclass(frozen=True)
class PairLayer(Layer):
    """A term is a multiple of 2^-8 below 2^-3, and a sum of codes stays far below 2^13.

    So even the short sums of FP8 tensor cores are exact.
    """

    recipe: str
    bias: bool = False

    @property
    def sides(self) -> tuple[Side, Side]:
        return RECIPES[self.recipe][:2]

    @property
    def x_bytes(self) -> int:
        return 1

    def source(self, m: int | None, schedule: str = "") -> str:
        rows = "?" if m is None else m
        options = RECIPES[self.recipe][2] + (f" {{lowp.schedule = {schedule}}}" if schedule else "")
        add_bias = """
  %z = linalg.generic {indexing_maps = [affine_map<(m, n) -> (n)>, affine_map<(m, n) -> (m, n)>],
                       iterator_types = ["parallel", "parallel"]} ins(%b : !b) outs(%y : !y) {
  ^bb0(%term: f16, %sum: f16):
    %biased = arith.addf %sum, %term : f16
    linalg.yield %biased : f16
  } -> !y"""
        return f"""\
!x = {self.sides[0].type(f"{rows}x{self.k}")}
!w = {self.sides[1].type(f"{self.n}x{self.k}")}
!b = tensor<{self.n}xf16>
!y = tensor<{rows}x{self.n}xf16>
func.func @main(%x: !x, %w: !w {{lowp.weight}}{", %b: !b" * self.bias}) -> !y {{
  %y = lowp.einsum "mk,nk->mn" %x, %w {options} : (!x, !w) -> !y{add_bias * self.bias}
  return {"%z" if self.bias else "%y"} : !y
}}
"""

    @cached_property
    def parts(self) -> tuple[Array, ...]:
        bias = np.arange(self.n) % 7
        return (*self.sides[1].draw(self.n, self.k, 0), bias.astype(np.float16))[: 2 + self.bias]

    @property
    def packed_bytes(self) -> int:
        side, (codes, scale) = self.sides[1], self.parts[:2]
        code_bits = 4 if side.code in ("i4", "f4E2M1FN") else 8
        return codes.size * code_bits // 8 + scale.size * (1 if side.scale == E8M0 else 4)

    def inputs(self, m: int) -> list[Array]:
        codes, scale = self.sides[0].draw(PERIOD, self.k, 1)
        rows = np.arange(m) % PERIOD
        return [codes[rows], scale[rows] if self.sides[0].rows else scale]

    def activations(self, m: int) -> Array:
        codes, scale = self.inputs(m)
        return self.sides[0].values(codes, scale)

    def weights(self, rows: slice = slice(None)) -> Array:
        return self.sides[1].values(self.parts[0], self.parts[1], rows)

    def expected(self, m: int) -> Array:
        product = super().expected(m)
        return product + self.parts[2] if self.bias else product
