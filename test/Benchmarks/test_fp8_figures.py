"""The counts that products of two narrow operands are held to."""

import pytest

import fp8
from counting import sass
from counting.figures import Compiled
from layers.blocks import Block
from layers.pairs import RECIPES, PairLayer
from lowp_abi import Device

pytestmark = pytest.mark.xdist_group("fp8")


@pytest.fixture(scope="module")
def module():
    return Compiled(Device("sim"), fp8.LAYER.source(None), "sm_90a")


def test_no_kernel_of_the_layer_spills_or_is_serialized(module):
    assert not any(module.spills.values())
    assert "serializ" not in module.report and "setmaxnreg" not in module.report


@pytest.mark.parametrize("m", [1, 64, pytest.param(33, marks=pytest.mark.slow)])
def test_decode_swaps_the_operands_and_loads_little_but_the_weights(module, m):
    row = fp8.call_row(module, m)
    assert "1x4x1 warps" in row["Schedule"] or "1x8x1 warps" in row["Schedule"]
    assert (row["Launches"], row["Bank conflicts"]) == (1, 0)
    assert 0.8 * 132 <= row["Blocks"] <= 132 and row["Loads / weights"] <= 1.3


@pytest.mark.parametrize("m", [512, pytest.param(fp8.M, marks=pytest.mark.slow)])
def test_prefill_is_one_launch_with_no_bank_conflicts(module, m):
    row = fp8.call_row(module, m)
    assert (row["Launches"], row["Bank conflicts"]) == (1, 0)


@pytest.mark.slow
def test_the_main_loop_is_no_longer_than_that_of_cutlass():
    ours = fp8.lowp_loop(fp8.LAYER, "sm_90a")
    assert ours["Spill bytes"] == 0 and ours["Per MFLOP"] <= fp8.cutlass_loop()["Per MFLOP"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_no_recipe_spills_in_a_main_loop(recipe, target):
    module = Compiled(Device("sim"), PairLayer(4096, 4096, recipe).source(None), target)
    kernels = sass.disassemble(module.cubin)
    loops = [kernel.main_loop() for name, kernel in kernels.items() if "matmul" in name]
    assert loops and not any({"LDL", "STL"} & set(loop.histogram) for loop in loops)
    assert "serializ" not in module.report


@pytest.mark.parametrize(
    ("block", "kernels"),
    [
        (Block("mlp", 256, 384), "quantize, matmul, matmul"),
        (Block("experts", 128, 128), "route, matmul, matmul, contract"),
    ],
    ids=["mlp", "experts"],
)
def test_whole_blocks(block, kernels):
    row = fp8.block_row(Device("sim"), block, 5)
    assert (row["Kernels"], row["Spill bytes"]) == (kernels, 0)
