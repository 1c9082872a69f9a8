"""How lowp's calls appear to PyTorch's dispatcher and to autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_library = torch.library.Library("lowp", "DEF")


def is_unwatched(x: Tensor) -> bool:
    """Whether an op on it may skip the dispatcher, since nothing traces or wraps it."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode():
        return False
    return type(x) is Tensor and not (x.is_meta or x.is_neg())


def custom_op(schema: str, fake: Callable[..., object]) -> Callable[[Callable[..., Any]], Any]:
    """`torch.library.custom_op` would add more time to a call than a small layer takes."""

    def define(body: Callable[..., Any]) -> Any:
        name = _library.define(schema, tags=(torch.Tag.flexible_layout,))
        _library.impl(name, body, "CompositeExplicitAutograd")
        torch.library.register_fake(f"lowp::{name}", fake, lib=_library)
        return getattr(torch.ops.lowp, name).default

    return define


class _Inference(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, compute: Callable[[Tensor], Tensor], what: str) -> Tensor:
        ctx.what = what
        return compute(x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        raise NotImplementedError(f"no gradient passes {ctx.what}; use torch.no_grad()")


def without_gradient(compute: Callable[[Tensor], Tensor], x: Tensor, what: str) -> Tensor:
    """A backward pass that reaches the result fails, and does not just stop there."""
    return _Inference.apply(x, compute, what) if torch.is_grad_enabled() else compute(x)
