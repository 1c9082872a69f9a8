"""lowp's attention as transformers calls it, and a cache of FP8 keys and values for it."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicLayer
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

from lowp._recipes import RECIPES
from lowp.torch._attention import scaled_dot_product_attention
from lowp.torch._qtensor import QTensor, quantize


def name_of(recipe: str | None) -> str:
    return "lowp" if recipe == "default" else f"lowp_{recipe or '16bit'}"


def _attend(
    recipe: str | None,
    module: nn.Module,
    query: Tensor,
    key: Tensor | QTensor,
    value: Tensor | QTensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """Masks are those for PyTorch's attention, which are None where `is_causal` says it all."""
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    is_causal = bool(query.shape[2] > 1 and attention_mask is None and is_causal)
    if position_bias is not None and attention_mask is None:
        attention_mask = position_bias
    elif position_bias is not None:
        is_bool = attention_mask is not None and attention_mask.dtype == torch.bool
        attention_mask = (
            torch.where(attention_mask, position_bias, -math.inf)
            if is_bool
            else attention_mask + position_bias
        )
    # For one query, quantizing all keys would cost more than it saves.
    recipe = recipe if query.shape[2] > 1 else None
    y = scaled_dot_product_attention(
        query,
        key,
        value,
        attention_mask,
        dropout,
        is_causal,
        scaling,
        True,
        recipe=recipe,
        softcap=softcap,
        sinks=s_aux,
    )
    return y.transpose(1, 2).contiguous(), None


def register_attention() -> None:
    """Lets a model be made with `attn_implementation="lowp"`, "lowp_precise" and so on."""
    for recipe in *RECIPES, None:
        transformers.AttentionInterface.register(
            name_of(recipe), functools.partial(_attend, recipe)
        )
        AttentionMaskInterface.register(name_of(recipe), sdpa_mask)


class _Fp8Layer(DynamicLayer):
    """Its keys and values are codes. A second layer has their scales, and follows each change."""

    def __init__(self) -> None:
        super().__init__()
        self.scales = DynamicLayer()

    def update(
        self, keys: Tensor, values: Tensor, *_: object, **__: object
    ) -> tuple[QTensor, QTensor]:
        k, v = quantize(keys, "fp8_row"), quantize(values, "fp8_row")
        codes = super().update(k.parts[0], v.parts[0])
        scales = self.scales.update(k.parts[1], v.parts[1])
        return (
            QTensor(k.layout, codes[0].shape, [codes[0], scales[0]]),
            QTensor(v.layout, codes[1].shape, [codes[1], scales[1]]),
        )


def _on_both(name: str) -> Any:
    def method(self: _Fp8Layer, *args: object, **kwargs: object) -> None:
        for layer in self, self.scales:
            getattr(DynamicLayer, name)(layer, *args, **kwargs)

    return method


for _name in "reset", "crop", "reorder_cache", "batch_repeat_interleave", "batch_select_indices":
    setattr(_Fp8Layer, _name, _on_both(_name))


class Fp8Cache(Cache):
    """Keys and values in E4M3, with a scale for each token and head. Attention reads them so."""

    def __init__(self, config: transformers.PreTrainedConfig) -> None:
        if not str(config._attn_implementation).startswith("lowp"):
            raise ValueError("an Fp8Cache needs lowp's attention; call use_fp8_attention first")
        text = config.get_text_config(decoder=True)
        kinds = {*(getattr(text, "layer_types", None) or ())}
        if kinds - {"full_attention", "sliding_attention"} or getattr(text, "kv_lora_rank", None):
            raise ValueError(
                f"{config.model_type} caches more than keys and values; use its own cache"
            )
        super().__init__(layer_class_to_replicate=_Fp8Layer)
