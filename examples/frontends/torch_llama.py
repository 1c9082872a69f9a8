"""Exports a small quantized Llama with torch-mlir, beside PyTorch's results for a few calls.

FOLDER gets model.mlir, and for each call a folder of .npy files: its inputs, its results, and the
"wide" results of the same model in f32. The model takes any number of new tokens, and a cache of
any length that it returns longer.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_mlir import fx

VOCABULARY, WIDTH, HIDDEN, HEADS, KEY_HEADS, GROUP = 96, 128, 256, 4, 2, 32
HEAD = WIDTH // HEADS
FP8_MAX = 448.0


def draw_weights(rows: int, columns: int) -> Tensor:
    return torch.randn(rows, columns) * columns**-0.5


class Int4Linear(nn.Module):
    """Two codes in a byte, with a scale and a zero point for each group, as GPTQ has them."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        groups = draw_weights(outputs, inputs).view(outputs, -1, GROUP)
        low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
        scale = (high - low) / 15
        zero = (-low / scale).round()
        codes = ((groups / scale).round() + zero).clamp(0, 15).to(torch.uint8).view(outputs, -1)
        self.packed = nn.Buffer(codes[:, ::2] | codes[:, 1::2] << 4)
        self.scale = nn.Buffer(scale.half())
        self.zero = nn.Buffer(zero.half())

    def forward(self, x: Tensor) -> Tensor:
        codes = torch.stack([self.packed & 15, self.packed >> 4], -1)
        groups = codes.view(len(codes), -1, GROUP).to(x.dtype)
        return functional.linear(x, ((groups - self.zero) * self.scale).flatten(1))


class Int8Linear(nn.Module):
    """A scale for each output, which is applied after the product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        weights = draw_weights(outputs, inputs)
        scale = weights.abs().amax(1) / 127
        self.codes = nn.Buffer((weights / scale[:, None]).round().to(torch.int8))
        self.scale = nn.Buffer(scale.half())

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.codes.to(x.dtype)) * self.scale


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / FP8_MAX
    return (x / scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn), scale


class Fp8Linear(nn.Module):
    """FP8 weights, and activations that each call quantizes token by token."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        codes, scale = quantize_rows(draw_weights(outputs, inputs))
        self.codes, self.scale = nn.Buffer(codes), nn.Buffer(scale)

    def forward(self, x: Tensor) -> Tensor:
        codes, scale = quantize_rows(x.float())
        return functional.linear(codes.float() * scale, self.codes.float() * self.scale).to(x.dtype)


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Buffer((1 + torch.randn(WIDTH) / 10).half())

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        unit = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
        return unit.to(x.dtype) * self.weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = Norm(), Norm()
        self.q, self.o = Int4Linear(WIDTH, WIDTH), Int4Linear(WIDTH, WIDTH)
        self.k, self.v = (Int4Linear(WIDTH, KEY_HEADS * HEAD) for _ in range(2))
        self.gate, self.up = Int8Linear(WIDTH, HIDDEN), Int8Linear(WIDTH, HIDDEN)
        self.down = Fp8Linear(HIDDEN, WIDTH)

    def forward(
        self, x: Tensor, rope: tuple[Tensor, Tensor], visible: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.before_attention(x)
        q, k, v = (
            f(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        keys, values = torch.cat([keys, rotate(k, *rope)], 2), torch.cat([values, v], 2)
        heads = functional.scaled_dot_product_attention(
            rotate(q, *rope), keys, values, attn_mask=visible, enable_gqa=True
        )
        x = x + self.o(heads.transpose(1, 2).flatten(2))
        normed = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), keys, values


class Llama(nn.Module):
    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, dtype=torch.float16)
        self.frequencies = nn.Buffer((10000.0 ** -torch.arange(0, 1, 2 / HEAD)).repeat(2))
        self.blocks = nn.ModuleList(Block() for _ in range(blocks))
        self.norm, self.head = Norm(), Int8Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor, cache: list[Tensor]) -> tuple[Tensor, ...]:
        """The logits, and then each block's keys and values."""
        past = cache[0].shape[2]
        everywhere = torch.arange(past + tokens.shape[1])
        here = torch.arange(tokens.shape[1])[:, None] + past
        angles = here * self.frequencies
        x, longer = self.embedding(tokens), []
        rope = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for block, keys, values in zip(self.blocks, cache[::2], cache[1::2], strict=True):
            x, keys, values = block(x, rope, everywhere <= here, keys, values)
            longer += [keys, values]
        return self.head(self.norm(x)), *longer


def draw_inputs(blocks: int, tokens: int, past: int) -> tuple[Tensor, list[Tensor]]:
    cache = [torch.randn(1, KEY_HEADS, past, HEAD).half() for _ in range(2 * blocks)]
    return torch.randint(VOCABULARY, (1, tokens)), cache


def export(model: Llama) -> str:
    tokens, past = torch.export.Dim("tokens", max=4096), torch.export.Dim("past", max=4096)
    program = torch.export.export(
        model,
        draw_inputs(len(model.blocks), 5, 7),
        dynamic_shapes=({1: tokens}, [{2: past}] * 2 * len(model.blocks)),
    )
    return str(fx.export_and_import(program, output_type="linalg-on-tensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--blocks", type=int, default=2)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = Llama(options.blocks)
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "model.mlir").write_text(export(model))
    for name, count, past in ("prefill", 19, 0), ("decode", 1, 19), ("chunk", 6, 37):
        tokens, cache = draw_inputs(options.blocks, count, past)
        (options.folder / name).mkdir(exist_ok=True)
        wide = copy.deepcopy(model).float()(tokens, [each.float() for each in cache])
        files = {"input": [tokens, *cache], "result": model(tokens, cache), "wide": wide}
        for kind, tensors in files.items():
            for number, tensor in enumerate(tensors):
                np.save(options.folder / name / f"{kind}{number}.npy", tensor.numpy())


if __name__ == "__main__":
    main()
