"""An FP8 MLP block and an FP8 expert layer, whole. They need only NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layers.base import Array
from layers.pairs import TOKEN_BLOCKS, WEIGHT_BLOCKS
from lowp_abi import Buffer, Device, Function, Tensor

# The oracle does not quantize. Each of two factors and their product is off by at most 2^-4 in
# E4M3, so this only shows that a block did its job. Smaller cases check each part exactly.
MOST_ERROR = 3 * 2**-4
EXPERTS, TOP = 256, 8
DISTINCT = 3  # Experts repeat, which keeps the oracle and the upload cheap.


def _gated(x: Array, gate: Array, up: Array, down: Array) -> Array:
    g = x @ gate.T
    result: Array = (g / (1 + np.exp(-np.maximum(g, -80))) * (x @ up.T)) @ down.T
    return result


@dataclass(frozen=True)
class Block:
    kind: str  # mlp or experts
    width: int
    hidden: int

    def source(self, mlp_example: str) -> str:
        if self.kind == "mlp":
            sized = mlp_example.replace("256", "{w}").replace("512", "{h}")
            return sized.replace("{w}", str(self.width)).replace("{h}", str(self.hidden))
        return f"""\
!x = {TOKEN_BLOCKS.type(f"?x{self.width}")}
!in = {WEIGHT_BLOCKS.type(f"{EXPERTS}x{self.hidden}x{self.width}")}
!out = {WEIGHT_BLOCKS.type(f"{EXPERTS}x{self.width}x{self.hidden}")}
!h = {TOKEN_BLOCKS.type(f"?x{TOP}x{self.hidden}")}
!ids = tensor<?x{TOP}xi32>
!p = tensor<?x{TOP}xf32>
!y = tensor<?x{self.width}xbf16>
func.func @main(%x: !x, %gate: !in {{lowp.weight}}, %up: !in {{lowp.weight}},
                %down: !out {{lowp.weight}}, %ids: !ids, %p: !p) -> !y {{
  %y = lowp.moe %x gate(%gate) up(%up) down(%down) ids(%ids) weights(%p) hidden(!h) rule(absmax)
      : (!x, !in, !in, !out, !ids, !p) -> !y
  return %y : !y
}}
"""

    @cached_property
    def _weights(self) -> list[list[tuple[Array, Array]]]:
        """Gate, up and down, for each distinct expert."""
        shapes = [(self.hidden, self.width)] * 2 + [(self.width, self.hidden)]
        return [
            [WEIGHT_BLOCKS.draw(*shape, 3 * expert + role) for role, shape in enumerate(shapes)]
            for expert in range(1 if self.kind == "mlp" else DISTINCT)
        ]

    def ids(self, m: int) -> Array:
        return np.random.default_rng(m).random((m, EXPERTS)).argsort(axis=1)[:, :TOP]

    def weight_bytes(self, m: int) -> int:
        """Of the codes that a call needs."""
        used = 1 if self.kind == "mlp" else len(np.unique(self.ids(m)))
        return 3 * used * self.width * self.hidden

    def flops(self, m: int) -> int:
        return 6 * m * (1 if self.kind == "mlp" else TOP) * self.width * self.hidden

    def upload_weights(self, device: Device, function: Function) -> list[Tensor]:
        tensors = []
        for index, part in enumerate(function.arguments[2:8]):
            each = [part.encode(expert[index // 2][index % 2]).ravel() for expert in self._weights]
            data = np.resize(np.stack(each), (1 if self.kind == "mlp" else EXPERTS, each[0].size))
            buffer = Buffer.holding(device, data)
            tensors.append(Tensor(part, buffer.address, part.shape, buffer=buffer))
        return tensors

    def arguments(
        self, device: Device, function: Function, weights: list[Tensor], m: int
    ) -> list[Tensor]:
        codes, scale = TOKEN_BLOCKS.draw(m, self.width, 9)
        values = [TOKEN_BLOCKS.values(codes, scale), np.ones(self.width)]
        if self.kind == "experts":
            values = [codes, scale, self.ids(m), np.full((m, TOP), 1 / TOP)]
        parts = [*function.arguments[:2], *function.arguments[8:]]
        tensors = [device.upload(*pair) for pair in zip(parts, values, strict=True)]
        return [*tensors[:2], *weights, *tensors[2:]]

    def error(self, result: Array) -> float:
        """The relative error of some rows of the result."""
        m = len(result)
        rows = np.arange(0, m, -(-m // 32))
        x = TOKEN_BLOCKS.values(*TOKEN_BLOCKS.draw(m, self.width, 9))[rows]
        weights = [[WEIGHT_BLOCKS.values(*w) for w in expert] for expert in self._weights]
        if self.kind == "mlp":
            expected = x + _gated(x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6), *weights[0])
        else:
            each = np.stack([_gated(x, *expert) for expert in weights], axis=1)
            picks = self.ids(m)[rows, :, None] % DISTINCT
            expected = np.take_along_axis(each, picks, axis=1).mean(axis=1)
        return float(np.linalg.norm(result[rows] - expected) / np.linalg.norm(expected))
