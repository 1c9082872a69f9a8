"""The limits that docs/performance.md states for the kernels' counts."""

from dataclasses import replace

import numpy as np
import pytest
from attentions import (
    BF16,
    E4M3,
    HEADS,
    INT8_PER_TOKEN,
    PER_HEAD,
    PER_TENSOR,
    Attention,
    Format,
    normal,
)
from pairs import TARGETS
from programs import Program

import attention
from counting import sass
from counting.figures import Compiled
from lowp_abi import Device

RECIPES = {
    "fp8": (PER_HEAD,) * 3,
    "bf16": (BF16,) * 3,
    "int8": (INT8_PER_TOKEN, INT8_PER_TOKEN, Format(E4M3, HEADS | {"e": 1})),
}


def find_spills(case, target):
    spills = Compiled(Device("sim"), case.source, target).spills
    assert sum("attention" in name for name in spills) == 3
    return {name: size for name, size in spills.items() if size}


def count(case, target, folder):
    kernels = Program(Device("sim"), folder, case.source, target).check(*case.inputs)["kernels"]
    assert not any(kernel["shared_bank_conflicts"] for kernel in kernels)
    return kernels


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("depth", [64, 128])
@pytest.mark.parametrize(
    "recipe", ["fp8", *(pytest.param(r, marks=pytest.mark.slow) for r in ("bf16", "int8"))]
)
def test_no_spills(target, depth, recipe):
    tensors = normal(np.random.default_rng(0), h=32, g=8, s=1, n=1, d=depth)
    options = {"mask": "causal"}
    case = Attention(tensors, RECIPES[recipe], options=options, result="bf16", dynamic="bsn")
    assert find_spills(case, target) == {}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "queries, cache",
    [(BF16, PER_TENSOR), *(pytest.param(f, f, marks=pytest.mark.slow) for f in (PER_TENSOR, BF16))],
    ids=["mixed", "fp8", "bf16"],
)
def test_no_spills_when_serving(target, queries, cache):
    tensors = normal(np.random.default_rng(0), "thd", paged=True, h=8, g=2, s=1, p=1, r=16, d=128)
    tensors |= {"query_starts": [0, 1], "pages": [[0]], "key_lengths": [1]}
    formats, options = (queries, cache, cache), {"mask": "causal"}
    case = Attention(tensors, formats, "thd", options, "bf16", lse=True, dynamic="bspc+")
    assert find_spills(case, target) == {}


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
def test_prefill_is_one_launch_that_skips_hidden_tiles(target, tmp_path):
    tensors = normal(np.random.default_rng(0), s=2048, n=2048, d=32)
    mmas = []
    for options in {}, {"mask": "causal"}, {"window": (255, 0)}:
        [kernel] = count(Attention(tensors, RECIPES["fp8"], options=options), target, tmp_path)
        mmas.append(kernel["mma_instructions"])
    assert mmas[1] <= 0.56 * mmas[0] and mmas[2] <= 0.19 * mmas[0]


@pytest.mark.parametrize("target, keys", [("sm_80", 4096), ("sm_90a", 4096), ("sm_89", 32768)])
def test_decode_reads_the_cache_once(target, keys, tmp_path):
    rng = np.random.default_rng(0)
    tensors = normal(rng, "thd", paged=True, h=4, s=2, p=keys // 8, r=16, d=128)
    tensors["pages"] = rng.permutation(keys // 8).reshape(2, -1)
    tensors |= {"query_starts": np.arange(3), "key_lengths": np.full(2, keys)}
    formats = (BF16, Format(E4M3), Format(E4M3))
    case = Attention(tensors, formats, "thd", {"mask": "causal"}, "bf16", dynamic="bspc+")
    kernels = count(case, target, tmp_path)
    assert kernels[0]["blocks"] >= 32
    assert sum(kernel["global_load_bytes"] for kernel in kernels) <= 1.1 * 2 * tensors["k"].size


@pytest.mark.parametrize("target", TARGETS)
def test_prefill_needs_no_workspace(target):
    layer = replace(attention.PREFILL, queries=16384, keys=16384, causal=True)
    function = Compiled(Device("sim"), layer.source(), target).function
    arguments = layer.upload(function)
    plan = function.plan(arguments, function.empty_results(arguments))
    assert (len(plan.launches), plan.workspace_size) == (1, 0)


@pytest.mark.parametrize(
    "depth", [128, *(pytest.param(d, marks=pytest.mark.slow) for d in (64, 256))]
)
def test_the_main_loop_is_shorter_than_tritons(depth):
    """Both must first give the right values, and ptxas may serialize none of lowp's wgmma."""
    device = Device("sim")
    ours = attention.lowp_loop(device, replace(attention.PREFILL, depth=depth, causal=True))
    assert ours["Per MFLOP"] < attention.triton_loop(device, depth)["Per MFLOP"]


@pytest.mark.parametrize("recipe", ["fp8", "default", "bf16"])
def test_the_softmax_runs_while_a_product_is_in_flight(recipe):
    module = Compiled(Device("sim"), replace(attention.PREFILL, recipe=recipe).source(), "sm_90a")
    [kernel] = (k for name, k in sass.disassemble(module.cubin).items() if "128x" in name)
    body = min(kernel.mma_loops(), key=lambda loop: loop.instructions).body
    first, second = (at for at, one in enumerate(body) if "WARPGROUP.DEPBAR" in one.text)
    assert not any(one.opcode in sass.MMA_OPCODES for one in body[first:])
    powers = [at for at, one in enumerate(body) if one.opcode == "MUFU"]
    assert len(powers) >= 48 and first < min(powers) and max(powers) < second
