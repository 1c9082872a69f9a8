"""A checkpoint in any format, as quantized layers and plain tensors."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lowp._errors import CheckpointError
from lowp._files import PathLike
from lowp.torch.checkpoints._compressed import CompressedTensors
from lowp.torch.checkpoints._floats import BlockFp8, GptOss, ModelOpt
from lowp.torch.checkpoints._integers import Awq, Gptq
from lowp.torch.checkpoints._layer import FLOATS, Layer, Scheme
from lowp.torch.checkpoints._shards import Entry, Shards, locate, read_json

if TYPE_CHECKING:
    from lowp.torch.checkpoints._gguf import GgufFiles

_SCHEMES: dict[str, type[Scheme]] = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "modelopt": ModelOpt,
    "fp8": BlockFp8,
    "mxfp4": GptOss,
}
# Files that have the config where config.json does not.
_OLDER_CONFIGS = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
_CODE_DTYPES = ("F8_E4M3", "F8_E5M2", "U8", "I8")


def _find_config(folder: Path) -> dict[str, Any] | None:
    model = read_json(folder / "config.json")
    config = model.get("quantization_config") or model.get("compression_config")
    if config and not isinstance(config, dict):
        raise CheckpointError(
            f"the quantization_config of {folder / 'config.json'} must be an object"
        )
    if config and "quant_method" in config:
        return dict(config)
    for file, method in _OLDER_CONFIGS.items():
        if own := read_json(folder / file):
            own = own["quantization"] if isinstance(own.get("quantization"), dict) else own
            return {"quant_method": method, **own}
    return {"quant_method": "modelopt", **config} if config and "quant_algo" in config else config


def _is_codes(name: str, entry: Entry) -> bool:
    is_weight = name.endswith(".weight") and entry.dtype in _CODE_DTYPES
    return is_weight or name.endswith(
        (".qweight", ".weight_packed", "_proj_blocks", "_weight.blocks")
    )


class Checkpoint:
    """Reads only the headers of a folder, a safetensors or GGUF file, or a model on the Hub.

    `layers` names the quantized layers, `tensors` describes all else, and `unquantized` says for
    each matrix among that why it is not a layer.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = locate(path)
        self.folder = self.path if self.path.is_dir() else self.path.parent
        self.gguf: GgufFiles | None = None
        self.format = "unquantized"
        self.layers: list[str] = []
        self.tensors: dict[str, Entry] = {}
        self.unquantized: dict[str, str] = {}
        if self.path.is_file() and self.path.suffix.lower() == ".gguf":
            self._open_gguf()
        else:
            self._open_safetensors()

    def _open_gguf(self) -> None:
        from lowp.torch.checkpoints._gguf import NATIVE, GgufFiles

        self.gguf, self.format = GgufFiles(self.path), "GGUF"
        for name, entry in self.gguf.entries.items():
            if entry.dtype in NATIVE and name.endswith(".weight"):
                self.layers.append(name.removesuffix(".weight"))
                continue
            self.tensors[name] = entry
            if len(entry.shape) > 1:
                remark = "" if entry.dtype in FLOATS else ", which lowp dequantizes"
                self.unquantized[name] = f"the checkpoint has it as {entry.dtype}{remark}"

    def _open_safetensors(self) -> None:
        self._shards, config = Shards(self.path), _find_config(self.folder)
        entries = self._shards.entries
        for name in entries:
            if name.endswith(".weight_format"):
                raise CheckpointError(
                    f"{name} is from a quantized model's state_dict, as save_pretrained writes it; "
                    "load it with load_state_dict, and then write it with lowp.torch.save"
                )
        codes = [name for name, entry in entries.items() if _is_codes(name, entry)]
        if config is None and codes and codes[0].endswith(".blocks"):
            config = {"quant_method": "mxfp4"}
        method = str((config or {}).get("quant_method")).lower()
        if method not in _SCHEMES and (config or codes):
            found = f"has the quant_method {method!r}" if config else "has no quantization config"
            name = next(iter(codes or entries), "its weights")
            raise CheckpointError(
                f"{name} cannot be read, since {self.folder} {found}; "
                f"lowp reads {', '.join(_SCHEMES)}"
            )
        suffixes: tuple[str, ...] = ()
        if config:
            self._scheme = _SCHEMES[method](config, self._shards)
            self.format, suffixes = self._scheme.title, self._scheme.suffixes
        owners = {name: name.removesuffix(".weight") for name in codes}
        owners |= {
            name: name.removesuffix(s) for name in entries for s in suffixes if name.endswith(s)
        }
        self.layers = [*dict.fromkeys(owners.values())]
        self.tensors = {name: entry for name, entry in entries.items() if name not in owners}
        self.unquantized = {
            name: f"the checkpoint has it as {entry.dtype}"
            for name, entry in self.tensors.items()
            if len(entry.shape) > 1 and not name.endswith("bias")
        }

    def layer(self, name: str, *, activations: bool = True) -> Layer:
        """Without `activations`, it ignores how the layer's input should be quantized."""
        if self.gguf:
            return self.gguf.read_layer(f"{name}.weight")
        try:
            return self._scheme.read(name, activations)
        except CheckpointError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError, re.error) as error:
            raise CheckpointError(
                f"{name}.weight cannot be read, since the quantization config is malformed: "
                f"{error!r}"
            ) from error

    def tensor(self, name: str) -> Tensor:
        return self.gguf.read(name) if self.gguf else self._shards.read(name)
