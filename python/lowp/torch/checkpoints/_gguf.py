"""GGUF files, through the library of their makers."""

from __future__ import annotations

import mmap
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from lowp._errors import CheckpointError
from lowp.torch._qtensor import QTensor
from lowp.torch.checkpoints._layer import Layer, pack
from lowp.torch.checkpoints._shards import Entry

# For each type that stays quantized: the format, and the bytes of scale that start a block.
NATIVE = {"Q4_0": ("int4", 2), "Q8_0": ("int8", 2), "MXFP4": ("mxfp4", 1)}
_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


class _Reader(gguf.GGUFReader):
    def _build_tensors(self, start: int, fields: list[Any]) -> None:
        """The library would fail on a short file without saying where."""
        for field in fields:
            *_, sizes, kind, offset = field.parts
            count, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType(kind[0])]
            if start + int(offset[0]) + int(np.prod(sizes)) // count * size > len(self.data):
                raise CheckpointError(
                    f"{self.data.filename} is truncated: it ends before the end of {field.name}; "
                    "download it again"
                )
        super()._build_tensors(start, fields)


def _open(file: Path) -> _Reader:
    if not file.is_file():
        raise CheckpointError(f"{file} is missing; download it again")
    try:
        reader = _Reader(file)
    except CheckpointError:
        raise
    except (ValueError, LookupError) as error:
        raise CheckpointError(
            f"{file} is damaged or is not GGUF ({error}); download it again"
        ) from None
    if reader.byte_order != "I":
        raise CheckpointError(
            f"{file} has the other byte order; convert it with gguf-convert-endian"
        )
    return reader


class GgufFiles:
    title = "GGUF"

    def __init__(self, path: Path) -> None:
        self.files = [path]
        if split := _SPLIT.fullmatch(path.name):
            self.files = [
                path.with_name(f"{split[1]}-{at + 1:05}-of-{split[2]}.gguf")
                for at in range(int(split[2]))
            ]
        self._readers = {file: _open(file) for file in self.files}
        self._tensors = {x.name: x for reader in self._readers.values() for x in reader.tensors}
        self.entries = {
            x.name: Entry(file, x.tensor_type.name, (*x.shape.tolist()[::-1],))
            for file, reader in self._readers.items()
            for x in reader.tensors
        }

    def setting(self, key: str) -> Any:
        field = self._readers[self.files[0]].get_field(key)
        return field and field.contents()

    def _release(self, name: str) -> None:
        """What was read is a copy, so the file's pages need not stay in this process."""
        self._readers[self.entries[name].file].data._mmap.madvise(mmap.MADV_DONTNEED)

    def read(self, name: str) -> Tensor:
        """Dequantized, if it has to be."""
        tensor = self._tensors[name]
        if tensor.tensor_type.name == "BF16":
            values = torch.from_numpy(np.array(tensor.data)).view(torch.bfloat16)
        elif tensor.data.dtype != np.uint8:
            values = torch.from_numpy(np.array(tensor.data))
        else:
            try:
                values = torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))
            except NotImplementedError:
                raise CheckpointError(
                    f"{name} is {tensor.tensor_type.name}, which neither lowp nor gguf reads"
                ) from None
        self._release(name)
        return values

    def read_layer(self, name: str) -> Layer:
        tensor = self._tensors[name]
        format, start = NATIVE[tensor.tensor_type.name]
        size = gguf.GGML_QUANT_SIZES[tensor.tensor_type][1]
        blocks = torch.from_numpy(np.array(tensor.data)).unflatten(-1, (-1, size))
        self._release(name)
        scale, codes = blocks[..., :start].flatten(-2).contiguous(), blocks[..., start:]
        if format != "int8":  # A byte has two codes that are 16 apart.
            codes = pack(torch.cat([codes & 15, codes >> 4], -1), 4)
        if format == "int4":
            codes ^= 0x88
        scale = scale.view(torch.float16) if start == 2 else scale
        return Layer(QTensor.from_packed(codes.flatten(-2).contiguous(), scale, format, block=32))
