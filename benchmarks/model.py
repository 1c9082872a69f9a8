"""Runs a real model through lowp on the CPU, beside PyTorch and torchao. It needs .venv-peers."""

from __future__ import annotations

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchao.quantization as ao
import torchao.quantization.utils as affine
import transformers
from torch import Tensor, nn
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

import lowp.torch
from cpu import describe_machine
from harness.tables import Manual, Table
from lowp._recipes import RECIPES
from lowp.torch._quality import perplexity, sample_text, signal_to_noise

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, GROUP, NEW_TOKENS = 2048, 64, 48
Rounding = Callable[[Tensor], Tensor]


def _int4(x: Tensor) -> Tensor:
    kind = ao.MappingType.ASYMMETRIC
    return ao.IntxUnpackedToInt8Tensor.from_hp(
        x, (1, GROUP), torch.int4, mapping_type=kind
    ).dequantize()


def _int4_with_offset(x: Tensor) -> Tensor:
    """The recipe of torchao's int4 kernels."""
    scale, offset = affine.get_groupwise_affine_qparams(x, 4, GROUP, x.dtype)
    codes = affine.groupwise_affine_quantize_tensor_from_qparams(x, scale, offset, 4, GROUP)
    return affine.groupwise_affine_dequantize_tensor_from_qparams(codes, scale, offset, 4, GROUP)


def _fp8(x: Tensor) -> Tensor:
    return ao.Float8Tensor.from_hp(x, granularity=ao.PerRow()).dequantize()


def _mx(codes: torch.dtype) -> Rounding:
    return lambda x: MXTensor.to_mx(x, codes).dequantize(x.dtype)


def _nvfp4(x: Tensor) -> Tensor:
    overall = per_tensor_amax_to_scale(x.abs().max())
    return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=overall).dequantize(x.dtype)


# What torchao makes of a tensor, by lowp's name for the format.
TORCHAO: dict[str, Rounding] = {
    "int4": _int4,
    "int4 with offsets": _int4_with_offset,
    "fp8_row": _fp8,
    "mxfp8": _mx(torch.float8_e4m3fn),
    "mxfp4": _mx(torch.float4_e2m1fn_x2),
    "nvfp4": _nvfp4,
}
OWN_FORMATS = {"int4 with offsets": lowp.Format("int4", None, "minmax", GROUP)}
# The formats of the weights and of the inputs.
PAIRS = [*((format, None) for format in TORCHAO), ("fp8_row", "fp8_row"), ("mxfp8", "mxfp8")]


def open_model(dtype: torch.dtype) -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype, use_kernels=False)


@functools.cache
def tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(NAME)


def text_tokens(count: int = TOKENS) -> Tensor:
    return torch.tensor(tokenizer()(sample_text()[: 8 * count])["input_ids"][:count])


def prompt(question: str) -> Any:
    return tokenizer().apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )


def answer(model: Any, question: str, **options: object) -> str:
    inputs = prompt(question)
    tokens = model.generate(**inputs, max_new_tokens=16, do_sample=False, **options)
    return str(
        tokenizer().decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    )


def compare_perplexities(format: str, activations: str | None) -> tuple[float, float]:
    """lowp's and torchao's, with all else in f32 so that only the formats differ."""
    ours, theirs = open_model(torch.float32), open_model(torch.float32)
    round_input = TORCHAO[activations or format]
    own = OWN_FORMATS.get(format, format)
    for name in lowp.torch.quantize_(ours, own, activations=activations).converted:
        layer = theirs.get_submodule(name)
        layer.weight.data = TORCHAO[format](layer.weight.data)
        if activations:
            layer.register_forward_pre_hook(lambda _, x: round_input(x[0][0])[None])
    return perplexity(ours, text_tokens()), perplexity(theirs, text_tokens())


@torch.no_grad()
def measure_attention(recipe: str, with_cache: bool = False) -> float:
    """Of the logits, against PyTorch's attention."""
    model, tokens = open_model(torch.bfloat16), text_tokens(1024)[None]
    exact = model(tokens).logits
    lowp.torch.use_fp8_attention(model, recipe)
    cache = lowp.torch.Fp8Cache(model.config) if with_cache else None
    return signal_to_noise(exact, model(tokens, cache=cache).logits)


def time_decoding(rounds: int) -> Table:
    dense = open_model(torch.bfloat16)
    models = {"PyTorch bf16": dense}
    for has_head in False, True:
        suffix = ", with the output layer" * has_head
        ours, theirs = copy.deepcopy(dense), copy.deepcopy(dense)
        names = lowp.torch.quantize_(ours, "int4", block=GROUP, output_layer=has_head).converted
        theirs.lm_head.weight = nn.Parameter(theirs.lm_head.weight.clone())
        config = PrototypeInt4WeightOnlyConfig(GROUP, set_inductor_config=False)
        ao.quantize_(theirs, config, lambda _, name, names=names: name in names)
        models |= {f"torchao int4{suffix}": theirs, f"lowp int4{suffix}": ours}

    inputs, speeds = prompt("Tell me a story."), {name: list[float]() for name in models}
    for _ in range(rounds + 1):
        for name, model in models.items():
            start = time.perf_counter()
            model.generate(
                **inputs, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False
            )
            speeds[name].append(NEW_TOKENS / (time.perf_counter() - start))
    medians = {name: statistics.median(own[1:]) for name, own in speeds.items()}
    return [
        {
            "Weights": name,
            "Tokens a second": f"{speed:.1f}",
            "Over bf16": speed / medians["PyTorch bf16"],
        }
        for name, speed in medians.items()
    ]


def main() -> None:
    parts = ("speed", "quality")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--update-docs", action="store_true")
    options = parser.parse_args()
    speed, quality = (Manual(f"model.py --only {part}", "torch.md") for part in parts)
    if "speed" in options.only:
        speed.add(f"Decoding: {describe_machine('cpu')}", time_decoding(options.rounds))
    if "quality" in options.only:
        table: Table = []
        for format, activations in PAIRS:
            ours, theirs = compare_perplexities(format, activations)
            row = {"Weights": f"`{format}`", "Inputs": f"`{activations}`" if activations else "f32"}
            table.append(
                {
                    **row,
                    "lowp": f"{ours:.3f}",
                    "torchao": f"{theirs:.3f}",
                    "Change": f"{ours / theirs - 1:+.2%}",
                }
            )
        quality.add(
            "Perplexity, "
            f"which unquantized is {perplexity(open_model(torch.float32), text_tokens()):.3f}",
            table,
        )
        found = {f"`{recipe}`": measure_attention(recipe) for recipe in RECIPES}
        found["`Fp8Cache`"] = measure_attention("default", with_cache=True)
        quality.add(
            "The logits' SQNR under 8-bit attention, in dB",
            [{k: f"{x:.1f}" for k, x in found.items()}],
        )
    for manual in speed, quality:
        if options.update_docs and manual.tables:
            manual.update()


if __name__ == "__main__":
    main()
