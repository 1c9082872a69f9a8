"""Builds a transformers model around a checkpoint's tensors, one layer at a time."""

from __future__ import annotations

import ctypes
import dataclasses
import re
from typing import Any

import accelerate
import torch
import transformers
from torch import Tensor, nn

from lowp._errors import CheckpointError, CheckpointWarning, warn
from lowp._files import PathLike
from lowp.torch._convert import children_read_by, is_conv1d, matrix_of
from lowp.torch._experts import PROJECTIONS, QuantizedExperts, is_experts, matrices_of
from lowp.torch._linear import QuantizedLinear
from lowp.torch._qtensor import QTensor, write_layout
from lowp.torch.checkpoints._checkpoint import Checkpoint
from lowp.torch.checkpoints._layer import Layer
from lowp.torch.checkpoints._names import GGUF_ARCHITECTURES, Names, expert_names

# Tensors that a model can do without: what it computes itself, and the scales of a KV cache.
_SPARE = (r"\.inv_freq$", r"\.[qkv]_(scale|zero_point)$")
# Left alone, glibc would keep the pages of many layers' temporaries.
_release_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


def _read_config(checkpoint: Checkpoint) -> transformers.PreTrainedConfig:
    if checkpoint.gguf is None:
        if not (checkpoint.folder / "config.json").exists():
            raise CheckpointError(
                f"{checkpoint.folder} has no config.json to say what the model is"
            )
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        vars(config).pop("quantization_config", None)
        return config
    if (kind := checkpoint.gguf.setting("general.architecture")) not in GGUF_ARCHITECTURES:
        raise CheckpointError(
            f"{checkpoint.path} is a {kind}, but from GGUF lowp builds only "
            f"{', '.join(GGUF_ARCHITECTURES)}; read its layers with lowp.torch.Checkpoint"
        )
    scaling = checkpoint.gguf.setting(f"{kind}.rope.scaling.type")
    if scaling not in (None, "none") or any(
        name.startswith("rope_") for name in checkpoint.tensors
    ):
        raise CheckpointError(
            f"{checkpoint.path} scales its RoPE, which lowp cannot read from GGUF; "
            "load its safetensors"
        )
    config = transformers.AutoConfig.from_pretrained(
        checkpoint.folder, gguf_file=checkpoint.gguf.files[0].name
    )
    config.tie_word_embeddings = "output.weight" not in checkpoint.gguf.entries
    return config


def _join_rows(first: QTensor, second: QTensor, name: str) -> QTensor:
    """A scale for all of either becomes one for each of its rows."""
    type, rows = first.type, first.shape[0]
    if second.type != type or rows % (type.block[0] or 1):
        raise CheckpointError(
            f"the gate and up projections of {name} differ in format, or end inside a block"
        )
    parts = [
        torch.cat(
            [
                x if role == "codes" or (x.ndim and type.block[0]) else x.expand(rows, *x.shape[1:])
                for x in pair
            ]
        )
        for role, *pair in zip(type.parts(), first.parts, second.parts, strict=True)
    ]
    axes = () if type.global_scale is None else (0,)
    type = dataclasses.replace(type, block=(type.block[0] or 1, type.block[1]), global_axes=axes)
    return QTensor(write_layout(type), (2 * rows, first.shape[1]), parts)


class _Loader:
    def __init__(
        self,
        checkpoint: Checkpoint,
        model: nn.Module,
        device: torch.device | str,
        activations: bool,
    ) -> None:
        self.checkpoint, self.model, self.device, self.activations = (
            checkpoint,
            model,
            device,
            activations,
        )
        self.names, self.dtype = Names(checkpoint, model), model.dtype
        # The checkpoint's names for what is left to place, by their keys in the model.
        self.layers = {
            self.names.place(f"{n}.weight").removesuffix(".weight"): n for n in checkpoint.layers
        }
        self.tensors = {self.names.place(name): name for name in checkpoint.tensors}
        self.notes: dict[str, list[str]] = {}

    def take_tensor(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise CheckpointError(f"{key} is missing from the checkpoint; download it again")
        name = self.tensors.pop(key)
        return self.names.reorder(name, self.checkpoint.tensor(name))

    def take_layer(self, key: str) -> Layer:
        if key not in self.layers:
            raise CheckpointError(f"{key}.weight is missing from the checkpoint's quantized layers")
        _release_heap(0)
        name = self.layers.pop(key)
        layer = self.checkpoint.layer(name, activations=self.activations)
        layer.weight.parts = [self.names.reorder(f"{name}.", x) for x in layer.weight.parts]
        return layer

    def check_shape(self, key: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if (*found,) != (*wanted,):
            raise CheckpointError(
                f"{key} has the shape {(*found,)}, but the model needs {(*wanted,)}"
            )

    def set_parameter(self, key: str, value: Tensor) -> None:
        owner, _, name = key.rpartition(".")
        module = self.model.get_submodule(owner)
        old = getattr(module, name)
        self.check_shape(key, value.shape, old.shape)
        keeps_f32 = any(part in key for part in self.model._keep_in_fp32_modules_strict or ())
        value = value.to(self.device, torch.float32 if keeps_f32 else old.dtype)
        setattr(
            module,
            name,
            nn.Parameter(value, old.requires_grad) if isinstance(old, nn.Parameter) else value,
        )

    def place_layer(self, key: str, module: nn.Module) -> None:
        layer = self.take_layer(key)
        parent, _, name = key.rpartition(".")
        is_read = name in children_read_by(self.model.get_submodule(parent).__class__)
        if is_read or not (type(module) is nn.Linear or is_conv1d(module)):
            self.set_parameter(f"{key}.weight", layer.dequantize(self.dtype))
            self.notes.setdefault(
                "these are not called as linear layers, and so are dequantized", []
            ).append(key)
            return
        self.check_shape(f"{key}.weight", layer.weight.shape, matrix_of(module).shape)
        has_bias = module.bias is not None or f"{key}.bias" in self.tensors
        bias = self.take_tensor(f"{key}.bias").clone() if has_bias else None
        if bias is not None:
            self.check_shape(f"{key}.bias", bias.shape, layer.weight.shape[:1])
        new = QuantizedLinear(
            layer.weight.to(self.device),
            bias,
            dtype=self.dtype,
            activations=layer.activations,
            input_scale=layer.input_scale,
            order=layer.order,
        )
        self.model.set_submodule(key, new)

    def place_experts(self, key: str, module: nn.Module) -> None:
        gates, ups, downs = (
            [f"{key}.{at}.{part}" for at in range(len(module.down_proj))]
            for part in expert_names(self.model)
        )
        if f"{downs[0]}.weight" in self.tensors:
            gate, up, down = (
                torch.stack([self.take_tensor(f"{k}.weight") for k in keys])
                for keys in (gates, ups, downs)
            )
            self.set_parameter(f"{key}.gate_up_proj", torch.cat([gate, up], 1))
            self.set_parameter(f"{key}.down_proj", down)
            return
        if downs[0] in self.layers:
            formats: set[Any] = set()

            def take(own: str) -> QTensor:
                layer = self.take_layer(own)
                if layer.order is not None:
                    raise CheckpointError(f"{own}.weight has act-order, which lowp's experts lack")
                formats.add(layer.activations if layer.input_scale is None else "static")
                if f"{own}.bias" in self.tensors and self.take_tensor(f"{own}.bias").any():
                    raise CheckpointError(f"the model has no place for {own}.bias")
                return layer.weight

            joined = [
                _join_rows(take(gate), take(up), gate) for gate, up in zip(gates, ups, strict=True)
            ]
            weights = [QTensor.stack(joined), QTensor.stack([*map(take, downs)])]
            del joined
            if len(formats) > 1 or "static" in formats:
                self.notes.setdefault(
                    "the inputs of these have static scales or several formats, "
                    "and so are not quantized",
                    [],
                ).append(key)
                formats = {None}
        elif f"{key}.down_proj" in self.layers:
            weights, formats = (
                [self.take_layer(f"{key}.{part}").weight for part in PROJECTIONS],
                {None},
            )
        else:
            return
        for part, weight, own in zip(PROJECTIONS, weights, matrices_of(module), strict=True):
            self.check_shape(f"{key}.{part}", weight.shape, own.shape)
        weights = [weight.to(self.device) for weight in weights]
        self.model.set_submodule(
            key, QuantizedExperts(module, *weights, dtype=self.dtype, activations=formats.pop())
        )

    def run(self, strict: bool) -> None:
        model = self.model
        for key, module in [*model.named_modules()]:
            if key in self.layers:
                self.place_layer(key, module)
            elif is_experts(module):
                self.place_experts(key, module)
        own = {*dict(model.named_parameters(remove_duplicate=False)), *dict(model.named_buffers())}
        for key in [key for key in self.tensors if key in own]:
            self.set_parameter(key, self.take_tensor(key))
        for key, source in model.get_expanded_tied_weights_keys(all_submodels=True).items():
            if key in own and model.get_parameter(key).is_meta:
                owner, _, name = key.rpartition(".")
                setattr(model.get_submodule(owner), name, model.get_parameter(source))
        for key, parameter in model.named_parameters():
            if parameter.is_meta:
                self.take_tensor(key)
        model.to(self.device).eval()

        spare = [*_SPARE, *(model._keys_to_ignore_on_load_unexpected or ())]
        left = [
            name
            for key, name in (self.tensors | self.layers).items()
            if not any(re.search(p, key) for p in spare)
        ]
        if left and strict:
            raise CheckpointError(
                f"the model has no place for {left[0]}; to do without it, pass strict=False"
            )
        if left:
            self.notes["the model has no place for these"] = left
        warn((f"{note}: {', '.join(keys)}" for note, keys in self.notes.items()), CheckpointWarning)


def load(
    path: PathLike,
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
    activations: bool = True,
    strict: bool = True,
) -> transformers.PreTrainedModel:
    """A causal language model from any `Checkpoint`, whose quantized layers stay quantized.

    `dtype` is that of all else: by default the config's, or bfloat16. Without `activations`, inputs
    are not quantized even where the checkpoint asks for it. With `strict`, a tensor that the model
    has no place for is an error.
    """
    checkpoint = Checkpoint(path)
    config = _read_config(checkpoint)
    dtype = dtype or config.dtype or torch.bfloat16
    with accelerate.init_empty_weights(include_buffers=False):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=dtype, trust_remote_code=False
        )
    _Loader(checkpoint, model, device, activations).run(strict)
    if (checkpoint.folder / "generation_config.json").exists() and checkpoint.gguf is None:
        model.generation_config = transformers.GenerationConfig.from_pretrained(checkpoint.folder)
    return model
