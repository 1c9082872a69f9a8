"""The counts that int4 layers on gfx1151 are held to, at M from 1 to 32."""

from itertools import product

import pytest

import gfx11
from counting import amd_isa

pytestmark = pytest.mark.xdist_group("gfx11")
slow = pytest.mark.slow
QUICK = gfx11.SHAPES[-1]
SHAPES = [pytest.param(s, marks=[slow] * (s != QUICK), id=f"{s[0]}x{s[1]}") for s in gfx11.SHAPES]
ROWS = {"1": range(1, 2), "2-16": range(2, 17), "17-32": range(17, 33)}
loses = pytest.mark.xfail(strict=True, raises=AssertionError, reason="Triton's loop is shorter")


def losses(shapes, x, symmetric, rows):
    layers = [gfx11.lowp_layer(shape, x, symmetric) for shape in shapes]
    counts = {(one.layer, m): one.against_peer(m) for one in layers for m in ROWS[rows]}
    return {case: (ours, theirs) for case, (ours, theirs) in counts.items() if ours >= theirs}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_weights_are_read_once(shape):
    reads = gfx11.lowp_layer(shape, "f16", False).reads()
    assert all(1 <= ratio <= 1.02 for ratio in reads.values()), reads


@pytest.mark.parametrize(
    ("x", "symmetric", "m"),
    [
        pytest.param(*variant, m, marks=[slow] * ((*variant, m) != ("f16", False, 16)))
        for variant in gfx11.VARIANTS
        for m in (1, 16, 32)
    ],
)
def test_the_peer_is_right_and_neither_kernel_spills(x, symmetric, m):
    ours = gfx11.lowp_layer(QUICK, x, symmetric)
    assert not ours.kernels[m].spills and not gfx11.best_peer(ours.layer, m).spills


def test_one_layers_loops_are_shorter_than_tritons():
    assert not losses([QUICK], "f16", False, "2-16")


@slow
@pytest.mark.parametrize(
    ("x", "symmetric", "narrow", "rows"),
    [
        pytest.param(
            x, symmetric, narrow, rows, marks=[loses] * (x == "bf16" or (narrow and rows != "1"))
        )
        for (x, symmetric), narrow, rows in product(gfx11.VARIANTS, (False, True), ROWS)
    ],
)
def test_every_loop_is_shorter_than_tritons(x, symmetric, narrow, rows):
    shapes = [shape for shape in gfx11.SHAPES if (shape[1] == 512) == narrow]
    assert not losses(shapes, x, symmetric, rows)


def test_a_loop_counts_its_waits_and_both_sides_of_a_branch():
    dot = "v_dual_dot2acc_f32_f16 v0, v1, v2"
    lines = [
        *("<k>:", "s_mov_b32 s0, 0", "<L0>:", "s_waitcnt vmcnt(0)", "s_cbranch_execz L1"),
        *("v_dot2acc_f32_f16_e32 v0, v1, v2", "<L1>:", f"{dot} :: {dot}", "s_cbranch_scc1 L0"),
        *("s_endpgm", "s_branch L0"),
    ]
    listing = "\n".join(f"00 {line}" if ":" in line[-1] else f"\t{line} // 00" for line in lines)
    loop = amd_isa.parse(listing)["k"].main_loop(amd_isa.PRODUCTS)
    assert (loop.instructions, amd_isa.products(loop)) == (5, 3 * 64)
