"""An attention's gradients, from products of 16 bits and a softmax in f32."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from lowp.torch._dispatch import custom_op
from lowp.torch._product import product

# The logits that are held at a time.
_MOST_LOGITS = 1 << 26


def _empty_gradients(dy: Tensor, *arguments: Tensor) -> list[Tensor]:
    return [
        x.new_empty(x.shape) for x, wanted in zip(arguments, arguments[-1], strict=False) if wanted
    ]


@custom_op(
    "attention_backward(Tensor dy, Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? sinks, "
    "bool is_causal, float scale, float? softcap, bool[] wanted) -> Tensor[]",
    _empty_gradients,
)
def attention_backward(
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    sinks: Tensor | None,
    is_causal: bool,
    scale: float,
    softcap: float | None,
    wanted: list[bool],
) -> list[Tensor]:
    """Gives those of q, k, v, bias and sinks that are `wanted`."""
    given: list[Tensor] = [q, k, v, bias, sinks]
    dq, dk, dv, dbias, dsinks = sums = [
        q.new_zeros(x.shape if is_summed else 0, dtype=torch.float32)
        for x, is_summed in zip(given, [True] * 3 + wanted[3:], strict=True)
    ]
    half = torch.float16 if q.dtype == torch.float16 else torch.bfloat16
    (batch, heads, queries, _), keys = q.shape, k.shape[2]

    def multiply(equation: str, a: Tensor, b: Tensor) -> Tensor:
        """The queries that share a key head are the rows of one matrix."""
        a, b = (x.to(half).reshape(batch * k.shape[1], -1, x.shape[3]) for x in (a, b))
        return product(equation, a, b, torch.float32)

    step = max(_MOST_LOGITS // max(batch * heads * keys, 1), 1)
    for first in range(0, queries if batch * keys else 0, step):
        rows = slice(first, first + step)
        own, d_own = q[:, :, rows], dy[:, :, rows]
        shape = (*own.shape[:3], keys)
        logits = multiply("BMk,BNk->BMN", own, k).view(shape) * scale
        slope = scale
        if softcap is not None:
            logits = torch.tanh(logits / softcap)
            slope, logits = scale * (1 - logits * logits), logits * softcap
        if bias is not None:
            bias_rows = rows if bias.shape[2] > 1 else slice(None)
            part = bias[:, :, bias_rows]
            logits = (
                logits.masked_fill(~part, -math.inf) if part.dtype == torch.bool else logits + part
            )
        if is_causal:
            later = q.new_ones(shape[2:], dtype=torch.bool).triu(first + 1)
            logits = logits.masked_fill(later, -math.inf)
        if sinks is not None:
            logits = torch.cat([logits, sinks.float()[:, None, None].expand(*shape[:3], 1)], -1)
        sees_none = (logits == -math.inf).all(-1, keepdim=True)
        weights = logits.softmax(-1).masked_fill(sees_none, 0)
        weights, sunk = weights[..., :keys], weights[..., keys:]

        d_weights = multiply("BMk,BNk->BMN", d_own, v).view(shape)
        mean = (weights * d_weights).sum(-1, keepdim=True)
        d_logits = weights * (d_weights - mean)
        if wanted[3]:
            dbias[:, :, bias_rows] += d_logits.sum_to_size(part.shape)
        if wanted[4]:
            dsinks -= (sunk * mean).sum((0, 2, 3))
        d_logits = (d_logits * slope).to(half)
        dq[:, :, rows] = multiply("BMK,BKn->BMn", d_logits, k).view(own.shape)
        dk += multiply("BKM,BKn->BMn", d_logits, own).view(k.shape)
        dv += multiply("BKM,BKn->BMn", weights, d_own).view(v.shape)
    return [total.to(x.dtype) for total, x, own in zip(sums, given, wanted, strict=True) if own]
