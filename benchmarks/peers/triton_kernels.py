"""Kernels in Triton for lowp to stand beside, and how to compile them with no GPU.

`plain` and `tuned` take int4 weights, and `mxfp4` and `fp8` those of their names.
`by_rows` and `by_blocks` take FP8 on both sides, from sm_89.
All need N and K to be multiples of the tile, which lowp does not.
triton_launch.py packs their weights and launches them.
"""

from __future__ import annotations

import tempfile
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from counting.figures import SM_COUNT, TritonKernel
from layers.base import Layer
from lowp_abi import is_amd
from peers.triton_launch import PAIR_KINDS, UNSPLIT, Box, Compiled, Config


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
def finish(  # type: ignore[no-untyped-def]
    total, partials, counters, y, N, M, BM: tl.constexpr, BN: tl.constexpr, SPLIT: tl.constexpr
):
    """Stores a tile of y's transpose. The last block of a split to arrive adds the partial sums."""
    part, column, row = tl.program_id(2), tl.program_id(0), tl.program_id(1)
    m = row * BM + tl.arange(0, BM)
    n = tl.arange(0, BN)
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


@triton.jit
def tuned(  # type: ignore[no-untyped-def]
    x, halves, groups, partials, counters, y, N, K, M,
    BM: tl.constexpr, BN: tl.constexpr,
    SPLIT: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """Marlin's techniques, as far as Triton can say them.

    The weights are the MMA's first operand. A trip is one group, repacked so that
    nibble p of column c holds k = 32p + c: decoding is then elementwise, with no
    change of layout.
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
    finish(total, partials, counters, y, N, M, BM, BN, SPLIT)


@triton.jit
def mxfp4(  # type: ignore[no-untyped-def]
    x, pairs, scales, partials, counters, y, N, K, M,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    SPLIT: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """`tl.dot_scaled`, with the operand order, the contiguous tiles and the split of `tuned`.

    x is bf16, since for f16 Triton emits a conversion that needs sm_89.
    """
    trips = K // BK // SPLIT
    part, column, row = tl.program_id(2), tl.program_id(0), tl.program_id(1)
    m = row * BM + tl.arange(0, BM)
    n = (column * SPLIT + part) * trips * BN + tl.arange(0, BN)[:, None]
    pairs += n * (BK // 2) + tl.arange(0, BK // 2)[None, :]
    scales += n * (BK // 32) + tl.arange(0, BK // 32)[None, :]
    x += tl.minimum(m, M - 1)[None, :] * K + part * trips * BK + tl.arange(0, BK)[:, None]
    total = tl.zeros((BN, BM), tl.float32)
    for trip in tl.range(0, trips, num_stages=STAGES):
        w = tl.load(pairs + trip * (BN * BK // 2))
        scale = tl.load(scales + trip * (BN * BK // 32))
        tile = tl.load(x + trip * BK)
        total = tl.dot_scaled(w, scale, "e2m1", tile, None, "bf16", total, fast_math=True)
    finish(total, partials, counters, y, N, M, BM, BN, SPLIT)


@triton.jit
def decode_e4m3(packed):  # type: ignore[no-untyped-def]
    """Two tiles of `code / 256` from one, in five instructions a word. NaN is read as 480."""
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 sign, rest;
        and.b32 $0, $2, 0xBF80BF80;
        shl.b32 sign, $2, 1;
        and.b32 sign, sign, 0x80008000;
        shl.b32 rest, $2, 7;
        lop3.b32 $1, rest, 0x3F803F80, sign, 0xEA;
        }""",
        "=&r,=&r,r",
        [packed],
        dtype=(tl.float16, tl.float16),
        is_pure=True,
        pack=2,
    )


@triton.jit
def fp8(  # type: ignore[no-untyped-def]
    x, halves, scales, partials, counters, y, N, K, M,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    SPLIT: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """`tuned` for E4M3 with a scale for each row. Triton has no such type before sm_89.

    Column c of a tile holds k = c where an f16 has those bits, and k = BK / 2 + c in the others.
    """
    trips = K // BK // SPLIT
    part, column, row = tl.program_id(2), tl.program_id(0), tl.program_id(1)
    m = row * BM + tl.arange(0, BM)
    n = tl.arange(0, BN)[:, None]
    c = tl.arange(0, BK // 2)
    halves += ((column * SPLIT + part) * trips * BN + n) * (BK // 2) + c[None, :]
    x += tl.minimum(m, M - 1)[None, :] * K + part * trips * BK + c[:, None]
    total = tl.zeros((BN, BM), tl.float32)
    for trip in tl.range(0, trips, num_stages=STAGES):
        w0, w1 = decode_e4m3(tl.load(halves + trip * (BN * BK // 2)))
        total = tl.dot(w0, tl.load(x + trip * BK), total)
        total = tl.dot(w1, tl.load(x + trip * BK + BK // 2), total)
    total *= 256 * tl.load(scales + column * BN + n)
    finish(total, partials, counters, y, N, M, BM, BN, SPLIT)


@triton.jit
def place_in_band(N, M, BM: tl.constexpr, BN: tl.constexpr):  # type: ignore[no-untyped-def]
    """The rows and columns of this block's tile. Tiles go down bands of 8, to share L2."""
    index = tl.program_id(1) * (N // BN) + tl.program_id(0)
    top = index // (8 * (N // BN)) * 8
    height = tl.minimum(tl.cdiv(M, BM) - top, 8)
    index -= top * (N // BN)
    return (top + index % height) * BM + tl.arange(0, BM), index // height * BN


@triton.jit
def by_rows(  # type: ignore[no-untyped-def]
    x, x_scales, w, w_scales, y, N, K, M, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """A scale for each row. Its sums never leave the tensor cores, as with `accumulate(fast)`."""
    m, first = place_in_band(N, M, BM, BN)
    rows, n, k = tl.minimum(m, M - 1), first + tl.arange(0, BN), tl.arange(0, BK)
    x += rows[:, None] * K + k[None, :]
    w += n[None, :] * K + k[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        total = tl.dot(tl.load(x + start), tl.load(w + start), total)
    total *= tl.load(x_scales + rows)[:, None] * tl.load(w_scales + n)[None, :]
    tl.store(y + m[:, None] * N + n[None, :], total.to(tl.float16), m[:, None] < M)


@triton.jit
def by_blocks(  # type: ignore[no-untyped-def]
    x, x_scales, w, w_scales, y, N, K, M, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Blocks of 1 x 128 by 128 x 128. A trip is one block, and BN divides 128."""
    m, first = place_in_band(N, M, BM, BN)
    rows, n, k = tl.minimum(m, M - 1), first + tl.arange(0, BN), tl.arange(0, BK)
    x += rows[:, None] * K + k[None, :]
    w += n[None, :] * K + k[:, None]
    x_scales += rows * (K // BK)
    w_scales += first // 128 * (K // BK)
    total = tl.zeros((BM, BN), tl.float32)
    for trip in range(K // BK):
        scale = tl.load(x_scales + trip) * tl.load(w_scales + trip)
        total += tl.dot(tl.load(x + trip * BK), tl.load(w + trip * BK)) * scale[:, None]
    tl.store(y + m[:, None] * N + n[None, :], total.to(tl.float16), m[:, None] < M)


# Each kernel, with the types of x and of its weight arguments.
KERNELS: dict[str, tuple[Any, list[str]]] = {
    "plain": (plain, ["*fp16", "*i32", "*fp16", "*u8"]),
    "tuned": (tuned, ["*fp16", "*i16", "*i32"]),
    "mxfp4": (mxfp4, ["*bf16", "*u8", "*u8"]),
    "fp8": (fp8, ["*fp16", "*i16", "*fp32"]),
    "by_rows": (by_rows, ["*fp8e4nv", "*fp32"] * 2),
    "by_blocks": (by_blocks, ["*fp8e4nv", "*fp32"] * 2),
}


def candidates(kind: str, m: int) -> list[Config]:
    """What a tuner would try. The plain kernel has one configuration for each size."""
    if kind in PAIR_KINDS.values():
        tiles = [(128, 128, 128, 8), (64, 128, 128, 4)]
        tiles += [(128, 256, 128, 8)] * (kind == "by_rows")
        if m <= 64:
            tiles = [(16 if m <= 16 else 64, columns, 128, 4) for columns in (32, 64)]
        return [Config(kind, *tile, stages=stages) for tile in tiles for stages in (3, 4)]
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
    configs = [
        Config(kind, rows, columns, 128, warps=warps, stages=stages, split=split)
        for rows, columns, warps, stages, split in shapes
    ]
    # With floats, a trip need not be one group.
    if kind != "tuned" and m <= 16:
        configs += [Config(kind, rows, 128, 256, warps, stages=3, split=4) for warps in (2, 4)]
    if kind != "tuned" and m > 64:
        tiles = [(128, 128, 64, 4), (128, 256, 64, 8), (256, 64, 64, 4)]
        configs += [Config(kind, *tile, stages=3, split=2) for tile in tiles]
    return configs


def compile_source(
    kernel: Any,
    types: list[str],
    constants: dict[str, Any],
    multiples: range,
    config: Config,
    target: str,
) -> Compiled:
    """Compiles with an empty cache, so that the time it takes is a cold one.

    The arguments numbered in `multiples` are multiples of 16. On AMD, those that are pointers
    reach under 2 GiB, which lets Triton use buffer loads.
    """
    constants = {name: value for name, value in constants.items() if name in kernel.arg_names}
    types = [*types, *["constexpr"] * len(constants)]
    aligned = {(index,): [["tt.divisibility", 16]] for index in multiples}
    if is_amd(target):
        gpu, forms = GPUTarget("hip", target, 32), ("llir", "hsaco")
        for (index,), hints in aligned.items():
            hints += [["tt.pointer_range", 32]] * types[index].startswith("*")
    else:
        gpu = GPUTarget("cuda", int(target.removeprefix("sm_").removesuffix("a")), 32)
        forms = ("ptx", "cubin")
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder
        result = triton.compile(
            ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants, aligned),
            target=gpu,
            options={"num_warps": config.warps, "num_stages": config.stages},
        )
        text, binary = (result.asm[form] for form in forms)
        maps = getattr(result.metadata, "tensordesc_meta", None) or ()
        boxes = tuple(Box(tuple(one["block_size"]), one["swizzle"]) for one in maps)
        return Compiled(config, text, binary, result.metadata.shared, boxes)


def compile_kernel(config: Config, target: str) -> Compiled:
    kernel, operands = KERNELS[config.kind]
    scratch = [] if config.kind in UNSPLIT else ["*fp32", "*i32"]
    types = [*operands, *scratch, "*fp16", "i32", "i32", "i32"]
    constants = {"BM": config.m, "BN": config.n, "BK": config.k}
    constants |= {"SPLIT": config.split, "STAGES": config.stages}
    return compile_source(kernel, types, constants, range(len(types) - 1), config, target)


@cache
def triton_kernel(config: Config) -> TritonKernel:
    return TritonKernel.analyse(compile_kernel(config, "sm_80"))


def best_kernel(kind: str, layer: Layer, m: int) -> TritonKernel:
    """The shortest loop, with any spill code in it, of those that give each SM a block."""

    def rank(config: Config) -> tuple[bool, float]:
        kernel = triton_kernel(config)
        blocks = layer.n // config.n * -(-m // config.m) * config.split
        rate = kernel.loop.instructions / kernel.loop.mmas
        return blocks < SM_COUNT, rate

    return triton_kernel(min(candidates(kind, m), key=rank))
