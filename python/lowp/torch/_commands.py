"""What each subcommand of `lowp` does."""

from __future__ import annotations

import functools
import io
import math
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import nn
from tqdm import tqdm

from lowp._errors import CheckpointError
from lowp._files import replace_file
from lowp.torch._convert import Report, matrix_of, quantize_
from lowp.torch._experts import PROJECTIONS, QuantizedExperts, matrices_of
from lowp.torch._quality import perplexity, sample_text, signal_to_noise
from lowp.torch.checkpoints._checkpoint import Checkpoint
from lowp.torch.checkpoints._load import load
from lowp.torch.checkpoints._save import check_destination, save

# No token of text is nearly this long.
_CHARACTERS_PER_TOKEN = 64


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def _open_unquantized(options: Namespace) -> Checkpoint:
    transformers.logging.disable_progress_bar()
    checkpoint = Checkpoint(options.model)
    if checkpoint.layers:
        raise CheckpointError(
            f"{checkpoint.layers[0]} is already quantized, as {checkpoint.format}; "
            "start from the original model"
        )
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU; pass --device cpu")
    return checkpoint


def _load_tokenizer(checkpoint: Checkpoint) -> transformers.PreTrainedTokenizerBase | None:
    if checkpoint.gguf:
        return transformers.AutoTokenizer.from_pretrained(
            checkpoint.folder, gguf_file=checkpoint.gguf.files[0].name
        )
    if not any(checkpoint.folder.glob("tokenizer*")):
        return None
    return transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)


def _quantize(model: nn.Module, format: str, options: Namespace) -> Report:
    return quantize_(
        model,
        format,
        block=options.block,
        activations=options.activations,
        skip=options.skip,
        output_layer=options.output_layer,
        progress=functools.partial(tqdm, desc=format, unit="layer"),
    )


def quantize(options: Namespace) -> None:
    check_destination(options.output)
    checkpoint = _open_unquantized(options)
    model = load(checkpoint.path, device=options.device)
    before, done = model.get_memory_footprint(), _quantize(model, options.format, options)
    save(model, options.output, tokenizer=_load_tokenizer(checkpoint))
    after = sum(file.stat().st_size for file in options.output.glob("*.safetensors"))
    print(f"{done}\nwrote {options.output}: {after / 1e6:.1f} MB, from {before / 1e6:.1f} MB")


def inspect(options: Namespace) -> None:
    checkpoint = Checkpoint(options.model)
    rows = [["Layer", "Weight", "Input"]]
    for name in checkpoint.layers:
        layer = checkpoint.layer(name)
        inputs = ["act-order"] * (layer.order is not None)
        if format := layer.activations:
            kind = "dynamic" if layer.input_scale is None else "static"
            inputs.append(f"{format.codes} per {format.block}, {kind}")
        rows.append(
            [name, str(layer.weight.type).removeprefix("!lowp.qtensor")[1:-1], ", ".join(inputs)]
        )
    print(f"{checkpoint.format}: {len(checkpoint.layers)} quantized layers")
    if checkpoint.layers:
        _print_table(rows)
    print(f"\n{len(checkpoint.unquantized)} matrices are not quantized")
    _print_table([*checkpoint.unquantized.items()])


def _measure_layers(
    original: nn.Module, model: nn.Module, names: Sequence[str]
) -> dict[str, float]:
    errors = {}
    for name in names:
        old, new = original.get_submodule(name), model.get_submodule(name)
        if not isinstance(new, QuantizedExperts):
            errors[name] = signal_to_noise(matrix_of(old), new.weight.dequantize())
            continue
        for part, exact in zip(PROJECTIONS, matrices_of(old), strict=True):
            errors[f"{name}.{part}"] = signal_to_noise(
                exact, getattr(new, part).weight.dequantize()
            )
    return errors


def _draw(errors: dict[str, dict[str, float]], perplexities: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4.5), layout="constrained")
    layers, bars = figure.subplots(1, 2, width_ratios=[2, 1])
    for format, own in errors.items():
        layers.plot([*own.values()], ".", label=format)
    layers.set(
        xlabel="layer", ylabel="signal to noise of the weights, dB", title="Higher is better"
    )
    layers.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    heights = [value if math.isfinite(value) else 0 for value in perplexities.values()]
    drawn = bars.bar(
        [*perplexities], heights, color=["gray", *(f"C{at}" for at in range(len(errors)))]
    )
    bars.bar_label(drawn, [f"{value:.2f}" for value in perplexities.values()])
    bars.set(ylabel="perplexity", title="Lower is better")
    bars.tick_params("x", labelrotation=30)
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower())
    replace_file(path, content.getvalue())


def _read_text(path: Path | None, length: int) -> str:
    if path is None:
        return sample_text()[:length]
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(length)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as that")
    return text


def report(options: Namespace) -> None:
    if (
        options.plot.suffix.lower() not in (".png", ".svg", ".pdf")
        or not options.plot.parent.is_dir()
    ):
        raise ValueError(
            f"cannot write {options.plot}; name a .png, .svg or .pdf in a folder that exists"
        )
    text = _read_text(options.text, _CHARACTERS_PER_TOKEN * options.tokens)
    checkpoint = _open_unquantized(options)
    if (tokenizer := _load_tokenizer(checkpoint)) is None:
        raise CheckpointError(f"{checkpoint.folder} has no tokenizer, which a perplexity needs")
    tokens = torch.tensor(tokenizer(text, truncation=True, max_length=options.tokens)["input_ids"])
    if len(tokens) < 2:
        raise ValueError(
            f"a perplexity needs 2 tokens or more, but there are {len(tokens)}; give more text"
        )

    original = load(checkpoint.path, device=options.device)
    perplexities, errors = {"original": perplexity(original, tokens)}, {}
    for format in dict.fromkeys(options.formats):
        model = load(checkpoint.path, device=options.device)
        done = _quantize(model, format, options)
        errors[format] = _measure_layers(original, model, [*done.converted])
        perplexities[format] = perplexity(model, tokens)
    rows = [[name, *(f"{own[name]:.1f}" for own in errors.values())] for name in errors[format]]
    _print_table([["Signal to noise, dB", *errors], *rows])
    print(f"\n{done}\n")
    base = perplexities["original"]
    rows = [
        [name, f"{value:.3f}", f"{value / base - 1:+.1%}"] for name, value in perplexities.items()
    ]
    _print_table([["Format", f"Perplexity of {len(tokens)} tokens", "Change"], *rows])
    _draw(errors, perplexities, options.plot)
    print(f"\nwrote {options.plot}")
