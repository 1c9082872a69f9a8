"""Writes a quantized transformers model as compressed-tensors."""

from __future__ import annotations

import copy
import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from lowp._errors import CheckpointError, CheckpointWarning, warn
from lowp._files import PathLike, draft_beside
from lowp.torch._convert import is_conv1d
from lowp.torch._experts import QuantizedExperts
from lowp.torch._linear import QuantizedLinear
from lowp.torch._packed import PackedModule
from lowp.torch._qtensor import QTensor, write_layout
from lowp.torch.checkpoints._compressed import write_layer
from lowp.torch.checkpoints._layer import Layer
from lowp.torch.checkpoints._names import expert_names, expert_patterns


def _take_matrix(stacked: QTensor, at: int) -> QTensor:
    type = stacked.type
    parts = [part[at] for part in stacked.parts]
    axes = tuple(axis - 1 for axis in type.global_axes[1:])
    if axes and len(parts[-1].unique()) == 1:  # Loading gave each row the matrix's global scale.
        axes, parts[-1] = (), parts[-1].flatten()[0]
    type = dataclasses.replace(type, shape=type.shape[1:], block=type.block[1:], global_axes=axes)
    return QTensor(write_layout(type), stacked.shape[1:], parts)


def _list_layers(model: nn.Module) -> Iterator[tuple[str, Layer]]:
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantizedLinear):
            if type(module) is not QuantizedLinear:
                raise CheckpointError(
                    f"{name}.weight is one rank's piece; save the model before it is split"
                )
            yield name, Layer(module.weight, module.order, module.activations, module.input_scale)
        elif isinstance(module, QuantizedExperts):
            if module.down_proj_bias is not None or not module.gating.is_concatenated:
                raise CheckpointError(
                    f"{name} has biases or interleaved rows, "
                    "which compressed-tensors lacks for experts"
                )
            gate_up, down = module.gate_up_proj.weight, module.down_proj.weight
            stacks = [*(gate_up.shard(1, half, 2, f"{name}.gate_up_proj") for half in (0, 1)), down]
            for part, stacked in zip(expert_names(model), stacks, strict=True):
                for at in range(module.num_experts):
                    yield (
                        f"{name}.{at}.{part}",
                        Layer(_take_matrix(stacked, at), None, module.down_proj.activations),
                    )


def _spell_both_ways(model: nn.Module, names: list[str]) -> list[str]:
    """Readers match a layer by its name in their model, or by that in the files."""
    renamed = revert_weight_conversion(model, {f"{name}.part": torch.empty(0) for name in names})
    return sorted({*names, *(key.removesuffix(".part") for key in renamed)})


def _write(model: transformers.PreTrainedModel) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The quantization config, and all tensors."""
    state: dict[str, Tensor] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, PackedModule):
            own = dict(module.named_parameters())
        else:
            own = {}
            module._save_to_state_dict(own, "", keep_vars=False)
        state |= {f"{name}.{key}".lstrip("."): x.detach() for key, x in own.items()}

    members: dict[str, list[str]] = {}
    for name, layer in _list_layers(model):
        group, tensors = write_layer(layer, name)
        members.setdefault(json.dumps(group), []).append(name)
        state |= {
            f"{name}.{suffix}": x.to("cpu", copy=True).contiguous() for suffix, x in tensors.items()
        }
    if not members:
        raise CheckpointError("the model has no quantized layer; call quantize_ first")
    # The commonest group is that of all linear layers, as other readers expect.
    ordered = sorted(members.items(), key=lambda member: -len(member[1]))
    groups = [
        {"targets": _spell_both_ways(model, names) if at else ["Linear"], **json.loads(text)}
        for at, (text, names) in enumerate(ordered)
    ]
    formats = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{at}": group for at, group in enumerate(groups)},
        "ignore": [name for name, module in model.named_modules() if isinstance(module, nn.Linear)],
    }, state


def _warn_of_other_readers(model: transformers.PreTrainedModel) -> None:
    with torch.device("meta"):
        plain = dict(type(model)(copy.deepcopy(model.config)).named_modules())
    for name, module in model.named_modules():
        is_unusual = isinstance(module, QuantizedLinear) and is_conv1d(plain.get(name))
        if isinstance(module, QuantizedExperts):
            kind = module.down_proj.weight_type
            is_tried = (kind.dtype.name, kind.block) == ("float8_e4m3fn", (1, 1, None))
            is_unusual = not (
                is_tried and expert_patterns(model) and not module.down_proj.activations
            )
        if is_unusual:
            warn([f"readers other than lowp.torch.load may not take {name}"], CheckpointWarning)
            return


def check_destination(folder: PathLike) -> Path:
    target = Path(folder).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise CheckpointError(
            f"{folder} exists and is not an empty folder; remove it, or name another"
        )
    return target


def save(
    model: transformers.PreTrainedModel,
    folder: PathLike,
    *,
    tokenizer: transformers.PreTrainedTokenizerBase | None = None,
    max_shard_size: int | str = "5GB",
) -> None:
    """The folder must be new or empty, and appears whole or not at all."""
    target = check_destination(folder)
    quantization, state = _write(model)
    _warn_of_other_readers(model)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_beside(target)
    try:
        model.save_pretrained(draft, state_dict=state, max_shard_size=max_shard_size)
        config = json.loads((draft / "config.json").read_bytes()) | {
            "quantization_config": quantization
        }
        if isinstance(model.get_output_embeddings(), QuantizedLinear):
            config["tie_word_embeddings"] = False
        (draft / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        if tokenizer is not None:
            tokenizer.save_pretrained(draft)
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
