"""The state of delayed scaling in a module, with TransformerEngine's columns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from lowp import _sources
from lowp._errors import CheckpointError, CheckpointWarning, warn
from lowp._formats import FORMATS
from lowp._scaling import ALGORITHMS, ScalingState
from lowp._transformer_engine import import_te_scaling
from lowp.torch._amax import LARGEST, reduce_amax
from lowp.torch._dispatch import custom_op
from lowp.torch._packed import keeping_f32
from lowp.torch._run import kernels

_STATE_VERSION = 1
_FORMATS = ("fp8_e4m3", "fp8_e5m2")
_PASSES = {"forward": "fwd", "backward": "bwd"}
# More passes than any accumulation has.
_MOST_PASSES = 4096


@custom_op("record_amax(Tensor(a!) history, int column, Tensor amax) -> ()", lambda *_: None)
def record_amax(history: Tensor, column: int, amax: Tensor) -> None:
    """Row 0 has the maximum since the last update, so recomputing a pass changes nothing."""
    entry = history.data[0, column]  # A pending backward pass may have saved the history.
    torch.maximum(entry, amax.reshape(()), out=entry)


class DelayedScaling(nn.Module):
    """The buffers `amax_history_fwd` and `_bwd`, and the multipliers `scale_fwd` and `_bwd`.

    The forward pass has E4M3 and the backward E5M2. `update_scales` moves them on by a step.
    """

    def __init__(
        self,
        columns: tuple[int, int],
        *,
        length: int = 1024,
        margin: int = 0,
        algorithm: str = "max",
        device: torch.device | None = None,
    ) -> None:
        super().__init__()
        self._columns, self._passes = columns, 0
        for way, width, format in zip(_PASSES, columns, _FORMATS, strict=True):
            state = ScalingState.initial(
                width, length=length, format=format, margin=margin, algorithm=algorithm
            )
            for name, value in _write_pass(way, state).items():
                self.register_buffer(name, value.to(device or torch.get_default_device()))
        self._recipes = {
            way: (margin, algorithm, f) for way, f in zip(_PASSES, _FORMATS, strict=True)
        }

    def format(self, way: str) -> str:
        return str(self._recipes[way][2])

    def state(self, way: str) -> ScalingState:
        """A copy of that of the "forward" or "backward" pass."""
        margin, algorithm, format = self._recipes[way]
        history, multiplier = (x.cpu().numpy() for x in self._tensors(way))
        return ScalingState(history, multiplier, format=format, margin=margin, algorithm=algorithm)

    def _tensors(self, way: str) -> tuple[Tensor, Tensor]:
        return self._buffers[f"amax_history_{_PASSES[way]}"], self._buffers[f"scale_{_PASSES[way]}"]

    def scale(self, way: str, column: int, rank: int) -> Tensor:
        """What a tensor of that rank is quantized with."""
        return self._tensors(way)[1][column].reciprocal().reshape([1] * rank)

    def count_pass(self) -> None:
        if not torch.compiler.is_compiling():
            self._passes += 1
            if self._passes == _MOST_PASSES:
                warn(
                    ["delayed scales never change; call lowp.torch.update_scales after each step"],
                    UserWarning,
                )

    def _update(self) -> None:
        self._passes = 0
        for way, (margin, algorithm, format) in self._recipes.items():
            history, multiplier = self._tensors(way)
            limit = LARGEST[FORMATS[format].codes] * 2.0**-margin
            source = _sources.update_scale(len(history), limit, algorithm == "most_recent")
            new = [torch.empty_like(history), torch.empty_like(multiplier)]
            kernels(source, history.device).run([history[0], history, multiplier], new)
            history.copy_(new[0])
            multiplier.copy_(new[1])

    def reset_parameters(self) -> None:
        for way, (margin, algorithm, format) in self._recipes.items():
            history, multiplier = self._tensors(way)
            history.zero_()
            multiplier.fill_(1)
            self._buffers[f"recipe_{_PASSES[way]}"].copy_(_write_recipe(margin, algorithm, format))

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> DelayedScaling:
        was_meta = self.scale_fwd.is_meta
        super()._apply(lambda x: keeping_f32(convert, x) if x.is_floating_point() else convert(x))
        if was_meta:
            self.reset_parameters()
        return self

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """Takes on the stored recipe, length and columns."""
        for (way, suffix), least in zip(_PASSES.items(), self._columns, strict=True):
            names = [f"{part}_{suffix}" for part in ("amax_history", "scale", "recipe")]
            if any(prefix + name not in state for name in names):
                continue
            history, multiplier, recipe = (state[prefix + name] for name in names)
            version, margin, *choices = recipe.tolist()
            if version != _STATE_VERSION:
                raise CheckpointError(
                    f"{prefix}{names[2]} has version {version}; load it with the lowp that wrote it"
                )
            if history.shape[1:] != multiplier.shape or len(multiplier) < least:
                raise CheckpointError(
                    f"{prefix}{names[0]} has the shape {(*history.shape,)}, "
                    f"but this module needs {least} columns or more, each with a scale"
                )
            self._recipes[way] = margin, ALGORITHMS[choices[0]], _FORMATS[choices[1]]
            for name, value in zip(names, (history, multiplier), strict=False):
                if (own := self._buffers[name]).shape != value.shape:
                    self._buffers[name] = own.new_empty(value.shape)
        super()._load_from_state_dict(state, prefix, *others)


def _write_recipe(margin: int, algorithm: str, format: str) -> Tensor:
    return torch.tensor(
        [_STATE_VERSION, margin, ALGORITHMS.index(algorithm), _FORMATS.index(format)], device="cpu"
    )


def _write_pass(way: str, state: ScalingState) -> dict[str, Tensor]:
    return {
        f"amax_history_{_PASSES[way]}": torch.from_numpy(state.history.copy()),
        f"scale_{_PASSES[way]}": torch.from_numpy(state.multiplier.copy()),
        f"recipe_{_PASSES[way]}": _write_recipe(state.margin, state.algorithm, state.format),
    }


def translate_extra_state(
    state: dict[str, Any], prefix: str, keys: Mapping[str, str], scaling: DelayedScaling | None
) -> None:
    """Replaces TransformerEngine's entries of one module by those of its `scaling`.

    `keys` maps what follows the module's name to what TransformerEngine would call that entry.
    """
    found = {name: state.pop(prefix + key) for key, name in keys.items() if prefix + key in state}
    if not found:
        return
    margin, algorithm, _ = scaling._recipes["forward"] if scaling else (0, "max", "")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*it has no state")
            states = import_te_scaling(found, margin=margin, algorithm=algorithm, format="hybrid")
    except CheckpointError as error:
        raise CheckpointError(f"{prefix}_extra_state: {error}") from None
    if scaling is None:
        if states:
            warn(
                [f"{prefix}_extra_state is dropped, since the recipe is not 'delayed'"],
                CheckpointWarning,
            )
        return
    entries = scaling.state_dict()
    for name, own in states.items():
        entries |= _write_pass(name.rpartition(".")[2], own)
    for name, value in entries.items():
        state.setdefault(f"{prefix}scaling.{name}", value)


def update_scales(model: nn.Module, group: dist.ProcessGroup | None = None) -> None:
    """Ends a step of delayed scaling. Call it once for each step of the optimizer.

    Under `torch.distributed`, amaxes are first reduced over `group`, by default all processes.
    """
    states = [module for module in model.modules() if isinstance(module, DelayedScaling)]
    if states and dist.is_available() and dist.is_initialized():
        rows = [state._tensors(way)[0][0] for state in states for way in _PASSES]
        reduced = reduce_amax(torch.cat([row.to(rows[0].device) for row in rows]), group)
        for row, own in zip(rows, reduced.split([len(row) for row in rows]), strict=True):
            row.copy_(own)
    for state in states:
        state._update()
