"""How much a model loses by being quantized."""

from __future__ import annotations

import importlib
import math

import torch
from torch import Tensor, nn

_WINDOW = 1024


def sample_text() -> str:
    """Python's reference manual, which every installation has."""
    topics = importlib.import_module("pydoc_data.topics").topics
    return "\n".join(text for _, text in sorted(topics.items()))


def signal_to_noise(exact: Tensor, found: Tensor) -> float:
    """In dB."""
    noise = (found.float() - exact.float()).norm()
    return float(20 * torch.log10(exact.float().norm() / noise)) if noise else math.inf


@torch.no_grad()
def perplexity(model: nn.Module, tokens: Tensor) -> float:
    """Of each token but the first, in windows that share only their ends."""
    window = min(_WINDOW, getattr(model.config, "max_position_embeddings", _WINDOW))
    total = 0.0
    for first in range(0, len(tokens) - 1, window):
        own = tokens[first : first + window + 1].to(model.device)
        logits = model(own[None, :-1], use_cache=False).logits[0]
        total += nn.functional.cross_entropy(logits.float(), own[1:], reduction="sum").item()
    return float(torch.tensor(total / (len(tokens) - 1), dtype=torch.float64).exp())
