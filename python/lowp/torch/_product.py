"""The op that quantizes two tensors and multiplies them."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor

from lowp import _products
from lowp._formats import FORMATS
from lowp._types import TensorType
from lowp.torch._dispatch import custom_op
from lowp.torch._run import from_torch, kernels

# Rounding a scale up keeps a gradient's largest elements from saturating.
_FORMATS = {**FORMATS, "": None, "mxfp8": dataclasses.replace(FORMATS["mxfp8"], rule="rceil")}


def _empty_result(equation: str, a: Tensor, b: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    terms, output = equation.split("->")
    sizes = dict(zip(terms.replace(",", ""), a.shape + b.shape, strict=True))
    return a.new_empty([sizes[label] for label in output], dtype=dtype)


@custom_op(
    "product(str equation, Tensor a, Tensor b, ScalarType dtype, str a_format='', "
    "str b_format='', Tensor? a_scale=None, Tensor? b_scale=None, Tensor? bias=None) -> Tensor",
    _empty_result,
)
def product(
    equation: str,
    a: Tensor,
    b: Tensor,
    dtype: torch.dtype,
    a_format: str = "",
    b_format: str = "",
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """A new size of an upper-case label compiles nothing."""

    def operand(term: str, x: Tensor, format: str, scale: Tensor | None) -> _products.Operand:
        shape = tuple(None if c.isupper() else size for c, size in zip(term, x.shape, strict=True))
        type = TensorType(shape, from_torch(x.dtype))
        return _products.Operand(term, type, _FORMATS[format], scale is not None)

    left, right, output = equation.replace("->", ",").split(",")
    operands = operand(left, a, a_format, a_scale), operand(right, b, b_format, b_scale)
    source = _products.source(*operands, output, from_torch(dtype), bias is not None)
    y = _empty_result(equation, a, b, dtype)
    inputs = [x for x in (a, a_scale, b, b_scale, bias) if x is not None]
    kernels(source, a.device).run(inputs, [y])
    return y
