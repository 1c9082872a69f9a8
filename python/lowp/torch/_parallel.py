"""Quantized linear layers that are split over the processes of a group."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase

import torch
import torch.distributed as dist
from torch import Tensor, nn

from lowp import _ir
from lowp._formats import Format, choose
from lowp.torch._amax import shared_scale
from lowp.torch._convert import swap_layers
from lowp.torch._dispatch import without_gradient
from lowp.torch._linear import QuantizedLinear, linear, to_rows


class _Shard(QuantizedLinear):
    def __init__(
        self, layer: QuantizedLinear, axis: int, group: dist.ProcessGroup | None, name: str
    ) -> None:
        group = dist.group.WORLD if group is None else group
        rank, ranks = dist.get_rank(group), dist.get_world_size(group)
        weight = layer.weight.shard(axis, rank, ranks, f"{name}.weight")
        bias, order = layer.bias, layer.order
        if axis == 0 and bias is not None:
            bias = bias.chunk(ranks)[rank].clone()
        if axis == 1 and order is not None:
            order = order.chunk(ranks)[rank].clone()
        super().__init__(
            weight,
            bias,
            dtype=layer.dtype,
            activations=layer.activations,
            input_scale=layer.input_scale,
            order=order,
        )
        self.group, self._ranks = group, ranks

    def _gather(self, x: Tensor) -> Tensor:
        pieces = [x.new_empty(x.shape) for _ in range(self._ranks)]
        dist.all_gather(pieces, x.contiguous(), self.group)
        return torch.cat(pieces, -1)

    def _compute(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return without_gradient(self._compute, x, "a parallel quantized layer")


class ColumnParallelLinear(_Shard):
    """Computes this rank's share of the output features, and with `gather` collects them all."""

    def __init__(
        self,
        layer: QuantizedLinear,
        group: dist.ProcessGroup | None = None,
        *,
        gather: bool = False,
        name: str = "the layer",
    ) -> None:
        super().__init__(layer, 0, group, name)
        self.gather = gather

    def _compute(self, x: Tensor) -> Tensor:
        y = QuantizedLinear.forward(self, x)
        return self._gather(y) if self.gather else y


def _shares_scale(format: Format | None) -> bool:
    return format is not None and (isinstance(format.block, str) or format.rule == "nvfp4")


class RowParallelLinear(_Shard):
    """Takes this rank's share of the input features. All ranks' sums are added in f32."""

    def __init__(
        self,
        layer: QuantizedLinear,
        group: dist.ProcessGroup | None = None,
        *,
        name: str = "the layer",
    ) -> None:
        block = layer.activations and layer.activations.block
        block = block[-1] if isinstance(block, tuple) else block
        length = layer.in_features // dist.get_world_size(group)
        if block is not None and not isinstance(block, str) and length % block:
            raise ValueError(
                f"the input of {name} would be cut at {length}, inside a block of {block}; "
                "use fewer ranks"
            )
        super().__init__(layer, 1, group, name)

    def _write(self, writer: _ir.Writer, w: _ir.Tensor, x: _ir.Tensor) -> _ir.Tensor:
        return self._multiply(
            writer, w, self._quantized(writer, x, _shares_scale(self.activations))
        )

    def _compute(self, x: Tensor) -> Tensor:
        x, scale = self._read_input(x), self.input_scale
        if self.order is not None:  # This rank's groups may have any of the features.
            x = self._gather(x).index_select(-1, self.order)
        if scale is None and self.activations is not None:
            scale = shared_scale(to_rows(x), self.activations, self.group)
        y = linear(
            x,
            self.packed,
            self._source,
            self._packing,
            self.out_features,
            torch.float32,
            scale,
            None,
        )
        dist.all_reduce(y, group=self.group)
        return (y if self.bias is None else y + self.bias).to(x.dtype)


def parallelize_(
    model: nn.Module, plan: Mapping[str, str], group: dist.ProcessGroup | None = None
) -> None:
    """Keeps this rank's piece of each quantized layer whose name ends in a pattern of `plan`.

    Its values are "column", "row", or "column_gathered". If a layer is refused, none is changed.
    """
    shards: dict[str, nn.Module] = {}
    for pattern, style in plan.items():
        choose(style, "style", ("column", "column_gathered", "row"))
        names = [
            name for name, _ in model.named_modules() if fnmatchcase(f".{name}", f"*.{pattern}")
        ]
        if not names:
            raise ValueError(
                f"no layer matches {pattern!r}; take a name from model.named_modules()"
            )
        for name in names:
            if type(layer := model.get_submodule(name)) is not QuantizedLinear:
                raise TypeError(f"{name} is a {type(layer).__name__}, and not a QuantizedLinear")
            if style == "row":
                shards[name] = RowParallelLinear(layer, group, name=name)
            else:
                shards[name] = ColumnParallelLinear(
                    layer, group, gather=style != "column", name=name
                )
    swap_layers(
        model, {name: model.get_submodule(name) for name in shards}, lambda name, _: shards[name]
    )
