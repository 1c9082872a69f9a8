"""A stand-in for PyTorch's scaled_dot_product_attention."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from lowp import _recipes
from lowp._arguments import to_number
from lowp._ir import F32, Writer
from lowp._types import DType, TensorType, Type, named_dtype
from lowp.torch._attention_backward import attention_backward
from lowp.torch._dispatch import custom_op, without_gradient
from lowp.torch._qtensor import QTensor, read_layout
from lowp.torch._run import from_torch, kernels, result_dtype

_TERMS = ("bhsd", "bgnd", "bgne")


@functools.lru_cache(maxsize=256)
def _source(
    types: tuple[Type, ...],
    clauses: tuple[tuple[str, Type], ...],
    options: str,
    recipe: _recipes.Recipe | None,
    dtype: DType,
) -> str:
    writer = Writer()
    main = [writer.argument(type) for type in types]
    given = {name: writer.argument(type) for name, type in clauses}
    written = {name: f"{name}({x.name} : {x.type})" for name, x in given.items()}
    if recipe:
        sizes: Any = {"h": types[0].shape[1], "g": types[1].shape[1], "d": types[0].shape[3]}
        labelled = dict(zip(_TERMS, main, strict=True))
        main = _recipes.prepare(writer, recipe, labelled, written.pop("key_positions", ""), sizes)[
            :3
        ]
    main = [writer.round(x, named_dtype("bfloat16")) if x.type.dtype == F32 else x for x in main]
    op = f"lowp.attention {', '.join(x.name for x in main)} {' '.join(written.values())} {options}"
    result = TensorType((*types[0].shape[:3], types[2].shape[3]), dtype)
    return writer.finish([writer.op(op, main, result)])


def _empty_result(
    q: list[Tensor],
    k: list[Tensor],
    v: list[Tensor],
    layouts: list[str],
    dtype: torch.dtype,
    *_: object,
) -> Tensor:
    return q[0].new_empty((*q[0].shape[:3], v[0].shape[3]), dtype=dtype)


@custom_op(
    "attention(Tensor[] q, Tensor[] k, Tensor[] v, str[] layouts, ScalarType dtype, str recipe, "
    "Tensor? bias, Tensor? sinks, bool is_causal, float scale, float? softcap) -> Tensor",
    _empty_result,
)
def _attention(
    q: list[Tensor],
    k: list[Tensor],
    v: list[Tensor],
    layouts: list[str],
    dtype: torch.dtype,
    recipe: str,
    bias: Tensor | None,
    sinks: Tensor | None,
    is_causal: bool,
    scale: float,
    softcap: float | None,
) -> Tensor:
    """An operand is one tensor, or with a layout the parts of a qtensor of 8-bit codes."""
    types: list[Type] = []
    for (first, *_), layout in zip((q, k, v), layouts, strict=True):
        shape = (None, first.shape[1], None, first.shape[3])
        types.append(
            read_layout(layout, shape) if layout else TensorType(shape, from_torch(first.dtype))
        )
    chosen = None
    if recipe:
        shifts_matter = softcap is not None or sinks is not None
        chosen = _recipes.find_recipe(
            "fp8", recipe, None, None, shifts_matter=shifts_matter, packed=False
        )

    tensors, clauses = [], []

    def add(name: str, x: Tensor, shape: tuple[int | None, ...]) -> None:
        tensors.append(x)
        clauses.append((name, TensorType(shape, from_torch(x.dtype))))

    if bias is not None:
        add("bias", bias, tuple(1 if size == 1 else None for size in bias.shape))
    if bias is not None and chosen and q[0].shape[2]:
        # Padding counts for no scale and no mean.
        seen = (bias if bias.dtype == torch.bool else bias != -math.inf).any((1, 2))
        add("key_positions", (seen.int() - 1).expand(k[0].shape[0], k[0].shape[2]), (None, None))
    if sinks is not None:
        add("sinks", sinks, tuple(sinks.shape))
    options = f"scale({to_number(scale, 'scale')})" + " mask(causal_top_left)" * is_causal
    if softcap is not None:
        options += f" softcap({to_number(softcap, 'softcap')})"
    source = _source(tuple(types), tuple(clauses), options, chosen, from_torch(dtype))
    y = _empty_result(q, k, v, layouts, dtype)
    kernels(source, y.device).run([*q, *k, *v, *tensors], [y])
    return y


class _Attend(torch.autograd.Function):
    """`result` is the attention of the others, whose gradients are taken in 16 bits."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, options: Any, *tensors: Tensor | None) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.options = options
        return result.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        wanted = [*ctx.needs_input_grad[2:]]
        found = iter(attention_backward(dy, *ctx.saved_tensors, *ctx.options, wanted))
        return None, None, *(next(found) if is_wanted else None for is_wanted in wanted)


def attend(
    operands: list[Tensor | QTensor],
    originals: list[Tensor] | None,
    dtype: torch.dtype,
    recipe: str,
    bias: Tensor | None,
    sinks: Tensor | None,
    is_causal: bool,
    scale: float | None,
    softcap: float | None,
) -> Tensor:
    """All have four axes. Gradients go to `originals`, which the operands are made from."""
    q, k, v = operands
    if k.shape[1] == 0 or q.shape[1] % k.shape[1] or k.shape[:3] != v.shape[:3]:
        raise ValueError(
            f"a query of {(*q.shape,)} does not fit a key of {(*k.shape,)} and a value of "
            f"{(*v.shape,)}"
        )
    parts = [x.parts if isinstance(x, QTensor) else [x.detach()] for x in operands]
    layouts = [x.layout if isinstance(x, QTensor) else "" for x in operands]
    if bias is not None:
        bias = bias[(None,) * (4 - bias.ndim)]
    options = is_causal, q.shape[3] ** -0.5 if scale is None else scale, softcap
    others = [None if x is None else x.detach() for x in (bias, sinks)]
    y = _attention(*parts, layouts, dtype, recipe, *others, *options)
    if originals is None or not torch.is_grad_enabled():
        return y
    tensors = [*originals, bias, sinks]
    needs = any(x is not None and x.requires_grad for x in tensors)
    return _Attend.apply(y, options, *tensors) if needs else y


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor | QTensor,
    value: Tensor | QTensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    recipe: str | None = "default",
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """PyTorch's function, but that all three are first quantized to 8 bits by `recipe`.

    With no recipe, or with a key and value that are QTensors, the others stay in 16 bits.
    Gradients are those of the unquantized attention, and there are none with a QTensor.
    """
    if dropout_p:
        raise ValueError("lowp's attention has no dropout; pass dropout_p=0, or call model.eval()")
    dtype = result_dtype(query)
    options = sinks, is_causal, scale, softcap
    if isinstance(key, QTensor) or isinstance(value, QTensor):
        return without_gradient(
            lambda q: attend([q, key, value], None, dtype, "", attn_mask, *options),
            query,
            "an attention to QTensors",
        )
    if (
        query.ndim > 2
        and not enable_gqa
        and key.ndim > 2
        and key.shape[-3] not in (1, query.shape[-3])
    ):
        raise ValueError("the key has another number of heads than the query; pass enable_gqa=True")

    rank, tensors = max(query.ndim, key.ndim, value.ndim), [query, key, value]
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in tensors))

    def to_four_axes(x: Tensor) -> Tensor:
        x = x[(None,) * (len(batch) + 3 - x.ndim)]
        return x.expand(*batch, -1, -1, -1).reshape(math.prod(batch), *x.shape[-3:])

    tensors = [to_four_axes(x) for x in tensors]
    if attn_mask is not None and len(batch) > 1:
        attn_mask = to_four_axes(attn_mask)
    y = attend(tensors, tensors, dtype, recipe or "", attn_mask, *options)
    return y.reshape((*batch, *y.shape[1:])[-rank:])
