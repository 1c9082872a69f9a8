"""Where a checkpoint's tensors go in a transformers model."""

from __future__ import annotations

import re
from typing import Any

from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming

from lowp.torch.checkpoints._checkpoint import Checkpoint

# The architectures whose GGUF tensors are transformers' own, but for the order of some rows.
GGUF_ARCHITECTURES = ("llama", "qwen2", "qwen3")


def expert_patterns(model: nn.Module) -> list[str]:
    """For the tensors of single experts, which transformers stacks as it loads them."""
    conversions = get_model_conversion_mapping(model)
    return [p for each in conversions for p in each.source_patterns if "experts.*." in p]


def expert_names(model: nn.Module) -> tuple[str, str, str]:
    """What the model's checkpoints call an expert's gate, up and down projections."""
    is_numbered = any(".w1." in pattern for pattern in expert_patterns(model))
    return ("w1", "w3", "w2") if is_numbered else ("gate_proj", "up_proj", "down_proj")


class Names:
    def __init__(self, checkpoint: Checkpoint, model: nn.Module) -> None:
        self._model, self._gguf = model, checkpoint.gguf
        self._children = {name for name, _ in model.named_children()}
        conversions = get_model_conversion_mapping(model)
        self._renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        self._from_gguf: dict[Any, str] = {}
        if self._gguf:
            import gguf

            kinds = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
            kind = kinds[self._gguf.setting("general.architecture")]
            table = gguf.get_tensor_name_map(kind, model.config.num_hidden_layers)
            self._from_gguf = {
                table.get_name(name, (".weight", ".bias")): name for name in model.state_dict()
            }

    def place(self, name: str) -> str:
        """A tensor's key in the model."""
        if self._gguf:
            return self._from_gguf.get(name, name)
        for renaming in self._renamings:
            name = renaming.rename_source_key(name)[0]
        is_rooted = name.partition(".")[0] in self._children
        return name if is_rooted else f"{self._model.base_model_prefix}.{name}"

    def reorder(self, name: str, tensor: Tensor) -> Tensor:
        """GGUF's Llama has the two channels that RoPE pairs side by side."""
        found = re.search(r"\.attn_([qk])\.", name)
        if not (found and self._gguf and self._gguf.setting("general.architecture") == "llama"):
            return tensor
        config = self._model.config
        heads = config.num_attention_heads if found[1] == "q" else config.num_key_value_heads
        return tensor.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)
