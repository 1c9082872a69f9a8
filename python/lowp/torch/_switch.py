"""Switches a whole model's attention to lowp's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lowp._errors import warn
from lowp._formats import choose
from lowp._recipes import RECIPES
from lowp.torch._attention import scaled_dot_product_attention


class _Redirect(TorchFunctionMode):
    def __init__(self, recipe: str | None) -> None:
        super().__init__()
        self.recipe, self.was_used = recipe, False

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Any = None,
    ) -> Any:
        if function is not nn.functional.scaled_dot_product_attention:
            return function(*args, **(kwargs or {}))
        self.was_used = True
        return scaled_dot_product_attention(*args, **(kwargs or {}), recipe=self.recipe)


def _forward(model: nn.Module, recipe: str | None, /, *args: object, **kwargs: object) -> object:
    mode = _Redirect(recipe)
    with mode:
        result = type(model).forward(model, *args, **kwargs)
    if not torch.compiler.is_compiling() and not mode.was_used:
        warn(
            ["no attention ran in lowp, since the model never called scaled_dot_product_attention"]
        )
    return result


def use_fp8_attention(model: nn.Module, recipe: str | None = "default") -> nn.Module:
    """Makes the model's attention lowp's, under one of its recipes, or with None in 16 bits.

    In a model that is not from transformers, that is each call of `scaled_dot_product_attention`.
    """
    if recipe is not None:
        choose(recipe, "recipe", list(RECIPES))
    if not hasattr(model, "set_attn_implementation"):
        if "forward" in vars(model) and getattr(model.forward, "func", None) is not _forward:
            raise ValueError("the model's forward is already wrapped; switch its attention first")
        model.forward = functools.partial(_forward, model, recipe)
        return model

    from lowp.torch._transformers import name_of, register_attention

    register_attention()
    model.set_attn_implementation(name_of(recipe))
    if model.config._attn_implementation != name_of(recipe):
        raise ValueError(f"{type(model).__name__} does not let its attention be replaced")
    return model
