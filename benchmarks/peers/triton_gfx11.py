"""A W4A16 kernel in Triton for gfx1151, for lowp's to stand beside.

N must be a multiple of its tile, and K of 128. It does not split K.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl

from layers.base import GROUP, Array
from layers.int4 import Int4Layer
from lowp_abi import Buffer, Device
from peers.triton_kernels import compile_source
from peers.triton_launch import Compiled, Config, Loaded, encode


@dataclass(frozen=True)
class Choice(Config):
    late: bool = False  # Whether the zero point comes off the sums, and not off each weight.

    def __str__(self) -> str:
        tile = f"{self.m}x{self.n}x{self.k}"
        return f"{tile}, {self.warps} waves, {self.stages} stages{', late' * self.late}"


@triton.jit
def splice(words, MASK: tl.constexpr, BITS: tl.constexpr, T: tl.constexpr):  # type: ignore[no-untyped-def]
    """Puts a nibble of each half into the mantissa of `BITS`, in one instruction a word."""
    mask = tl.full(words.shape, MASK * 0x10001, tl.uint32)
    bits = tl.full(words.shape, BITS * 0x10001, tl.uint32)
    pairs = tl.inline_asm_elementwise(
        "v_and_or_b32 $0, $1, $2, $3", "=v,v,s,v", [words, mask, bits], tl.uint32, True, 1
    )
    return tl.interleave(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16)).to(T, bitcast=True)


@triton.jit
def w4a16(  # type: ignore[no-untyped-def]
    x, words, groups, y, N, K, M, BM: tl.constexpr, BN: tl.constexpr,
    SYMMETRIC: tl.constexpr, LATE: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """A trip is one group, repacked so that nibble p of half-word c holds k = 32p + c.

    A tile of one row gets dot2, and a taller one WMMA.
    """
    T: tl.constexpr = x.dtype.element_ty
    BASE: tl.constexpr = 1024.0 if T.is_fp16() else 128.0
    BITS: tl.constexpr = 0x6400 if T.is_fp16() else 0x4300
    trips, column = K // 128, tl.program_id(0)
    m, n = tl.program_id(1) * BM + tl.arange(0, BM)[None, :], tl.arange(0, BN)[:, None]
    words += (column * trips * BN + n) * 16 + tl.arange(0, 16)[None, :]
    groups += column * trips * BN + tl.arange(0, BN)
    x += tl.minimum(m, M - 1) * K + tl.arange(0, 32)[:, None]
    total = tl.zeros((BN, BM), tl.float32)
    for trip in tl.range(0, trips, num_stages=STAGES):
        group, packed = tl.load(groups + trip * BN)[:, None], tl.load(words + trip * BN * 16)
        scale = group.to(tl.uint16).to(T, bitcast=True)
        if SYMMETRIC:
            bias = tl.full((BN, 1), -BASE - 8, T)
        else:
            bias = (group >> 16).to(tl.uint16).to(T, bitcast=True)  # -(BASE + zero)
        sums, x_sums = tl.zeros((BN, BM), tl.float32), tl.zeros((BN, BM), tl.float32)
        for p in tl.static_range(4):
            tile = tl.load(x + trip * 128 + 32 * p)
            if LATE:
                weights = splice(packed >> 4 * p, 0x0F, BITS, T)
                # The rows are equal, so LLVM keeps one product for each wave.
                x_sums = tl.dot(tl.full((BN, 32), 1, T), tile, x_sums)
            elif p % 2 == 0:
                weights = splice(packed >> 4 * p, 0x0F, BITS, T) + bias
            else:  # 64 + code, which saves a shift.
                weights = splice(packed >> 4 * (p - 1), 0xF0, 0x5400, T) + (bias + 960.0)
            sums = tl.dot(weights, tile, sums)
        if LATE:
            sums += x_sums * bias.to(tl.float32)
        total += sums * scale.to(tl.float32)
    tl.store(y + m * N + column * BN + n, total.to(tl.float16), mask=m < M)


def candidates(x: str, m: int) -> list[Choice]:
    """What a tuner would try. In bf16, gfx11 has no packed add, and Triton makes no dot2."""
    tiles = [(16, 64, 1, 2), (16, 128, 2, 2), (16, 128, 4, 2)]
    tiles += [(1, 256, 2, 1), (1, 128, 2, 2)] * (m == 1 and x == "f16")
    tiles += [(32, 64, 2, 2), (32, 128, 4, 2), (32, 128, 2, 1)] * (m > 16)
    return [
        Choice("w4a16", rows, columns, GROUP, waves, stages, late=late)
        for rows, columns, waves, stages in tiles
        for late in ((False, True) if x == "f16" else (True,))
    ]


def compile_w4a16(choice: Choice, x: str, symmetric: bool) -> Compiled:
    types = ["*fp16" if x == "f16" else "*bf16", "*u32", "*u16" if symmetric else "*u32", "*fp16"]
    constants = {"BM": choice.m, "BN": choice.n, "SYMMETRIC": symmetric}
    constants |= {"LATE": choice.late, "STAGES": choice.stages}
    return compile_source(w4a16, types + ["i32"] * 3, constants, range(6), choice, "gfx1151")


def run(device: Device, kernel: Compiled, layer: Int4Layer, m: int) -> Array:
    config, (codes, scale, zero) = kernel.config, layer.parts
    tiles = (layer.n // config.n, config.n, layer.k // GROUP)
    nibbles = codes.reshape(*tiles, 4, 32).astype(np.uint16)
    halves = sum(nibbles[..., p, :] << 4 * p for p in range(4))
    bias = (-1024.0 if layer.x == "f16" else -128.0) - zero
    groups = encode(layer.x, 16, np.stack([scale] if layer.symmetric else [scale, bias], axis=-1))
    weights = (np.swapaxes(part, 1, 2) for part in (halves, groups.reshape(*tiles, -1)))
    x, y = encode(layer.x, 16, layer.activations(m)), Buffer(device, 2 * m * layer.n)
    buffers = [*(Buffer.holding(device, part) for part in (x, *weights)), y]
    words = [*(buffer.address for buffer in buffers), layer.n, layer.k, m]
    Loaded(device, kernel).launch((tiles[0], -(-m // config.m), 1), [], words)
    device.synchronize()
    return y.read().view(np.float16).reshape(m, -1)
