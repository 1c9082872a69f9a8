"""Attention in PyTorch and in transformers."""

import copy

import pytest
import torch
import transformers
from models import TOKENS, assert_near, logits, tiny
from torch import nn
from torch.nn import functional

import lowp
from lowp.torch import scaled_dot_product_attention, use_fp8_attention

# Three roundings to bf16, each 2^-9 at most, leave more than this. The recipes' figures are in
# docs/attention.md.
DB_OF_BF16, DB_OF_DEFAULT = 44, 26


def draw(*shapes):
    return [torch.randn(shape).bfloat16() for shape in shapes]


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 4, 30, 32), (2, 2, 50, 32), (2, 2, 50, 16)], {"is_causal": True, "enable_gqa": True}),
        (
            [(2, 3, 2, 9, 32), (1, 3, 2, 40, 32), (1, 3, 2, 40, 32)],
            {"attn_mask": torch.arange(9 * 40).view(9, 40) % 7 > 1},
        ),
        ([(30, 32)] * 3, {"attn_mask": torch.linspace(-2, 2, 900).view(30, 30), "scale": 0.1}),
    ],
)
def test_it_stands_in_for_pytorchs(shapes, options):
    tensors = [x.requires_grad_() for x in draw(*shapes)]
    exact = functional.scaled_dot_product_attention(*(x.float() for x in tensors), **options)
    assert_near(scaled_dot_product_attention(*tensors, **options, recipe=None), exact, DB_OF_BF16)
    y = scaled_dot_product_attention(*tensors, **options)
    assert_near(y, exact, DB_OF_DEFAULT)
    dy = torch.randn_like(y)
    for got, wanted in zip(
        *(torch.autograd.grad(z, tensors, dy.to(z.dtype)) for z in (y, exact)), strict=True
    ):
        assert_near(got, wanted, DB_OF_BF16)


def test_gradients_of_a_cap_a_bias_and_sinks_over_several_steps(monkeypatch):
    monkeypatch.setattr("lowp.torch._attention_backward._MOST_LOGITS", 400)
    q, k, v, bias, sinks = tensors = [
        x.float().requires_grad_() for x in draw(*[(2, 2, 20, 32)] * 3, (2, 20, 20), 2)
    ]
    scores = (2 * torch.tanh(q @ k.mT / 32**0.5 / 2) + bias).masked_fill(
        torch.ones(20, 20).triu(1) > 0, -torch.inf
    )
    exact = (
        torch.cat([scores, sinks[:, None, None].expand(2, 2, 20, 1)], -1).softmax(-1)[..., :-1] @ v
    )
    y = scaled_dot_product_attention(
        q, k, v, bias, is_causal=True, recipe=None, softcap=2.0, sinks=sinks
    )
    dy = draw(y.shape)[0].float()
    for got, wanted in zip(
        *((z, *torch.autograd.grad(z, tensors, dy)) for z in (y, exact)), strict=True
    ):
        assert_near(got, wanted, DB_OF_BF16)


def test_padding_spoils_no_scale_and_an_empty_row_is_zero():
    q, k, v = draw(*[(1, 2, 8, 32)] * 3)
    mask = torch.ones(8, 8, dtype=torch.bool)
    mask[:, 6:] = mask[0] = False
    wanted = scaled_dot_product_attention(q, k, v, mask)
    k[:, :, 6:] = v[:, :, 6:] = torch.nan
    assert torch.equal(scaled_dot_product_attention(q, k, v, mask), wanted)
    assert not wanted[:, :, 0].any()


def test_what_it_cannot_do_is_refused():
    q, k = draw((1, 4, 8, 32), (1, 2, 8, 32))
    with pytest.raises(ValueError, match="no dropout"):
        scaled_dot_product_attention(q, q, q, dropout_p=0.1)
    cached = lowp.torch.quantize(q, "fp8_row")
    with pytest.raises(NotImplementedError, match="no gradient passes"):
        scaled_dot_product_attention(q.clone().requires_grad_(), cached, cached).sum().backward()
    with pytest.raises(ValueError, match="caches more than keys"):
        lowp.torch.Fp8Cache(transformers.DeepseekV3Config(attn_implementation="lowp"))
    with pytest.raises(ValueError, match="enable_gqa"):
        scaled_dot_product_attention(q, k, k)


@pytest.mark.parametrize("kind", ["llama", "gpt_oss", "gemma2"])
def test_masks_windows_sinks_and_caps_of_models(kind):
    model, mask = tiny(kind), torch.ones_like(TOKENS)
    mask[0, :3] = 0
    switched = use_fp8_attention(copy.deepcopy(model), None)
    assert_near(logits(switched), logits(model), DB_OF_BF16)
    assert_near(
        *(logits(each, attention_mask=mask)[:, 3:] for each in (switched, model)), DB_OF_BF16
    )


@torch.no_grad()
def test_an_fp8_cache_follows_decoding_cropping_and_beams():
    model = tiny()
    exact = logits(model)
    with pytest.raises(ValueError, match="call use_fp8_attention first"):
        lowp.torch.Fp8Cache(model.config)
    cache = lowp.torch.Fp8Cache(use_fp8_attention(model).config)
    model(TOKENS[:, :10], cache=cache)
    assert cache.layers[0].keys.itemsize == 1
    cache.crop(-2)
    cache.reorder_cache(torch.tensor([1, 0]))
    step = torch.compile(model, fullgraph=True, backend="aot_eager")
    steps = [
        each(TOKENS.flip(0)[:, at], cache=cache).logits
        for each, at in [(model, slice(8, 11)), (step, slice(11, 12))]
    ]
    assert_near(torch.cat(steps, 1), exact.flip(0)[:, 8:], 25)
    cache = lowp.torch.Fp8Cache(model.config)
    assert model.generate(TOKENS[:, 1:], max_new_tokens=3, num_beams=2, cache=cache).shape == (
        2,
        14,
    )


def test_a_model_can_be_made_with_it():
    lowp.torch.register_attention()
    switched = use_fp8_attention(tiny())
    made = transformers.AutoModelForCausalLM.from_config(tiny().config, attn_implementation="lowp")
    made.load_state_dict(switched.state_dict())
    assert torch.equal(logits(made), logits(switched))


class Block(nn.Module):
    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x, is_causal=True) * 2


def test_any_models_calls_are_switched():
    (x,) = draw((1, 2, 8, 32))
    model = use_fp8_attention(nn.Sequential(Block()), "per_head")
    wanted = scaled_dot_product_attention(x, x, x, is_causal=True, recipe="per_head") * 2
    assert torch.equal(model(x), wanted) and not torch.equal(Block()(x), wanted)
    assert torch.equal(torch.compile(model, fullgraph=True, backend="aot_eager")(x), wanted)
    with pytest.warns(lowp.PerformanceWarning, match="no attention ran"):
        use_fp8_attention(nn.Sequential(nn.ReLU()))(x)
