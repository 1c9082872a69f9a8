"""Other quantizers' checkpoints, and the ones that lowp writes."""

import json
import subprocess
import sys

import gguf
import makers
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from models import assert_near, logits, tiny
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import lowp
from lowp import CheckpointError
from lowp.torch import Checkpoint, load, quantize_, save

UP = "model.layers.0.mlp.up_proj"
# Two models in f32 with the same weights differ only in the order of their sums.
DB_OF_F32 = 100


def one_layer(folder, format, edit=lambda config, tensors: None):
    config, packer = makers.FORMATS[format]
    own, values = packer(torch.randn(128, 256))
    config, tensors = (
        json.loads(json.dumps(config)),
        {f"a.{suffix}": x for suffix, x in own.items()},
    )
    edit(config, tensors)
    return makers.write_files(folder, {"quantization_config": config}, tensors), values


@pytest.mark.parametrize("format", makers.FORMATS)
def test_a_layer_has_its_own_librarys_values(format, tmp_path):
    folder, values = one_layer(tmp_path, format)
    found = Checkpoint(folder).layer("a").dequantize()
    if format == "compressed-NVFP4":
        # The library rounds its values to bf16, and divides by the global scale.
        torch.testing.assert_close(found, values.float(), rtol=2**-8 + 2**-22, atol=0)
    else:
        assert torch.equal(found, values.float())


@pytest.mark.parametrize(
    ("kind", "format", "shards"),
    [
        ("llama", "gptq-act-order", 3),
        ("qwen2", "awq", 1),
        ("llama", "compressed-W4A16_ASYM", 2),
        ("qwen3_moe", "deepseek", 2),
        ("mixtral", "modelopt-NVFP4", 1),
        ("qwen3_moe", "compressed-FP8", 1),
    ],
)
def test_a_model_loads_unchanged(kind, format, shards, tmp_path):
    dense = tiny(kind, num_hidden_layers=1)
    model = load(
        makers.write_model(tmp_path, dense, format, shards), dtype=torch.float32, activations=False
    )
    assert sum(isinstance(each, torch.nn.Linear) for each in model.modules()) == 1
    assert_near(logits(model), logits(dense), DB_OF_F32)


@pytest.mark.parametrize(
    ("format", "codes", "block", "scale"),
    [
        ("compressed-FP8", "float8_e4m3fn", "tensor", 0.02),
        ("compressed-NVFP4", "float4_e2m1fn", 16, 1 / 400),
        ("modelopt-NVFP4", "float4_e2m1fn", 16, 0.004),
        ("compressed-W8A8", "int8", "row", None),
        ("deepseek", "float8_e4m3fn", 128, None),
    ],
)
def test_inputs_are_quantized_as_the_checkpoint_says(format, codes, block, scale, tmp_path):
    layer = Checkpoint(one_layer(tmp_path, format)[0]).layer("a")
    assert (layer.activations.codes, layer.activations.block) == (codes, block)
    assert (
        layer.input_scale is None
        if scale is None
        else layer.input_scale.item() == pytest.approx(scale)
    )


@pytest.mark.parametrize(
    ("format", "file"), [("gptq", "quantize_config.json"), ("modelopt-FP8", "hf_quant_config.json")]
)
def test_a_config_in_its_own_file_as_windows_saves_it(format, file, tmp_path):
    folder, values = one_layer(tmp_path, format)
    config = {key: x for key, x in makers.FORMATS[format][0].items() if key != "quant_method"}
    (folder / "config.json").write_text('{"quantization_config": {"producer": "a tool"}}')
    (folder / file).write_text(
        json.dumps(config if format == "gptq" else {"quantization": config}), "utf-8-sig"
    )
    assert torch.equal(Checkpoint(folder).layer("a").dequantize(), values)


@pytest.mark.parametrize(
    ("version", "field", "value"), [("gptq", 7, 0.5), ("gptq_v2", 8, 0.5), ("gptq", 15, 4.5)]
)
def test_the_zero_points_of_gptq(version, field, value, tmp_path, recwarn):
    def words(nibble, *shape):
        return torch.full((*shape[:-1], 4 * shape[-1]), 0x11 * nibble, dtype=torch.uint8).view(
            torch.int32
        )

    tensors = {
        "a.qweight": words(9, 4, 8),
        "a.qzeros": words(field, 1, 1),
        "a.scales": torch.full((1, 8), 0.5).half(),
    }
    config = makers.FORMATS["gptq"][0] | {"checkpoint_format": version}
    folder = makers.write_files(tmp_path, {"quantization_config": config}, tensors)
    assert (Checkpoint(folder).layer("a").dequantize() == value).all()
    assert any("a.qzeros" in str(each.message) for each in recwarn) == (field == 15)


def test_act_order_in_compressed_tensors(tmp_path):
    groups = torch.randperm(256).int() // 128
    folder, _ = one_layer(
        tmp_path, "compressed-W4A16", lambda _, tensors: tensors.update({"a.weight_g_idx": groups})
    )
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    codes = (tensors["a.weight_packed"][..., None] >> torch.arange(0, 32, 4) & 15).flatten(1) - 8
    assert torch.equal(
        Checkpoint(folder).layer("a").dequantize(), codes * tensors["a.weight_scale"][:, groups]
    )


@torch.no_grad()
def test_gpt_oss(tmp_path):
    dense = tiny("gpt_oss", num_hidden_layers=1, hidden_size=96, intermediate_size=160)
    tensors = dense.state_dict()
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        stack = tensors.pop(name)
        blocks = torch.randint(
            256, (4, stack.shape[2], stack.shape[1] // 32, 16), dtype=torch.uint8
        )
        scales = torch.randint(118, 123, blocks.shape[:3], dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        stack.copy_(convert_moe_packed_tensors(blocks, scales))
    folder = makers.write_files(
        tmp_path,
        dense.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}},
        tensors,
    )
    assert torch.equal(Checkpoint(folder).layer(name).dequantize(), stack.mT)
    assert_near(logits(load(folder, dtype=torch.float32)), logits(dense), DB_OF_F32)


def write_gguf(path, model, kinds, others=None, **options):
    """Projections take the kinds in turn, and the embedding has the first."""
    config, writer = model.config, gguf.GGUFWriter(path, model.config.model_type, **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(64)
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers
    )
    for at, (key, x) in enumerate(model.state_dict().items()):
        kind = gguf.GGMLQuantizationType[kinds[at % len(kinds)] if x.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(key, (".weight", ".bias")),
            gguf.quantize(x.numpy(), kind),
            raw_dtype=kind,
        )
    for name, values in (others or {}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_gguf(kind, tmp_path):
    dense, kinds = (
        tiny(kind, num_hidden_layers=1, initializer_range=0.1),
        ["Q8_0", "Q4_0", "MXFP4", "Q4_0", "Q5_0"],
    )
    path = write_gguf(tmp_path / "whole.gguf", dense, kinds)
    checkpoint = Checkpoint(path)
    for tensor in gguf.GGUFReader(path).tensors:
        if (name := tensor.name.removesuffix(".weight")) in checkpoint.layers:
            np.testing.assert_array_equal(
                checkpoint.layer(name).dequantize(),
                gguf.dequantize(tensor.data, tensor.tensor_type),
            )
        elif len(tensor.shape) == 2:
            assert "Q5_0, which lowp dequantizes" in checkpoint.unquantized[tensor.name]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file=path.name, use_kernels=False, dtype=torch.float32
    )
    write_gguf(tmp_path / "split.gguf", dense, kinds, split_max_tensors=5)
    for file in path, min(tmp_path.glob("split*")):
        with pytest.warns(lowp.CheckpointWarning, match="dequantized: model.embed_tokens"):
            assert_near(logits(load(file, dtype=torch.float32)), logits(theirs), DB_OF_F32)
    scaled = write_gguf(
        tmp_path / "scaled.gguf", dense, kinds, {"rope_freqs.weight": np.ones(16, "f")}
    )
    with pytest.raises(CheckpointError, match="scales its RoPE"):
        load(scaled, strict=False)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CheckpointError, match="truncated: it ends before the end of output.weight"):
        Checkpoint(path)


@pytest.mark.parametrize(
    ("kind", "format", "activations"),
    [
        ("llama", "int4", None),
        ("llama", lowp.Format("int4", "bf16", "absmax", 32), None),
        ("llama", "int8", "int8"),
        ("llama", "fp8", None),
        ("llama", "fp8_row", "fp8_row"),
        ("llama", "fp8_128x128", "fp8_1x128"),
        ("llama", "mxfp8", None),
        ("llama", "mxfp4", None),
        ("llama", "nvfp4", None),
        ("qwen3_moe", "fp8_row", None),
        ("mixtral", "fp8_row", None),
    ],
    ids=str,
)
def test_transformers_loads_what_lowp_saves(kind, format, activations, tmp_path):
    # Groups of two sizes make two groups in the config.
    model = tiny(
        kind,
        torch.bfloat16,
        num_hidden_layers=1,
        tie_word_embeddings=True,
        intermediate_size=192 if format == "int4" else 256,
    )
    model.set_attn_implementation("sdpa")
    quantize_(model, format, activations=activations, output_layer=format == "mxfp8")
    save(model, tmp_path / "saved", max_shard_size="100KB")
    theirs, found = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "saved", output_loading_info=True, use_kernels=False
    )
    assert not any(found.values())
    # It rounds scales and weights to bf16, and each side then has its own errors in the inputs.
    assert_near(logits(theirs), logits(model), 25 if activations else 38)
    if format == "nvfp4":  # The reciprocal of a reciprocal may be one unit off.
        assert_near(logits(load(tmp_path / "saved")), logits(model), 44)
    else:
        assert torch.equal(logits(load(tmp_path / "saved")), logits(model))


@pytest.mark.parametrize("kind", ["gpt2", "qwen3_moe"])
def test_what_only_lowp_may_read_is_saved_with_a_warning(kind, tmp_path):
    model = tiny(kind)
    model.set_attn_implementation("sdpa")
    quantize_(model, "int4")
    with pytest.warns(lowp.CheckpointWarning, match="readers other than"):
        save(model, tmp_path)
    assert torch.equal(logits(load(tmp_path)), logits(model))


@pytest.mark.filterwarnings("ignore:readers other than")
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_mixed_groups_and_rules_survive_two_round_trips(format, tmp_path):
    """Mixtral's experts have other names in its files."""
    model = tiny("mixtral", num_hidden_layers=3, intermediate_size=128)
    model.set_attn_implementation("sdpa")
    quantize_(model, "mxfp4", activations="mxfp4", skip=["layers.1", "layers.2"])
    quantize_(model, format)
    save(model, tmp_path / "first")
    save(load(tmp_path / "first"), tmp_path / "second")
    assert_near(logits(load(tmp_path / "second")), logits(model), DB_OF_F32)


def test_experts_that_transformers_would_not_find_are_saved_with_a_warning(tmp_path):
    model = tiny("granitemoe", num_local_experts=4)
    quantize_(model, "fp8_row")
    with pytest.warns(lowp.CheckpointWarning, match="may not take .*experts"):
        save(model, tmp_path / "saved")
    model.save_pretrained(tmp_path / "state")
    with pytest.raises(CheckpointError, match="weight_format is from .* lowp.torch.save"):
        load(tmp_path / "state")


def test_what_cannot_be_saved_leaves_nothing(tmp_path):
    for format, options, message in [
        ("mxfp6", {}, "q_proj.weight is a .*f6E2M3FN"),
        ("int4", {"block": 96}, "q_proj.weight has 128 features"),
        ("nvfp4", {"activations": "nvfp4"}, "calibrated .*q_proj.input_global_scale"),
    ]:
        model = tiny(num_hidden_layers=1, intermediate_size=128, num_key_value_heads=4)
        quantize_(model, format, **options)
        with pytest.raises(CheckpointError, match=message):
            save(model, tmp_path / "saved")
    assert not [*tmp_path.iterdir()]
    (tmp_path / "notes").touch()
    with pytest.raises(CheckpointError, match="not an empty folder"):
        save(model, tmp_path)


@pytest.mark.parametrize(
    ("format", "edit", "message"),
    [
        ("gptq", lambda c, t: t.pop("a.scales"), "a.scales is missing"),
        ("awq", lambda c, t: t.pop("a.qweight"), "a.qweight is missing"),
        ("deepseek", lambda c, t: t.pop("a.weight_scale_inv"), "a.weight_scale_inv is missing"),
        ("modelopt-NVFP4", lambda c, t: t.pop("a.weight_scale_2"), "a.weight_scale_2 is missing"),
        ("compressed-FP8", lambda c, t: t.pop("a.input_scale"), "a.input_scale is missing"),
        ("compressed-W4A16", lambda c, t: t.pop("a.weight_scale"), "a.weight_scale is missing"),
        ("gptq-act-order", lambda c, t: t.pop("a.g_idx"), "a.g_idx is missing"),
        ("gptq", lambda c, t: t["a.g_idx"].fill_(9), "a.g_idx does not give each group 32"),
        ("gptq", lambda c, t: c.update(quant_method="hqq"), "a.qweight cannot be read.*'hqq'"),
        ("deepseek", lambda c, t: c.clear(), "a.weight cannot be read.*no quantization config"),
        ("gptq", lambda c, t: c.update(bits=3), "a.qweight has the bits 3"),
        ("gptq", lambda c, t: c.update(group_size=64), r"a.scales has the shape \(8, 128\)"),
        ("gptq", lambda c, t: c.update(group_size=0), "a.qweight has the group size 0"),
        ("awq", lambda c, t: c.update(version="gemv"), "a.qweight has the version 'gemv'"),
        (
            "modelopt-FP8",
            lambda c, t: c.update(quant_algo="W4A8_AWQ"),
            "a.weight has the quant_algo",
        ),
        ("compressed-FP8", lambda c, t: c.update(format="marlin-24"), "a.weight has the format"),
        ("compressed-FP8", lambda c, t: c.update(transform_config={"u": 1}), "a.weight is rotated"),
        (
            "compressed-FP8",
            lambda c, t: c.pop("config_groups"),
            "a.weight cannot be read.*malformed",
        ),
    ],
)
def test_a_fault_names_its_tensor(format, edit, message, tmp_path):
    with pytest.raises(CheckpointError, match=message):
        Checkpoint(one_layer(tmp_path, format, edit)[0]).layer("a")


def test_damaged_shards_name_a_tensor(tmp_path):
    folder = makers.write_model(tmp_path, tiny(num_hidden_layers=1), "deepseek", shards=2)
    assert Checkpoint(folder).unquantized["lm_head.weight"] == "the checkpoint has it as F32"
    shard = folder / "model-1.safetensors"
    content = shard.read_bytes()
    for end, message in (
        (-1, r"truncated: it ends before the end of \S+\.weight"),
        (20, r"should hold \S+\.weight"),
    ):
        shard.write_bytes(content[:end])
        with pytest.raises(CheckpointError, match=f"model-1.safetensors.*{message}"):
            load(folder)
    shard.unlink()
    with pytest.raises(CheckpointError, match="model-1.safetensors is missing, and with it model"):
        load(folder)


def test_tensors_that_do_not_fit_the_model(tmp_path):
    folder = makers.write_model(tmp_path, tiny(num_hidden_layers=1), "deepseek")
    config, file = json.loads((folder / "config.json").read_text()), folder / "model.safetensors"
    tensors = {name: x.clone() for name, x in safetensors.torch.load_file(file).items()}
    makers.write_files(folder, config, tensors | {f"{UP}.pre_quant_scale": torch.ones(128)})
    with pytest.raises(CheckpointError, match=f"no place for {UP}.pre_quant_scale"):
        load(folder)
    with pytest.warns(lowp.CheckpointWarning, match="pre_quant_scale"):
        load(folder, strict=False)
    makers.write_files(folder, config | {"intermediate_size": 64}, tensors)
    with pytest.raises(CheckpointError, match=r"gate_proj.weight has the shape \(256, 128\)"):
        load(folder)
    del tensors["model.norm.weight"]
    makers.write_files(folder, config, tensors)
    with pytest.raises(CheckpointError, match="model.norm.weight is missing"):
        load(folder)


_PEAK = """if True:
    import sys, lowp.torch

    def resident(key):
        (line,) = [line for line in open("/proc/self/status") if key in line]
        return 1024 * int(line.split()[1])

    first = lowp.torch.load(sys.argv[1])  # It imports, and compiles the kernels.
    print(5, file=open("/proc/self/clear_refs", "w"), flush=True)
    before = resident("VmRSS")
    lowp.torch.load(sys.argv[2])
    print(resident("VmHWM") - before)"""


@pytest.mark.parametrize("format", ["gptq-act-order", "deepseek"])
def test_loading_takes_the_checkpoint_and_one_layer(format, tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "head_dim": 256}
    dense = tiny(dtype=torch.bfloat16, num_hidden_layers=1, **sizes)
    first = makers.write_model(tmp_path / "first", dense, format)
    tensors = safetensors.torch.load_file(first / "model.safetensors")
    tensors = {name.replace(".0.", f".{at}."): x for name, x in tensors.items() for at in range(24)}
    config = json.loads((first / "config.json").read_text()) | {"num_hidden_layers": 24}
    whole = makers.write_files(tmp_path / "whole", config, tensors)
    peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, first, whole]))
    size = (whole / "model.safetensors").stat().st_size
    layer = sum(x.nbytes for x in dense.model.layers[0].parameters())
    print(f"a peak of {peak:,} bytes, for a checkpoint of {size:,} and a layer of {layer:,}")
    assert size / 2 < peak <= size + layer
