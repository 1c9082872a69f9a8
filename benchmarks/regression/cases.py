"""A program of each kernel family, at the sizes of real models, and the calls to make of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from harness import ROOT
from layers.attention import AttentionLayer
from layers.base import Array, Layer
from layers.blocks import Block
from layers.floats import FloatLayer
from layers.int4 import Int4Layer
from layers.pairs import PairLayer
from layers.scaled import ScaledLayer
from lowp_abi import Function, Part, Tensor

EVERY_M = tuple(2**power for power in range(13))
SOME_M = (1, 16, 64, 256, 4096)


@dataclass(frozen=True)
class Call:
    name: str
    # The dynamic sizes of each argument, by its position. Any other takes `rows` for all.
    rows: int
    sizes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # The values of the arguments that are indices.
    indices: dict[int, Callable[[], Array]] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    calls: tuple[Call, ...]
    layer: Layer | None = None
    updated: int | None = None  # The argument whose memory the first result takes.

    def results(self, function: Function, arguments: list[Tensor]) -> list[Tensor]:
        tied = [tensor for tensor in arguments if tensor.part.owner == self.updated]
        return tied + function.empty_results(arguments)[len(tied) :]


def _shape(part: Part, call: Call, codes: Part) -> tuple[int, ...]:
    """In these programs, a dynamic axis of a scale has blocks of 1."""
    given = iter(call.sizes.get(part.owner, ()))
    whole = [next(given, call.rows) if size < 0 else size for size in codes.shape]
    return tuple(whole[axis] if size < 0 else size for axis, size in enumerate(part.shape))


def _make_part(function: Function, part: Part, call: Call) -> Tensor:
    """Unless it holds indices, each of its bytes is the same ordinary one."""
    if part.owner in call.indices:
        return function.device.upload(part, call.indices[part.owner]())
    codes = next(each for each in function.arguments if each.owner == part.owner)
    tensor = function.device.empty(part, _shape(part, call, codes))
    assert tensor.buffer
    tensor.buffer.fill(0x7F if part.type == "f8E8M0FNU" else 3 if part.role == "zero" else 0x3C)
    return tensor


def make_arguments(function: Function, call: Call, earlier: list[Tensor]) -> list[Tensor]:
    """It keeps the weights of an `earlier` call, if there was one."""
    return [
        earlier[at] if earlier and part.use != "plain" else _make_part(function, part, call)
        for at, part in enumerate(function.arguments)
    ]


def _rows(ms: tuple[int, ...]) -> tuple[Call, ...]:
    return tuple(Call(f"M = {m}", m) for m in ms)


def _layer(name: str, layer: Layer, ms: tuple[int, ...] = SOME_M) -> Case:
    return Case(f"{name} {layer.n}x{layer.k}", layer.source(None), _rows(ms), layer)


def _prefill(recipe: str) -> Case:
    layer = AttentionLayer(recipe, 1, 32, 8, 0, 0, 128, causal=True)
    calls = (Call(f"{n} tokens", n, dict.fromkeys(range(3), (1, n))) for n in (256, 4096))
    return Case(f"prefill {recipe}", layer.source(), tuple(calls))


def _decode() -> Case:
    def call(batch: int) -> Call:
        layer = AttentionLayer("fp8-cache", batch, 32, 8, 1, 4096, 128, page=16)
        pages = (layer.table.size,)
        indices = {3: lambda: layer.table, 4: lambda: np.full(batch, layer.keys)}
        return Call(f"batch {batch}", batch, {0: (batch, 1), 1: pages, 2: pages}, indices)

    source = AttentionLayer("fp8-cache", 1, 32, 8, 1, 4096, 128, page=16).source()
    return Case("paged decode", source, (call(1), call(16)))


def _experts() -> Case:
    block = Block("experts", 512, 256)

    def call(m: int) -> Call:
        return Call(f"M = {m}", m, indices={4: lambda: block.ids(m)})

    return Case("experts", block.source(""), tuple(map(call, (1, 256, 4096))))


ROWS = """
!x = tensor<?x4096xbf16>
!mx = !lowp.qtensor<?x4096xf8E4M3FN, block = [1, 32], scale = f8E8M0FNU>
!fp4 = !lowp.qtensor<?x4096xf4E2M1FN, block = [1, 32], scale = f8E8M0FNU>
!row = !lowp.qtensor<?x4096xf8E4M3FN, block = [1, *], scale = f32>
!int4 = !lowp.qtensor<?x4096xui4, block = [1, 128], scale = f16, zero = ui4>
func.func @main(%a: !x, %b: !x, %c: !x, %q: !fp4) -> (!mx, !row, !int4, !x) {
  %mx = lowp.quantize %a rule(floor) : !x -> !mx
  %row = lowp.quantize %b rule(absmax) : !x -> !row
  %int4 = lowp.quantize %c rule(minmax) : !x -> !int4
  %wide = lowp.dequantize %q : !fp4 -> !x
  return %mx, %row, %int4, %wide : !mx, !row, !int4, !x
}
"""
OTHERS = """
!x = tensor<?x4096xf32>
!w = tensor<64x4096xf32>
!tokens = tensor<?x8x128xbf16>
!cache = !lowp.qtensor<256x16x8x128xf8E4M3FN, block = [*, *, *, *], scale = f32>
!history = tensor<1024x3xf32>
!three = tensor<3xf32>
func.func @main(%x: !x, %w: !w, %tokens: !tokens, %slots: tensor<?xi32>,
                %cache: !cache {lowp.inplace = 0}, %a: !three, %h: !history, %m: !three)
    -> (!cache, tensor<?x64xf32>, !x, tensor<4096xf32>, !history, !three, !three) {
  %new = lowp.append %tokens to %cache slots(%slots : tensor<?xi32>) : !tokens -> !cache
  %routed = lowp.einsum "mk,nk->mn" %x, %w : (!x, !w) -> tensor<?x64xf32>
  %bent = math.tanh %x : !x
  %zeros = arith.constant dense<0.0> : tensor<4096xf32>
  %sums = linalg.reduce {arith.addf} ins(%x : !x) outs(%zeros : tensor<4096xf32>) dimensions = [0]
  %s:3 = lowp.update_scale %a history(%h) multiplier(%m) limit(448.0) : !three, !history
  return %new, %routed, %bent, %sums, %s#0, %s#1, %s#2
      : !cache, tensor<?x64xf32>, !x, tensor<4096xf32>, !history, !three, !three
}
"""


def _others() -> Case:
    def call(m: int) -> Call:
        return Call(f"M = {m}", m, indices={3: lambda: np.arange(m)})

    return Case(
        "append, contract, elementwise, reduce, scaling", OTHERS, (call(1), call(256)), updated=4
    )


def _mlp() -> Case:
    source = Block("mlp", 2048, 7168).source((ROOT / "examples/mlp.mlir").read_text())
    return Case("fp8 mlp", source, _rows(SOME_M))


CASES = (
    _layer("uint4", Layer(4096, 4096), EVERY_M),  # Qwen3-8B's o
    _layer("int4 bf16", Int4Layer(2048, 16384, x="bf16", symmetric=True), EVERY_M),  # gemma's down
    _layer("mxfp4 weights", FloatLayer(2880, 2880, "mxfp4")),  # gpt-oss
    _layer("fp8 weights", FloatLayer(6144, 4096, "fp8")),  # Qwen3-8B's qkv
    _layer("fp8 blocks", PairLayer(7168, 2048, "fp8-block")),  # DeepSeek-V3's down
    _layer("w4a8", PairLayer(4608, 3584, "w4a8-int8")),  # Qwen2.5-7B's qkv
    _layer("nvfp4", ScaledLayer(4096, 4096, "nvfp4", quantizes=True)),
    _mlp(),
    _experts(),
    _prefill("fp8"),
    _prefill("default"),
    _decode(),
    Case("quantize", ROWS, _rows((1, 256, 4096))),
    _others(),
)
