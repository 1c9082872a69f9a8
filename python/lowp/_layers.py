"""Layers that the compiler fuses: linear, mlp, rms_norm and glu."""

from __future__ import annotations

from typing import Any, cast

from numpy.typing import ArrayLike, DTypeLike

from lowp._arguments import (
    check_shape,
    float_result,
    list_outs,
    stored_dtype,
    to_activation,
    to_floats,
    to_rows,
)
from lowp._arrays import Array
from lowp._formats import FormatLike
from lowp._function import Value
from lowp._ir import ACTIVATIONS, F32, Tensor
from lowp._ops import einsum_options, to_operand
from lowp._program import Program
from lowp._qtensor import QTensor
from lowp._types import TensorType


def _multiply(program: Program, x: Tensor, w: Value, options: str) -> Tensor:
    weights = program.add(w, weight=True)
    op = f'lowp.einsum "...k,nk->...n" {x.name}, {weights.name}{options}'
    return program.op(op, [x, weights], TensorType(program.shape(w.shape[0]), F32))


def _to_matrix(value: object, rows: int | str, columns: int, what: str) -> Value:
    matrix = to_operand(value, what)
    check_shape(matrix, [rows, columns], what)
    return matrix


def _read_input(
    program: Program,
    x: Value,
    norm: ArrayLike | None,
    eps: float,
    format: FormatLike | None,
    scale: ArrayLike | None,
) -> Tensor:
    given = program.add_rows(x)
    rows = given if norm is None else program.normalize(given, norm, eps, "norm")
    return program.store(rows, given.type.dtype, format, scale, "input_")


def _gate(program: Program, gate: Tensor, up: Tensor, activation: str) -> Tensor:
    activate = ACTIVATIONS[to_activation(activation)]
    return program.map(lambda g, u: activate(g) * u, gate, up)


def _add_residual(program: Program, y: Tensor, residual: object, shape: tuple[int, ...]) -> Tensor:
    if residual is None:
        return y
    array = to_floats(residual, "residual")
    check_shape(array, shape, "residual")
    return program.map(lambda e, r: e + r, y, program.add_rows(array))


def linear(
    x: ArrayLike | QTensor,
    w: ArrayLike | QTensor,
    *,
    norm: ArrayLike | None = None,
    eps: float = 1e-6,
    input_format: FormatLike | None = None,
    input_scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    activation: str | None = None,
    gate: ArrayLike | QTensor | None = None,
    residual: ArrayLike | None = None,
    amax: bool = False,
    output_format: FormatLike | None = None,
    output_scale: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    accumulate: str | None = None,
    batch_invariant: bool = False,
    target: str | None = None,
    device: str = "auto",
    out: Value | tuple[Value | None, Array | None] | None = None,
) -> Any:
    """`x @ w.T` for `x` of shape (..., K) and `w` of (N, K), and the steps that the options name.

    The steps run in the order of the options, in float32. `x` is normalized as by `rms_norm`, and
    then quantized or rounded to its own dtype. With `gate`, a second matrix like `w`, the product
    and its bias are multiplied by `activation(x @ gate.T)`, where the default is "silu". The result
    is quantized, or rounded once. With `amax` it comes in a pair with its largest magnitude before
    that, and `out` is a pair too.

    >>> linear(np.float16([[1, 2]]), np.float16([[3, 4], [-5, 1]]), bias=[1, 1], activation="relu")
    array([[12.,  0.]], dtype=float16)
    """
    rows = to_rows(x, floats=norm is not None or input_format is not None)
    matrix = _to_matrix(w, "N", rows.shape[-1], "w")
    columns, length = matrix.shape
    outs = list_outs(
        out, 1 + bool(amax), "out must be a pair with amax, and one array or QTensor without"
    )
    stored = stored_dtype(dtype, output_format, outs[0], rows, matrix)
    options = einsum_options(accumulate, batch_invariant)

    program = Program(rows.shape[:-1])
    a = _read_input(program, rows, norm, eps, input_format, input_scale)
    opened = None
    if gate is not None:
        opened = _multiply(program, a, _to_matrix(gate, columns, length, "gate"), options)
    y = _multiply(program, a, matrix, options)
    if bias is not None:
        array = to_floats(bias, "bias")
        check_shape(array, [columns], "bias")
        y = program.map(lambda e, b: e + b, y, program.add(array))
    if opened is not None:
        y = _gate(program, opened, y, "silu" if activation is None else activation)
    elif activation is not None:
        y = program.map(ACTIVATIONS[to_activation(activation)], y)
    y = _add_residual(program, y, residual, (*rows.shape[:-1], columns))
    results = [program.store(y, stored, output_format, output_scale, "output_")]
    if not amax:
        return program.run(results, outs, target, device)[0]
    return tuple(program.run([*results, program.amax(y)], outs, target, device))


def mlp(
    x: ArrayLike | QTensor,
    gate: ArrayLike | QTensor,
    up: ArrayLike | QTensor,
    down: ArrayLike | QTensor,
    *,
    norm: ArrayLike | None = None,
    eps: float = 1e-6,
    input_format: FormatLike | None = None,
    activation: str = "silu",
    hidden_format: FormatLike | None = None,
    residual: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    accumulate: str | None = None,
    batch_invariant: bool = False,
    target: str | None = None,
    device: str = "auto",
    out: Array | None = None,
) -> Array:
    """A gated block: `linear(x, up, gate=gate)` and then a `linear` with `down`, in one program.

    `gate` and `up` have the shape (H, K), and `down` (N, H). The hidden values are quantized to
    `hidden_format`, or rounded to the dtype that `linear(x, up)` has.

    >>> w = np.float32([[2]])
    >>> mlp(np.float32([3]), w, w, w, activation="relu", residual=[1])
    array([73.], dtype=float32)
    """
    rows = to_rows(x, floats=norm is not None or input_format is not None)
    gates = _to_matrix(gate, "H", rows.shape[-1], "gate")
    ups = _to_matrix(up, gates.shape[0], rows.shape[-1], "up")
    downs = _to_matrix(down, "N", gates.shape[0], "down")
    stored = float_result(dtype, out, rows, ups, downs)
    options = einsum_options(accumulate, batch_invariant)

    program = Program(rows.shape[:-1])
    a = _read_input(program, rows, norm, eps, input_format, None)
    g, u = (_multiply(program, a, matrix, options) for matrix in (gates, ups))
    h = _gate(program, g, u, activation)
    h = program.store(h, float_result(None, None, rows, ups), hidden_format, None)
    y = _multiply(program, h, downs, options)
    y = _add_residual(program, y, residual, (*rows.shape[:-1], downs.shape[0]))
    return cast(Array, program.run([program.round(y, stored)], [out], target, device)[0])


def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-6,
    format: FormatLike | None = None,
    scale: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    target: str | None = None,
    device: str = "auto",
    out: Value | None = None,
) -> Any:
    """`x * rsqrt(mean(x * x) + eps) * weight` along the last axis, in float32.

    Returns a QTensor of `format`, by its rule or with the given `scale`, or else an array.

    >>> rms_norm(np.float16([2, -2]), [1, 3], eps=0)
    array([ 1., -3.], dtype=float16)
    """
    rows = to_rows(x, floats=True)
    stored = stored_dtype(dtype, format, out, rows)
    program = Program(rows.shape[:-1])
    y = program.normalize(program.add_rows(rows), weight, eps, "weight")
    return program.run([program.store(y, stored, format, scale)], [out], target, device)[0]


def glu(
    x: ArrayLike,
    up: ArrayLike,
    *,
    activation: str = "silu",
    format: FormatLike | None = None,
    scale: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    target: str | None = None,
    device: str = "auto",
    out: Value | None = None,
) -> Any:
    """`activation(x) * up` in float32, for two arrays of one shape, stored as by `rms_norm`.

    >>> glu(np.float16([2, -2]), np.float16([3, 3]), activation="relu")
    array([6., 0.], dtype=float16)
    """
    gates, ups = to_rows(x, floats=True), to_floats(up, "up")
    check_shape(ups, gates.shape, "up")
    stored = stored_dtype(dtype, format, out, gates, ups)
    program = Program(gates.shape[:-1])
    y = _gate(program, program.add_rows(gates), program.add_rows(ups), activation)
    return program.run([program.store(y, stored, format, scale)], [out], target, device)[0]
