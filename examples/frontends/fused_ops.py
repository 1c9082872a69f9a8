"""Exports the ops that front ends keep whole, beside the frameworks' results.

FOLDER gets a folder for each, with model.mlir and call/ as in the other two examples.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from stablehlo_to_linalg import BLOCK_SCALED_DOT, convert
from torch.nn import functional
from torch_mlir import fx


def save(folder: Path, module: str, inputs: Sequence[Any], result: Any, wide: Any) -> None:
    (folder / "call").mkdir(parents=True, exist_ok=True)
    (folder / "model.mlir").write_text(module)
    for kind, arrays in {"input": inputs, "result": [result], "wide": [wide]}.items():
        for number, array in enumerate(arrays):
            values = array.double() if torch.is_tensor(array) else array.astype(jnp.float32)
            np.save(folder / "call" / f"{kind}{number}.npy", np.asarray(values, np.float32))


def export(function: Callable[..., Any], inputs: tuple[Any, ...], **options: Any) -> str:
    model = type("Model", (torch.nn.Module,), {"forward": lambda _, *given: function(*given)})
    return str(fx.export_and_import(torch.export.export(model(), inputs), **options))


def export_attention(folder: Path) -> None:
    """With no decompositions, it arrives as tm_tensor.attention."""

    def attend(*qkv: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(*qkv, is_causal=True)

    inputs = tuple(torch.randn(2, 3, 20, 32).half() for _ in range(3))
    module = export(attend, inputs, output_type="linalg-on-tensors", decomposition_table={})
    save(folder, module, inputs, attend(*inputs), attend(*(each.double() for each in inputs)))


def export_scaled_mm(folder: Path) -> None:
    """torch-mlir lowers it only to TOSA."""

    def multiply(x: torch.Tensor, w: torch.Tensor, *scales: torch.Tensor) -> torch.Tensor:
        return torch._scaled_mm(x, w.t(), *scales, out_dtype=torch.bfloat16)

    x, w = (torch.randn(rows, 64).to(torch.float8_e4m3fn) for rows in (16, 32))
    inputs = x, w, torch.tensor(0.3), torch.tensor(1.7)
    wide = x.double() @ w.double().t() * inputs[2] * inputs[3]
    save(folder, export(multiply, inputs, output_type="tosa"), inputs, multiply(*inputs), wide)


def export_mx_matmul(folder: Path) -> None:
    """JAX has it only for CUDA, so the results are those of its formula."""
    rng = np.random.default_rng(0)
    x, w = (jnp.asarray(rng.standard_normal((2, n, 128)), jnp.float8_e4m3fn) for n in (16, 32))
    scales = [
        jnp.asarray(2.0 ** rng.integers(-3, 3, (2, n, 4)), jnp.float8_e8m0fnu) for n in (16, 32)
    ]
    exported = jax.export.export(
        jax.jit(lambda *given: jax.nn.scaled_matmul(*given, preferred_element_type=jnp.bfloat16)),
        platforms=["cuda"],
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call(BLOCK_SCALED_DOT)],
    )(x, w, *scales)
    values = (
        codes.astype(jnp.float32) * scale.astype(jnp.float32).repeat(32, -1)
        for codes, scale in zip((x, w), scales, strict=True)
    )
    wide = jnp.einsum("bmk,bnk->bmn", *values)
    save(folder, convert(exported.mlir_module()), [x, w, *scales], wide.astype(jnp.bfloat16), wide)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    export_attention(folder / "attention")
    export_scaled_mm(folder / "scaled_mm")
    export_mx_matmul(folder / "mx_matmul")


if __name__ == "__main__":
    main()
