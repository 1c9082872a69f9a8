"""A module whose weight exists only in the form that its kernels read."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowp import _ir
from lowp._formats import Format, quantized_type
from lowp._ops import check_dtype
from lowp._types import FLOATS, QTensorType, TensorType
from lowp.torch._qtensor import QTensor, read_layout
from lowp.torch._run import Kernels, check_features, empty_parts, from_torch, kernels

_STATE_VERSION = 1


def keeping_f32(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """What `Module.to` or the like does to a tensor, but for changing its dtype."""
    return convert(tensor.view(torch.int32)).view(torch.float32)


def find_kernels(source: str, packing: str, device: torch.device) -> Kernels:
    found = kernels(source, device)
    if found.packing != packing:
        raise ValueError(
            f"the layer is packed for {packing}, but its input needs {found.packing}; "
            "move the module to the input's device"
        )
    return found


class PackedModule(nn.Module):
    """`state_dict`, pickles and moves unpack the weight, so the packed form is never stored."""

    def __init__(self, weight: QTensor, dtype: torch.dtype, activations: Format | None) -> None:
        super().__init__()
        check_dtype(from_torch(dtype), FLOATS, "the layer's dtype")
        self.dtype, self.activations = dtype, activations
        self._layout, self._shape = weight.layout, weight.shape
        self.register_buffer("packed", None, persistent=False)

    def _write(self, writer: _ir.Writer, w: _ir.Tensor, x: _ir.Tensor) -> _ir.Tensor:
        """The rest of the function whose first arguments are the weight and the rows."""
        raise NotImplementedError

    def _quantized(self, writer: _ir.Writer, x: _ir.Tensor, has_scale: bool) -> _ir.Tensor:
        if (format := self.activations) is None:
            return x
        type = quantized_type(format, x.type.shape, x.type.dtype)
        if not has_scale:
            return writer.quantize(x, type, format.rule)
        if format.rule == "nvfp4":
            return writer.quantize(x, type, format.rule, writer.argument(type.parts()["global"]))
        return writer.quantize(x, type, writer.argument(type.parts()["scale"]))

    def _pack(self, weight: QTensor) -> None:
        writer = _ir.Writer()
        w = writer.argument(weight.type, "lowp.weight")
        x = writer.argument(TensorType((None, weight.shape[-1]), from_torch(self.dtype)))
        source = writer.finish([self._write(writer, w, x)])
        if weight.device.type == "meta":
            self.packed, self._packing = torch.empty(0, dtype=torch.uint8, device="meta"), "meta"
        else:
            found = kernels(source, weight.device)
            self.packed, self._packing = found.pack(weight.parts), found.packing
        self._source = source

    @property
    def weight_type(self) -> QTensorType:
        return read_layout(self._layout, self._shape)

    @property
    def weight(self) -> QTensor:
        """An unpacked copy."""
        if self.packed.is_meta:
            parts = empty_parts(self.weight_type, "meta")
        else:
            parts = find_kernels(self._source, self._packing, self.packed.device).unpack(
                self.packed
            )
        return QTensor(self._layout, self._shape, parts)

    def _read_input(self, x: Tensor) -> Tensor:
        check_features(x, self._shape[-1])
        if x.dtype == self.dtype:
            return x
        if not torch.is_autocast_enabled(x.device.type):
            raise TypeError(f"the input is {x.dtype}, but the layer is {self.dtype}; convert one")
        return x.to(self.dtype)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> PackedModule:
        packed = self.packed
        probe = convert(packed.new_empty(0, dtype=self.dtype))
        check_dtype(from_torch(probe.dtype), FLOATS, "the layer's dtype")
        moves = (probe.device, probe.dtype) != (packed.device, self.dtype)
        weight = self.weight if moves else None
        scales = [x for x in self.buffers(recurse=False) if x.dtype == torch.float32]

        def convert_own(x: Tensor) -> Tensor:
            if x is packed:
                return x
            return keeping_f32(convert, x) if any(x is own for own in scales) else convert(x)

        super()._apply(convert_own, recurse)
        if weight is not None:
            if packed.is_meta:
                weight.parts = [torch.zeros_like(x, device=probe.device) for x in weight.parts]
            self.dtype = probe.dtype
            self._pack(weight.to(probe.device))
        return self

    def _format(self) -> dict[str, object]:
        return {"version": _STATE_VERSION, "shape": [*self._shape], **json.loads(self._layout)}

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        state |= {f"{prefix}weight_{role}": x for role, x in self.weight.named_parts.items()}
        text = json.dumps(self._format()).encode()
        state[f"{prefix}weight_format"] = torch.tensor([*text], dtype=torch.uint8, device="cpu")
        super()._save_to_state_dict(state, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state: dict[str, Tensor],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        roles = ["format", *self.weight_type.parts()]
        found = {key: state.pop(key, None) for key in (f"{prefix}weight_{role}" for role in roles)}
        format, *parts = found.values()
        absent = [key for key, value in found.items() if value is None]
        missing += absent
        if 0 < len(absent) < len(found):
            errors.append(f"{absent[0]} is missing, and a weight cannot be loaded in part")
        elif format is not None:
            try:
                self._load_weight(format, parts, metadata.get("assign_to_params_buffers", False))
            except ValueError as error:
                errors.append(f"{prefix}weight: {error}")
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)

    def _load_weight(self, format: Tensor, parts: list[Tensor], assigns: bool) -> None:
        if (stored := json.loads(bytes(format.tolist()))) != self._format():
            raise ValueError(f"it has the format {stored}, but the layer has {self._format()}")
        wanted = empty_parts(self.weight_type, "meta")
        if [(x.shape, x.dtype) for x in parts] != [(x.shape, x.dtype) for x in wanted]:
            raise ValueError("its parts have other shapes or dtypes than were saved")
        weight, old = QTensor(self._layout, self._shape, parts), self.packed
        self._pack(weight if assigns else weight.to(old.device))
        if not assigns:  # A captured graph has the old address.
            with torch.inference_mode(old.is_inference()):
                self.packed = old.copy_(self.packed)

    def __getstate__(self) -> dict[str, Any]:
        buffers = {**self._buffers, "packed": None}
        # Plain pickle cannot restore an 8-bit float.
        parts = [x.view(torch.uint8) if x.itemsize == 1 else x for x in self.weight.parts]
        return {**super().__getstate__(), "_buffers": buffers, "unpacked": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = state.pop("unpacked")
        super().__setstate__(state)
        wanted = empty_parts(self.weight_type, "meta")
        parts = [x.view(own.dtype) for x, own in zip(parts, wanted, strict=True)]
        self._pack(QTensor(self._layout, self._shape, parts))

    def extra_repr(self) -> str:
        text = f"{self.weight_type}, dtype={self.dtype}"
        return text + (f", activations={self.activations}" if self.activations else "")
