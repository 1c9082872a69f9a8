"""The statistics of a launch, on kernels small enough to count by eye."""

import numpy as np
import pytest
from sim_cases import F16
from sim_cases_matmul import run_matmul
from sim_ptx import WRAPPER_INSTRUCTIONS, run


def count(sim, body, *, grid=1, threads=32):
    data = np.zeros((grid * threads, 4), np.int32)
    return run(sim, body, data, grid=grid, threads=threads, shared=16384)[1]


def test_an_instruction_counts_once_for_each_warp(sim):
    body = """
      setp.eq.u32 %p1, %thread, 3;
      @%p1 ld.global.v2.b32 {%r1, %r2}, [%own];
      st.global.b16 [%own], 0;"""
    stats = count(sim, body, grid=3, threads=40)
    assert (stats.name, stats.blocks, stats.threads) == (b"kernel", 3, 40)
    assert stats.instructions == 3 * 2 * (WRAPPER_INSTRUCTIONS + 3)
    assert (stats.global_load_bytes, stats.global_store_bytes) == (3 * 8, 3 * 40 * 2)
    assert (stats.forms["ld.global.v2.b32"], stats.forms["st.global.b16"]) == (3, 6)


def test_lanes_reconverge_wherever_their_blocks_lie(sim):
    """Lane l loops l + 1 times. Odd lanes take a detour that is placed after the exit."""
    body = """
      and.b32 %r1, %lane, 1;
      setp.eq.u32 %p1, %r1, 1;
      mov.u32 %r2, 0;
    loop:
      @%p1 bra detour;
    join:
      add.u32 %r2, %r2, 1;
      setp.le.u32 %p2, %r2, %lane;
      @%p2 bra loop;
      st.global.b32 [%own], %r1;
      ret;
    detour:
      xor.b32 %r1, %r1, %r2;
      bra join;"""
    forms = count(sim, body).forms
    assert (forms["add.u32"], forms["xor.b32"], forms["st.global.b32"]) == (32, 32, 1)


LOAD = {
    1: "ld.shared.b8 %r2, [%r1];",
    4: "ld.shared.b32 %r2, [%r1];",
    8: "ld.shared.b64 %d1, [%r1];",
    16: "ld.shared.v4.b32 {%r2, %r3, %r4, %r5}, [%r1];",
}
MATRICES = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];"


@pytest.mark.parametrize(
    ("access", "stride", "conflicts"),
    [
        (LOAD[1], 1, 0),
        (LOAD[4], 0, 0),
        (LOAD[4], 4, 0),
        (LOAD[4], 8, 1),
        (LOAD[4], 128, 31),
        (LOAD[4], 132, 0),
        (LOAD[8], 8, 0),
        (LOAD[8], 16, 2),
        (LOAD[16], 16, 0),
        (LOAD[16], 32, 4),
        (LOAD[16], 144, 0),
        (MATRICES, 16, 0),
        (MATRICES, 128, 14),
        ("st.shared.b16 [%r1], 0;", 64, 15),
        ("cp.async.cg.shared.global [%r1], [%own], 16;", 64, 12),
        ("setp.lt.u32 %p1, %lane, 3; @%p1 " + LOAD[4], 128, 2),
    ],
)
def test_bank_conflicts(sim, access, stride, conflicts):
    stats = count(sim, f"mad.lo.u32 %r1, %lane, {stride}, %pool;\n{access}")
    assert stats.shared_bank_conflicts == conflicts


def test_bytes_in_flight_are_those_of_all_warps(sim):
    def copy(stage, size=""):
        return f"""cp.async.cg.shared.global [%r1+{stage * 2048}], [%own], 16{size};
                   cp.async.commit_group;"""

    body = f"""
      mad.lo.u32 %r1, %thread, 16, %pool;
      setp.eq.u32 %p1, 0, 0;
      {copy(0)} {copy(1)} cp.async.wait_group 1; bar.sync 0;
      {copy(2)} {copy(3, ", 4")} {copy(4, ", %p1")} cp.async.wait_group 0; bar.sync 0;
      {copy(0)} cp.async.wait_all;"""
    stats = count(sim, body, grid=2, threads=128)
    assert stats.async_bytes_in_flight == 128 * (16 + 16 + 4)
    assert stats.global_load_bytes == 2 * 128 * (4 * 16 + 4)


def test_counts_of_a_triton_matmul(sim):
    a, b = np.ones((128, 256), F16), np.ones((256, 192), F16)
    _, stats = run_matmul(sim, a, b, F16, sm=80)
    assert stats.mma_instructions == 128 * 192 * 256 // (16 * 8 * 16)
    assert stats.global_load_bytes == 3 * a.nbytes + 2 * b.nbytes
    assert stats.global_store_bytes == 128 * 192 * 2
