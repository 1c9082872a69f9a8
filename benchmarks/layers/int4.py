"""The int4 layer in each variant that gfx11 is counted in. It needs only NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layers.base import GROUP, Array, Layer


@dataclass(frozen=True)
class Int4Layer(Layer):
    """Scales have the type of x. Symmetric codes are i4, which `parts` holds with 8 added."""

    symmetric: bool = False

    @property
    def weight_type(self) -> str:
        code, zero = ("i4", "") if self.symmetric else ("ui4", ", zero = ui4")
        fields = f"block = [1, {GROUP}], scale = {self.x}{zero}"
        return f"!lowp.qtensor<{self.n}x{self.k}x{code}, {fields}>"

    @cached_property
    def parts(self) -> tuple[Array, ...]:
        codes, scale, zero = Layer(self.n, self.k).parts
        return codes, scale, np.full_like(zero, 8) if self.symmetric else zero

    @property
    def packed_bytes(self) -> int:
        return super().packed_bytes - self.symmetric * self.n * -(-self.k // GROUP) // 2
