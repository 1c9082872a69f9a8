"""Low-precision tensors and einsums on NumPy, compiled by lowp.

>>> import numpy as np, lowp
>>> w = lowp.quantize(np.ones((2, 64), np.float32), "mxfp4")
>>> lowp.einsum("mk,nk->mn", np.ones((1, 64), np.float16), w)
array([[64., 64.]], dtype=float16)
"""

import importlib
import pkgutil
from types import ModuleType

# In a checkout, the extension module lies in the build folder.
__path__ = pkgutil.extend_path(__path__, __name__)

from lowp._attention import append, attention
from lowp._calls import VERSION, CacheInfo, cache_info, default_target, explain, targets
from lowp._checkpoints import load_scaling, save_scaling
from lowp._errors import (
    CheckpointError,
    CheckpointWarning,
    CompileError,
    Diagnostic,
    PerformanceWarning,
)
from lowp._experts import grouped_einsum, moe
from lowp._formats import FORMATS, Format
from lowp._function import Function, compile
from lowp._layers import glu, linear, mlp, rms_norm
from lowp._ops import einsum, promote_types, quantize
from lowp._qtensor import QTensor
from lowp._scaling import ScalingState
from lowp._transformer_engine import export_te_scaling, import_te_scaling
from lowp._tuning import tune, use_tuning
from lowp._types import QTensorType, TensorType

__version__ = VERSION
__all__ = [
    "FORMATS",
    "CacheInfo",
    "CheckpointError",
    "CheckpointWarning",
    "CompileError",
    "Diagnostic",
    "Format",
    "Function",
    "PerformanceWarning",
    "QTensor",
    "QTensorType",
    "ScalingState",
    "TensorType",
    "append",
    "attention",
    "cache_info",
    "compile",
    "default_target",
    "einsum",
    "explain",
    "export_te_scaling",
    "glu",
    "grouped_einsum",
    "import_te_scaling",
    "linear",
    "load_scaling",
    "mlp",
    "moe",
    "promote_types",
    "quantize",
    "rms_norm",
    "save_scaling",
    "targets",
    "tune",
    "use_tuning",
]


def __getattr__(name: str) -> ModuleType:
    """The frameworks are imported only when they are asked for."""
    if name not in ("jax", "torch"):
        raise AttributeError(f"module 'lowp' has no attribute {name!r}")
    return importlib.import_module(f"lowp.{name}")
