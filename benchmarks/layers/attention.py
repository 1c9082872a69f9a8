"""An attention to count and to time, with its inputs and an oracle. It needs only NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layers.base import Array
from lowp_abi import Buffer, Function, Tensor

# One rounding to E4M3. This only shows that a kernel did its job. Smaller cases check its bits.
MOST_ERROR = 2**-4
# Heads and pages repeat, which keeps the oracle and the upload cheap.
DISTINCT_HEADS, DISTINCT_PAGES = 3, 61
E4M3 = "f8E4M3FN"
# The codes and blocks of q, k and v. `int8` has the types that the default recipe makes.
RECIPES = {
    "bf16": [("bf16", "")] * 3,
    "fp8": [(E4M3, "1, 1, *, *")] * 3,
    "int8": [("i8", "1, 1, 1, *")] * 2 + [(E4M3, "1, 1, *, 1")],
    "fp8-cache": [("bf16", "")] + [(E4M3, "*, *, *, *")] * 2,
}
SCALE = 2**-5


def _round(x: Array, code: str) -> Array:
    """To what `code` holds, times SCALE if that has 8 bits."""
    if code == "i8":
        return np.asarray(np.rint(x / SCALE).clip(-127, 127) * SCALE)
    bits = 8 if code == "bf16" else 4
    step = np.exp2(np.maximum(np.frexp(x)[1] - bits, -14))
    return np.asarray(np.rint(x / step) * step)


@dataclass(frozen=True)
class AttentionLayer:
    recipe: str  # A key of RECIPES, or `default`, which makes `int8` from bf16 in the same call.
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    causal: bool = False
    page: int = 0  # The rows of a page, if the keys are paged.

    def __str__(self) -> str:
        mask = ", causal" if self.causal else ", paged" if self.page else ""
        heads = f"{self.heads}/{self.key_heads}"
        return f"{self.batch} x {heads} x {self.queries}/{self.keys} x {self.depth}{mask}"

    @property
    def stored(self) -> list[tuple[str, str]]:
        return RECIPES["bf16" if self.recipe == "default" else self.recipe]

    @property
    def flops(self) -> int:
        """With a causal mask, half, as is the custom."""
        return 4 * self.batch * self.heads * self.queries * self.keys * self.depth >> self.causal

    @property
    def cache_bytes(self) -> int:
        elements = 2 * self.batch * self.key_heads * self.keys * self.depth
        return elements * (2 if self.stored[1][0] == "bf16" else 1)

    def source(self) -> str:
        """The numbers of sequences, tokens and pages are dynamic."""
        keys = f"?x{self.page}x{self.key_heads}" if self.page else f"?x{self.key_heads}x?"
        shapes = [f"{shape}x{self.depth}" for shape in (f"?x{self.heads}x?", keys, keys)]

        def types(formats: list[tuple[str, str]]) -> list[str]:
            return [
                f"!lowp.qtensor<{shape}x{code}, block = [{block}], scale = f32>"
                if block
                else f"tensor<{shape}x{code}>"
                for shape, (code, block) in zip(shapes, formats, strict=True)
            ]

        given = used = types(self.stored)
        arguments = [f"%{name}: {type}" for name, type in zip("qkv", given, strict=True)]
        names, first, clauses = "%q, %k, %v", "", "mask(causal)" * self.causal
        if self.recipe == "default":
            names, used = "%new_q, %new_k, %new_v", types(RECIPES["int8"])
            first = f"""{names}, %mean = lowp.prepare_attention %q, %k, %v hadamard
      : ({", ".join(given)}) -> {", ".join(used)}, tensor<?x{self.key_heads}x{self.depth}xf32>"""
        if self.page:
            arguments += ["%pages: tensor<?x?xi32>", "%lengths: tensor<?xi32>"]
            clauses += " pages(%pages : tensor<?x?xi32>) key_lengths(%lengths : tensor<?xi32>)"
        return f"""\
!y = tensor<{shapes[0]}xbf16>
func.func @main({", ".join(arguments)}) -> !y {{
  {first}
  %y = lowp.attention {names} {clauses} : ({", ".join(used)}) -> !y
  return %y : !y
}}
"""

    @cached_property
    def distinct(self) -> list[Array]:
        """The values of the heads, or pages, that q, k and v repeat. They are about N(0, 1)."""
        keys: tuple[int, ...] = (DISTINCT_HEADS, self.keys)
        keys = (DISTINCT_PAGES, self.page, self.key_heads) if self.page else keys
        rng = np.random.default_rng(0)
        shapes = (DISTINCT_HEADS, self.queries), keys, keys
        return [
            _round(rng.standard_normal((*shape, self.depth), np.float32), code)
            for shape, (code, _) in zip(shapes, self.stored, strict=True)
        ]

    @cached_property
    def table(self) -> Array:
        pages = np.random.default_rng(0).permutation(self.batch * self.keys // self.page)
        return pages.reshape(self.batch, -1).astype(np.int32)

    def head(self, operand: int, index: int) -> Array:
        """The tokens of one head of q, k or v, where heads count on through the batch."""
        distinct = self.distinct[operand]
        if not (operand and self.page):
            return np.asarray(distinct[index % DISTINCT_HEADS])
        sequence, head = divmod(index, self.key_heads)
        return distinct[self.table[sequence] % DISTINCT_PAGES, :, head].reshape(-1, self.depth)

    def upload(self, function: Function) -> list[Tensor]:
        device, parts, tensors = function.device, iter(function.arguments), []
        keys = (self.batch, self.key_heads, self.keys)
        keys = (self.table.size, self.page, self.key_heads) if self.page else keys
        shapes = [(*s, self.depth) for s in ((self.batch, self.heads, self.queries), keys, keys)]
        for shape, values, (_, block) in zip(shapes, self.distinct, self.stored, strict=True):
            part = next(parts)
            data = np.resize(part.encode(values / SCALE if block else values), math.prod(shape))
            buffer = Buffer.holding(device, data)
            tensors.append(Tensor(part, buffer.address, shape, buffer=buffer))
            if block:
                counts = np.where(np.equal(block.split(", "), "1"), shape, 1)
                tensors.append(device.upload(next(parts), np.full(counts, SCALE)))
        indices = [self.table, np.full(self.batch, self.keys)] if self.page else []
        return tensors + [device.upload(*pair) for pair in zip(parts, indices, strict=True)]

    def error(self, result: Array) -> float:
        """The relative error of the worst of some heads, in some of its rows."""
        heads = result.reshape(-1, self.queries, self.depth)
        rows, errors = np.arange(self.queries)[:: -(self.queries // 31 + 1)], []
        for index in np.unique(np.linspace(0, len(heads) - 1, 7).astype(int)):
            k, v = (self.head(i, index // (self.heads // self.key_heads)) for i in (1, 2))
            logits = self.head(0, index)[rows].astype(np.float64) @ k.T / self.depth**0.5
            if self.causal:
                logits[np.arange(self.keys) > rows[:, None] + self.keys - self.queries] = -np.inf
            weights = np.exp(logits)
            expected = weights @ v / weights.sum(1, keepdims=True)
            errors.append(np.linalg.norm(heads[index, rows] - expected) / np.linalg.norm(expected))
        return float(np.max(errors))
