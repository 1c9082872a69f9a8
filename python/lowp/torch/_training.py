"""Linear and attention modules that train in FP8."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from lowp._errors import warn
from lowp._formats import choose
from lowp.torch._amax import find_amax, scale_for
from lowp.torch._attention import attend
from lowp.torch._convert import Report, find_layers, swap_layers
from lowp.torch._delayed import DelayedScaling, record_amax, translate_extra_state
from lowp.torch._linear import to_rows
from lowp.torch._product import product
from lowp.torch._qtensor import QTensor, quantize
from lowp.torch._run import check_features, result_dtype

# For each recipe, the formats of a layer's input, weight and output gradient.
_RECIPES = {
    "current": ("fp8_e4m3", "fp8_e4m3", "fp8_e5m2"),
    "delayed": ("fp8_e4m3", "fp8_e4m3", "fp8_e5m2"),
    "block": ("fp8_1x128", "fp8_128x128", "fp8_1x128"),
    "mxfp8": ("mxfp8", "mxfp8", "mxfp8"),
}


class _Scaled(nn.Module):
    """A recipe, and its state."""

    _COLUMNS: ClassVar[tuple[int, int]]
    _FOREIGN_KEYS: ClassVar[Mapping[str, str]]

    def _start(
        self, recipe: str, group: dist.ProcessGroup | None, device: Any, **delayed: Any
    ) -> None:
        self.recipe, self.group = choose(recipe, "recipe", list(_RECIPES)), group
        if delayed and recipe != "delayed":
            raise TypeError(f"{', '.join(delayed)} is no option of the recipe {recipe!r}")
        is_delayed = recipe == "delayed"
        self.scaling: Any = (
            DelayedScaling(self._COLUMNS, device=device, **delayed) if is_delayed else None
        )

    def _records(self) -> bool:
        return self.scaling is not None and self.training and torch.is_grad_enabled()

    def _forward_scale(self, x: Tensor, column: int) -> Tensor | None:
        if self.recipe == "current":
            return scale_for(find_amax(x, self.group), "float8_e4m3fn")
        if self.scaling is None:
            return None
        if self._records():
            record_amax(self.scaling.amax_history_fwd, column, find_amax(x))
        return self.scaling.scale("forward", column, x.ndim)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        translate_extra_state(state, prefix, self._FOREIGN_KEYS, self.scaling)
        super()._load_from_state_dict(state, prefix, *others)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        x_scale: Tensor | None,
        w_scale: Tensor | None,
        dy_scale: Tensor | None,
        history: Tensor | None,
        options: Any,
    ) -> Tensor:
        formats, dtype, *_ = ctx.options = options
        ctx.save_for_backward(x, w, x_scale, w_scale, dy_scale, history)
        return product("Mk,nk->Mn", x, w, dtype, formats[0], formats[1], x_scale, w_scale, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w, x_scale, w_scale, dy_scale, history = ctx.saved_tensors
        (of_x, of_w, of_dy), _, is_current, group = ctx.options
        if is_current:
            dy_scale = scale_for(find_amax(dy, group), "float8_e5m2")
        if history is not None:
            record_amax(history, 0, find_amax(dy))
        dx = dw = None
        if ctx.needs_input_grad[0]:
            dx = product("Mn,nk->Mk", dy, w, x.dtype, of_dy, of_w, dy_scale, w_scale)
        if ctx.needs_input_grad[1]:
            dw = product("Mn,Mk->nk", dy, x, w.dtype, of_dy, of_x, dy_scale, x_scale)
        return dx, dw, dy.sum(0) if ctx.needs_input_grad[2] else None, *[None] * 5


class Linear(_Scaled, nn.Linear):
    """`nn.Linear`, whose product and both gradients' products quantize their operands to FP8.

    `recipe` is "current", "delayed", "block" or "mxfp8". Under "current", the processes of `group`
    share each amax. "delayed" takes the `length`, `margin` and `algorithm` of `DelayedScaling`.
    """

    _COLUMNS = (3, 2)
    _FOREIGN_KEYS: ClassVar = {"_extra_state": "_extra_state"}

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: str = "current",
        group: dist.ProcessGroup | None = None,
        **delayed: Any,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._start(recipe, group, device, **delayed)

    def forward(self, x: Tensor) -> Tensor:
        check_features(x, self.in_features)
        rows, dtype, scaling = to_rows(x), result_dtype(x), self.scaling
        scales = self._forward_scale(rows, 0), self._forward_scale(self.weight, 1)
        formats, dy_scale, history = _RECIPES[self.recipe], None, None
        if scaling is not None:
            formats = (
                scaling.format("forward"),
                scaling.format("forward"),
                scaling.format("backward"),
            )
            dy_scale = scaling.scale("backward", 0, 2)
        if self._records():
            scaling.count_pass()
            history = scaling.amax_history_bwd
        bias = None if self.bias is None else self.bias.to(dtype)
        options = formats, dtype, self.recipe == "current", self.group
        y = _Multiply.apply(rows, self.weight, bias, *scales, dy_scale, history, options)
        return y.view(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.recipe!r}"


class Attention(_Scaled):
    """Attention on (batch, heads, tokens, channels), in FP8 forward and in 16 bits backward.

    The options are those of `Linear`. The key and value may have fewer heads than the query.
    """

    _COLUMNS = (9, 6)
    _FOREIGN_KEYS: ClassVar = {
        "_extra_state": "core_attention._extra_state",
        "fused_attention._extra_state": "core_attention.fused_attention._extra_state",
    }
    _QKV = 2

    def __init__(
        self,
        *,
        recipe: str = "current",
        group: dist.ProcessGroup | None = None,
        device: torch.device | None = None,
        **delayed: Any,
    ) -> None:
        super().__init__()
        self._start(recipe, group, device, **delayed)
        if recipe == "mxfp8":
            warn(["attention has no scales along a head, so MXFP8 operands are widened to bf16"])

    def _quantize(self, x: Tensor) -> Tensor | QTensor:
        if self.recipe == "mxfp8":
            return quantize(x, "mxfp8", rule="rceil").dequantize(torch.bfloat16)
        if self.recipe == "block":
            return quantize(x, "fp8_row")
        format = "fp8_e4m3" if self.scaling is None else self.scaling.format("forward")
        return quantize(x, format, scale=self._forward_scale(x, self._QKV))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        scale: float | None = None,
    ) -> Tensor:
        originals = [query, key, value]
        if any(x.ndim != 4 for x in originals):
            raise ValueError(
                "the query, key and value need the axes (batch, heads, tokens, channels)"
            )
        if self._records():
            self.scaling.count_pass()
        operands = [self._quantize(x) for x in originals]
        return attend(
            operands, originals, result_dtype(query), "", attn_mask, None, is_causal, scale, None
        )

    def extra_repr(self) -> str:
        return f"recipe={self.recipe!r}"


def train_in_fp8_(
    model: nn.Module,
    recipe: str = "current",
    *,
    skip: str | Sequence[str] = (),
    output_layer: bool = False,
    **options: Any,
) -> Report:
    """Swaps each `nn.Linear` for a `Linear` with the same parameters, as `quantize_` finds them."""
    report = Report()
    layers = find_layers(model, skip, output_layer, report)
    for name in [name for name, layer in layers.items() if not isinstance(layer, nn.Linear)]:
        report.skipped[name] = f"{type(layers.pop(name)).__name__} is not an nn.Linear"

    def convert(name: str, layer: nn.Module) -> nn.Module:
        new = Linear(layer.in_features, layer.out_features, False, "meta")
        new.weight, new.bias = layer.weight, layer.bias
        new._start(recipe, **{"group": None, "device": layer.weight.device, **options})
        report.converted[name] = recipe
        return new

    swap_layers(model, layers, convert)
    return report
