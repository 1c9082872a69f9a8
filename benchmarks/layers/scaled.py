"""The benchmarks' layer with MXFP8, MXFP4 or NVFP4 on both sides. It needs only NumPy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from layers.base import PERIOD, Array
from layers.floats import GLOBAL, FloatLayer


@dataclass(frozen=True)
class ScaledLayer(FloatLayer):
    """With `quantizes`, x arrives in bf16, and quantizing it loses nothing.

    A term is a multiple of 2^-16 below 2^-4, so sums are exact for K up to 2^12.
    """

    quantizes: bool = False

    @property
    def group(self) -> int:
        return self.format.group or self.k

    @property
    def code_bits(self) -> int:
        return int(self.format.code[1])

    def source(self, m: int | None, schedule: str = "") -> str:
        rows = "?" if m is None else m
        pin = f" {{lowp.schedule = {schedule}}}" if schedule else ""
        x, first = "%x: !x", ""
        if self.quantizes:
            x, rule = "%wide: !wide", "rule(floor)"
            if self.format.has_global:
                x, rule = f"{x}, %g: tensor<f32>", "rule(nvfp4) global(%g : tensor<f32>)"
            first = f"%x = lowp.quantize %wide {rule} : !wide -> !x"
        return f"""\
!wide = tensor<{rows}x{self.k}xbf16>
!x = {self.weight_type.replace(f"<{self.n}x", f"<{rows}x")}
!w = {self.weight_type}
!y = tensor<{rows}x{self.n}xf16>
func.func @main({x}, %w: !w {{lowp.weight}}) -> !y {{
  {first}
  %y = lowp.einsum "mk,nk->mn" %x, %w{pin} : (!x, !w) -> !y
  return %y : !y
}}
"""

    def x_parts(self, m: int) -> list[Array]:
        """Codes, scales and any global scale. Each block holds the largest code."""
        codes, scale, *rest = FloatLayer(PERIOD, self.k, self.name).parts
        codes[:, :: self.group] = 6
        rows = np.arange(m) % PERIOD
        return [codes[rows], scale[rows], *rest]

    def inputs(self, m: int) -> list[Array]:
        parts = self.x_parts(m)
        return [self.activations(m), *parts[2:]] if self.quantizes else parts

    def activations(self, m: int) -> Array:
        codes, scale = self.x_parts(m)[:2]
        values: Array = codes * scale.repeat(self.group, axis=1)
        return values * GLOBAL if self.format.has_global else values
