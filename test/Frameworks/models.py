"""Small models with random weights, and how results are compared."""

import torch
import transformers

from lowp.torch._quality import signal_to_noise

TOKENS = torch.arange(24).reshape(2, 12) * 5 % 97
_SIZES = {
    "vocab_size": 97,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_EXTRAS = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    "mixtral": {"num_local_experts": 4},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 4},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 0.05, "query_pre_attn_scalar": 1},
}


def tiny(kind="llama", dtype=torch.float32, **options):
    sizes = (
        {"n_embd": 128, "n_layer": 1, "n_head": 4, "vocab_size": 97} if kind == "gpt2" else _SIZES
    )
    config = transformers.AutoConfig.for_model(kind, **(sizes | _EXTRAS.get(kind, {}) | options))
    return transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, attn_implementation="eager"
    ).eval()


@torch.no_grad()
def logits(model, **options):
    return model(TOKENS, **options).logits


def assert_near(found, exact, decibels):
    assert found.shape == exact.shape
    assert signal_to_noise(exact.detach(), found.detach()) >= decibels


def assert_product(found, x, w, bias=0):
    """`x @ w.T + bias`, but for the roundings of a sum in f32 and of the result."""
    x, w = x.detach().double(), w.detach().double()
    exact, size = x @ w.T + bias, x.abs() @ w.abs().T + abs(bias)
    bound = (w.shape[1] + 8) * 2.0**-24 * size + torch.finfo(found.dtype).eps / 2 * exact.abs()
    assert found.shape == exact.shape and ((found - exact).abs() <= bound).all()
