"""Two quantizes in Triton for sm_90a, for lowp's to stand beside. They are counted, and not run."""

from __future__ import annotations

import triton
import triton.language as tl

from peers.triton_kernels import compile_source
from peers.triton_launch import Compiled, Config


@triton.jit
def mxfp8(x, codes, scales, BLOCKS: tl.constexpr):  # type: ignore[no-untyped-def]
    """The `floor` rule, on a dense tensor that is a whole number of tiles."""
    block = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)
    at = block[:, None] * 32 + tl.arange(0, 32)[None, :]
    values = tl.load(x + at).to(tl.float32)
    top = tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF, axis=1)
    exponent = tl.where(top < 0x7F800000, tl.maximum((top >> 23) - 8, 0), 255)
    bits = tl.where(exponent == 255, 0x7FC00000, (254 - exponent) << 23)
    tl.store(scales + block, exponent.to(tl.uint8))
    tl.store(codes + at, (values * bits.to(tl.float32, bitcast=True)[:, None]).to(tl.float8e4nv))


@triton.jit
def per_row(x, codes, scales, BLOCKS: tl.constexpr):  # type: ignore[no-untyped-def]
    """`absmax` on a row of 32 * BLOCKS, with a true division but no care for NaN."""
    row = tl.program_id(0).to(tl.int64)
    at = row * BLOCKS * 32 + tl.arange(0, BLOCKS * 32)
    values = tl.load(x + at).to(tl.float32)
    top = tl.max(tl.abs(values))
    scale = tl.where(top == 0, 1.0, tl.div_rn(top, 448.0))
    tl.store(scales + row, scale)
    tl.store(codes + at, tl.div_rn(values, scale).to(tl.float8e4nv))


def compile_quantize(kind: str, columns: int) -> Compiled:
    """`kind` names a kernel. A block of four warps takes `columns` elements."""
    kernel, scales = {"mxfp8": (mxfp8, "*u8"), "per_row": (per_row, "*fp32")}[kind]
    types, config = ["*bf16", "*fp8e4nv", scales], Config(kind, 1, 1, columns, warps=4, stages=3)
    return compile_source(kernel, types, {"BLOCKS": columns // 32}, range(3), config, "sm_90a")
