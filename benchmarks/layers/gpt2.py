"""Runs gpt2 in NumPy, for the queries, keys and values of a real model."""

from __future__ import annotations

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from layers.base import Array

FILES = "model.safetensors", "tokenizer.json"
LAYERS, HEADS, TOKENS = 12, 12, 1024
# A guess costs 10.8 nats for each token, so only a model that is run rightly gets below this.
MOST_LOSS = 4.5


def _log_softmax(x: Array) -> Array:
    x = x - x.max(-1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(-1, keepdims=True)))


def attend(q: Array, k: Array, v: Array, *, causal: bool) -> Array:
    logits = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    if causal:
        logits = np.where(np.tri(q.shape[-2]) > 0, logits, -np.inf)
    return np.asarray(np.exp(_log_softmax(logits)) @ v)


def capture(folder: Path) -> list[list[Array]]:
    """q, k and v of each layer, on the "Execution model" chapter of Python's own help."""
    weights = load_file(folder / FILES[0])
    text = " ".join(topics["execmodel"].split())
    tokenizer = Tokenizer.from_file(str(folder / FILES[1])).compile()
    tokens = np.array(tokenizer.encode(text).ids[:TOKENS])

    def linear(x: Array, name: str) -> Array:
        return np.asarray(x @ weights[f"{name}.weight"] + weights[f"{name}.bias"])

    def norm(x: Array, name: str) -> Array:
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return np.asarray(x * weights[f"{name}.weight"] + weights[f"{name}.bias"])

    x, layers = weights["wte.weight"][tokens] + weights["wpe.weight"], []
    for name in (f"h.{index}" for index in range(LAYERS)):
        joined = linear(norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        layers.append(list(joined.reshape(TOKENS, 3, HEADS, -1).transpose(1, 2, 0, 3)))
        heads = attend(*layers[-1], causal=True)
        x = x + linear(heads.swapaxes(0, 1).reshape(x.shape), f"{name}.attn.c_proj")
        h = linear(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        x = x + linear(h, f"{name}.mlp.c_proj")
    guesses = _log_softmax(norm(x[:-1], "ln_f") @ weights["wte.weight"].T)
    if not (loss := -guesses[np.arange(TOKENS - 1), tokens[1:]].mean()) < MOST_LOSS:
        raise AssertionError(f"the loss is {loss:.2f}, so {folder} does not hold gpt2")
    return layers
