"""Scaled dot-product attention, and the cache that it reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowp import _arrays, _recipes
from lowp._arguments import (
    find_sizes,
    list_outs,
    stored_dtype,
    to_floats,
    to_i32,
    to_number,
)
from lowp._arrays import Array
from lowp._formats import FormatLike, choose
from lowp._function import Value
from lowp._ir import F32, Tensor
from lowp._ops import einsum_options, to_operand
from lowp._program import Program
from lowp._qtensor import QTensor
from lowp._types import Sizes, TensorType, to_integer

# The labels of a query's axes and of a key's, as `lowp.attention` names them, but for the last.
_LAYOUTS = {"bhsd": ("bhs", "bgn"), "bshd": ("bsh", "bng"), "thd": ("sh", "ng")}
_MASKS = ("none", "causal", "causal_top_left")
# The sizes that change from call to call, and so are not compiled in.
_DYNAMIC = "bsnpc+t"


def _to_bias(value: object) -> Array:
    array = _arrays.to_array(value, "bias")
    if array.dtype.kind in "iu":
        raise TypeError("bias holds integers; make it bool for a mask, or floats to be added")
    if array.dtype == np.bool_:
        array = np.where(array, np.float16(0), np.float16(-np.inf))
    else:
        array = to_floats(value, "bias")
    return array.reshape((1,) * (4 - array.ndim) + array.shape)


def _to_window(window: object) -> str:
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise TypeError(f"window must be a pair (left, right), not {window!r}")
    sides = [-1 if side is None else to_integer(side, "a side of window", -1) for side in window]
    return ", ".join(map(str, sides))


def _declare(term: str, sizes: Mapping[str, int]) -> Sizes:
    return tuple(None if label in _DYNAMIC else sizes[label] for label in term)


def _write_clauses(tensors: Mapping[str, Tensor], options: Mapping[str, str]) -> str:
    clauses = {name: f"{tensor.name} : {tensor.type}" for name, tensor in tensors.items()}
    return " ".join(f"{name}({text})" for name, text in {**clauses, **options}.items())


def _describe_tokens(
    program: Program,
    positions: Mapping[str, Array],
    rope: object,
    interleaved: bool,
    depth: int,
) -> str:
    """The clauses of `lowp.prepare_attention` that say where its tokens are."""
    tensors = {name: program.add(x, (None,) * x.ndim) for name, x in positions.items()}
    if rope is None:
        return _write_clauses(tensors, {})
    cos, sin = (
        program.add(x, (None, x.shape[1])) for x in _recipes.to_tables(rope, depth, positions)
    )
    tables = {"rope": f"{cos.name}, {sin.name} : {cos.type}, {sin.type}"}
    return _write_clauses(tensors, tables) + " interleaved" * bool(interleaved)


def _refuse_without(needed: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} needs {needed}")


def attention(
    q: ArrayLike | QTensor,
    k: ArrayLike | QTensor,
    v: ArrayLike | QTensor,
    *,
    precision: str | None = None,
    recipe: str | None = None,
    hadamard: bool | None = None,
    smooth: bool | None = None,
    rope: tuple[ArrayLike, ArrayLike] | None = None,
    rope_interleaved: bool = False,
    query_positions: ArrayLike | None = None,
    key_positions: ArrayLike | None = None,
    layout: str = "bhsd",
    mask: str | None = None,
    window: tuple[int | None, int | None] | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    bias: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    query_lengths: ArrayLike | None = None,
    key_lengths: ArrayLike | None = None,
    query_starts: ArrayLike | None = None,
    key_starts: ArrayLike | None = None,
    pages: ArrayLike | None = None,
    lse: bool = False,
    amax: bool = False,
    output_format: FormatLike | None = None,
    output_scale: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    accumulate: str | None = None,
    target: str | None = None,
    device: str = "auto",
    out: Value | tuple[Value | None, ...] | None = None,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each head, with the clauses of the op `lowp.attention`.

    `q`, `k` and `v` are 16-bit floats, or FP8 or int8 with or without scales. With
    `precision="fp8"` they are floats, which are first turned by `rope` and quantized by `recipe`.
    `bias` broadcasts to (batch, heads, queries, keys). The result is quantized, or rounded once.
    `lse` adds each query's log-sum-exp to it, and `amax` its largest magnitude, in a tuple.
    `out` is then a tuple too.

    >>> k = np.zeros((1, 1, 3, 8), np.float16)
    >>> attention(k, k, np.float16([[[[2], [4], [9]]]]), mask="causal").ravel()
    array([2., 3., 5.], dtype=float16)
    """
    queries, keys = _LAYOUTS[choose(layout, "layout", list(_LAYOUTS))]
    keys = keys if pages is None else "prg"
    places = {"query_positions": query_positions, "key_positions": key_positions}
    if rope is None:
        _refuse_without("rope", rope_interleaved=rope_interleaved or None, **places)
    if precision is None:
        _refuse_without(
            "precision='fp8'", recipe=recipe, hadamard=hadamard, smooth=smooth, rope=rope
        )
    elif pages is not None:
        raise ValueError(
            "precision cannot go with pages; quantize the cache as lowp.append fills it"
        )
    read = to_operand if precision is None else to_floats
    operands: dict[str, tuple[str, Value]] = {
        "q": (queries + "d", read(q, "q")),
        "k": (keys + "d", read(k, "k")),
        "v": (keys + "e", read(v, "v")),
    }
    listed = [
        ("query_lengths", "b", query_lengths),
        ("key_lengths", "b", key_lengths),
        ("query_starts", "+", query_starts),
        ("key_starts", "+", key_starts),
        ("pages", "bc", pages),
    ]
    indices = {name: to_i32(x, name) for name, _, x in listed if x is not None}
    operands |= {name: (term, indices[name]) for name, term, _ in listed if name in indices}
    if sinks is not None:
        operands["sinks"] = "h", to_floats(sinks, "sinks")
    addends = None if bias is None else _to_bias(bias)
    if addends is not None:
        term = "".join(
            "_" if size == 1 else c for c, size in zip("bhsn", addends.shape, strict=False)
        )
        operands["bias"] = term, addends
    sizes = find_sizes(operands)
    if layout == "thd" and query_starts is None:
        raise ValueError("the layout 'thd' needs query_starts")

    count = 1 + bool(lse) + bool(amax)
    outs = list_outs(out, count, "out must have an entry for each result, such as a pair with lse")
    stored = stored_dtype(dtype, output_format, outs[0], *(operands[name][1] for name in "qkv"))
    options = {"layout": layout, "mask": choose("none" if mask is None else mask, "mask", _MASKS)}
    if window is not None:
        options["window"] = _to_window(window)
    for name, number in ("scale", scale), ("softcap", softcap):
        if number is not None:
            options[name] = to_number(number, name)

    program = Program(())
    tensors = {name: program.add(x, _declare(term, sizes)) for name, (term, x) in operands.items()}
    main, mean = [tensors.pop(name) for name in "qkv"], []
    if precision is not None:
        shifts_matter, packed = softcap is not None or sinks is not None, layout == "thd"
        chosen = _recipes.find_recipe(
            precision, recipe, hadamard, smooth, shifts_matter=shifts_matter, packed=packed
        )
        positions = {}
        if indices or rope is not None or addends is not None:
            top_left = mask == "causal_top_left"
            positions = _recipes.place_tokens(
                places, indices, sizes, packed=packed, top_left=top_left, bias=addends
            )
        clauses = _describe_tokens(program, positions, rope, rope_interleaved, sizes["d"])
        labelled = {operands[name][0]: tensor for name, tensor in zip("qkv", main, strict=True)}
        made = _recipes.prepare(program, chosen, labelled, f"layout({layout}) {clauses}", sizes)
        main, mean = made[:3], made[3:]

    shape = tuple(sizes[label] for label in queries + "e")
    op = f"lowp.attention {', '.join(tensor.name for tensor in main)} "
    op += _write_clauses(tensors, options) + einsum_options(accumulate, False)
    types = [TensorType(_declare(queries + "e", sizes), stored)]
    types += [TensorType(_declare("hs" if layout == "thd" else "bhs", sizes), F32)] * bool(lse)
    y, *results = program.op_of_several(op, main, types)
    if lse and mean:
        factor = max(sizes["d"], 1) ** -0.5 if scale is None else float(scale)
        results = [_recipes.restore_lse(program, results[0], main[0], mean[0], queries, factor)]
    results = [program.store(y, stored, output_format, output_scale, "output_", shape), *results]
    if amax:
        results.append(program.amax(y))
    values = program.run(results, outs, target, device)
    return tuple(values) if count > 1 else values[0]


def append(
    cache: Array | QTensor,
    tokens: ArrayLike,
    slots: ArrayLike,
    *,
    target: str | None = None,
    device: str = "auto",
) -> None:
    """Writes `tokens`, of shape (tokens, heads, channels), into a paged cache.

    `cache` has the shape (pages, rows, heads, channels). Token i goes to the row `slots[i]` of all
    pages, or nowhere if that is negative. A QTensor with the block (1, 1, 1, None) gets new scales
    for them, and any other quantizes them with its own.

    >>> cache = np.zeros((2, 2, 1, 1), np.float16)
    >>> append(cache, np.float16([[[5]], [[6]]]), [2, -1])
    >>> cache.ravel()
    array([0., 0., 5., 0.], dtype=float16)
    """
    if not isinstance(cache, QTensor | np.ndarray):
        raise TypeError(f"cache must be a NumPy array or a QTensor, not {type(cache).__name__}")
    places = to_i32(slots, "slots")
    operands: dict[str, tuple[str, Value]] = {
        "cache": ("prgd", cache),
        "tokens": ("tgd", to_floats(tokens, "tokens")),
        "slots": ("t", places),
    }
    sizes = find_sizes(operands)
    if (last := places.max(initial=-1)) >= (room := sizes["p"] * sizes["r"]):
        raise ValueError(f"slots has {last}, but the cache has only {room} rows")
    program = Program(())
    old, new, where = (
        program.add(x, _declare(term, sizes), updated=name == "cache")
        for name, (term, x) in operands.items()
    )
    rescales = isinstance(cache, QTensor) and cache.block == (1, 1, 1, None)
    rule, out = "rule(absmax)" * rescales, cache
    if isinstance(cache, QTensor) and not rescales:
        # Scales that do not change may be read-only.
        parts = {role: x if role == "codes" else x.copy() for role, x in cache._parts.items()}
        out = QTensor._make(cache._type, parts, borrowed=True)
    for part in out._parts.values() if isinstance(out, QTensor) else [out]:
        _arrays.check_out(part, None, "cache")
    name = program.line(
        f"lowp.append {new.name} to {old.name} slots({where.name} : {where.type}) {rule}"
        f" : {new.type} -> {old.type}"
    )
    program.run([Tensor(name, old.type)], [out], target, device)
    if isinstance(cache, QTensor):
        cache._changed()
