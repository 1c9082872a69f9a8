"""Quantized tensors and layers in PyTorch."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from models import TOKENS, assert_near, assert_product, logits, tiny
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import lowp
from lowp.torch import QTensor, QuantizedLinear, quantize, quantize_

pytestmark = pytest.mark.filterwarnings("ignore:.*takes a slower kernel")


def small(format="int4", dtype=torch.bfloat16, **options):
    model = nn.Sequential(nn.Linear(64, 32, dtype=dtype))
    quantize_(model, format, **options)
    return model


@pytest.mark.parametrize("format", ["int4", "uint4", "mxfp6", "nvfp4", "fp8_128x128", "uint8"])
def test_quantize_gives_the_references_bits_under_any_strides(format):
    x = torch.randn(75, 11)[1:, ::2].T
    x = x[:, :-1]
    q, wanted = quantize(x, format), lowp.quantize(x.numpy(), format, target="ref")
    assert q.type == wanted.type
    np.testing.assert_array_equal(q.parts[0], wanted.packed)
    np.testing.assert_array_equal(q.dequantize(), wanted.dequantize(target="ref"))
    with lowp.torch.simulate("sm_80"):
        assert torch.equal(quantize(x, format).dequantize(), q.dequantize())


@pytest.mark.parametrize(
    ("format", "activations"),
    [
        ("int4", None),
        ("mxfp4", "mxfp8"),
        ("nvfp4", "nvfp4"),
        ("fp8", "fp8_row"),
        ("int8", "int8"),
        ("mxfp6", None),
    ],
)
def test_a_layer_under_any_shape_and_strides(format, activations):
    weight, bias = quantize(torch.randn(21, 96), format), torch.randn(21).bfloat16()
    layer = QuantizedLinear(weight, bias, activations=activations)
    assert all(
        torch.equal(a.view(-1).view(torch.uint8), b.view(-1).view(torch.uint8))
        for a, b in zip(layer.weight.parts, weight.parts, strict=True)
    )
    big = torch.randn(200, 200).bfloat16()
    for x in (
        big[0, 1:97],
        big[:96, :5].T,
        big[:40, :192:2].unflatten(0, (2, 20)),
        big[:0, :96],
        big[:1, :96].expand(3, 96),
    ):
        rounded = (
            quantize(x.reshape(-1, 96), activations).dequantize().view(x.shape)
            if activations
            else x
        )
        with torch.no_grad():
            assert_product(layer(x), rounded, weight.dequantize(), bias.double())


def test_gradients_pass_to_the_input_and_the_bias():
    weight = QTensor.from_packed(
        torch.randint(0, 256, (8, 16), dtype=torch.uint8), torch.ones(8, 1), "int4"
    )
    order = torch.randperm(32)
    layer = QuantizedLinear(
        weight, torch.zeros(8, requires_grad=True), dtype=torch.float32, order=order
    )
    x, dy = torch.randn(3, 32, requires_grad=True), torch.randint(-3, 4, (3, 8)).float()
    layer(x).backward(dy)
    assert torch.equal(x.grad[:, order], dy @ weight.dequantize())
    assert torch.equal(layer.bias.grad, dy.sum(0))


def test_state_survives_saving_copying_and_the_meta_device():
    model, x = small("nvfp4"), torch.randn(2, 64).bfloat16()
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    fresh = small("nvfp4")
    address = fresh[0].packed.data_ptr()
    fresh.load_state_dict(state)
    assert fresh[0].packed.data_ptr() == address
    with torch.device("meta"):
        assigned, emptied = small("nvfp4"), small("nvfp4")
    assigned.load_state_dict(state, assign=True)
    emptied.to_empty(device="cpu").load_state_dict(state)
    for other in fresh, assigned, emptied, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(x), model(x))


def test_the_first_version_of_the_state_still_loads():
    state = torch.load(Path(__file__).parent / "Inputs/state-v1.pt", weights_only=True)
    model = nn.Sequential(small("mxfp4")[0], lowp.torch.Linear(32, 2, recipe="delayed"))
    model.load_state_dict(state)
    assert model[0].weight.dequantize()[3, :3].tolist() == [6, -12, 24]
    scaling = model[1].scaling.state("forward")
    assert (scaling.margin, scaling.multiplier.tolist(), len(scaling.history)) == (
        1,
        [112, 448, 1],
        4,
    )


def test_the_state_of_another_format_is_refused():
    with pytest.raises(RuntimeError, match="0.weight: it has the format.*e5m2"):
        small("fp8_e4m3").load_state_dict(small("fp8_e5m2").state_dict())
    state = small().state_dict()
    del state["0.weight_scale"]
    with pytest.raises(RuntimeError, match="0.weight_scale is missing"):
        small().load_state_dict(state, strict=False)


def test_a_new_dtype_rounds_no_scale():
    weight, scale = quantize(torch.randn(8, 32), "fp8"), torch.tensor(0.0123)
    layer = QuantizedLinear(
        weight, dtype=torch.float32, activations="fp8", input_scale=scale
    ).half()
    assert torch.equal(layer.weight.parts[1], weight.parts[1]) and layer.input_scale == scale
    x = torch.randn(2, 32).half()
    assert_product(
        layer(x), quantize(x, "fp8", scale=scale.view(1, 1)).dequantize(), weight.dequantize()
    )


def test_a_wrong_input_is_refused():
    model = small()
    with pytest.raises(ValueError, match="has 32 features, but the layer takes 64"):
        model(torch.zeros(2, 32).bfloat16())
    with pytest.raises(TypeError, match="float16, but the layer is torch.bfloat16"):
        model(torch.zeros(2, 64).half())
    with torch.autocast("cpu"):
        assert model(torch.zeros(2, 64)).dtype == torch.bfloat16


def test_each_layer_that_is_left_has_a_reason():
    model = tiny()
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: None)
    model.extra = nn.MultiheadAttention(8, 2)
    report = quantize_(model, "int4", skip="layers.1")
    assert len(report.converted) == 6
    for name, why in [
        ("lm_head", "output layer"),
        ("model.layers.0.mlp.up_proj", "hooks"),
        ("extra.out_proj", "directly"),
        ("model.layers.1.mlp.up_proj", "'layers.1'"),
    ]:
        assert why in report.skipped[name] and name in str(report)
    with pytest.raises(ValueError, match="no layer matches 'mpl'"):
        quantize_(tiny(), "int4", skip=["mpl"])


@pytest.mark.parametrize(
    ("kind", "format"), [("gpt2", "int4"), ("qwen3_moe", "nvfp4"), ("gpt_oss", "mxfp4")]
)
def test_a_model_equals_one_with_the_dequantized_weights(kind, format):
    dense = tiny(kind)
    for name, parameter in dense.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.02)
    model = copy.deepcopy(dense)
    with torch.no_grad():
        for name in quantize_(model, format).converted:
            old, new = dense.get_submodule(name), model.get_submodule(name)
            for part in ["gate_up_proj", "down_proj"] if name.endswith("experts") else [""]:
                values = new.get_submodule(part).weight.dequantize()
                is_transposed = kind == "gpt2" or getattr(old, "is_transposed", False)
                getattr(old, part or "weight").copy_(values.mT if is_transposed else values)
    assert_near(model(TOKENS).logits, logits(dense), 100)
    fresh = tiny(kind)
    quantize_(fresh, format)
    fresh.load_state_dict(model.state_dict())
    assert torch.equal(logits(fresh), logits(model))


@pytest.mark.parametrize(("kind", "backend"), [("llama", "inductor"), ("qwen3_moe", "aot_eager")])
def test_a_whole_model_compiles_to_one_graph(kind, backend):
    model = tiny(kind, num_hidden_layers=1)
    quantize_(model, "int4")
    lowp.torch.use_fp8_attention(model, "precise")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    # Other roundings in the rest of the model may flip a code of a query or a key.
    assert_near(logits(compiled), logits(model), 60)
    with torch.no_grad():
        assert_near(compiled(TOKENS[:, :7]).logits, model(TOKENS[:, :7]).logits, 60)


@pytest.mark.parametrize(
    ("kind", "name", "why"),
    [("mamba", "dt_proj", "directly"), ("llama4_text", "experts", "not a form")],
)
def test_a_model_with_unusual_layers_still_runs(kind, name, why):
    model = tiny(kind, num_hidden_layers=1)
    wanted, report = logits(model), quantize_(model, "int8")
    assert any(key.endswith(name) and why in reason for key, reason in report.skipped.items())
    assert_near(logits(model), wanted, 30)


@torch.no_grad()
def test_a_tracer_sees_the_op():
    model, x = small(), torch.randn(2, 64).bfloat16()
    assert torch.equal(make_fx(model)(torch.zeros_like(x))(x), model(x))
    assert torch.equal(torch.export.export(model, (torch.zeros_like(x),)).module()(x), model(x))


def test_each_fake_rule_matches_its_op():
    layer, x, ops = small()[0], torch.randn(4, 64).bfloat16(), torch.ops.lowp
    q, packed = layer.weight, (layer.packed, layer._source, layer._packing)
    heads = torch.randn(1, 2, 5, 32).bfloat16()
    for op, arguments in [
        (ops.quantize, (x, q.layout, "minmax", None)),
        (ops.dequantize, (q.parts, q.layout, q.shape, torch.float16)),
        (ops.linear, (x, *packed, 32, x.dtype, None, layer.bias.detach())),
        (ops.linear_backward, (x[:, :32], *packed, q.layout, q.shape)),
        (ops.product, ("Mk,nk->Mn", x, x, x.dtype, "mxfp8", "mxfp8")),
        (
            ops.attention,
            ([heads], [heads], [heads], [""] * 3, x.dtype, "default", None, None, True, 1.0, None),
        ),
        (
            ops.attention_backward,
            (*[heads] * 4, None, None, True, 1.0, None, [True, False, True, False, False]),
        ),
    ]:
        torch.library.opcheck(op.default, arguments, test_utils="test_faketensor")
