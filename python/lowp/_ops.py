"""quantize, dequantize, einsum and promote_types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowp import _arrays, _calls, _sources
from lowp._arrays import Array
from lowp._formats import (
    RULES,
    Block,
    FormatLike,
    choose,
    computed_parts,
    find_format,
    resolve_block,
    resolve_global_axes,
)
from lowp._function import Value, call
from lowp._qtensor import QTensor, fit_part
from lowp._types import (
    FLOATS,
    DType,
    QTensorType,
    TensorType,
    Type,
    describe,
    dtype_name,
    named_dtype,
    to_dtype,
    to_integer,
)

_F32, _F64, _I32 = map(named_dtype, ("float32", "float64", "int32"))


def check_dtype(dtype: DType, allowed: Sequence[DType], what: str, remedy: str = "") -> DType:
    if dtype not in allowed:
        listed = ", ".join(map(str, allowed))
        raise TypeError(f"{what} is {dtype}, but must be one of {listed}{remedy}")
    return dtype


def result_dtype(dtype: DTypeLike | None, out: object, default: DType) -> DType:
    if dtype is not None:
        return to_dtype(dtype, "dtype")
    return default if out is None else _arrays.native_dtype(_arrays.check_out(out, None, "out"))


def given_part(value: object, dtype: DType | None, default: DType, what: str) -> Array:
    """An array brings its dtype, which must be `dtype` if that is set. A number takes one on."""
    if isinstance(value, str | type | np.dtype) and what in ("scale", "zero"):
        raise TypeError(f"{what} takes values; to choose their type, pass {what}_dtype")
    if dtype is None and not _arrays.is_untyped(value):
        array = _arrays.to_array(value, what)
        if array.dtype in (_F64, np.int64):
            raise TypeError(f"{what} is {array.dtype}; convert it to {default} or the like")
        to_dtype(array.dtype, f"the dtype of {what}")
        return array
    return _arrays.to_typed_array(value, default if dtype is None else dtype, what)


def spread_part(array: Array, role: str, wanted: TensorType, whole: QTensorType) -> Array:
    """As `fit_part`, but an array of rank 0 serves every block."""
    if array.ndim == 0:
        array = np.broadcast_to(array, cast(tuple[int, ...], wanted.shape))
    return fit_part(array, role, wanted, whole)


def quantize(
    x: ArrayLike,
    format: FormatLike,
    *,
    block: Block | None = None,
    rule: str | None = None,
    scale_dtype: DTypeLike | None = None,
    zero_dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    zero: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    global_scale: ArrayLike | None = None,
    global_axes: Sequence[int] = (),
    seed: int | None = None,
    target: str | None = None,
    device: str = "auto",
    out: QTensor | None = None,
) -> QTensor:
    """Rounds float16, bfloat16 or float32 values to codes, with the same bits on every target.

    `format` is a `Format`, a key of `lowp.FORMATS` or the codes' dtype, and gives the defaults of
    `block`, `rule` and `scale_dtype`. `block` has a size for each axis, where None is the whole
    axis, or is one size for the last. `minmax` gives signed codes an offset, and unsigned ones a
    zero point, as does any `zero_dtype`. With `scale` no rule runs, and the result has just the
    parts that are given. Codes round to the nearest, ties to even, or stochastically with a `seed`.

    >>> q = quantize(np.array([0.3, -2.5, 48], np.float32), "mxfp4")
    >>> float(q.scale[0]), q.dequantize()
    (8.0, array([ 0., -4., 48.], dtype=float32))
    """
    chosen = find_format(format)
    x = _arrays.to_typed_array(x, _F32, "x") if _arrays.is_untyped(x) else _arrays.to_array(x, "x")
    check_dtype(x.dtype, FLOATS, "x", "; convert it with astype(np.float32)")
    if scale is None and (zero is not None or offset is not None):
        raise ValueError("a zero or an offset can be given only with a scale")
    if scale is not None and rule is not None:
        raise ValueError("give a scale or a rule that computes it, not both")
    if scale is not None and zero is None and zero_dtype is not None:
        raise ValueError("with a given scale, zero_dtype needs a given zero")
    if scale is None:
        rule = choose(chosen.rule if rule is None else rule, "rule", RULES)

    codes = named_dtype(chosen.codes)
    asked_scale = None if scale_dtype is None else to_dtype(scale_dtype, "scale_dtype")
    asked_zero = None if zero_dtype is None else to_dtype(zero_dtype, "zero_dtype")
    own_scale = x.dtype if chosen.scale is None else named_dtype(chosen.scale)
    scales = own_scale if asked_scale is None else asked_scale
    offsets = scales if scales in FLOATS else x.dtype
    given = {
        role: given_part(value, asked, default, role)
        for role, value, asked, default in [
            ("scale", scale, asked_scale, scales),
            ("zero", zero, asked_zero, codes),
            ("offset", offset, None, offsets),
            ("global", global_scale, _F32, _F32),
        ]
        if value is not None
    }
    dtypes = {"codes": codes, "scale": scales} | {role: part.dtype for role, part in given.items()}
    if rule:
        dtypes |= computed_parts(codes, rule, offsets, asked_zero)
    blocks, axes = resolve_block(chosen, block, x.ndim), resolve_global_axes(global_axes, x.ndim)
    result = describe(x.shape, blocks, dtypes, axes)

    values: list[Value] = [x]
    for role, part in given.items():
        values.append(spread_part(part, role, result.parts()[role], result))
    if seed is not None:
        bits = to_integer(seed, "the seed", -(2**63), 2**64) % 2**64
        values.append(np.array(bits, np.uint64).view(np.int64))
    source = _sources.quantize(x.dtype, result, rule, tuple(given), seed is not None)
    return cast(QTensor, call(_calls.load(source, target, device), values, [out])[0])


def dequantize(
    q: QTensor, dtype: DTypeLike | None, target: str | None, device: str, out: Array | None
) -> Array:
    result = check_dtype(result_dtype(dtype, out, _F32), FLOATS, "the result")
    program = _calls.load(_sources.dequantize(q.type, result), target, device)
    return cast(Array, call(program, [q], [out])[0])


def to_operand(operand: object, what: str) -> Value:
    if isinstance(operand, QTensor):
        return operand
    array = _arrays.to_array(operand, what)
    try:
        promote_types(array.dtype)
    except TypeError:
        raise TypeError(
            f"{what} is {array.dtype}, which an einsum does not take; "
            "convert it to int32 or a float type with astype"
        ) from None
    return array


def type_of(value: Value) -> Type:
    return value.type if isinstance(value, QTensor) else TensorType(value.shape, value.dtype)


def promote_values(values: Sequence[Value]) -> DType:
    return promote_types(*(v if isinstance(v, QTensor) else v.dtype for v in values))


def einsum_options(accumulate: object, batch_invariant: object) -> str:
    """As MLIR writes them after the operands."""
    if not isinstance(batch_invariant, bool | np.bool_):
        raise TypeError(f"batch_invariant must be True or False, not {batch_invariant!r}")
    text = " batch_invariant" if batch_invariant else ""
    if accumulate is None:
        return text
    return f" accumulate({choose(accumulate, 'accumulate mode', ('fast', 'exact'))}){text}"


def einsum(
    equation: str,
    *operands: ArrayLike | QTensor,
    dtype: DTypeLike | None = None,
    accumulate: str | None = None,
    batch_invariant: bool = False,
    target: str | None = None,
    device: str = "auto",
    out: Array | None = None,
) -> Array:
    """NumPy's einsum over any mix of arrays and QTensors, rounded once to the result's dtype.

    That is `dtype`, else the dtype of `out`, else what `promote_types` gives. The last QTensor is
    taken for the weights, and keeps its repacked form for later calls.

    FP8 tensor cores move their short sums to float32 every 128 terms. With `accumulate="fast"` they
    need not, and with "exact" they are not used. With `batch_invariant`, a row's bits do not depend
    on the other rows or on how many there are.

    >>> ones = np.ones(200, "int4")
    >>> einsum("k,k", ones, ones)
    array(200, dtype=int32)
    """
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a string, not {type(equation).__name__}")
    if not operands:
        raise ValueError("an einsum needs at least one operand")
    values = [to_operand(operand, f"operand {at}") for at, operand in enumerate(operands)]
    promoted = promote_values(values)
    result = result_dtype(dtype, out, promoted)
    check_dtype(result, (*FLOATS, _F64, *([_I32] if promoted == _I32 else [])), "the result")
    types, options = tuple(map(type_of, values)), einsum_options(accumulate, batch_invariant)
    # `str.__str__` leaves no subclass that could print as other text than was checked.
    source = _sources.einsum(str.__str__(equation), types, result, options)
    return cast(Array, call(_calls.load(source, target, device), values, [out])[0])


def promote_types(*types: DTypeLike | QTensor, mode: str = "lowp") -> DType:
    """The result dtype of an einsum whose operands are these dtypes, their names or QTensors.

    The modes "aqt" and "jax" give what those libraries do, and see a QTensor as its codes. Raises
    TypeError where the mode has no answer.

    >>> promote_types("int4", "float8_e4m3fn", np.float16)
    dtype('float16')
    """
    mode = choose(mode, "mode", ("lowp", "aqt", "jax"))

    def name(value: DTypeLike | QTensor) -> str:
        if isinstance(value, QTensor):
            return "qtensor" if mode == "lowp" else value.type.dtype.name
        return dtype_name(value, "each type")

    return named_dtype(_calls.promote(tuple(map(name, types)), mode))
