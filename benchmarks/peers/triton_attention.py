"""An FP8 attention in Triton for sm_90a, for lowp's to stand beside.

It has every advantage that shortens a loop: TMA, no mask, lengths that fill its tiles, one scale
for each tensor, V transposed beforehand, and sums that never leave the tensor cores.
"""

from __future__ import annotations

import math

import numpy as np
import triton
import triton.language as tl

from layers.attention import E4M3, SCALE, AttentionLayer
from layers.base import Array
from lowp_abi import Buffer, Device
from peers.triton_kernels import compile_source
from peers.triton_launch import Compiled, Config, Loaded, describe, encode


@triton.jit
def attention(  # type: ignore[no-untyped-def]
    q, k, v, y, factors, S, N, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    head = tl.program_id(1)
    first = head * S + tl.program_id(0) * BM
    queries, factor = q.load([first, 0]), tl.load(factors)
    base = tl.full((BM,), -float("inf"), tl.float32)
    total, output = tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)
    for start in range(0, N, BN):
        sums = tl.dot(queries, k.load([head * N + start, 0]).T)
        raised = tl.maximum(base, tl.max(sums, 1) * factor - 8)
        weights, kept = tl.exp2(sums * factor - raised[:, None]), tl.exp2(base - raised)
        total, base = total * kept + tl.sum(weights, 1), raised
        values = v.load([head * D, start]).T
        output = tl.dot(weights.to(tl.float8e4nv), values, output * kept[:, None])
    output *= (tl.load(factors + 1) / total)[:, None]
    tl.store(y + (first + tl.arange(0, BM))[:, None] * D + tl.arange(0, D)[None, :], output)


def candidates(depth: int) -> list[Config]:
    """What a tuner would try: queries, keys and channels of a tile."""
    tiles = [(64, 128, 4), (128, 64, 4), (128, 64, 8), (128, 128, 4), (128, 128, 8), (128, 256, 8)]
    return [Config("attention", m, n, depth, warps, 3) for m, n, warps in tiles]


def compile_attention(config: Config) -> Compiled:
    boxes = [config.m, config.k], [config.n, config.k], [config.k, config.n]
    types = [f"tensordesc<fp8e4nv{box}>" for box in boxes]
    types += ["*fp32", "*fp32", "i32", "i32"]
    constants = {"BM": config.m, "BN": config.n, "D": config.k}
    return compile_source(attention, types, constants, range(3, 7), config, "sm_90a")


def run(device: Device, kernel: Compiled, layer: AttentionLayer) -> Array:
    """For an `fp8` layer with no mask, pages or groups."""
    loaded, config, heads = Loaded(device, kernel), kernel.config, layer.batch * layer.heads
    q, k, v = (np.stack([layer.head(i, head) for head in range(heads)]) for i in range(3))
    tensors = [q, k, v.swapaxes(1, 2)]
    buffers = [Buffer.holding(device, encode(E4M3, 8, x / SCALE)) for x in tensors]
    arguments = []
    for x, buffer, box in zip(tensors, buffers, kernel.boxes, strict=True):
        arguments += describe(buffer, (x.size // x.shape[-1], x.shape[-1]), box)
    factor = SCALE**2 / layer.depth**0.5 * math.log2(math.e)
    y, factors = (
        Buffer(device, 4 * q.size),
        Buffer.holding(device, np.array([factor, SCALE], np.float32)),
    )
    words = y.address, factors.address, layer.queries, layer.keys
    loaded.launch((layer.queries // config.m, heads, 1), arguments, words)
    device.synchronize()
    return y.read().view(np.float32)
