"""A block-scaled matmul in Triton for Blackwell, for lowp's to stand beside.

It takes everything by TMA, and the scales of both operands are swizzled beforehand. M, N and K
must be multiples of its tile.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl

from layers.base import Array
from layers.floats import GLOBAL
from layers.scaled import ScaledLayer
from lowp_abi import Buffer, Device
from peers.triton_kernels import compile_source
from peers.triton_launch import Compiled, Config, Loaded, describe, encode


@dataclass(frozen=True)
class Choice(Config):
    specialized: bool = False

    def __str__(self) -> str:
        tile, roles = f"{self.m}x{self.n}x{self.k}", ", specialised" * self.specialized
        return f"{tile}, {self.warps} warps, {self.stages} stages{roles}"


@triton.jit
def load_scales(scales, tile, step, ROWS: tl.constexpr, COLUMNS: tl.constexpr):  # type: ignore[no-untyped-def]
    """Each 512 bytes hold 128 rows by 4 columns, in the order that tcgen05.cp wants."""
    tiles = scales.load([0, tile * (ROWS // 128), step * (COLUMNS // 4), 0, 0])
    tiles = tiles.reshape(ROWS // 128, COLUMNS // 4, 32, 4, 4)
    return tiles.trans(0, 3, 2, 1, 4).reshape(ROWS, COLUMNS)


@triton.jit
def scaled(  # type: ignore[no-untyped-def]
    x, x_scales, w, w_scales, y, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    CODE: tl.constexpr, GROUP: tl.constexpr, FACTOR: tl.constexpr, SPECIALIZED: tl.constexpr,
):  # fmt: skip
    BYTES: tl.constexpr = BK // 2 if CODE == "e2m1" else BK
    row, column = tl.program_id(0), tl.program_id(1)
    total = tl.zeros((BM, BN), tl.float32)
    for step in tl.range(K // BK, warp_specialize=SPECIALIZED):
        a, b = x.load([row * BM, step * BYTES]), w.load([column * BN, step * BYTES])
        p = load_scales(x_scales, row, step, BM, BK // GROUP)
        q = load_scales(w_scales, column, step, BN, BK // GROUP)
        total = tl.dot_scaled(a, p, CODE, b.T, q, CODE, total)
    m, n = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN)
    tl.store(y + m[:, None] * N + n[None, :], (total * FACTOR).to(tl.float16))


def candidates(target: str, layer: ScaledLayer) -> list[Choice]:
    """What a tuner would try. The third size of each tile here is in bytes."""
    if target == "sm_100a":
        tiles = [(128, 256, 128, 4, 4), (256, 128, 128, 4, 4), (128, 256, 256, 4, 2)]
        tiles += [(256, 128, 256, 4, 2)]
    else:
        tiles = [(128, 128, 128, 4, 2), (128, 128, 128, 8, 2), (128, 256, 128, 8, 2)]
        tiles += [(128, 128, 256, 8, 2)]
        tiles += [(128, 256, 64, 8, 3), (256, 128, 64, 8, 3)] * (layer.code_bits == 4)
    return [
        Choice("scaled", m, n, size * 8 // layer.code_bits, warps, stages, specialized=specialized)
        for m, n, size, warps, stages in tiles
        for specialized in (True, False)
    ]


def _boxes(config: Config, layer: ScaledLayer) -> list[list[int]]:
    """Of x, its scales, the weights and theirs."""
    size, quads = config.k * layer.code_bits // 8, config.k // layer.group // 4
    pairs = (([rows, size], [1, rows // 128, quads, 2, 256]) for rows in (config.m, config.n))
    return [box for pair in pairs for box in pair]


def compile_scaled(choice: Choice, layer: ScaledLayer, target: str) -> Compiled:
    form = layer.format
    elements = ["fp8e4nv" if name == "f8E4M3FN" else "u8" for name in (form.code, form.scale)] * 2
    boxes = zip(elements, _boxes(choice, layer), strict=True)
    types = [*(f"tensordesc<{element}{box}>" for element, box in boxes), "*fp16", "i32", "i32"]
    constants: dict[str, object] = {"BM": choice.m, "BN": choice.n, "BK": choice.k}
    constants |= {"CODE": form.code[2:6].lower(), "GROUP": layer.group}
    constants |= {"FACTOR": GLOBAL**2 if form.has_global else 1, "SPECIALIZED": choice.specialized}
    return compile_source(scaled, types, constants, range(4, 7), choice, target)


def _pack(layer: ScaledLayer, codes: Array, scale: Array) -> list[Array]:
    codes, scale = encode(layer.format.code, 8, codes), encode(layer.format.scale, 8, scale)
    if layer.code_bits == 4:
        codes = codes[:, 0::2] | codes[:, 1::2] << 4
    tiles = scale.reshape(len(scale) // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4)
    return [codes, tiles.reshape(1, len(tiles), -1, 2, 256)]


def run(device: Device, kernel: Compiled, layer: ScaledLayer, m: int) -> Array:
    loaded, config = Loaded(device, kernel), kernel.config
    tensors = _pack(layer, *layer.x_parts(m)[:2]) + _pack(layer, *layer.parts[:2])
    buffers, y = (
        [Buffer.holding(device, tensor) for tensor in tensors],
        Buffer(device, 2 * m * layer.n),
    )
    arguments = []
    for tensor, buffer, box in zip(tensors, buffers, kernel.boxes, strict=True):
        arguments += describe(buffer, tensor.shape, box)
    loaded.launch((m // config.m, layer.n // config.n, 1), arguments, (y.address, layer.n, layer.k))
    device.synchronize()
    return y.read().view(np.float16).reshape(m, -1)
