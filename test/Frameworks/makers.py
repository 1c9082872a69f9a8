"""Checkpoints that each format's own library packs, with the values that it reads back.

A packer takes a matrix, and gives a layer's tensors by their suffixes and those values.
"""

import functools
import importlib.util
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import safetensors.torch
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch import nn
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

GROUP = 32


@functools.cache
def import_file(package, path):
    """Without the package's own start, which needs an older transformers."""
    folder = Path(*importlib.util.find_spec(package).submodule_search_locations)
    spec = importlib.util.spec_from_file_location(f"{package}_{Path(path).stem}", folder / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def as_linear(matrix):
    linear = nn.Linear(*matrix.shape[::-1], bias=False)
    linear.weight.data = matrix
    return linear


def choose_groups(matrix, bits):
    """Scales that f16 holds, and zero points."""
    shape = len(matrix), matrix.shape[1] // GROUP
    scale = (matrix.std() * 5 / 2**bits * (1 + torch.rand(shape))).half().float()
    return scale, torch.randint(-2, 3, shape) + 2.0 ** (bits - 1)


def clamped(matrix, scale, zero, groups, bits):
    return matrix.clamp((-zero * scale)[:, groups], ((2**bits - 1 - zero) * scale)[:, groups])


def gptq(matrix, bits=4, shuffles=False, version=1):
    n, k = matrix.shape
    groups = (torch.randperm(k) if shuffles else torch.arange(k)).int() // GROUP
    scale, zero = choose_groups(matrix, bits)
    module = import_file("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")
    layer = module.QuantLinear(bits, GROUP, k, n, False, weight_dtype=torch.float32)
    layer.pack(as_linear(clamped(matrix, scale, zero, groups, bits)), scale, zero, groups)
    tensors = layer.state_dict() | {"scales": layer.scales.half()}
    if version == 2:  # AutoGPTQ writes only the first, whose fields are 1 less.
        tensors["qzeros"] = tensors["qzeros"] + 0x11111111
    return tensors, layer(torch.eye(k)).T


def awq(matrix):
    packing = import_file("awq", "utils/packing_utils.py")
    stand_ins = {
        "awq": mock.Mock(),
        "awq.utils": mock.Mock(),
        "awq.utils.module": SimpleNamespace(try_import=lambda _: (None, "")),
        "awq.utils.utils": SimpleNamespace(get_best_device=lambda: "cpu"),
        "awq.utils.packing_utils": packing,
        "awq.modules.triton.gemm": None,
    }
    spec = importlib.util.find_spec("awq")
    with mock.patch.dict(sys.modules, stand_ins):
        sys.modules["awq"].__spec__ = spec
        module = import_file("awq", "modules/linear/gemm.py")
    scale, zero = choose_groups(matrix, 4)
    linear = as_linear(clamped(matrix, scale, zero, torch.arange(matrix.shape[1]) // GROUP, 4))
    layer = module.WQLinear_GEMM.from_linear(
        linear, 4, GROUP, scales=scale.T.contiguous(), zeros=zero.T
    )
    values = packing.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, GROUP)
    return layer.state_dict(), values.T


def compressed_config(preset, format):
    group = preset_name_to_scheme(preset, ["Linear"]).model_dump(mode="json")
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"a": group}}


def compressed(matrix, preset, format):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    arguments, (n, k) = scheme.weights, matrix.shape
    rows, columns = arguments.block_structure or (
        n if arguments.strategy == "tensor" else 1,
        arguments.group_size or k,
    )
    rows = min(rows, n)
    blocks = matrix.view(n // rows, rows, k // columns, columns)
    state, overall = {"weight": matrix}, None
    if arguments.strategy == "tensor_group":
        overall = state["weight_global_scale"] = generate_gparam(matrix.min(), matrix.max())
        state["input_global_scale"] = torch.tensor([400.0])
    elif scheme.input_activations and not scheme.input_activations.dynamic:
        state["input_scale"] = torch.tensor([0.02])
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, overall
    )
    compressor = BaseCompressor.get_value_from_registry(format)
    tensors = compressor.compress(state, scheme)
    return tensors, compressor.decompress(tensors, scheme)["weight"]


def modelopt(matrix, algorithm):
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    if algorithm == "FP8":
        packed, scale = FP8QTensor.quantize(matrix)
        tensors, values = {}, packed.dequantize(torch.float32, scale=scale)
    else:
        packed, scale, overall = NVFP4QTensor.quantize(matrix, 16)
        tensors = {"weight_scale_2": overall}
        values = packed.dequantize(
            torch.float32, scale=scale, double_scale=overall, block_sizes={-1: 16}
        )
    return tensors | {
        "weight": packed._quantized_data,
        "weight_scale": scale,
        "input_scale": torch.tensor(0.004),
    }, values


def block_fp8(matrix, scale_fmt="float"):
    owner = SimpleNamespace(
        quantization_config=SimpleNamespace(weight_block_size=(64, 128), scale_fmt=scale_fmt)
    )
    codes, scale = Fp8Quantize(owner).convert({"a.weight": matrix}).values()
    values = Fp8Dequantize(owner)._dequantize_one(codes, scale, torch.float32)
    return {"weight": codes, "weight_scale_inv": scale}, values


_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [64, 128]}
# By name: the quantization config, and the packer.
FORMATS = {
    "gptq": (_GPTQ, gptq),
    "gptq-8": (_GPTQ | {"bits": 8}, functools.partial(gptq, bits=8)),
    "gptq-act-order": (_GPTQ | {"desc_act": True}, functools.partial(gptq, shuffles=True)),
    "gptq-v2": (_GPTQ | {"checkpoint_format": "gptq_v2"}, functools.partial(gptq, version=2)),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "GEMM"}, awq),
    "deepseek": (_FP8, block_fp8),
    "deepseek-ue8m0": (
        _FP8 | {"scale_fmt": "ue8m0"},
        functools.partial(block_fp8, scale_fmt="ue8m0"),
    ),
    **{
        f"modelopt-{name}": (
            {"quant_method": "modelopt", "quant_algo": name},
            functools.partial(modelopt, algorithm=name),
        )
        for name in ("FP8", "NVFP4")
    },
    **{
        f"compressed-{preset}": (
            compressed_config(preset, format),
            functools.partial(compressed, preset=preset, format=format),
        )
        for format, presets in {
            "pack-quantized": ["W4A16", "W4A16_ASYM", "W8A16"],
            "int-quantized": ["W8A8"],
            "float-quantized": ["FP8", "FP8_DYNAMIC", "FP8_BLOCK"],
            "nvfp4-pack-quantized": ["NVFP4"],
            "mxfp4-pack-quantized": ["MXFP4A16"],
            "mxfp8-quantized": ["MXFP8"],
        }.items()
        for preset in presets
    },
}


def write_files(folder, config, tensors, shards=1):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    files = {
        name: f"model-{at % shards}.safetensors" if shards > 1 else "model.safetensors"
        for at, name in enumerate(tensors)
    }
    for file in set(files.values()):
        own = {
            name: tensors[name].detach().clone().contiguous()
            for name in files
            if files[name] == file
        }
        safetensors.torch.save_file(own, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


@torch.no_grad()
def write_model(folder, model, format, shards=1):
    """Packs each projection, and leaves its values in the model."""
    config, packer = FORMATS[format]
    tensors = model.state_dict()

    def pack(name, matrix):
        own, values = packer(matrix.float().clone())
        tensors.update({f"{name}.{suffix}": x for suffix, x in own.items()})
        matrix.copy_(values)

    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        pack(name.removesuffix(".weight"), tensors.pop(name))
    for name in [
        name.removesuffix(".down_proj") for name in tensors if name.endswith("experts.down_proj")
    ]:
        stacks = *tensors.pop(f"{name}.gate_up_proj").chunk(2, 1), tensors.pop(f"{name}.down_proj")
        parts = ("gate_proj", "up_proj", "down_proj")
        if model.config.model_type == "mixtral":
            name, parts = name.replace(".mlp.", ".block_sparse_moe."), ("w1", "w3", "w2")
        for part, stack in zip(parts, stacks, strict=True):
            for at, matrix in enumerate(stack):
                pack(f"{name}.{at}.{part}", matrix)
    return write_files(
        folder, model.config.to_dict() | {"quantization_config": config}, tensors, shards
    )
