"""Quantized inference and FP8 training for PyTorch.

What deals with Hugging Face models imports transformers only when it is used.
"""

import importlib
from typing import Any

from lowp.torch._attention import scaled_dot_product_attention
from lowp.torch._convert import Report, quantize_
from lowp.torch._delayed import DelayedScaling, update_scales
from lowp.torch._experts import QuantizedExperts
from lowp.torch._linear import QuantizedLinear
from lowp.torch._parallel import ColumnParallelLinear, RowParallelLinear, parallelize_
from lowp.torch._qtensor import QTensor, quantize
from lowp.torch._run import simulate
from lowp.torch._switch import use_fp8_attention
from lowp.torch._training import Attention, Linear, train_in_fp8_

_LAZY = {
    "Checkpoint": "checkpoints._checkpoint",
    "Fp8Cache": "_transformers",
    "load": "checkpoints._load",
    "register_attention": "_transformers",
    "save": "checkpoints._save",
}
__all__ = [
    "Attention",
    "ColumnParallelLinear",
    "DelayedScaling",
    "Linear",
    "QTensor",
    "QuantizedExperts",
    "QuantizedLinear",
    "Report",
    "RowParallelLinear",
    "parallelize_",
    "quantize",
    "quantize_",
    "scaled_dot_product_attention",
    "simulate",
    "train_in_fp8_",
    "update_scales",
    "use_fp8_attention",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lowp.torch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lowp.torch.{_LAZY[name]}"), name)
