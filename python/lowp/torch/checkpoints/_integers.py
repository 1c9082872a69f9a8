"""GPTQ and AWQ."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from lowp._errors import CheckpointError, CheckpointWarning, warn
from lowp.torch._qtensor import QTensor
from lowp.torch.checkpoints._layer import (
    FLOATS,
    Layer,
    Scheme,
    count_blocks,
    pack,
    sort_groups,
    to_group,
    unpack,
)

# For each of eight neighbouring columns, the field of an AWQ word that has it.
_AWQ_FIELDS = [0, 4, 1, 5, 2, 6, 3, 7]


def _group_of(config: dict[str, Any], name: str) -> int | None:
    return to_group(config.get("group_size", config.get("q_group_size")), f"{name}.qweight")


class Gptq(Scheme):
    title = "GPTQ"
    suffixes = (".qweight", ".qzeros", ".scales", ".g_idx")

    def read(self, name: str, activations: bool) -> Layer:
        what, read = f"{name}.qweight", self.shards.read
        bits, group = int(self.setting("bits", (4, 8), what)), _group_of(self.config, name)
        version = self.setting("checkpoint_format format", ("gptq", "gptq_v2"), what, "gptq")
        self.setting("is_marlin_format", (False,), what, False)
        words = read(what, ["I32"], (None, None))
        k, n = words.shape[0] * 32 // bits, words.shape[1]
        blocks = count_blocks(k, group)
        scale = read(f"{name}.scales", FLOATS, (blocks, n))
        zero = unpack(read(f"{name}.qzeros", ["I32"], (blocks, -(-n * bits // 32))), bits)[:, :n]
        if version == "gptq":
            zero = (zero + 1) & (2**bits - 1)
            if not zero.all():
                warn(
                    [
                        f"{name}.qzeros has the largest field, "
                        "which readers of GPTQ v1 disagree on; it is taken for 0"
                    ],
                    CheckpointWarning,
                )
        packed, order = unpack(words.T, 8), None
        if self.config.get("desc_act") or f"{name}.g_idx" in self.shards.entries:
            groups = read(f"{name}.g_idx", ["I32", "I64"], (k,))
            packed, order = sort_groups(packed, bits, groups, group, f"{name}.g_idx")
        weight = QTensor.from_packed(
            packed, scale.T.contiguous(), f"uint{bits}", block=(1, group), zero=zero.T.contiguous()
        )
        return Layer(weight, order)


class Awq(Scheme):
    title = "AWQ"
    suffixes = (".qweight", ".qzeros", ".scales")

    def read(self, name: str, activations: bool) -> Layer:
        what, read = f"{name}.qweight", self.shards.read
        if what not in self.shards.entries and name.endswith(("act", "gelu_impl")):
            raise CheckpointError(f"{name}.scales divides an activation, which lowp's models lack")
        self.setting("bits w_bit", (4,), what)
        self.setting("version format", ("gemm",), what, "gemm")
        self.setting("zero_point", (True,), what, True)

        def to_rows(words: Tensor) -> Tensor:
            return unpack(words, 4).unflatten(1, (-1, 8))[..., _AWQ_FIELDS].flatten(1).T

        codes, group = to_rows(read(what, ["I32"], (None, None))), _group_of(self.config, name)
        n, blocks = len(codes), count_blocks(codes.shape[1], group)
        scale = read(f"{name}.scales", FLOATS, (blocks, n)).T.contiguous()
        zero = to_rows(read(f"{name}.qzeros", ["I32"], (blocks, n // 8))).contiguous()
        return Layer(
            QTensor.from_packed(
                pack(codes, 4), scale, "uint4", shape=codes.shape, block=(1, group), zero=zero
            )
        )
