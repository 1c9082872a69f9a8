"""Writes an einsum that first quantizes its two operands, as training needs."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

from lowp._formats import Format, quantized_type
from lowp._ir import F32, Tensor, Writer
from lowp._types import DType, Sizes, TensorType


@dataclass(frozen=True)
class Operand:
    """With `has_scale`, the function takes one scale for all of it, and runs no rule."""

    term: str
    type: TensorType
    format: Format | None = None
    has_scale: bool = False


def _block(format: Format, term: str, summed: list[str]) -> Sizes:
    """Rows and blocks run along the sum, wherever its axes are."""
    block = format.block
    if block == "tensor":
        return (None,) * len(term)
    if isinstance(block, str):
        return tuple(None if label in summed else 1 for label in term)
    across, along = block if isinstance(block, tuple) else (1, block)
    free = [label for label in term if label not in summed]
    sizes = dict.fromkeys(free[-1:], across) | dict.fromkeys(summed[-1:], along)
    return tuple(sizes.get(label, 1) for label in term)


def _read(writer: Writer, operand: Operand, summed: list[str]) -> Tensor:
    x, format = writer.argument(operand.type), operand.format
    if format is None:
        return x
    format = dataclasses.replace(format, block=_block(format, operand.term, summed))
    type = quantized_type(format, x.type.shape, x.type.dtype)
    scale = writer.argument(type.parts()["scale"]) if operand.has_scale else format.rule
    return writer.quantize(x, type, scale)


@functools.lru_cache(maxsize=1024)
def source(lhs: Operand, rhs: Operand, output: str, dtype: DType, has_bias: bool = False) -> str:
    """Takes each operand and its scale, and then any bias of `dtype` for the last axis."""
    writer, summed = Writer(), [label for label in lhs.term if label not in output]
    a, b = _read(writer, lhs, summed), _read(writer, rhs, summed)
    sizes = dict(zip(lhs.term + rhs.term, lhs.type.shape + rhs.type.shape, strict=True))
    type = TensorType(tuple(sizes[label] for label in output), F32 if has_bias else dtype)
    op = f'lowp.einsum "{lhs.term},{rhs.term}->{output}" {a.name}, {b.name}'
    y = writer.op(op, [a, b], type)
    if has_bias:
        bias = writer.argument(TensorType(type.shape[-1:], dtype))
        y = writer.round(writer.map(lambda e, addend: e + addend, y, bias), dtype)
    return writer.finish([y])
