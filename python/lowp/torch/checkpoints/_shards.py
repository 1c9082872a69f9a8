"""The files of a safetensors checkpoint."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
from torch import Tensor

from lowp._errors import CheckpointError
from lowp._files import PathLike

_INDEX = "model.safetensors.index.json"
_LEAST_MAPPED_BYTES = 1 << 20
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Entry(NamedTuple):
    file: Path
    # As the container names it.
    dtype: str
    shape: tuple[int, ...]


def locate(path: PathLike) -> Path:
    """A file, a folder, or a model on the Hugging Face Hub, which is then downloaded."""
    if (found := Path(path)).exists():
        return found
    if not _HUB_NAME.fullmatch(os.fspath(path)) or found.suffix in (".gguf", ".safetensors"):
        raise CheckpointError(f"there is no file or folder {path}")
    import huggingface_hub

    wanted = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
    twins = ["*/*", "consolidated*"]  # The same weights, for other programs.
    try:
        return Path(
            huggingface_hub.snapshot_download(
                os.fspath(path), allow_patterns=wanted, ignore_patterns=twins
            )
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise CheckpointError(
            f"{path} is not a folder, and the Hub did not give it: {reason}"
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object")
    return content


def _explain_damage(file: Path, listed: Sequence[str], error: Exception) -> str:
    """safetensors refuses a short file, but does not say what it lacks."""
    size = file.stat().st_size
    with file.open("rb") as opened:
        length = int.from_bytes(opened.read(8), "little")
        try:
            header = json.loads(opened.read(min(length, size, 100 << 20)))
            ends = [
                (own["data_offsets"][1], name)
                for name, own in header.items()
                if "data_offsets" in own
            ]
            lost = [name for end, name in sorted(ends) if 8 + length + end > size]
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            lost = []
    if lost:
        return f"{file} is truncated: it ends before the end of {lost[0]}; download it again"
    held = f", which should hold {listed[0]}," if listed else ""
    return f"{file}{held} is damaged or is not safetensors ({error}); download it again"


class Shards:
    def __init__(self, path: Path) -> None:
        self.entries: dict[str, Entry] = {}
        listed = {} if path.is_file() else read_json(path / _INDEX).get("weight_map", {})
        if not isinstance(listed, dict):
            raise CheckpointError(f"the weight_map of {path / _INDEX} must be an object")
        for name, file in listed.items():
            if not isinstance(file, str) or Path(file).is_absolute() or ".." in Path(file).parts:
                raise CheckpointError(
                    f"{path / _INDEX} puts {name} in {file!r}, outside its folder"
                )
            if not (path / file).is_file():
                raise CheckpointError(
                    f"{path / file} is missing, and with it {name}; download it again"
                )
        files = [path] if path.is_file() else sorted({path / file for file in listed.values()})
        files = files or [*path.glob("model.safetensors")] or sorted(path.glob("[!.]*.safetensors"))
        if not files:
            raise CheckpointError(f"{path} has no safetensors files; for GGUF, name the file")
        for file in files:
            self._add(file, [name for name, own in listed.items() if path / own == file])

    def _add(self, file: Path, listed: list[str]) -> None:
        try:
            with safetensors.safe_open(file, "pt") as opened:
                slices = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118
                found = {
                    name: Entry(file, x.get_dtype(), (*x.get_shape(),))
                    for name, x in slices.items()
                }
        except safetensors.SafetensorError as error:
            raise CheckpointError(_explain_damage(file, listed, error)) from None
        if absent := [name for name in listed if name not in found]:
            raise CheckpointError(f"{absent[0]} is not in {file}, where the index puts it")
        if twice := [name for name in found if name in self.entries]:
            raise CheckpointError(f"{twice[0]} is in both {self.entries[twice[0]].file} and {file}")
        self.entries |= found

    def read(
        self, name: str, dtypes: Sequence[str] = (), shape: Sequence[int | None] | None = None
    ) -> Tensor:
        """Mapped on its own, so that its pages leave the process when it does. None is any size."""
        if name not in self.entries:
            raise CheckpointError(f"{name} is missing from the checkpoint; download it again")
        entry = self.entries[name]
        if dtypes and entry.dtype not in dtypes:
            raise CheckpointError(
                f"{name} is {entry.dtype}, but its quantization config needs {' or '.join(dtypes)}"
            )
        if shape is not None and (
            len(shape) != len(entry.shape)
            or any(
                wanted not in (None, size) for wanted, size in zip(shape, entry.shape, strict=True)
            )
        ):
            wanted = str((*shape,)).replace("None", "any")
            raise CheckpointError(
                f"{name} has the shape {entry.shape}, but its quantization config needs {wanted}"
            )
        with safetensors.safe_open(entry.file, "pt") as opened:
            tensor = opened.get_tensor(name)
        # A process may have only so many mappings, and each keeps more pages than it is asked for.
        return tensor.clone() if tensor.nbytes < _LEAST_MAPPED_BYTES else tensor
