"""Prints the SQNR of each attention recipe against f64, from sm_90a's kernels in the simulator."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import lowp
from harness.tables import Manual
from layers import gpt2
from layers.base import Array

RECIPES = ("per_tensor", "per_head", "default", "precise")
KINDS = ("normal", "outliers", "offset keys")
STRESSES = ("long rows", "sink first", "sink last")
SEEDS = 5


def draw(kind: str, seed: int, depth: int = 128) -> list[Array]:
    """q, k and v, with the axes of heads, tokens and channels."""
    rng = np.random.default_rng(seed)
    keys = 1024 if kind in KINDS else 32768 if kind == "long rows" else 8192
    heads, queries = (4 if depth == 128 else 16, 1024) if kind in KINDS else (1, 128)
    q, k, v = (rng.standard_normal((heads, tokens, depth)) for tokens in (queries, keys, keys))
    if kind == "outliers":
        for x in q, k, v:
            x += 10 * rng.standard_normal(x.shape) * (rng.random(x.shape) < 0.001)
    elif kind == "offset keys":
        k[..., :4] += 8
    elif kind == "long rows":
        v += 1
    elif kind.startswith("sink"):
        # Three channels give one key the logit 9, and the others nothing. They hold the amaxes of
        # q and k, so that scales for a head leave it exact.
        sink = 0 if kind == "sink first" else -1
        q[..., :3], k[..., :3], k[:, sink], v[:, sink] = 6, 0, 0, 0
        k[:, sink, :3] = 9 * depth**0.5 / (3 * 6)
    return [q, k, v]


def sqnr(operands: list[Array], recipe: str, mask: str = "none", target: str = "sm_90a") -> float:
    """In dB. The operands are first rounded to bf16, for the oracle too, and so is the result."""
    q, k, v = (x[None].astype(ml_dtypes.bfloat16) for x in operands)
    options: dict[str, Any] = {"recipe": recipe, "mask": mask, "target": target, "device": "sim"}
    result = lowp.attention(q, k, v, precision="fp8", **options).astype(np.float64)
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    exact = gpt2.attend(q, k, v, causal=mask == "causal")
    return float(20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(result - exact)))


def summarize(inputs: str, samples: list[list[Array]], mask: str = "none") -> dict[str, Any]:
    row = {"Inputs": inputs}
    for recipe in RECIPES:
        figures = [sqnr(operands, recipe, mask) for operands in samples]
        row[f"`{recipe}`"] = f"{np.mean(figures):.1f} ({min(figures):.1f})"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpt2", type=Path, help="a folder that holds openai-community/gpt2")
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/attention.md")
    options = parser.parse_args()
    if options.update_docs and not options.gpt2:
        parser.error("the manual has gpt2's figures too; pass --gpt2")
    for name in gpt2.FILES if options.gpt2 else ():
        if not (options.gpt2 / name).is_file():
            parser.error(f"{options.gpt2} has no {name}; download it from openai-community/gpt2")
    table = [summarize(k, [draw(k, seed) for seed in range(SEEDS)]) for k in KINDS + STRESSES]
    table.insert(1, summarize("normal, heads of 64", [draw("normal", s, 64) for s in range(SEEDS)]))
    if options.gpt2:
        table.append(summarize("gpt2", gpt2.capture(options.gpt2), "causal"))
    manual = Manual("attention_accuracy.py", "attention.md")
    manual.add("SQNR in dB: the mean, and in brackets the least", table)
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
