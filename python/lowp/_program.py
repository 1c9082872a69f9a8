"""Writes a function while it gathers the arrays to call it on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowp import _arrays, _calls
from lowp._arrays import Array
from lowp._formats import FormatLike, choose, find_format, quantized_type
from lowp._function import Value, call
from lowp._ir import ACTIVATIONS, F32, Tensor, Writer
from lowp._ops import check_dtype, given_part, promote_values, result_dtype, to_operand, type_of
from lowp._qtensor import QTensor, fit_part
from lowp._types import FLOATS, DType, QTensorType, Sizes


def to_floats(value: object, what: str) -> Array:
    if isinstance(value, QTensor):
        raise TypeError(f"{what} must be an array of floats here, not a QTensor")
    if _arrays.is_untyped(value):
        return _arrays.to_typed_array(value, F32, what)
    array = _arrays.to_array(value, what)
    check_dtype(array.dtype, FLOATS, what, "; convert it with astype(np.float32)")
    return array


def to_indices(value: object, what: str) -> Array:
    array = _arrays.to_array(value, what)
    check_dtype(array.dtype, [np.dtype(np.int32), np.dtype(np.int64)], what)
    return array


def to_i32(value: object, what: str) -> Array:
    """Every entry is clamped where it is used, so saturating it changes nothing."""
    array = to_indices(value, what)
    limits = np.iinfo(np.int32)
    return array if array.dtype == np.int32 else array.clip(limits.min, limits.max).astype(np.int32)


def to_activation(name: object) -> str:
    return choose(name, "activation", list(ACTIVATIONS))


def to_rows(x: object, *, floats: bool) -> Value:
    """A layer's input, whose last axis is a row."""
    value = to_floats(x, "x") if floats else to_operand(x, "x")
    if value.ndim == 0:
        raise ValueError("x needs at least one axis")
    return value


def check_shape(value: Value, wanted: Sequence[int | str], what: str) -> None:
    """A letter in `wanted` is any size."""
    if len(wanted) != value.ndim or any(
        size not in (own, str(size)) for size, own in zip(wanted, value.shape, strict=True)
    ):
        listed = ", ".join(map(str, wanted)) + "," * (len(wanted) == 1)
        raise ValueError(f"{what} has the shape {value.shape}, but must have ({listed})")


def list_outs(out: object, count: int, complaint: str) -> list[object]:
    """An entry for each of a call's results."""
    if out is None:
        return [None] * count
    outs = list(out) if isinstance(out, tuple) else [out]
    if len(outs) != count:
        raise ValueError(complaint)
    return outs


def float_result(dtype: DTypeLike | None, out: object, *operands: Value) -> DType:
    promoted = promote_values(operands)
    chosen = result_dtype(dtype, out, promoted if promoted in FLOATS else F32)
    return check_dtype(chosen, FLOATS, "the result")


def stored_dtype(
    dtype: DTypeLike | None, format: FormatLike | None, out: object, *operands: Value
) -> DType:
    if format is not None and dtype is not None:
        raise ValueError("give the result a dtype or a format, not both")
    return float_result(dtype, out, *operands) if format is None else F32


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
        wanted = whole.parts()["scale"]
        if given.ndim == 0:
            given = np.broadcast_to(given, cast(tuple[int, ...], wanted.shape))
        given = fit_part(given, f"{prefix}scale", wanted, whole)
        return self.quantize(x, type, self.add(given, type.parts()["scale"].shape))

    def run(
        self, results: Sequence[Tensor], outs: Sequence[object], target: str | None, device: str
    ) -> list[Value]:
        return call(_calls.load(self.finish(results), target, device), self._values, outs)
