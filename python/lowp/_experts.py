"""Products whose rows pick their weights: grouped_einsum and moe."""

from __future__ import annotations

import re
from typing import cast

from numpy.typing import ArrayLike, DTypeLike

from lowp._arguments import (
    check_shape,
    find_sizes,
    float_result,
    to_activation,
    to_floats,
    to_indices,
    to_rows,
)
from lowp._arrays import Array
from lowp._formats import FormatLike, find_format, quantized_type
from lowp._function import Value
from lowp._ir import F32
from lowp._ops import check_dtype, einsum_options, promote_values, result_dtype, to_operand
from lowp._program import Program
from lowp._qtensor import QTensor
from lowp._types import FLOATS, Sizes, TensorType, to_mlir

_GROUPED = re.compile("([A-Za-z]{2,3}),([A-Za-z]{3})->([A-Za-z]{2,3})")


def grouped_einsum(
    equation: str,
    x: ArrayLike | QTensor,
    w: ArrayLike | QTensor,
    *,
    sizes: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    accumulate: str | None = None,
    batch_invariant: bool = False,
    target: str | None = None,
    device: str = "auto",
    out: Array | None = None,
) -> Array:
    """Multiplies each row of `x` by the matrix of `w` that `sizes` or `ids` gives it.

    With `sizes` the equation is "mk,gnk->mn" for runs of rows, or "gmk,gnk->gmn" for padded groups.
    With `ids` it is "tk,gnk->tjn", "tjk,gnk->tjn" or "mk,gnk->mn". `w` may also be "gkn". A row in
    no group gives 0. The other options are those of `einsum`.

    >>> x, w = np.float32([[1], [2], [3]]), np.float32([[[10]], [[20]]])
    >>> grouped_einsum("mk,gnk->mn", x, w, ids=[1, -1, 0]).ravel()
    array([20.,  0., 30.], dtype=float32)
    """
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a string, not {type(equation).__name__}")
    if not (form := _GROUPED.fullmatch(str.replace(equation, " ", ""))):
        raise ValueError(f"the equation must be like 'mk,gnk->mn', not {equation!r}")
    if (sizes is None) == (ids is None):
        raise ValueError("give exactly one of sizes and ids")
    options = einsum_options(accumulate, batch_invariant)
    x_labels, w_labels, labels = form.groups()
    clause, group_labels = ("sizes", w_labels[0]) if ids is None else ("ids", labels[:-1])
    operands: dict[str, tuple[str, Value]] = {
        "x": (x_labels, to_operand(x, "x")),
        "w": (w_labels, to_operand(w, "w")),
        clause: (group_labels, to_indices(sizes if ids is None else ids, clause)),
    }
    known = find_sizes(operands)
    promoted = promote_values([operands[name][1] for name in "xw"])
    exact = [promoted] if promoted.name == "int32" else []
    result = result_dtype(dtype, out, F32 if promoted.name == "float64" else promoted)
    check_dtype(result, [*FLOATS, *exact], "the result")

    def shape(term: str) -> Sizes:
        row = labels[-2 if ids is None else 0]
        return tuple(None if label == row else known.get(label) for label in term)

    program = Program(())
    rows, matrices, groups = (
        program.add(value, shape(term), weight=name == "w")
        for name, (term, value) in operands.items()
    )
    op = (
        f'lowp.grouped_einsum "{form[0]}" {rows.name}, {matrices.name} '
        f"{clause}({groups.name} : {groups.type}){options}"
    )
    y = program.op(op, [rows, matrices], TensorType(shape(labels), result))
    return cast(Array, program.run([y], [out], target, device)[0])


def moe(
    x: ArrayLike | QTensor,
    gate: ArrayLike | QTensor,
    up: ArrayLike | QTensor,
    down: ArrayLike | QTensor,
    ids: ArrayLike,
    weights: ArrayLike,
    *,
    input_format: FormatLike | None = None,
    activation: str = "silu",
    hidden_format: FormatLike | None = None,
    dtype: DTypeLike | None = None,
    accumulate: str | None = None,
    batch_invariant: bool = False,
    target: str | None = None,
    device: str = "auto",
    out: Array | None = None,
) -> Array:
    """For each token, the sum of the `mlp`s that `ids` names, each times its entry of `weights`.

    `x` has the shape (T, K), `gate` and `up` (G, H, K), `down` (G, N, H), and `ids` and `weights`
    (T, J). An id outside [0, G), such as -1, is no expert, and its weight is ignored.

    >>> w = np.float32([[[1]], [[2]]])
    >>> moe(np.float32([[1]]), w, w, w, [[1, -1]], [[0.5, 9]], activation="relu")
    array([[4.]], dtype=float32)
    """
    rows = to_rows(x, floats=input_format is not None)
    gates, ups, downs = to_operand(gate, "gate"), to_operand(up, "up"), to_operand(down, "down")
    picks, shares = to_indices(ids, "ids"), to_floats(weights, "weights")
    check_shape(rows, "TK", "x")
    check_shape(gates, ["G", "H", rows.shape[1]], "gate")
    check_shape(ups, gates.shape, "up")
    check_shape(downs, [gates.shape[0], "N", gates.shape[1]], "down")
    check_shape(picks, [rows.shape[0], "J"], "ids")
    check_shape(shares, picks.shape, "weights")
    stored = float_result(dtype, out, rows, ups, downs)

    program = Program(rows.shape[:1])
    if hidden_format is None:
        hidden = f"hidden({to_mlir(float_result(None, None, rows, ups))})"
    else:
        chosen = find_format(hidden_format)
        type = quantized_type(chosen, program.shape(picks.shape[1], gates.shape[1]), F32)
        hidden = f"hidden({type}) rule({chosen.rule})"
    tokens = program.add_rows(rows)
    tokens = program.store(tokens, tokens.type.dtype, input_format, None)
    operands = {
        "gate": program.add(gates, weight=True),
        "up": program.add(ups, weight=True),
        "down": program.add(downs, weight=True),
        "ids": program.add_rows(picks),
        "weights": program.add_rows(shares),
    }
    clauses = " ".join(f"{name}({tensor.name})" for name, tensor in operands.items())
    op = (
        f"lowp.moe {tokens.name} {clauses} activation({to_activation(activation)}) "
        f"{hidden}{einsum_options(accumulate, batch_invariant)}"
    )
    result = TensorType(program.shape(downs.shape[1]), stored)
    y = program.op(op, [tokens, *operands.values()], result)
    return cast(Array, program.run([y], [out], target, device)[0])
