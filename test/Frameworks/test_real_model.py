"""SmolLM2-135M-Instruct, from the Hugging Face Hub."""

import pytest
import torch
from models import assert_near

import lowp
import model as real

QUESTION = "What is the capital of France?"


@pytest.mark.parametrize("format", ["int4", "fp8_row", "mxfp8", "mxfp4", "nvfp4"])
def test_it_generates_text(format):
    model = real.open_model(torch.bfloat16)
    assert len(lowp.torch.quantize_(model, format).converted) == 210
    assert "Paris" in real.answer(model, QUESTION)


@pytest.mark.parametrize(("format", "activations"), real.PAIRS)
def test_its_perplexity_is_torchaos(format, activations):
    ours, theirs = real.compare_perplexities(format, activations)
    # The two int4 with zero points round ties differently, as the next test shows.
    assert ours <= 1.01 * theirs if format == "int4" else ours == pytest.approx(theirs, rel=0.01)


def test_int4_differs_from_torchaos_only_in_ties():
    weight = real.open_model(torch.float32).model.layers[3].mlp.up_proj.weight.detach()
    ours = lowp.torch.quantize(weight, "uint4", block=real.GROUP)
    steps = weight / ours.parts[1].repeat_interleave(real.GROUP, 1)
    differs = ours.dequantize() != real.TORCHAO["int4"](weight)
    # A reciprocal and a product each round once.
    assert ((steps[differs] % 1 - 0.5).abs() <= 16 * 2.0**-22).all()


@pytest.mark.parametrize("with_cache", [False, True])
def test_fp8_attention_keeps_20_db(with_cache):
    assert real.measure_attention("default", with_cache) >= 20


def test_it_generates_from_an_fp8_cache():
    model = lowp.torch.use_fp8_attention(real.open_model(torch.bfloat16))
    assert "Paris" in real.answer(model, QUESTION, cache=lowp.torch.Fp8Cache(model.config))


@pytest.mark.filterwarnings("ignore::lowp.PerformanceWarning")
@pytest.mark.parametrize(("format", "activations"), [("int4", None), ("fp8_row", "fp8_row")])
@torch.no_grad()
def test_a_block_matches_on_hopper_in_the_simulator(format, activations):
    model = lowp.torch.use_fp8_attention(real.open_model(torch.bfloat16), None)
    model.model.layers = model.model.layers[:1]
    lowp.torch.quantize_(model, format, activations=activations)
    tokens, calls = real.text_tokens(40)[None], []
    wanted = model.model(tokens, use_cache=False).last_hidden_state
    for layer in model.modules():
        if isinstance(layer, lowp.torch.QuantizedLinear):
            layer.register_forward_hook(lambda *call: calls.append(call))
    before = sum(lowp.cache_info()[:2])
    with lowp.torch.simulate("sm_90a"):
        found = model.model(tokens, use_cache=False).last_hidden_state
    assert sum(lowp.cache_info()[:2]) > before and len(calls) == 7
    for layer, inputs, output in calls[:7]:
        # On the same inputs, results are at most a rounding to bf16 apart, which is 48 dB.
        assert_near(output, layer(*inputs), 48)
    # Behind such a difference, an input's code may flip.
    assert_near(found, wanted, 30 if activations else 42)
