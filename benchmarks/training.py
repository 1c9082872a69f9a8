"""Trains a small transformer on bytes of text, in bf16 and under each FP8 recipe."""

from __future__ import annotations

import argparse
import functools
import statistics

import torch
from torch import Tensor, nn

import lowp.torch
from harness.tables import Manual, Table
from lowp.torch._quality import sample_text

RECIPES = ("current", "delayed", "block", "mxfp8")
WIDTH, HEADS, TOKENS, BATCH, STEPS = 128, 2, 64, 16, 200
# A run's loss is the mean of its last steps.
LAST_STEPS = 20


class Block(nn.Module):
    def __init__(self, recipe: str | None) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 3 * WIDTH), nn.GELU(), nn.Linear(3 * WIDTH, WIDTH)
        )
        self.attend = (
            lowp.torch.Attention(recipe=recipe)
            if recipe
            else nn.functional.scaled_dot_product_attention
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(self.attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Transformer(nn.Module):
    def __init__(self, recipe: str | None) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.bytes, self.places = nn.Embedding(256, WIDTH), nn.Embedding(TOKENS, WIDTH)
        self.blocks = nn.Sequential(Block(recipe), Block(recipe))
        self.head = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 256))
        if recipe:
            lowp.torch.train_in_fp8_(self.blocks, recipe)

    def forward(self, tokens: Tensor) -> Tensor:
        """The loss."""
        with torch.autocast("cpu", torch.bfloat16):
            logits = self.head(self.blocks(self.bytes(tokens[:, :-1]) + self.places.weight))
        return nn.functional.cross_entropy(logits.float().mT, tokens[:, 1:])


@functools.cache
def _text() -> Tensor:
    return torch.tensor([*sample_text().encode()])


def start(recipe: str | None) -> tuple[Transformer, torch.optim.Optimizer]:
    model = Transformer(recipe)
    return model, torch.optim.AdamW(model.parameters(), 2e-3)


def train(model: nn.Module, optimizer: torch.optim.Optimizer, steps: range) -> list[float]:
    losses = []
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        starts = torch.randint(len(_text()) - TOKENS, (BATCH, 1), generator=generator)
        loss = model(_text()[starts + torch.arange(TOKENS + 1)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        lowp.torch.update_scales(model)
        losses.append(loss.item())
    return losses


@functools.cache
def final_loss(recipe: str | None) -> float:
    return statistics.mean(train(*start(recipe), range(STEPS))[-LAST_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true")
    options, manual = parser.parse_args(), Manual("training.py", "training.md")
    table: Table = [
        {
            "Recipe": recipe or "PyTorch's bf16",
            "Loss": f"{final_loss(recipe):.4f}",
            "Change": f"{final_loss(recipe) / final_loss(None) - 1:+.2%}",
        }
        for recipe in (None, *RECIPES)
    ]
    manual.add(f"The mean loss of steps {STEPS - LAST_STEPS + 1} to {STEPS}", table)
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
