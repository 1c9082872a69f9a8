"""Writes a function while it gathers the arrays to call it on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from lowp import _calls
from lowp._arguments import check_shape, to_floats
from lowp._formats import FormatLike, find_format, quantized_type
from lowp._function import Value, call
from lowp._ir import F32, Tensor, Writer
from lowp._ops import (
    given_part,
    spread_part,
    type_of,
)
from lowp._qtensor import QTensor
from lowp._types import DType, QTensorType, Sizes


class Program(Writer):
    """Its tensors all start with the axes `rows`, whose sizes are left dynamic."""

    def __init__(self, rows: Sequence[int]) -> None:
        super().__init__()
        self._rows = tuple(rows)
        self._values: list[Value] = []

    def shape(self, *sizes: int | None) -> Sizes:
        """The rows' axes, and then these."""
        return (None,) * len(self._rows) + sizes

    def add(
        self,
        value: Value,
        shape: Sizes | None = None,
        *,
        weight: bool = False,
        updated: bool = False,
    ) -> Tensor:
        """An argument, by default of a static shape. Only a QTensor can keep a repacked form.

        The first result is what becomes of one that is `updated`.
        """
        self._values.append(value)
        type = type_of(value).with_shape(value.shape if shape is None else shape)
        if updated:
            return self.argument(type, "lowp.inplace = 0")
        return self.argument(type, "lowp.weight" if weight and isinstance(value, QTensor) else "")

    def add_rows(self, value: Value) -> Tensor:
        return self.add(value, self.shape(*value.shape[len(self._rows) :]))

    def normalize(self, x: Tensor, weight: ArrayLike | None, eps: float, what: str) -> Tensor:
        """RMSNorm, in f32."""
        if isinstance(eps, bool) or not isinstance(eps, int | float | np.floating):
            raise TypeError(f"eps must be a number, not {eps!r}")
        if not 0 <= eps <= float(np.finfo(F32).max):
            raise ValueError(f"eps must be at least 0, and finite in float32, not {eps}")
        length = cast(int, x.type.shape[-1])
        squares = self.reduce(lambda e, total: total + e * e, x, x.rank - 1)
        inverse = self.map(lambda total: (total / length + eps).apply("math.rsqrt"), squares)
        by_row = inverse, range(inverse.rank)
        if weight is None:
            return self.map(lambda e, r: e * r, x, by_row)
        weight = to_floats(weight, what)
        check_shape(weight, [length], what)
        return self.map(lambda e, r, w: e * r * w, x, by_row, self.add(weight))

    def amax(self, x: Tensor) -> Tensor:
        return self.reduce(lambda e, m: e.apply("math.absf").apply("arith.maximumf", m), x, 0)

    def store(
        self,
        x: Tensor,
        dtype: DType,
        format: FormatLike | None,
        scale: object,
        prefix: str = "",
        shape: Sizes | None = None,
    ) -> Tensor:
        """Quantizes `x` if there is a format, and else rounds it. `prefix` names the options.

        `shape` is that of `x`, if others than the rows' axes are dynamic.
        """
        if format is None and scale is not None:
            raise ValueError(f"{prefix}scale needs {prefix}format")
        if format is None:
            return x if x.type.dtype == dtype else self.round(x, dtype)
        chosen = find_format(format)
        type = quantized_type(chosen, x.type.shape, x.type.dtype)
        if scale is None:
            return self.quantize(x, type, chosen.rule)
        given = given_part(scale, None, type.scale, f"{prefix}scale")
        type = QTensorType(type.shape, type.dtype, type.block, given.dtype)
        whole = type.with_shape(shape or (*self._rows, *type.shape[len(self._rows) :]))
        given = spread_part(given, f"{prefix}scale", whole.parts()["scale"], whole)
        return self.quantize(x, type, self.add(given, type.parts()["scale"].shape))

    def run(
        self, results: Sequence[Tensor], outs: Sequence[object], target: str | None, device: str
    ) -> list[Value]:
        return call(_calls.load(self.finish(results), target, device), self._values, outs)
