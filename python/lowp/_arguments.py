"""Checks and converts what a caller gives the layers and attention."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lowp import _arrays
from lowp._arrays import Array
from lowp._formats import FormatLike, choose
from lowp._function import Value
from lowp._ir import ACTIVATIONS, F32
from lowp._ops import check_dtype, promote_values, result_dtype, to_operand
from lowp._qtensor import QTensor
from lowp._types import FLOATS, DType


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


def to_number(value: Any, what: str) -> str:
    """As MLIR spells it."""
    is_float = isinstance(value, np.generic) and value.dtype in FLOATS
    if isinstance(value, bool) or not (is_float or isinstance(value, numbers.Real)):
        raise TypeError(f"{what} must be a number, not {value!r}")
    number = value if isinstance(value, int) else float(value)
    if not abs(number) <= float(np.finfo(F32).max):
        raise ValueError(f"{what} must be finite in float32, not {value}")
    return f"{number:.9e}"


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


def find_sizes(operands: Mapping[str, tuple[str, Value]]) -> dict[str, int]:
    """Checks that named operands agree on the size of each label, where `_` is 1."""
    known = {"_": 1}
    for name, (term, value) in operands.items():
        check_shape(value, [known.get(label, label) for label in term], name)
        known.update(zip(term, value.shape, strict=True))
    return known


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
