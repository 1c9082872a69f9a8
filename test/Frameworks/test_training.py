"""Linear and attention modules under each recipe."""

import copy
import io

import numpy as np
import pytest
import torch
from models import assert_product
from torch import nn
from torch.utils.checkpoint import checkpoint

import lowp
import training
from lowp.torch import Attention, Linear, quantize, update_scales

each_recipe = pytest.mark.parametrize("recipe", training.RECIPES)
pytestmark = [
    pytest.mark.filterwarnings("ignore:attention has no scales", "ignore:.*takes a slower kernel"),
    pytest.mark.xdist_group("training"),
]


def assert_same_state(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@each_recipe
def test_each_product_quantizes_along_its_own_sum(recipe):
    layer = Linear(160, 136, recipe=recipe)
    x, dy = torch.randn(150, 160, requires_grad=True), torch.randn(150, 136)
    y = layer(x)
    y.backward(dy)

    def rounded(z, kind):
        if recipe == "mxfp8":
            return quantize(z, "mxfp8", rule="rceil").dequantize()
        if recipe == "block":
            return quantize(z, "fp8_128x128" if kind == "w" else "fp8_1x128").dequantize()
        scale = torch.ones(1, 1) if recipe == "delayed" else None
        return quantize(z, "fp8_e5m2" if kind == "dy" else "fp8", scale=scale).dequantize()

    assert_product(y, rounded(x, "x"), rounded(layer.weight, "w"), layer.bias.double())
    assert_product(x.grad, rounded(dy, "dy"), rounded(layer.weight.T, "w"))
    assert_product(layer.weight.grad, rounded(dy.T, "dy"), rounded(x.T, "x"))
    torch.testing.assert_close(layer.bias.grad, dy.sum(0))


def test_delayed_scales_follow_the_history():
    layer, outputs = Linear(1, 1, False, recipe="delayed", length=3), []
    nn.init.ones_(layer.weight)
    for amax in 2, 7, 3.5, 1, 0.5:
        y = layer(torch.tensor([[float(amax)]]))
        y.backward(torch.full_like(y, 4))
        update_scales(layer)
        outputs.append(y.item())
    assert outputs == pytest.approx([2, 2, 3.5, 1, 0.5], rel=1e-6)
    assert layer.scaling.amax_history_fwd[:, 0].tolist() == [0, 1, 0.5]
    assert layer.scaling.scale_fwd.tolist() == [896 / 7, 448, 1]
    assert layer.bfloat16().scaling.scale_bwd.tolist() == [57344 / 4, 1]
    assert layer.scaling.scale_bwd.dtype == torch.float32


@pytest.mark.parametrize("how", ["reentrant", "recomputed", "accumulated", "evaluated", "compiled"])
def test_only_the_step_changes_the_history(how):
    plain = training.Block("delayed")
    lowp.torch.train_in_fp8_(plain, "delayed", length=4)
    other = copy.deepcopy(plain)
    compiled = torch.compile(other, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        x = torch.randn(2, 8, training.WIDTH, requires_grad=True)
        plain(x).sum().backward()
        if how == "accumulated":
            for half in x.split(1):
                other(half).sum().backward()
        elif how in ("reentrant", "recomputed"):
            checkpoint(other, x, use_reentrant=how == "reentrant").sum().backward()
        else:
            (compiled if how == "compiled" else other)(x).sum().backward()
        if how == "evaluated":
            with torch.no_grad():
                other(1000 * x)
        update_scales(plain)
        update_scales(other)
        assert_same_state(plain, other)
    assert plain.qkv.scaling.amax_history_bwd[-2:, 0].all()


@pytest.mark.parametrize("recipe", ["current", "mxfp8"])
def test_compiled_gradients_are_the_same(recipe):
    block = training.Block(recipe)
    lowp.torch.train_in_fp8_(block, recipe)
    x = torch.randn(2, 8, training.WIDTH, requires_grad=True)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        *(torch.autograd.grad(f(x).sum(), [x, block.qkv.weight]) for f in (block, compiled)),
        rtol=0,
        atol=0,
    )


@pytest.mark.filterwarnings("ignore:delayed-scaling state is a pickle")
@pytest.mark.parametrize("key", ["core_attention", "core_attention.fused_attention"])
def test_transformer_engines_state_loads_and_keeps_its_other_columns(key):
    rng, states = np.random.default_rng(0), {}
    for module, columns in ("qkv", (6, 4)), (key, (9, 6)):
        for way, width, format in zip(
            ("forward", "backward"), columns, ("e4m3", "e5m2"), strict=True
        ):
            state = lowp.ScalingState.initial(width, length=5, format=f"fp8_{format}", margin=2)
            states[f"{module}.{way}"] = state.update(np.float32(rng.uniform(1, 9, width)))
    entries = {name: torch.from_numpy(x) for name, x in lowp.export_te_scaling(states).items()}

    def build():
        return nn.ModuleDict(
            {"qkv": Linear(32, 32, recipe="delayed"), "core_attention": Attention(recipe="delayed")}
        )

    model, resumed = build(), build()
    model.load_state_dict(nn.ModuleDict({"qkv": nn.Linear(32, 32)}).state_dict() | entries)
    resumed.load_state_dict(model.state_dict())
    assert resumed.qkv.scaling.state("backward") == states["qkv.backward"]
    x = resumed.qkv(torch.randn(1, 1, 4, 32))
    resumed.core_attention(x, x, x).sum().backward()
    update_scales(resumed)
    amax = np.zeros(9, np.float32)
    amax[2] = x.abs().max().item()
    assert resumed.core_attention.scaling.state("forward") == states[f"{key}.forward"].update(amax)
    np.testing.assert_array_equal(
        resumed.qkv.scaling.amax_history_fwd[:, 2:], states["qkv.forward"].history[:, 2:]
    )


@each_recipe
def test_200_steps_end_near_bf16(recipe):
    assert training.final_loss(None) < 2.5  # A guess at each byte would give 5.5.
    assert training.final_loss(recipe) == pytest.approx(training.final_loss(None), rel=0.02)


@each_recipe
def test_a_run_resumes_bit_for_bit(recipe):
    model, optimizer = training.start(recipe)
    training.train(model, optimizer, range(5))
    file = io.BytesIO()
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    resumed = training.start(recipe)
    for owner, state in zip(resumed, torch.load(io.BytesIO(file.getvalue())), strict=True):
        owner.load_state_dict(state)
    assert training.train(*resumed, range(5, 10)) == training.train(model, optimizer, range(5, 10))
    assert_same_state(model, resumed[0])
