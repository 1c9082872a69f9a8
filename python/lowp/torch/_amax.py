"""Largest magnitudes and the scales that follow from them, in one process or across a group."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from lowp._formats import Format

# What a rule divides an amax by, for the codes that can share a scale across ranks.
LARGEST = {"int4": 7.5, "int8": 127.5, "float8_e4m3fn": 448, "float8_e5m2": 57344}
_LARGEST_NVFP4 = 6 * 448


def find_amax(
    x: Tensor, group: dist.ProcessGroup | None = None, axes: Sequence[int] | None = None
) -> Tensor:
    """In f32, with the rank of `x`, and over all of the group's processes. A NaN is kept."""
    axes = range(x.ndim) if axes is None else axes
    if x.numel() == 0:
        amax = x.new_zeros([1 if at in axes else size for at, size in enumerate(x.shape)]).float()
    else:
        amax = x.detach().abs().amax([*axes], keepdim=True).float()
    return amax if group is None else reduce_amax(amax, group)


def reduce_amax(amax: Tensor, group: dist.ProcessGroup | None) -> Tensor:
    """Magnitudes order as their bits do, with NaN last, which a backend's maximum might drop."""
    bits = amax.abs().view(torch.int32)
    dist.all_reduce(bits, dist.ReduceOp.MAX, group)
    return bits.view(torch.float32)


def scale_for(amax: Tensor, codes: str) -> Tensor:
    """What the rule `absmax` gives, or for "nvfp4" the global scale."""
    largest, least = (
        (_LARGEST_NVFP4, 2.0**-121) if codes == "nvfp4" else (LARGEST[codes], 2.0**-149)
    )
    # On a GPU, PyTorch would multiply by the reciprocal of a Python number.
    scale = (amax / torch.full_like(amax, largest)).clamp_min(least)
    return torch.where(amax == 0, 1, torch.where(amax.isfinite(), scale, torch.nan))


def shared_scale(x: Tensor, format: Format, group: dist.ProcessGroup) -> Tensor | None:
    """The scale, or global scale, that ranks share if each has some of the last axis of `x`."""
    if format.rule == "nvfp4":
        return scale_for(find_amax(x, group), "nvfp4").reshape(())
    if not isinstance(format.block, str):
        return None
    if (format.rule, format.scale) != ("absmax", "float32") or format.codes not in LARGEST:
        raise ValueError(f"ranks cannot share the scales of {format}; use absmax and float32")
    axes = [x.ndim - 1] if format.block == "row" else None
    return scale_for(find_amax(x, group, axes), format.codes)
