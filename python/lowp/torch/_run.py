"""Runs compiled functions on tensors where they lie."""

from __future__ import annotations

import functools
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from lowp import _calls
from lowp._arrays import packed_shape
from lowp._errors import warn
from lowp._types import DType, QTensorType, Type, bit_width, to_dtype

if TYPE_CHECKING:
    from lowp._native import View

_simulated: ContextVar[str | None] = ContextVar("simulated", default=None)
_SMALL_WORKSPACE = 1 << 18


class _Thread(threading.local):
    """A call on a CPU has finished when it returns, so the next can have its workspace."""

    def __init__(self) -> None:
        self.workspace = to_dlpack(torch.from_numpy(np.empty(_SMALL_WORKSPACE, np.uint8)))


_thread = _Thread()


@functools.cache
def from_torch(dtype: torch.dtype) -> DType:
    return to_dtype(str(dtype).removeprefix("torch."), "the tensor's dtype")


def to_torch(dtype: DType) -> torch.dtype:
    """A 4-bit zero point takes a byte."""
    return getattr(torch, dtype.name.replace("int4", "int8"))


def result_dtype(x: Tensor) -> torch.dtype:
    """Autocast's, or else that of the input."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def check_features(x: Tensor, count: int) -> None:
    if x.shape[-1] != count:
        raise ValueError(f"the input has {x.shape[-1]} features, but the layer takes {count}")


def empty_parts(type: QTensorType, device: torch.device) -> list[Tensor]:
    """Sizes may be symbolic."""
    _, *others = type.parts().values()
    shape = packed_shape(cast(tuple[int, ...], type.shape), type.dtype)
    codes = torch.empty(shape, dtype=torch.uint8, device=device)
    return [codes, *(codes.new_empty(part.shape, dtype=to_torch(part.dtype)) for part in others)]


@contextmanager
def simulate(target: str) -> Iterator[None]:
    """Inside it, ops on the CPU run as a GPU target's kernels in the simulator, or on "ref"."""
    token = _simulated.set(target)
    try:
        yield
    finally:
        _simulated.reset(token)


def _view(tensor: Tensor, type: Type, is_codes: bool) -> View:
    shape, strides = [*tensor.shape], [8 * tensor.itemsize * step for step in tensor.stride()]
    if is_codes and (bits := bit_width(type.dtype)) < 8:
        shape[-1], strides[-1] = type.shape[-1] or shape[-1] * 8 // bits, bits
    return tensor.data_ptr(), shape, strides


def _views(types: Sequence[Type], parts: Sequence[Tensor]) -> list[View]:
    roles = [
        (type, role == "codes")
        for type in types
        for role in (type.parts() if isinstance(type, QTensorType) else ["tensor"])
    ]
    return [_view(part, *role) for part, role in zip(parts, roles, strict=True)]


class Kernels:
    """One function on one device. It has at most one weight, which is a qtensor."""

    def __init__(self, source: str, device: torch.device) -> None:
        if device.type == "cuda" and torch.version.hip:
            raise ValueError(_calls.NO_ROCM)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"lowp runs on CPUs and NVIDIA's GPUs, but a tensor is on {device}")
        self._source, self._device, self._is_gpu = source, device, device.type == "cuda"
        if self._is_gpu and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("lowp cannot compile while a graph is captured; run it once before")
        capability = torch.cuda.get_device_capability(device) if self._is_gpu else None
        self._program = _calls.load_unplaced(source, capability)
        self._module = self._program.load_on(device.index if self._is_gpu else -1)
        # Packed weights serve only kernels that have the same.
        self.packing = f"{self._module.target}, in lowp {_calls.VERSION}"
        if self._is_gpu and _calls.tuning.digest:  # The tiles decide the padding.
            self.packing += f", with the tuning {_calls.tuning.digest}"

    def _stream(self) -> int:
        return torch.cuda.current_stream(self._device).cuda_stream if self._is_gpu else 0

    def _allocate(self, size: int) -> object:
        if not self._is_gpu and size <= _SMALL_WORKSPACE:
            return _thread.workspace
        return to_dlpack(torch.empty(size, dtype=torch.uint8, device=self._device))

    def _slots(self, parts: Sequence[Tensor], packed: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The parts that kernels read as they are, and their places. The weight is argument 0."""
        for part, at in zip(parts, self._module.offsets, strict=False):
            if at >= 0:
                yield part, packed[at : at + part.nbytes].view(part.dtype).view(part.shape)

    def pack(self, parts: Sequence[Tensor]) -> Tensor:
        size = self._module.weight_bytes
        if self._is_gpu:
            packed = torch.empty(size, dtype=torch.uint8, device=self._device)
        else:  # In the heap, it would pin the temporaries that lie between two layers.
            pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
            with suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
            packed = torch.frombuffer(pages, dtype=torch.uint8)[:size]
        self._module.pack([*map(to_dlpack, parts)], to_dlpack(packed), False, self._stream())
        for part, slot in self._slots(parts, packed):
            slot.copy_(part)
        return packed

    def unpack(self, packed: Tensor) -> list[Tensor]:
        parts = empty_parts(cast(QTensorType, self._program.arguments[0]), self._device)
        parts[0].zero_()  # Rows may end in padding.
        self._module.pack([*map(to_dlpack, parts)], to_dlpack(packed), True, self._stream())
        for part, slot in self._slots(parts, packed):
            part.copy_(slot)
        return parts

    def run(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], packed: Tensor | None = None
    ) -> None:
        if (target := _simulated.get()) and not self._is_gpu:
            self._simulate(target, inputs, outputs, packed)
        elif notes := self._module.run(
            [*map(to_dlpack, inputs)],
            [*map(to_dlpack, outputs)],
            None if packed is None else to_dlpack(packed),
            self._allocate,
            self._stream(),
        ):
            warn(notes)

    def _simulate(
        self,
        target: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        packed: Tensor | None,
    ) -> None:
        program = _calls.load(self._source, target, "auto" if target == "ref" else "sim")
        given = [*([] if packed is None else self.unpack(packed)), *inputs]
        done = program.invoke(_views(program.arguments, given), None)
        for output in outputs:
            output.view(-1).view(torch.uint8).zero_()
        for part, view in enumerate(_views(program.results, outputs)):
            done.read(part, view)


# A captured graph refers to its kernels, so none is ever unloaded.
kernels = functools.cache(Kernels)
