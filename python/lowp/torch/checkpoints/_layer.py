"""What a checkpoint has for one quantized layer, and the packings that several formats share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lowp._errors import CheckpointError
from lowp._formats import Format
from lowp.torch._qtensor import QTensor
from lowp.torch.checkpoints._shards import Shards

FLOATS = ("F16", "BF16", "F32")


@dataclass(frozen=True)
class Layer:
    """The arguments of a `QuantizedLinear`."""

    weight: QTensor
    order: Tensor | None = None
    activations: Format | None = None
    input_scale: Tensor | None = None

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """With the columns in the model's own order."""
        values = self.weight.dequantize(dtype)
        return values if self.order is None else values[:, self.order.argsort()]


class Scheme:
    """A format of safetensors checkpoints. A layer's name is its tensors', up to a suffix."""

    title: str
    # All that a layer may have but a bias and a weight.
    suffixes: tuple[str, ...]

    def __init__(self, config: dict[str, Any], shards: Shards) -> None:
        self.config, self.shards = config, shards

    def read(self, name: str, activations: bool) -> Layer:
        raise NotImplementedError

    def setting(
        self, keys: str, allowed: tuple[Any, ...], name: str, default: object = None
    ) -> Any:
        """Under the first of some keys that the config has. `name` is a layer that needs it."""
        value = next(
            (self.config[key] for key in keys.split() if self.config.get(key) is not None), default
        )
        value = value.lower() if isinstance(value, str) else value
        if value not in allowed:
            raise CheckpointError(
                f"{name} has the {keys.split()[0]} {value!r}, but lowp reads {self.title} "
                f"only with {' or '.join(map(repr, allowed))}"
            )
        return value

    def read_scale(
        self, name: str, shape: tuple[int, ...], dtypes: tuple[str, ...] = FLOATS
    ) -> Tensor:
        """Writers differ on axes of size 1."""
        scale = self.shards.read(name, dtypes)
        if [size for size in scale.shape if size != 1] == [size for size in shape if size != 1]:
            return scale.reshape(shape)
        return self.shards.read(name, dtypes, shape)


def count_blocks(size: int, block: int | None) -> int:
    return 1 if block is None else -(-size // block)


def to_group(value: object, name: str) -> int | None:
    """None is a whole row."""
    if type(value) is not int or not (value == -1 or 0 < value < 2**31):
        raise CheckpointError(f"{name} has the group size {value!r}, which must be positive or -1")
    return None if value == -1 else value


def unpack(words: Tensor, bits: int) -> Tensor:
    """A byte for each field along the last axis, low bits first."""
    packed = words.contiguous().view(-1).view(torch.uint8).view(*words.shape[:-1], -1)
    return packed if bits == 8 else torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def pack(codes: Tensor, bits: int) -> Tensor:
    """The other way, into bytes."""
    if bits == 8:
        return codes.contiguous()
    codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
    return (codes[..., ::2] | codes[..., 1::2] << 4).contiguous()


def sort_groups(
    packed: Tensor, bits: int, groups: Tensor, size: int | None, name: str
) -> tuple[Tensor, Tensor | None]:
    """Act-order: the codes with each group's together, and the feature that each column meets."""
    wanted = torch.arange(len(groups)) // (size or len(groups))
    if torch.equal(groups.long(), wanted):
        return packed, None
    found, order = groups.long().sort(stable=True)
    if not torch.equal(found, wanted):
        raise CheckpointError(f"{name} does not give each group {size or len(groups)} features")
    ordered = packed.new_empty(packed.shape)
    for rows, place in zip(packed.split(64), ordered.split(64), strict=True):
        place.copy_(pack(unpack(rows, bits).index_select(1, order), bits))
    return ordered, order.int()
