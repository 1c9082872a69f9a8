"""compressed-tensors, in both directions."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import torch
from torch import Tensor

from lowp._errors import CheckpointError
from lowp._formats import FORMATS, Format, find_format
from lowp._types import FLOATS as FLOAT_DTYPES
from lowp._types import bit_width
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

Arguments = dict[str, Any]

_E4M3, _E2M1, _E8M0 = "float8_e4m3fn", "float4_e2m1fn", "float8_e8m0fnu"
_CODES = {("int", 4): "int4", ("int", 8): "int8", ("float", 4): _E2M1, ("float", 8): _E4M3}
_PLAIN = ("float-quantized", "int-quantized", "naive-quantized", "mxfp8-quantized")
_PACKED = ("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized")
# The format leaves the rule of a dynamic scale to each reader, so lowp notes its own.
_RULE_KEY = "lowp_rule"
# Integers are stored with half their range added, which flips each one's top bit.
_TOP_BITS = {4: 0x88, 8: 0x80}


def _read_arguments(arguments: Arguments, name: str) -> tuple[str, tuple[int | None, int | None]]:
    """The codes' dtype, and the block."""
    kind = arguments.get("type", "int"), arguments.get("num_bits", 8)
    if kind not in _CODES:
        raise CheckpointError(
            f"{name} has {kind[0]} codes of {kind[1]!r} bits, but lowp reads 4 or 8"
        )
    group = arguments.get("group_size")
    match arguments.get("strategy") or ("tensor" if group is None else "group"):
        case "tensor":
            return _CODES[kind], (None, None)
        case "channel" | "token":
            return _CODES[kind], (1, None)
        case "group" | "tensor_group":
            return _CODES[kind], (1, to_group(group, name))
        case "block":
            rows, columns = arguments["block_structure"]
            return _CODES[kind], (to_group(rows, name), to_group(columns, name))
        case strategy:
            raise CheckpointError(f"{name} has the strategy {strategy!r}, which lowp does not read")


class CompressedTensors(Scheme):
    title = "compressed-tensors"
    suffixes = tuple(
        f".{owner}_{part}"
        for owner, parts in [("weight", ["packed", "shape", "g_idx"]), ("input", [])]
        for part in [*parts, "scale", "zero_point", "global_scale"]
    )

    def _find_group(self, name: str) -> Arguments:
        """By its name, else by a pattern, else by its class."""
        targets = [
            (t, group) for group in self.config["config_groups"].values() for t in group["targets"]
        ]
        kind = "Embedding" if "embed" in name.rpartition(".")[2] else "Linear"
        for matches in (
            lambda target: target == name,
            lambda target: target.startswith("re:") and re.match(target[3:], name),
            lambda target: target == kind,
        ):
            for target, group in targets:
                if matches(target):
                    return dict(group)
        raise CheckpointError(f"{name}.weight is quantized, but no group of the config targets it")

    def read(self, name: str, activations: bool) -> Layer:
        what, group = f"{name}.weight", self._find_group(name)
        sparsity = (self.config.get("sparsity_config") or {}).get("format", "dense")
        if self.config.get("transform_config") or sparsity != "dense":
            raise CheckpointError(f"{what} is rotated or stored sparsely, which lowp does not read")
        format = group.get("format") or self.config.get("format")
        if format not in _PLAIN + _PACKED:
            raise CheckpointError(
                f"{what} has the format {format!r}, but lowp reads {', '.join(_PLAIN + _PACKED)}"
            )
        read = self._read_integers if format == "pack-quantized" else self._read_bytes
        layer = read(what, group["weights"], format)
        if not activations or not (
            group.get("input_activations") or group.get("output_activations")
        ):
            return layer
        if group.get("output_activations"):
            raise CheckpointError(
                f"the outputs of {what} are quantized; load with activations=False"
            )
        inputs, scale = self._read_input(name, group["input_activations"])
        rule = (group["input_activations"].get("observer_kwargs") or {}).get(_RULE_KEY, inputs.rule)
        inputs = find_format(dataclasses.replace(inputs, rule=rule))
        return dataclasses.replace(layer, activations=inputs, input_scale=scale)

    def _read_integers(self, name: str, arguments: Arguments, _: str) -> Layer:
        codes, block = _read_arguments(arguments, name)
        bits, read = arguments["num_bits"], self.shards.read
        n, k = read(f"{name}_shape", ["I32", "I64"], (2,)).tolist()
        words = read(f"{name}_packed", ["I32"], (n, -(-k * bits // 32)))
        packed, order, zero = unpack(words, 8)[:, : -(-k * bits // 8)], None, None
        shape = count_blocks(n, block[0]), count_blocks(k, block[1])
        scale = self.read_scale(f"{name}_scale", shape)
        if (
            arguments.get("actorder") in (True, "group", "dynamic")
            or f"{name}_g_idx" in self.shards.entries
        ):
            groups = read(f"{name}_g_idx", ["I32", "I64"], (k,))
            packed, order = sort_groups(packed, bits, groups, block[1], f"{name}_g_idx")
        if arguments.get("symmetric", True):
            packed = packed ^ _TOP_BITS[bits]
        else:
            words = read(f"{name}_zero_point", ["I32"], (-(-shape[0] * bits // 32), shape[1]))
            codes, zero = f"u{codes}", unpack(words.T, bits).T[: shape[0]].contiguous()
        return Layer(
            QTensor.from_packed(packed, scale, codes, shape=(n, k), block=block, zero=zero), order
        )

    def _read_bytes(self, name: str, arguments: Arguments, format: str) -> Layer:
        codes, block = _read_arguments(arguments, name)
        key, dtype = (
            (f"{name}_packed", "U8")
            if codes == _E2M1
            else (name, "F8_E4M3" if codes == _E4M3 else "I8")
        )
        packed, zero, overall = self.shards.read(key, [dtype], (None, None)), None, None
        n, k = len(packed), packed.shape[1] * (2 if codes == _E2M1 else 1)
        shape = count_blocks(n, block[0]), count_blocks(k, block[1])
        if format.startswith("mx"):
            scale = self.read_scale(f"{name}_scale", shape, ("U8",)).view(torch.float8_e8m0fnu)
        else:
            scale = self.read_scale(f"{name}_scale", shape, ("F8_E4M3", *FLOATS))
        if arguments.get("strategy") == "tensor_group":
            overall = self.read_scale(f"{name}_global_scale", ()).float().reciprocal()
        if not arguments.get("symmetric", True):
            zero = self.read_scale(f"{name}_zero_point", shape, ("I8",))
        codes = "int8" if codes == "int4" else codes  # Here each has a byte.
        return Layer(
            QTensor.from_packed(packed, scale, codes, block=block, zero=zero, global_scale=overall)
        )

    def _read_input(self, name: str, arguments: Arguments) -> tuple[Format, Tensor | None]:
        codes, (rows, columns) = _read_arguments(arguments, f"the input of {name}")
        block: Any = "tensor" if rows is None else columns or "row"
        is_symmetric, is_dynamic = arguments.get("symmetric", True), arguments.get("dynamic")
        if arguments.get("strategy") == "tensor_group":
            overall = self.read_scale(f"{name}.input_global_scale", ()).float().reciprocal()
            return dataclasses.replace(FORMATS["nvfp4"], block=block), overall
        if is_dynamic and arguments.get("scale_dtype") == "torch.uint8":
            return Format(codes, _E8M0, "even", block), None
        if is_dynamic:
            codes, rule = (codes, "absmax") if is_symmetric else (f"u{codes}", "minmax")
            return Format(codes, "float32", rule, block), None
        if not is_symmetric or block != "tensor":
            raise CheckpointError(
                f"{name}.input_scale is not one symmetric scale; load with activations=False"
            )
        return Format(codes, "float32", "absmax", block), self.read_scale(f"{name}.input_scale", ())


def _write_arguments(codes: str, scale: str, block: tuple[int | None, ...], name: str) -> Arguments:
    kinds = [kind for kind, own in _CODES.items() if own == codes.removeprefix("u")]
    if not kinds:
        raise CheckpointError(f"{name} has {codes} codes, which compressed-tensors lacks")
    arguments: Arguments = {
        "type": kinds[0][0],
        "num_bits": kinds[0][1],
        "symmetric": not codes.startswith("u"),
    }
    match block:
        case (None, None):
            arguments |= {"strategy": "tensor"}
        case (1, None):
            arguments |= {"strategy": "channel"}
        case (1, group):
            arguments |= {
                "strategy": "tensor_group" if scale == _E4M3 else "group",
                "group_size": group,
            }
        case (int(), int()):
            arguments |= {"strategy": "block", "block_structure": [*block]}
        case _:
            raise CheckpointError(f"{name} has the block {block}, which compressed-tensors lacks")
    if scale in (_E4M3, _E8M0):
        arguments["scale_dtype"] = "torch.uint8" if scale == _E8M0 else f"torch.{_E4M3}"
    return arguments


def _to_words(packed: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(packed, (0, -packed.shape[1] % 4))
    return padded.flatten().view(torch.int32).view(len(packed), -1)


def _write_weight(
    weight: QTensor, inputs: Format | None, name: str
) -> tuple[str, dict[str, Tensor]]:
    """The name of the format, and the tensors."""
    type, parts = weight.type, weight.named_parts
    codes, scale, bits = parts["codes"], parts["scale"], bit_width(type.dtype)
    kind, group = (type.dtype.name, type.scale.name, type.block), type.block[1]
    if group and type.block[0] == 1 and weight.shape[1] % group:
        raise CheckpointError(
            f"{name} has {weight.shape[1]} features, but compressed-tensors needs whole groups of "
            f"{group}; choose a block that divides them"
        )
    if kind == (_E2M1, _E4M3, (1, 16)) and "global" in parts and parts["global"].ndim == 0:
        overall = parts["global"].reciprocal().reshape(1)
        return _PACKED[1], {
            "weight_packed": codes,
            "weight_scale": scale,
            "weight_global_scale": overall,
        }
    if len(parts) == 2 and kind == (_E2M1, _E8M0, (1, 32)):
        return _PACKED[2], {"weight_packed": codes, "weight_scale": scale.view(torch.uint8)}
    if len(parts) == 2 and kind == (_E4M3, _E8M0, (1, 32)):
        return "mxfp8-quantized", {
            "weight": codes.view(torch.float8_e4m3fn),
            "weight_scale": scale.view(torch.uint8),
        }
    if type.scale in FLOAT_DTYPES and len(parts) == 2 and kind[0] == _E4M3:
        scale = scale.reshape(1) if type.block == (None, None) else scale
        return "float-quantized", {"weight": codes.view(torch.float8_e4m3fn), "weight_scale": scale}
    if (
        type.scale in FLOAT_DTYPES
        and len(parts) == 2
        and kind[0] == "int8"
        and inputs
        and type.block[0] == 1
    ):
        return "int-quantized", {"weight": codes.view(torch.int8), "weight_scale": scale}
    is_signed = kind[0].startswith("int") and len(parts) == 2
    has_zero = kind[0].startswith("uint") and len(parts) == 3 and type.zero == type.dtype
    if type.scale not in FLOAT_DTYPES or type.block[0] != 1 or not (is_signed or has_zero):
        raise CheckpointError(
            f"{name} is a {type}, which compressed-tensors lacks; choose another format"
        )
    words = _to_words(codes ^ _TOP_BITS[bits] if is_signed else codes)
    tensors = {
        "weight_packed": words,
        "weight_scale": scale,
        "weight_shape": torch.tensor(weight.shape),
    }
    if has_zero:
        tensors["weight_zero_point"] = _to_words(pack(parts["zero"].T, bits)).T.contiguous()
    return _PACKED[0], tensors


def write_layer(layer: Layer, name: str) -> tuple[Arguments, dict[str, Tensor]]:
    """Its group in the config, but for the targets, and its tensors by their suffixes."""
    if layer.order is not None:
        raise CheckpointError(
            f"{name}.weight has act-order, which compressed-tensors no longer reads; "
            "keep the original"
        )
    type, inputs, given = layer.weight.type, layer.activations, layer.input_scale
    format, tensors = _write_weight(layer.weight, inputs, f"{name}.weight")
    weights = _write_arguments(type.dtype.name, type.scale.name, type.block, f"{name}.weight")
    group = {"format": format, "weights": weights}
    if inputs is None:
        return group, tensors
    block: Any = {"tensor": (None, None), "row": (1, None)}.get(
        str(inputs.block), (1, inputs.block)
    )
    arguments = _write_arguments(inputs.codes, str(inputs.scale), block, f"the input of {name}")
    arguments["dynamic"] = "local" if inputs.rule == "nvfp4" else given is None
    arguments["observer_kwargs"] = {_RULE_KEY: inputs.rule}
    if arguments["strategy"] == "channel":
        arguments["strategy"] = "token"
    if given is not None and inputs.rule == "nvfp4":
        tensors["input_global_scale"] = given.reciprocal().reshape(1)
    elif given is not None:
        tensors["input_scale"] = given.reshape(1)
    elif inputs.rule == "nvfp4":
        raise CheckpointError(
            f"compressed-tensors needs a calibrated {name}.input_global_scale; "
            "quantize only the weights"
        )
    return {**group, "input_activations": arguments}, tensors
