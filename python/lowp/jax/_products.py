"""einsum and dot_general, and their gradients."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from lowp import _calls
from lowp._formats import Format, FormatLike, find_format
from lowp._ir import F32
from lowp._ops import check_dtype, promote_types
from lowp._types import FLOATS, DType, bit_width, dtype_name, named_dtype, to_dtype
from lowp.jax._primitive import Product, multiply

Formats: TypeAlias = FormatLike | tuple[FormatLike | None, FormatLike | None] | None
# What becomes of an operand: it is quantized, rounded to a float type, or left.
_Side: TypeAlias = Format | DType | None
_Sides: TypeAlias = tuple[_Side, _Side]

_AQT_CODES = ("int4", "int8", "float8_e4m3fn", "float8_e5m2")


class _Plan(NamedTuple):
    lhs: str
    rhs: str
    output: str
    dtype: DType
    forward: _Sides
    dlhs: _Sides
    drhs: _Sides


def _to_side(format: FormatLike | None) -> _Side:
    if format is None:
        return None
    name = "" if isinstance(format, Format) else dtype_name(format, "a format")
    if name in _AQT_CODES:
        return Format(name, "float32", "aqt", "row")
    return named_dtype(name) if name in [f.name for f in FLOATS] else find_format(format)


def _to_sides(formats: Formats, what: str) -> _Sides:
    if not isinstance(formats, tuple):
        return _to_side(formats), _to_side(formats)
    if len(formats) != 2:
        raise ValueError(f"{what} must be one format or a pair, not {formats!r}")
    return _to_side(formats[0]), _to_side(formats[1])


def _convert(x: jax.Array, side: _Side) -> jax.Array:
    if isinstance(side, Format):
        return x if x.dtype in FLOATS else x.astype(F32)
    if side is not None:
        return x.astype(side)
    if bit_width(x.dtype) < 8:  # XLA's back ends pack these in different ways.
        return x.astype(jnp.int8 if jnp.issubdtype(x.dtype, jnp.integer) else jnp.float8_e4m3fn)
    return x


def _multiply(
    x: jax.Array, y: jax.Array, terms: tuple[str, str], output: str, sides: _Sides, dtype: DType
) -> jax.Array:
    left, right = (side if isinstance(side, Format) else None for side in sides)
    product = Product(terms, output, (left, right), dtype)
    return multiply(_convert(x, sides[0]), _convert(y, sides[1]), product)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(plan: _Plan, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
    return _multiply(lhs, rhs, (plan.lhs, plan.rhs), plan.output, plan.forward, plan.dtype)


def _forward(plan: _Plan, lhs: jax.Array, rhs: jax.Array) -> Any:
    return _product(plan, lhs, rhs), (lhs, rhs)


def _backward(plan: _Plan, operands: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> Any:
    """Quantizing counts as the identity."""

    def gradient(x: jax.Array, term: str, other: jax.Array, its: str, sides: _Sides) -> Any:
        if not all(jnp.issubdtype(each, jnp.floating) for each in (x.dtype, plan.dtype)):
            return None
        dtype = x.dtype if x.dtype in (*FLOATS, np.float64) else F32
        return _multiply(cotangent, other, (plan.output, its), term, sides, dtype).astype(x.dtype)

    lhs, rhs = operands
    return (
        gradient(lhs, plan.lhs, rhs, plan.rhs, plan.dlhs),
        gradient(rhs, plan.rhs, lhs, plan.lhs, plan.drhs),
    )


_product.defvjp(_forward, _backward)


def _simplify(x: jax.Array, term: str, wanted: str) -> tuple[jax.Array, str]:
    """Takes diagonals, and sums over the labels that nothing else has."""
    kept = "".join(dict.fromkeys(label for label in term if label in wanted))
    if kept == term:
        return x, term
    wide = x.astype(promote_types(x.dtype, F32 if x.dtype in FLOATS else x.dtype))
    return jnp.einsum(f"{term}->{kept}", wide), kept


def einsum(
    equation: str,
    lhs: jax.typing.ArrayLike,
    rhs: jax.typing.ArrayLike,
    *,
    forward: Formats = None,
    dlhs: Formats = None,
    drhs: Formats = None,
    preferred_element_type: DTypeLike | None = None,
) -> jax.Array:
    """An einsum of two operands, which are first quantized as `forward` says.

    Each of `forward`, `dlhs` and `drhs` is a format for both operands of a product, or a pair. In a
    gradient's product the cotangent comes first, and then the other operand as it was given.
    "int4", "int8", "e4m3" and "e5m2" are AQT's, with scales that are shared along the sum.
    """
    x, y = jnp.asarray(lhs), jnp.asarray(rhs)
    sides = _to_sides(forward, "forward"), _to_sides(dlhs, "dlhs"), _to_sides(drhs, "drhs")
    dtype = promote_types(x.dtype, y.dtype)
    if dtype == np.int32 and any(side is not None for side in sides[0]):
        dtype = F32
    if preferred_element_type is not None:
        asked = to_dtype(preferred_element_type, "preferred_element_type")
        dtype = check_dtype(asked, (*FLOATS, dtype), "the result")

    terms, output = _calls.label_einsum(equation, [x.shape, y.shape])
    labels = dict.fromkeys("".join(terms))
    letters = str.maketrans("".join(labels), string.ascii_letters[: len(labels)])
    left, right, output = (term.translate(letters) for term in (*terms, output))
    x, left = _simplify(x, left, right + output)
    y, right = _simplify(y, right, left + output)
    sizes = dict(zip(left, x.shape, strict=True))
    sizes |= {c: size for c, size in zip(right, y.shape, strict=True) if sizes.get(c, 1) == 1}
    x, y = (jnp.broadcast_to(z, [sizes[c] for c in term]) for z, term in ((x, left), (y, right)))
    # Under shard_map, each gradient must vary over the same mesh axes as its operand.
    varying = jax.typeof(x).vma | jax.typeof(y).vma
    x, y = (jax.lax.pcast(z, tuple(varying - jax.typeof(z).vma), to="varying") for z in (x, y))
    return _product(_Plan(left, right, output, dtype, *sides), x, y)


def dot_general(
    lhs: jax.typing.ArrayLike,
    rhs: jax.typing.ArrayLike,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: object = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: object = None,
    forward: Formats = None,
    dlhs: Formats = None,
    drhs: Formats = None,
) -> jax.Array:
    """`jax.lax.dot_general` with the formats of `einsum`. No `precision` rounds an operand."""
    # JAX says what is wrong with the axes.
    jax.eval_shape(
        lambda x, y: jax.lax.dot_general(x, y, dimension_numbers),
        *(jax.ShapeDtypeStruct(jnp.shape(x), F32) for x in (lhs, rhs)),
    )
    (summed, others_summed), (batch, others_batch) = dimension_numbers
    left, right = (
        string.ascii_lowercase[: jnp.ndim(lhs)],
        [*string.ascii_uppercase[: jnp.ndim(rhs)]],
    )
    for axis, other in zip([*summed, *batch], [*others_summed, *others_batch], strict=True):
        right[other] = left[axis]
    output = [left[axis] for axis in batch] + [c for c in left if c not in right]
    output += [c for c in right if c not in left]
    y = einsum(
        f"{left},{''.join(right)}->{''.join(output)}",
        lhs,
        rhs,
        forward=forward,
        dlhs=dlhs,
        drhs=drhs,
        preferred_element_type=preferred_element_type,
    )
    return y if out_sharding is None else jax.sharding.reshard(y, out_sharding)
