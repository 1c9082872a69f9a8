"""What takes an attention's operands from high precision to eight bits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from lowp._arguments import check_shape, to_floats, to_i32
from lowp._arrays import Array
from lowp._formats import choose
from lowp._ir import F32, Tensor, Writer
from lowp._program import Program
from lowp._types import DType, QTensorType, TensorType, Type, named_dtype

_E4M3, _INT8 = named_dtype("float8_e4m3fn"), named_dtype("int8")


@dataclass(frozen=True)
class Recipe:
    """The labels are of the axes along which each index has a scale of its own."""

    codes: DType
    labels: str
    # None keeps v in 16 bits.
    value_labels: str | None
    hadamard: bool = False
    smooth: bool = False


RECIPES = {
    "default": Recipe(_INT8, "bhgsn", "bge", hadamard=True, smooth=True),
    "precise": Recipe(_INT8, "bhgsn", None, hadamard=True, smooth=True),
    "per_head": Recipe(_E4M3, "bg", "bg"),
    "per_tensor": Recipe(_E4M3, "", ""),
}


def find_recipe(
    precision: object,
    name: object,
    hadamard: object,
    smooth: object,
    *,
    shifts_matter: bool,
    packed: bool,
) -> Recipe:
    """With `shifts_matter`, lowering all of a query's logits would change its result."""
    if isinstance(precision, str) and precision in RECIPES:
        raise ValueError(f"{precision!r} is a recipe; pass precision='fp8', recipe={precision!r}")
    choose(precision, "precision", ["fp8"])
    recipe = RECIPES[choose("default" if name is None else name, "recipe", list(RECIPES))]
    for what, flag in ("hadamard", hadamard), ("smooth", smooth):
        if not isinstance(flag, bool | np.bool_ | None):
            raise TypeError(f"{what} must be True, False or None, not {flag!r}")
    if smooth and shifts_matter:
        raise ValueError("smoothing would change a result with softcap or sinks; leave smooth out")
    if packed and "s" in recipe.labels:
        # A mean, or a scale of a channel, would let one sequence spoil the others.
        recipe = replace(recipe, value_labels=recipe.value_labels and "gn", smooth=False)
    return replace(
        recipe,
        hadamard=recipe.hadamard if hadamard is None else bool(hadamard),
        smooth=recipe.smooth and not shifts_matter if smooth is None else bool(smooth),
    )


def _list_runs(clauses: Mapping[str, Array], kind: str, sequences: int, room: int) -> Array:
    """Each sequence's first token and its number of tokens, clamped as the op does."""
    if (starts := clauses.get(f"{kind}_starts")) is not None:
        starts = np.maximum.accumulate(starts).clip(0, room)
        return np.stack([starts[:-1], np.diff(starts)], axis=1)
    lengths = clauses.get(f"{kind}_lengths", np.full(sequences, room)).clip(0, room)
    return np.stack([np.zeros_like(lengths), lengths], axis=1)


def place_tokens(
    given: Mapping[str, object],
    clauses: Mapping[str, Array],
    sizes: Mapping[str, int],
    *,
    packed: bool,
    top_left: bool,
    bias: Array | None,
) -> dict[str, Array]:
    """Each query's and key's position, by default in its sequence.

    It is -1 outside of all, and for a key that `bias` hides from every query.
    """
    if set(clauses) != {"query_starts", "key_starts"} if packed else "+" in sizes:
        raise ValueError(
            "the layout 'thd' needs query_starts and key_starts, and others take lengths"
        )
    sequences = max(sizes["+"] - 1, 0) if packed else sizes["b"]
    runs = {
        kind: _list_runs(clauses, kind, sequences, sizes[label])
        for kind, label in (("query", "s"), ("key", "n"))
    }
    ahead = np.maximum(runs["key"][:, 1] - runs["query"][:, 1], 0) * (not top_left)
    placed = {}
    for kind, label, origins in ("query", "s", ahead), ("key", "n", 0 * ahead):
        name = f"{kind}_positions"
        positions = np.full((1 if packed else sequences, sizes[label]), -1, np.int32)
        for at, ((first, count), origin) in enumerate(zip(runs[kind], origins, strict=True)):
            positions[0 if packed else at, first : first + count] = origin + np.arange(count)
        placed[name] = positions[0] if packed else positions
        if given[name] is not None:
            own = to_i32(given[name], name)
            check_shape(own, placed[name].shape[-max(own.ndim, 1) :], name)
            if ((own < 0) & (placed[name] >= 0)).any():
                raise ValueError(f"{name} is negative for a token that exists")
            placed[name] = np.where(placed[name] < 0, np.int32(-1), own)
    if bias is not None and not packed:
        hidden = (bias == -np.inf).all(axis=(1, 2))
        placed["key_positions"] = np.where(hidden, np.int32(-1), placed["key_positions"])
    return placed


def to_tables(rope: object, depth: int, positions: Mapping[str, Array]) -> list[Array]:
    if not isinstance(rope, tuple | list) or len(rope) != 2:
        raise TypeError("rope must be a pair (cos, sin), each of the shape (positions, pairs)")
    cos, sin = to_floats(rope[0], "cos"), to_floats(rope[1], "sin")
    check_shape(cos, ["positions", "pairs"], "cos")
    check_shape(sin, cos.shape, "sin")
    if not 0 < 2 * cos.shape[1] <= depth:
        raise ValueError(
            f"cos and sin have {cos.shape[1]} columns, but a head has {depth // 2} pairs of "
            "channels; give each angle once"
        )
    last = max(int(array.max(initial=0)) for array in positions.values())
    if last >= len(cos):
        raise ValueError(f"cos and sin have {len(cos)} rows, but a token is at position {last}")
    return [cos, sin]


def prepare(
    program: Writer,
    recipe: Recipe,
    operands: Mapping[str, Tensor],
    clauses: str,
    sizes: Mapping[str, int],
) -> list[Tensor]:
    """`operands` are q, k and v by their labels. Gives the new ones, and any mean."""

    def quantized(term: str, codes: DType, labels: str) -> Type:
        group = max(sizes["h"] // max(sizes["g"], 1), 1)
        block = tuple(
            1 if label in labels else group if label == "h" and "g" in labels else None
            for label in term
        )
        return QTensorType(operands[term].type.shape, codes, block, F32)

    (queries, q), (keys, k), (values, v) = operands.items()
    types = [quantized(term, recipe.codes, recipe.labels) for term in (queries, keys)]
    if recipe.value_labels is not None:
        types.append(quantized(values, _E4M3, recipe.value_labels))
    else:
        v = program.round(v, named_dtype("bfloat16")) if v.type.dtype == F32 else v
        types.append(v.type)
    if recipe.smooth:
        types.append(TensorType((None,) * ("b" in keys) + (sizes["g"], sizes["d"]), F32))
    text = f"lowp.prepare_attention {q.name}, {k.name}, {v.name} {clauses}"
    return program.op_of_several(text + " hadamard" * recipe.hadamard, [q, k, v], types)


def restore_lse(
    program: Program, lse: Tensor, q: Tensor, mean: Tensor, queries: str, scale: float
) -> Tensor:
    """Adds what smoothing took from each query's logits."""
    heads = cast(int, q.type.shape[queries.index("h")])
    means = program.repeat(lambda m: m * scale, mean, mean.rank - 2, heads)
    type = TensorType(q.type.shape, F32)
    values = Tensor(program.line(f"lowp.dequantize {q.name} : {q.type} -> {type}"), type)
    axes = [*("bhs"[-lse.rank :].index(label) for label in queries), lse.rank]
    inputs = (values, axes), (means, [*range(lse.rank - 1), lse.rank])
    return program.accumulate(lambda x, m, total: total + x * m, inputs, lse)
