"""A linear layer with a quantized weight."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from lowp import _ir
from lowp._formats import FormatLike
from lowp._types import TensorType
from lowp.torch._dispatch import custom_op, is_unwatched
from lowp.torch._packed import PackedModule, find_kernels
from lowp.torch._product import product
from lowp.torch._qtensor import QTensor, to_format
from lowp.torch._run import from_torch


def to_rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.ndim > 1 else x[None]


def _empty_result(
    x: Tensor, packed: Tensor, source: str, packing: str, width: int, dtype: torch.dtype, *_: object
) -> Tensor:
    return x.new_empty((*x.shape[:-1], width), dtype=dtype)


def _run_linear(
    x: Tensor,
    packed: Tensor,
    source: str,
    packing: str,
    width: int,
    dtype: torch.dtype,
    scale: Tensor | None,
    extra: Tensor | None,
) -> Tensor:
    """`scale` is that of x, and `extra` a bias or each row's expert."""
    y = _empty_result(x, packed, source, packing, width, dtype)
    inputs = [each for each in (to_rows(x), scale, extra) if each is not None]
    find_kernels(source, packing, x.device).run(inputs, [to_rows(y)], packed)
    return y


linear = custom_op(
    "linear(Tensor x, Tensor packed, str source, str packing, int width, ScalarType dtype, "
    "Tensor? scale, Tensor? extra) -> Tensor",
    _empty_result,
)(_run_linear)


def _empty_gradient(
    dy: Tensor, packed: Tensor, source: str, packing: str, layout: str, shape: list[int]
) -> Tensor:
    return dy.new_empty((*dy.shape[:-1], shape[-1]))


@custom_op(
    "linear_backward(Tensor dy, Tensor packed, str source, str packing, str layout, "
    "int[] shape) -> Tensor",
    _empty_gradient,
)
def _linear_backward(
    dy: Tensor, packed: Tensor, source: str, packing: str, layout: str, shape: list[int]
) -> Tensor:
    weight = QTensor(layout, shape, find_kernels(source, packing, dy.device).unpack(packed))
    dx = product("Mn,nk->Mk", to_rows(dy), weight.dequantize(dy.dtype), dy.dtype)
    return dx.view(*dy.shape[:-1], shape[-1])


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor | None, scale: Tensor | None, packed: Tensor, layer: Any
    ) -> Tensor:
        ctx.save_for_backward(packed)
        source, packing, _, shape = ctx.layer = layer
        return linear(x, packed, source, packing, shape[0], x.dtype, scale, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dx = (
            _linear_backward(dy, *ctx.saved_tensors, *ctx.layer)
            if ctx.needs_input_grad[0]
            else None
        )
        return dx, to_rows(dy).sum(0) if ctx.needs_input_grad[1] else None, None, None, None


class QuantizedLinear(PackedModule):
    """`x @ weight.T + bias`, for `x` of `dtype`. Gradients pass to `x` and the bias.

    `activations` is a format that `x` is first quantized to, with `input_scale` as its one scale or
    its global scale if that is given. Column j of the weight meets feature `order[j]`.
    """

    def __init__(
        self,
        weight: QTensor,
        bias: Tensor | None = None,
        *,
        dtype: torch.dtype = torch.bfloat16,
        activations: FormatLike | None = None,
        input_scale: Tensor | None = None,
        order: Tensor | None = None,
    ) -> None:
        format = None if activations is None else to_format(activations)
        super().__init__(weight, dtype, format)
        if len(weight.shape) != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            raise ValueError(f"the weight must be a matrix, with a bias for each row, not {weight}")
        self.out_features, self.in_features = weight.shape
        if input_scale is not None:
            if not format or (format.block != "tensor" and format.rule != "nvfp4"):
                raise ValueError("input_scale needs activations with one scale, or a global scale")
            input_scale = input_scale.to(weight.device, torch.float32)
            input_scale = input_scale.reshape(() if format.rule == "nvfp4" else (1, 1))
        if bias is not None:
            bias = nn.Parameter(bias.detach().to(weight.device, dtype), bias.requires_grad)
        self.register_parameter("bias", bias)
        self.register_buffer("input_scale", input_scale)
        self.register_buffer("order", None if order is None else order.to(weight.device))
        self._pack(weight)

    def _multiply(self, writer: _ir.Writer, w: _ir.Tensor, x: _ir.Tensor) -> _ir.Tensor:
        op = f'lowp.einsum "mk,nk->mn" {x.name}, {w.name}'
        return writer.op(op, [x, w], TensorType((None, self.out_features), _ir.F32))

    def _write(self, writer: _ir.Writer, w: _ir.Tensor, x: _ir.Tensor) -> _ir.Tensor:
        y = self._multiply(writer, w, self._quantized(writer, x, self.input_scale is not None))
        if self.bias is not None:
            bias = writer.argument(TensorType((self.out_features,), x.type.dtype))
            y = writer.map(lambda e, b: e + b, y, bias)
        return writer.round(y, from_torch(self.dtype))

    def forward(self, x: Tensor) -> Tensor:
        x, buffers, bias = self._read_input(x), self._buffers, self._parameters["bias"]
        if buffers["order"] is not None:
            x = x.index_select(-1, buffers["order"])
        if bias is not None and bias.dtype != x.dtype:
            bias = bias.to(x.dtype)
        packed, scale = buffers["packed"], buffers["input_scale"]
        if torch.is_grad_enabled():
            layer = self._source, self._packing, self._layout, self._shape
            return _Multiply.apply(x, bias, scale, packed, layer)
        run = _run_linear if is_unwatched(x) else linear
        return run(x, packed, self._source, self._packing, self.out_features, x.dtype, scale, bias)
