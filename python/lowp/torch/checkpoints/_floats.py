"""ModelOpt, DeepSeek's block FP8 and gpt-oss's MXFP4."""

from __future__ import annotations

import dataclasses

from lowp._errors import CheckpointError
from lowp._formats import FORMATS
from lowp.torch._qtensor import QTensor
from lowp.torch.checkpoints._layer import FLOATS, Layer, Scheme, count_blocks, to_group

_ALGORITHMS = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4")


class ModelOpt(Scheme):
    title = "ModelOpt"
    suffixes = (".weight_scale", ".weight_scale_2", ".input_scale")

    def read(self, name: str, activations: bool) -> Layer:
        own = (self.config.get("quantized_layers") or {}).get(name, self.config)
        if (algorithm := own.get("quant_algo")) not in _ALGORITHMS:
            raise CheckpointError(
                f"{name}.weight has the quant_algo {algorithm!r}, "
                f"but lowp reads {', '.join(_ALGORITHMS)}"
            )
        is_fp4 = algorithm.endswith("NVFP4")
        codes = self.shards.read(f"{name}.weight", ["U8" if is_fp4 else "F8_E4M3"], (None, None))
        n, k = codes.shape
        if is_fp4:
            format, group = "nvfp4", to_group(own.get("group_size") or 16, f"{name}.weight")
            scale = self.read_scale(
                f"{name}.weight_scale", (n, count_blocks(2 * k, group)), ("F8_E4M3",)
            )
            overall = self.read_scale(f"{name}.weight_scale_2", ()).float()
            weight = QTensor.from_packed(
                codes, scale, format, block=(1, group), global_scale=overall
            )
        else:
            format = "fp8" if algorithm == "FP8" else "fp8_row"
            scale = self.read_scale(f"{name}.weight_scale", (1 if format == "fp8" else n, 1))
            weight = QTensor.from_packed(codes, scale, format)
        if not activations or algorithm == "W4A16_NVFP4":
            return Layer(weight)
        given = None if format == "fp8_row" else self.read_scale(f"{name}.input_scale", ())
        return Layer(weight, None, FORMATS[format], given)


class BlockFp8(Scheme):
    title = "FP8"
    suffixes = (".weight_scale_inv", ".weight_scale", ".input_scale")

    def read(self, name: str, activations: bool) -> Layer:
        what = f"{name}.weight"
        self.setting("fmt", ("e4m3",), what, "e4m3")
        rounds_up = self.setting("scale_fmt", ("float", "ue8m0"), what, "float") == "ue8m0"
        is_static = (
            self.setting("activation_scheme", ("dynamic", "static"), what, "dynamic") == "static"
        )
        rows, columns = (
            to_group(size, what) for size in self.config.get("weight_block_size") or (-1, -1)
        )
        codes = self.shards.read(what, ["F8_E4M3"], (None, None))
        shape = count_blocks(len(codes), rows), count_blocks(codes.shape[1], columns)
        # Both of these multiply.
        key = f"{what}_scale" if f"{what}_scale" in self.shards.entries else f"{what}_scale_inv"
        scale = self.read_scale(key, shape, (*FLOATS, "F8_E8M0"))
        weight = QTensor.from_packed(codes, scale, "fp8", block=(rows, columns))
        if not activations:
            return Layer(weight)
        if is_static:
            return Layer(weight, None, FORMATS["fp8"], self.read_scale(f"{name}.input_scale", ()))
        rule = "rceil" if rounds_up else "absmax"
        return Layer(
            weight, None, dataclasses.replace(FORMATS["fp8"], rule=rule, block=columns or "row")
        )


class GptOss(Scheme):
    title = "MXFP4"
    suffixes = ("_blocks", "_scales", ".blocks", ".scales")

    def read(self, name: str, activations: bool) -> Layer:
        is_original = any(name + suffix in self.shards.entries for suffix in self.suffixes[2:])
        start = name + ("." if is_original else "_")
        blocks = self.shards.read(f"{start}blocks", ["U8"], (None, None, None, 16))
        scale = self.shards.read(f"{start}scales", ["U8"], blocks.shape[:3])
        return Layer(QTensor.from_packed(blocks.flatten(2), scale, "mxfp4"))
