"""Quantized tensors whose parts are PyTorch's, and the ops that make and read them."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lowp import _sources
from lowp._formats import (
    RULES,
    Block,
    Format,
    FormatLike,
    choose,
    find_format,
    quantized_type,
    resolve_block,
)
from lowp._ops import check_dtype
from lowp._types import FLOATS, QTensorType, bit_width, describe, named_dtype
from lowp.torch._amax import shared_scale
from lowp.torch._dispatch import custom_op
from lowp.torch._run import empty_parts, from_torch, kernels


def write_layout(type: QTensorType) -> str:
    """All of a type but its shape, as text that can be an op's argument."""
    dtypes = {role: part.dtype.name for role, part in type.parts().items()}
    return json.dumps({"dtypes": dtypes, "block": type.block, "global_axes": type.global_axes})


@functools.cache
def _read_layout(layout: str) -> QTensorType:
    fields = json.loads(layout)
    dtypes = {role: named_dtype(name) for role, name in fields["dtypes"].items()}
    return describe((), tuple(fields["block"]), dtypes, fields["global_axes"])


def read_layout(layout: str, shape: Sequence[int | None]) -> QTensorType:
    return _read_layout(layout).with_shape(tuple(shape))


def to_format(format: FormatLike | torch.dtype) -> Format:
    return find_format(from_torch(format) if isinstance(format, torch.dtype) else format)


class QTensor:
    """As `lowp.QTensor`, on any device. `quantize` and `from_packed` make one.

    `parts` has the codes as bytes, the scale, and then any zero point or offset and global scale.
    """

    def __init__(self, layout: str, shape: Sequence[int], parts: Sequence[Tensor]) -> None:
        self.layout, self.shape, self.parts = layout, tuple(shape), list(parts)

    @classmethod
    def from_packed(
        cls,
        packed: Tensor,
        scale: Tensor,
        format: FormatLike,
        *,
        shape: Sequence[int] | None = None,
        block: Block | None = None,
        zero: Tensor | None = None,
        offset: Tensor | None = None,
        global_scale: Tensor | None = None,
    ) -> QTensor:
        """Wraps tensors with no copy. `packed` has the codes along its last axis, low bits first.

        An integer zero point takes a byte, and is in the codes' range. A global scale varies along
        as many leading axes as it has.
        """
        chosen = to_format(format)
        codes, packed = named_dtype(chosen.codes), packed.view(torch.uint8)
        if shape is None:
            shape = (*packed.shape[:-1], packed.shape[-1] * 8 // bit_width(codes))
        if scale.dtype == torch.uint8 and chosen.scale in ("float8_e8m0fnu", "float8_e4m3fn"):
            scale = scale.view(getattr(torch, chosen.scale))
        given = {"scale": scale, "zero": zero, "offset": offset, "global": global_scale}
        parts = {"codes": packed} | {role: x for role, x in given.items() if x is not None}
        dtypes = {role: from_torch(part.dtype) for role, part in parts.items()} | {"codes": codes}
        if zero is not None and not zero.is_floating_point():
            dtypes["zero"] = codes
        axes = range(0 if global_scale is None else global_scale.ndim)
        type = describe(tuple(shape), resolve_block(chosen, block, len(shape)), dtypes, axes)
        for (role, part), wanted in zip(parts.items(), empty_parts(type, "meta"), strict=True):
            if (part.shape, part.dtype) != (wanted.shape, wanted.dtype):
                raise ValueError(
                    f"{type} needs {role} of {wanted.dtype} and shape {tuple(wanted.shape)}, "
                    f"not of {part.dtype} and {tuple(part.shape)}"
                )
        return cls(write_layout(type), shape, [*parts.values()])

    @classmethod
    def stack(cls, tensors: Sequence[QTensor]) -> QTensor:
        """Along a new first axis. Each keeps its own scales."""
        type = tensors[0].type
        if any(each.type != type for each in tensors):
            raise ValueError(f"not all of the tensors to stack have the type {type}")
        shape = (len(tensors), *tensors[0].shape)
        axes = (
            (0, *(axis + 1 for axis in type.global_axes)) if type.global_scale is not None else ()
        )
        type = dataclasses.replace(type, shape=shape, block=(1, *type.block), global_axes=axes)
        parts = [torch.stack(own) for own in zip(*(each.parts for each in tensors), strict=True)]
        return cls(write_layout(type), shape, parts)

    @property
    def type(self) -> QTensorType:
        return read_layout(self.layout, self.shape)

    @property
    def named_parts(self) -> dict[str, Tensor]:
        """By their roles: codes, scale, zero, offset and global."""
        return dict(zip(self.type.parts(), self.parts, strict=True))

    @property
    def device(self) -> torch.device:
        return self.parts[0].device

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def to(self, device: torch.device | str) -> QTensor:
        return QTensor(self.layout, self.shape, [part.to(device) for part in self.parts])

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return _dequantize(self.parts, self.layout, self.shape, dtype)

    def shard(self, axis: int, rank: int, ranks: int, name: str = "the tensor") -> QTensor:
        """A view of one of `ranks` equal pieces. No block is cut, but one that is a whole axis."""
        axis, type = range(len(self.shape))[axis], self.type
        size, block = self.shape[axis], type.block[axis]
        if not 0 <= rank < ranks or size % ranks:
            raise ValueError(
                f"{name} has {size} along axis {axis}, "
                f"so it has no piece {rank} of {ranks} equal ones"
            )
        length = size // ranks
        if ranks > 1 and block and length % block:
            raise ValueError(
                f"{name} would be cut at {length} along axis {axis}, inside a block of {block}; "
                f"use fewer ranks, or blocks that divide {length}"
            )
        if ranks > 1 and axis == len(self.shape) - 1 and length * bit_width(type.dtype) % 8:
            raise ValueError(f"{name} would be cut at {length}, inside a byte; use fewer ranks")
        piece = type.with_shape((*self.shape[:axis], length, *self.shape[axis + 1 :]))
        parts = []
        for part, own in zip(self.parts, empty_parts(piece, "meta"), strict=True):
            is_cut = part.shape != own.shape
            parts.append(
                part.narrow(axis, rank * own.shape[axis], own.shape[axis]) if is_cut else part
            )
        return QTensor(self.layout, [*self.shape[:axis], length, *self.shape[axis + 1 :]], parts)

    def __repr__(self) -> str:
        return f"QTensor({self.type}, device='{self.device}')"


def _empty_values(parts: list[Tensor], layout: str, shape: list[int], dtype: torch.dtype) -> Tensor:
    return parts[0].new_empty(shape, dtype=dtype)


@custom_op(
    "dequantize(Tensor[] parts, str layout, SymInt[] shape, ScalarType dtype) -> Tensor",
    _empty_values,
)
def _dequantize(parts: list[Tensor], layout: str, shape: list[int], dtype: torch.dtype) -> Tensor:
    values = _empty_values(parts, layout, shape, dtype)
    result = check_dtype(from_torch(dtype), FLOATS, "the result")
    source = _sources.dequantize(read_layout(layout, shape), result, from_bytes=True)
    kernels(source, values.device).run(parts, [values])
    return values


def _empty_codes(x: Tensor, layout: str, rule: str, given: Tensor | None) -> list[Tensor]:
    return empty_parts(read_layout(layout, x.shape), x.device)


@custom_op("quantize(Tensor x, str layout, str rule, Tensor? given) -> Tensor[]", _empty_codes)
def _quantize(x: Tensor, layout: str, rule: str, given: Tensor | None) -> list[Tensor]:
    """`given` is the scale if there is no rule, and else the global scale."""
    parts, type = _empty_codes(x, layout, rule, given), read_layout(layout, x.shape)
    if x.ndim and x.shape[-1] * bit_width(type.dtype) % 8:
        parts[0].zero_()
    if given is not None and given.dtype != parts[-1 if rule else 1].dtype:
        raise TypeError(f"the scale is {given.dtype}, but must be {parts[-1 if rule else 1].dtype}")
    roles = () if given is None else ("global",) if rule else ("scale",)
    source = _sources.quantize(from_torch(x.dtype), type, rule, roles, False, from_bytes=True)
    kernels(source, x.device).run([x] if given is None else [x, given], parts)
    return parts


@torch.compiler.assume_constant_result
def _plan(
    format: Any, block: Any, rule: str | None, rank: int, dtype: torch.dtype
) -> tuple[str, str]:
    chosen = to_format(format)
    rule = choose(chosen.rule if rule is None else rule, "rule", RULES)
    chosen = dataclasses.replace(chosen, rule=rule, block=resolve_block(chosen, block, rank))
    source = check_dtype(from_torch(dtype), FLOATS, "x")
    return write_layout(quantized_type(chosen, (None,) * rank, source)), rule


def quantize(
    x: Tensor,
    format: FormatLike,
    *,
    block: Block | None = None,
    rule: str | None = None,
    scale: Tensor | None = None,
    group: dist.ProcessGroup | None = None,
) -> QTensor:
    """`lowp.quantize` on the tensor's own device. It passes no gradient.

    A given `scale` has the shape of the result's, and for NVFP4 is the global scale. With `group`,
    each process has a piece of the last axis, and a scale for a row or tensor is the same in all.
    """
    layout, rule = _plan(format, block, rule, x.ndim, x.dtype)
    if group is not None:
        if block is not None or scale is not None:
            raise ValueError("group cannot go with block or scale; pass a lowp.Format")
        scale = shared_scale(x, dataclasses.replace(to_format(format), rule=rule), group)
    rule = rule if scale is None or rule == "nvfp4" else ""
    return QTensor(layout, x.shape, _quantize(x.detach(), layout, rule, scale))
