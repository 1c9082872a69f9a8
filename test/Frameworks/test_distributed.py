"""Two gloo processes on loopback, against one."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from models import assert_near, assert_product, logits, tiny
from torch import nn
from torch.distributed.fsdp import fully_shard

import lowp
from lowp.torch import QTensor, QuantizedLinear, RowParallelLinear, parallelize_, quantize


def check_tensor_parallel(rank):
    for format, activations in (
        ("int4", None),
        ("fp8", "fp8"),
        ("fp8_row", "fp8_row"),
        ("nvfp4", "nvfp4"),
    ):
        weight, bias, x = (
            quantize(torch.randn(32, 256), format),
            torch.randn(32),
            torch.randn(5, 256),
        )
        layer = QuantizedLinear(weight, bias, dtype=torch.float32, activations=activations)
        rounded, own = x, x.chunk(2, -1)[rank]
        if activations:
            whole, piece = (
                quantize(x, activations),
                quantize(own, activations, group=dist.group.WORLD),
            )
            assert torch.equal(piece.parts[-1], whole.parts[-1])
            assert torch.equal(piece.parts[0], whole.shard(1, rank, 2).parts[0])
            rounded = whole.dequantize()
        assert_product(RowParallelLinear(layer)(own), rounded, weight.dequantize(), bias)
        assert_product(
            lowp.torch.ColumnParallelLinear(layer, gather=True)(x),
            rounded,
            weight.dequantize(),
            bias,
        )

    model = tiny()
    lowp.torch.quantize_(model, "int4", block=32, output_layer=False)
    wanted = logits(model)
    parallelize_(
        model,
        {
            "[qkv]_proj": "column",
            "gate_proj": "column",
            "up_proj": "column",
            "o_proj": "row",
            "down_proj": "row",
        },
    )
    assert model.model.layers[0].mlp.down_proj.in_features == 128
    assert_near(logits(model), wanted, 100)


def check_act_order(rank):
    """Each feature meets the scale 1 or 10, by its group."""
    groups = torch.tensor([1, 0, 1, 0]).repeat_interleave(16)
    weight = QTensor.from_packed(
        torch.full((1, 32), 0x11, dtype=torch.uint8), torch.tensor([[1.0, 10.0]]), "int4", block=32
    )
    layer = QuantizedLinear(weight, dtype=torch.float32, order=groups.argsort(stable=True))
    x = torch.tensor([[1.0, 2, 3, 4]]).repeat_interleave(16, 1) / 16
    assert layer(x).item() == RowParallelLinear(layer)(x.chunk(2, -1)[rank]).item() == 46


def check_refusals(rank):
    model = tiny()
    lowp.torch.quantize_(model, "int4")
    with pytest.raises(
        ValueError, match="layers.0.self_attn.o_proj.weight would be cut at 64 .* block of 128"
    ):
        parallelize_(model, {"q_proj": "column", "o_proj": "row"})
    assert model.model.layers[0].self_attn.q_proj.out_features == 128
    x = torch.tensor([1.0, torch.nan if rank else 2])
    assert quantize(x, "fp8", group=dist.group.WORLD).parts[1].isnan()


def check_fsdp(rank):
    alone = dist.new_subgroups(1)[0]
    for recipe in "delayed", "current", "mxfp8":
        one = nn.Sequential(nn.Linear(64, 96, bias=False), nn.ReLU(), nn.Linear(96, 32, bias=False))
        two = copy.deepcopy(one)
        lowp.torch.train_in_fp8_(one, recipe)
        lowp.torch.train_in_fp8_(two, recipe, group=dist.group.WORLD)
        for module in two[0], two[2], two:
            fully_shard(module).set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)
        for _ in range(3):
            x, dy = torch.randn(64, 64), torch.randn(64, 32)
            whole, piece = one(x), two(x.chunk(2)[rank])
            assert torch.equal(piece, whole.chunk(2)[rank])
            whole.backward(dy)
            piece.backward(dy.chunk(2)[rank])
            lowp.torch.update_scales(one, alone)
            lowp.torch.update_scales(two)
            torch.testing.assert_close(
                dict(two.named_buffers()), dict(one.named_buffers()), rtol=0, atol=0
            )
            for a, b in zip(one.parameters(), two.parameters(), strict=True):
                # The same codes, summed in another order.
                assert_near(b.grad.full_tensor(), a.grad, 120)


def run(rank, check, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for each in check:
        each(rank)
    dist.destroy_process_group()


@pytest.mark.parametrize(
    "checks",
    [[check_tensor_parallel, check_act_order, check_refusals], [check_fsdp]],
    ids=["tensor-parallel", "fsdp"],
)
def test_two_processes_give_the_results_of_one(checks, tmp_path):
    torch.multiprocessing.spawn(run, (checks, tmp_path / "store"), nprocs=2)


@pytest.mark.parametrize(
    ("format", "axis"), [("mxfp6", 1), ("uint4", 1), ("nvfp4", 0), ("fp8_128x128", 0), ("fp8", -1)]
)
def test_shards_join_to_the_whole(format, axis):
    q = quantize(torch.randn(256, 256), format)
    assert torch.equal(
        torch.cat([q.shard(axis, rank, 2).dequantize() for rank in range(2)], axis), q.dequantize()
    )
