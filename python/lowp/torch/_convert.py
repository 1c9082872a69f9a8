"""Finds a model's layers, and swaps them for quantized ones."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from lowp._formats import FORMATS, Format, FormatLike
from lowp._types import FLOATS
from lowp.torch._experts import (
    QuantizedExperts,
    is_experts,
    matrices_of,
    why_unsupported,
)
from lowp.torch._linear import QuantizedLinear
from lowp.torch._qtensor import QTensor, quantize, to_format
from lowp.torch._run import to_torch


@dataclass
class Report:
    """By name: what each layer became, and why each of the others did not."""

    converted: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"{len(self.converted)} layers converted, {len(self.skipped)} left as they were"]
        return "\n".join([*lines, *(f"  {name}: {why}" for name, why in self.skipped.items())])


def is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is transposed."""
    return (type(module).__module__, type(module).__name__) == (
        "transformers.pytorch_utils",
        "Conv1D",
    )


def matrix_of(layer: nn.Module) -> Tensor:
    """As (N, K)."""
    return layer.weight.detach().T if is_conv1d(layer) else layer.weight.detach()


@functools.cache
def children_read_by(parent: type) -> set[str]:
    """The layers whose weights its methods take, as far as their source shows."""
    names: set[str] = set()
    for name, method in inspect.getmembers(parent, inspect.isfunction):
        is_shared = method.__module__ in ("torch.nn.modules.module", "transformers.modeling_utils")
        if not (is_shared or re.search("init|reset|tie|resize", name)):
            with suppress(OSError):
                names.update(re.findall(r"\bself\.(\w+)\.weight\b", inspect.getsource(method)))
    return names


def _why_left(layer: nn.Module, parent: nn.Module, name: str) -> str | None:
    if name.rpartition(".")[2] in children_read_by(parent.__class__):
        return f"{type(parent).__name__} reads its weight directly"
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return "it has hooks, which would be lost"
    if isinstance(layer, nn.Linear) and type(layer) is not nn.Linear:
        return f"{type(layer).__name__} may do more than nn.Linear"
    for parameter in layer.parameters():
        if type(parameter) is not nn.Parameter or parameter.dtype not in map(to_torch, FLOATS):
            return "its parameters are not plain float16, bfloat16 or float32"
    return why_unsupported(layer) if is_experts(layer) else None


def find_layers(
    model: nn.Module, skip: str | Sequence[str], output_layer: bool, report: Report
) -> dict[str, nn.Module]:
    """The linear layers and experts that can be swapped. The others go in the report."""
    patterns = [skip] if isinstance(skip, str) else skip
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(model, nn.Linear):
        raise TypeError("a lone layer cannot be swapped in place; wrap it in nn.Sequential")
    head = getattr(model, "get_output_embeddings", lambda: None)()
    layers, used = {}, set()
    for name, module in modules.items():
        parent = modules[name.rpartition(".")[0]]
        is_layer = isinstance(module, nn.Linear) or is_conv1d(module) or is_experts(module)
        if (
            not is_layer
            and "expert" in name
            and any(x.ndim > 2 for x in module.parameters(recurse=False))
        ):
            report.skipped[name] = (
                f"{type(module).__name__} is not a form of experts that lowp knows"
            )
        if not name or not is_layer or isinstance(parent, QuantizedExperts):
            continue
        matches = [p for p in patterns if fnmatchcase(f".{name}.", f"*.{p}.*")]
        used.update(matches)
        if matches:
            report.skipped[name] = f"it matches {matches[0]!r}"
        elif module is head and not output_layer:
            report.skipped[name] = "it is the output layer"
        elif reason := _why_left(module, parent, name):
            report.skipped[name] = reason
        else:
            layers[name] = module
    if unused := [pattern for pattern in patterns if pattern not in used]:
        raise ValueError(f"no layer matches {unused[0]!r}; take a name from model.named_modules()")
    return layers


def swap_layers(
    model: nn.Module,
    layers: dict[str, nn.Module],
    convert: Callable[[str, nn.Module], nn.Module],
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> None:
    """Empties `layers` as it goes, so that each old one is freed. A shared one stays shared."""
    names = defaultdict(list)
    for name in layers:
        names[id(layers[name])].append(name)
    for first in progress([first for first, *_ in names.values()]):
        new = convert(first, layers[first]).train(layers[first].training)
        for name in names[id(layers[first])]:
            model.set_submodule(name, new)
            del layers[name]


def quantize_weight(weight: Tensor, format: FormatLike, block: int | None = None) -> QTensor:
    """The last two axes are a matrix, and no scale is shared between matrices."""
    chosen = to_format(format)
    if chosen == FORMATS["int4"] and not isinstance(format, Format):
        # Checkpoints have integer zero points, and groups that divide K.
        group = next((size for size in (128, 64, 32) if weight.shape[-1] % size == 0), 128)
        chosen = dataclasses.replace(FORMATS["uint4"], block=group)
    if block is not None:
        chosen = dataclasses.replace(chosen, block=block)
    if not weight.is_contiguous() or weight.data_ptr() % 16:  # As a mapped file's often is.
        weight = weight.clone(memory_format=torch.contiguous_format)
    if weight.ndim == 2:
        return quantize(weight, chosen)
    return QTensor.stack([quantize(matrix, chosen) for matrix in weight])


def quantize_(
    model: nn.Module,
    format: FormatLike,
    *,
    block: int | None = None,
    activations: FormatLike | None = None,
    skip: str | Sequence[str] = (),
    output_layer: bool = False,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> Report:
    """Swaps each linear layer, and each block of experts, for one whose weights have `format`.

    `block` is how many weights along K share a scale. With `activations`, inputs are quantized too.
    `skip` has patterns for any run of a name's components, such as "mlp" or "layers.0.*_proj".
    A transformers model's output layer is left unless `output_layer`. `progress` wraps the names.
    """
    report = Report()
    layers = find_layers(model, skip, output_layer, report)

    def convert(name: str, layer: nn.Module) -> nn.Module:
        dtype = next(layer.parameters()).dtype
        matrices = matrices_of(layer) if is_experts(layer) else [matrix_of(layer)]
        weights = [quantize_weight(x, format, block) for x in matrices]
        report.converted[name] = str(weights[0].type)
        if is_experts(layer):
            return QuantizedExperts(layer, *weights, dtype=dtype, activations=activations)
        return QuantizedLinear(weights[0], layer.bias, dtype=dtype, activations=activations)

    swap_layers(model, layers, convert, progress)
    return report
