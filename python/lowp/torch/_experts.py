"""The experts of a transformers model, with quantized weights."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from lowp import _ir
from lowp._formats import FormatLike
from lowp._types import TensorType
from lowp.torch._dispatch import without_gradient
from lowp.torch._linear import linear
from lowp.torch._packed import PackedModule
from lowp.torch._qtensor import QTensor, to_format

PROJECTIONS = ("gate_up_proj", "down_proj")


def is_experts(module: nn.Module) -> bool:
    """Whether it is one of transformers' modules that hold all experts' matrices in one tensor."""
    return all(hasattr(module, name) for name in ("_apply_gate", "is_transposed", "has_gate"))


def matrices_of(experts: nn.Module) -> list[Tensor]:
    """Those of `PROJECTIONS`, as (experts, N, K)."""
    matrices = [getattr(experts, part).detach() for part in PROJECTIONS]
    return [x.mT if experts.is_transposed else x for x in matrices]


def why_unsupported(experts: nn.Module) -> str | None:
    own = {name.removesuffix("_bias") for name, _ in experts.named_parameters()}
    if own != {*PROJECTIONS} or getattr(experts, "has_post_expert_norm", False):
        return "its experts are not just a gated pair of projections"
    return None


class GroupedLinear(PackedModule):
    """Multiplies each row by the matrix that its id names, or gives 0 if there is none."""

    def __init__(self, weight: QTensor, dtype: torch.dtype, activations: FormatLike | None) -> None:
        super().__init__(weight, dtype, None if activations is None else to_format(activations))
        self._pack(weight)

    def _write(self, writer: _ir.Writer, w: _ir.Tensor, x: _ir.Tensor) -> _ir.Tensor:
        result = TensorType((None, self._shape[1]), x.type.dtype)
        x = self._quantized(writer, x, has_scale=False)
        ids = writer.argument(TensorType((None,), np.dtype(np.int64)))
        op = f'lowp.grouped_einsum "mk,gnk->mn" {x.name}, {w.name} ids({ids.name} : {ids.type})'
        return writer.op(op, [x, w], result)

    def forward(self, x: Tensor, ids: Tensor) -> Tensor:
        layer = self.packed, self._source, self._packing, self._shape[1], self.dtype
        return without_gradient(
            lambda rows: linear(rows, *layer, None, ids.long()),
            self._read_input(x),
            "quantized experts",
        )


class QuantizedExperts(nn.Module):
    """Stands in for `experts`, whose weights it takes away. Each QTensor is (experts, N, K)."""

    def __init__(
        self,
        experts: nn.Module,
        gate_up: QTensor,
        down: QTensor,
        *,
        dtype: torch.dtype = torch.bfloat16,
        activations: FormatLike | None = None,
    ) -> None:
        super().__init__()
        self.gate_up_proj = GroupedLinear(gate_up, dtype, activations)
        self.down_proj = GroupedLinear(down, dtype, activations)
        self.num_experts = gate_up.shape[0]
        for name in PROJECTIONS:
            self.register_parameter(f"{name}_bias", getattr(experts, f"{name}_bias", None))
        experts._parameters.clear()
        # Only its activation is left, which each model writes in its own way.
        self.gating = experts

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        ids = top_k_index.flatten()
        exists = (top_k_index >= 0) & (top_k_index < self.num_experts)

        def project(x: Tensor, layer: GroupedLinear, bias: Tensor | None) -> Tensor:
            y = layer(x, ids)
            return y if bias is None else y + bias[ids.clamp(0, self.num_experts - 1)]

        x = hidden_states.repeat_interleave(top_k_index.shape[-1], 0)
        x = self.gating._apply_gate(project(x, self.gate_up_proj, self.gate_up_proj_bias))
        y = project(x, self.down_proj, self.down_proj_bias).unflatten(0, top_k_index.shape)
        shares = torch.where(exists, top_k_weights.float(), 0)
        return (y * shares[..., None]).sum(1).to(hidden_states.dtype)
