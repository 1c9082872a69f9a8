"""Two W4A16 kernels in Triton for lowp to stand beside, and how to compile them with no GPU.

Both need N and K to be multiples of the tile, which lowp does not.
triton_launch.py packs their weights and launches them.
"""

from __future__ import annotations

import tempfile
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from triton_launch import Compiled, Config


@triton.jit
def plain(  # type: ignore[no-untyped-def]
    x, words, scales, zeros, y, N, K, M,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """The usual kernel. It reads GPTQ's layout, and unpacks and scales each weight."""
    m = tl.program_id(1) * BM + tl.arange(0, BM)
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    x += m[:, None] * K + k[None, :]
    words += (k // 8)[:, None] * N + n[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        codes = (tl.load(words) >> (k % 8 * 4)[:, None]) & 15
        zero = tl.load(zeros + start // 128 * N + n).to(tl.int32)
        scale = tl.load(scales + start // 128 * N + n)
        weights = (codes - zero[None, :]).to(tl.float16) * scale[None, :]
        total = tl.dot(tl.load(x, mask=m[:, None] < M, other=0.0), weights, total)
        x += BK
        words += BK // 8 * N
    tl.store(y + m[:, None] * N + n[None, :], total.to(tl.float16), mask=m[:, None] < M)


@triton.jit
def decode(packed, low_bias, high_bias):  # type: ignore[no-untyped-def]
    """Four tiles of `code - zero` from the nibbles of one, in nine instructions a word."""
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 upper, sixteenth, a, b, c, d;
        mov.b32 sixteenth, 0x2C002C00;
        shr.u32 upper, $4, 8;
        lop3.b32 a, $4, 0x000F000F, 0x64006400, 0xEA;
        lop3.b32 b, $4, 0x00F000F0, 0x64006400, 0xEA;
        lop3.b32 c, upper, 0x000F000F, 0x64006400, 0xEA;
        lop3.b32 d, upper, 0x00F000F0, 0x64006400, 0xEA;
        add.f16x2 $0, a, $5;
        fma.rn.f16x2 $1, b, sixteenth, $6;
        add.f16x2 $2, c, $5;
        fma.rn.f16x2 $3, d, sixteenth, $6;
        }""",
        "=&r,=&r,=&r,=&r,r,r,r",
        [packed, low_bias, high_bias],
        dtype=(tl.float16, tl.float16, tl.float16, tl.float16),
        is_pure=True,
        pack=2,
    )


@triton.jit
def tuned(  # type: ignore[no-untyped-def]
    x, halves, groups, partials, counters, y, N, K, M,
    BM: tl.constexpr, BN: tl.constexpr,
    SPLIT: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """Marlin's techniques, as far as Triton can say them.

    The weights are the MMA's first operand. A trip is one group, repacked so that
    nibble p of column c holds k = 32p + c: decoding is then elementwise, with no
    change of layout. The last block of a split to arrive adds the partial sums.
    """
    trips = K // 128 // SPLIT
    part, column, row = tl.program_id(2), tl.program_id(0), tl.program_id(1)
    m = row * BM + tl.arange(0, BM)
    n = tl.arange(0, BN)
    c = tl.arange(0, 32)
    first = (column * SPLIT + part) * trips
    halves += first * BN * 32 + n[:, None] * 32 + c[None, :]
    groups += first * BN + n
    # Repeating the last row costs less in the loop than a mask.
    x += tl.minimum(m, M - 1)[None, :] * K + part * trips * 128 + c[:, None]
    total = tl.zeros((BN, BM), tl.float32)
    for trip in tl.range(0, trips, num_stages=STAGES):
        group = tl.load(groups + trip * BN)[:, None]
        scale = group.to(tl.int16).to(tl.float16, bitcast=True)
        low_bias = (group >> 16).to(tl.int16).to(tl.float16, bitcast=True)  # -(1024 + zero)
        w0, w1, w2, w3 = decode(tl.load(halves + trip * BN * 32), low_bias, low_bias + 960.0)
        tile = x + trip * 128
        if BM <= 16:  # There are fewer sums to scale than weights.
            sums = tl.dot(w0, tl.load(tile))
            sums = tl.dot(w1, tl.load(tile + 32), sums)
            sums = tl.dot(w2, tl.load(tile + 64), sums)
            sums = tl.dot(w3, tl.load(tile + 96), sums)
            total += sums * scale.to(tl.float32)
        else:
            total = tl.dot(w0 * scale, tl.load(tile), total)
            total = tl.dot(w1 * scale, tl.load(tile + 32), total)
            total = tl.dot(w2 * scale, tl.load(tile + 64), total)
            total = tl.dot(w3 * scale, tl.load(tile + 96), total)

    at = m[None, :] * N + column * BN + n[:, None]
    inside = m[None, :] < M
    if SPLIT == 1:
        tl.store(y + at, total.to(tl.float16), mask=inside)
    else:
        tl.store(partials + part * M * N + at, total, mask=inside)
        tl.debug_barrier()
        counter = counters + row * (N // BN) + column
        if tl.atomic_add(counter, 1, sem="acq_rel") == SPLIT - 1:
            total = tl.zeros((BN, BM), tl.float32)
            for i in tl.static_range(SPLIT):
                total += tl.load(partials + i * M * N + at, mask=inside, cache_modifier=".cg")
            tl.store(y + at, total.to(tl.float16), mask=inside)
            tl.store(counter, 0)


def candidates(kind: str, m: int) -> list[Config]:
    """What a tuner would try. The plain kernel has one configuration for each size."""
    if kind == "plain":
        if m <= 16:
            return [Config(kind, 16, 64, 128, warps=4, stages=3)]
        return [Config(kind, 64 if m <= 64 else 128, 128, 32, warps=4, stages=3)]
    if m <= 16:
        rows = 8 if m <= 8 else 16
        shapes = [(rows, 32, 2, 6, 1), (rows, 64, 4, 4, 4), (rows, 64, 2, 4, 4)]
        shapes += [(rows, 128, 4, 4, 1), (rows, 128, 4, 4, 4), (rows, 128, 2, 4, 4)]
    else:
        shapes = [(64, 128, 4, 3, 1), (64, 128, 4, 3, 4), (64, 256, 4, 3, 2)]
        if m <= 32:
            shapes = [(32, 128, 4, 4, 1), (32, 128, 4, 4, 4), (32, 64, 2, 4, 4)]
        if m > 64:
            shapes += [(128, 128, 4, 3, 1), (128, 128, 4, 3, 2), (128, 256, 8, 3, 1)]
            shapes += [(128, 128, 8, 3, 1), (128, 128, 4, 2, 2)]
    return [
        Config("tuned", rows, columns, 128, warps=warps, stages=stages, split=split)
        for rows, columns, warps, stages, split in shapes
    ]


def compile_kernel(config: Config, target: str) -> Compiled:
    """Compiles with an empty cache, so that the time it takes is a cold one."""
    constants = {"BM": config.m, "BN": config.n}
    if config.kind == "plain":
        kernel: Any = plain
        pointers = ["*fp16", "*i32", "*fp16", "*u8", "*fp16"]
        constants["BK"] = config.k
    else:
        kernel = tuned
        pointers = ["*fp16", "*i16", "*i32", "*fp32", "*i32", "*fp16"]
        constants |= {"SPLIT": config.split, "STAGES": config.stages}
    types = [*pointers, "i32", "i32", "i32", *["constexpr"] * len(constants)]
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers) + 2)}
    with tempfile.TemporaryDirectory() as cache, triton.knobs.cache.scope():
        triton.knobs.cache.dir = cache
        result = triton.compile(
            ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants, aligned),
            target=GPUTarget("cuda", int(target.removeprefix("sm_").removesuffix("a")), 32),
            options={"num_warps": config.warps, "num_stages": config.stages},
        )
        return Compiled(config, result.asm["ptx"], result.asm["cubin"], result.metadata.shared)
