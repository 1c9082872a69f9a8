"""Exports an int4 and FP8 transformer block from JAX, beside JAX's result for one call.

FOLDER gets model.mlir, and call/ with .npy files: the inputs, the result, and the "wide" result of
the same block in f32. The first argument is the activations, and the others are weights.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from stablehlo_to_linalg import convert

TOKENS, WIDTH, HIDDEN, HEADS, KEY_HEADS, GROUP = 24, 128, 256, 4, 2, 32
HEAD = WIDTH // HEADS


class Quantized(NamedTuple):
    codes: Array
    scale: Array


class Weights(NamedTuple):
    q: Quantized
    k: Quantized
    v: Quantized
    o: Quantized
    up: Quantized
    down: Quantized


def quantize_int4(w: Array) -> Quantized:
    groups = w.reshape(-1, GROUP, w.shape[1])
    scale = jnp.abs(groups).max(1, keepdims=True) / 7
    codes = jnp.round(groups / scale).astype(jnp.int4).reshape(w.shape)
    return Quantized(codes, scale.astype(jnp.bfloat16))


def quantize_fp8(x: Array, axis: int) -> Quantized:
    scale = jnp.maximum(jnp.abs(x).max(axis, keepdims=True), 1e-12) / 448
    return Quantized(jnp.clip(x / scale, -448, 448).astype(jnp.float8_e4m3fn), scale)


def int4_dense(x: Array, w: Quantized) -> Array:
    groups = w.codes.astype(x.dtype).reshape(-1, GROUP, w.codes.shape[1])
    return x @ (groups * w.scale).reshape(w.codes.shape)


def fp8_dense(x: Array, w: Quantized) -> Array:
    rows = quantize_fp8(x.astype(jnp.float32), -1)
    sums = jnp.matmul(rows.codes, w.codes, preferred_element_type=jnp.float32)
    return (sums * rows.scale * w.scale).astype(x.dtype)


def normalize(x: Array) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)).astype(x.dtype)


def block(x: Array, w: Weights) -> Array:
    normed = normalize(x)
    q, k, v = (int4_dense(normed, each).reshape(1, TOKENS, -1, HEAD) for each in (w.q, w.k, w.v))
    heads = jax.nn.dot_product_attention(q, k, v, is_causal=True)
    x = x + int4_dense(heads.reshape(x.shape), w.o)
    return x + fp8_dense(jax.nn.gelu(fp8_dense(normalize(x), w.up)), w.down)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rng = np.random.default_rng(0)

    def draw(rows: int, columns: int) -> Array:
        return jnp.asarray(rng.standard_normal((rows, columns), np.float32)) * rows**-0.5

    sides = WIDTH, KEY_HEADS * HEAD, KEY_HEADS * HEAD, WIDTH
    q, k, v, o = (quantize_int4(draw(WIDTH, side)) for side in sides)
    up, down = quantize_fp8(draw(WIDTH, HIDDEN), 0), quantize_fp8(draw(HIDDEN, WIDTH), 0)
    inputs = (
        jnp.asarray(rng.standard_normal((TOKENS, WIDTH)), jnp.bfloat16),
        Weights(q, k, v, o, up, down),
    )

    (folder / "call").mkdir(parents=True, exist_ok=True)
    exported = jax.export.export(jax.jit(block))(*inputs)
    (folder / "model.mlir").write_text(convert(exported.mlir_module()))
    wide = block(inputs[0].astype(jnp.float32), inputs[1])
    files = {"input": jax.tree.leaves(inputs), "result": [block(*inputs)], "wide": [wide]}
    for kind, arrays in files.items():
        for number, array in enumerate(arrays):
            # A .npy file has no narrow types, so it holds their values.
            np.save(folder / "call" / f"{kind}{number}.npy", array.astype(jnp.float32))


if __name__ == "__main__":
    main()
