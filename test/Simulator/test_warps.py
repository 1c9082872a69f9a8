"""Instructions that involve several lanes, and control flow."""

import numpy as np
import pytest
from sim_ptx import run

LANES = np.arange(32)
VALUES = (LANES * 7 % 11 - 5).astype(np.int32)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.up.b32 %r2, %r1, 3, 0x1800, -1;", VALUES[LANES - 3 * (LANES % 8 >= 3)]),
        ("shfl.sync.down.b32 %r2, %r1, 5, 31, -1;", VALUES[LANES + 5 * (LANES < 27)]),
        ("shfl.sync.idx.b32 %r2, %r1, 2, 0x1C1F, -1;", VALUES[LANES // 4 * 4 + 2]),
        ("shfl.sync.down.b32 %r3|%p2, %r1, 5, 31, -1; selp.u32 %r2, 1, 0, %p2;", LANES < 27),
        (
            "vote.sync.ballot.b32 %r2, !%p1, -1;",
            sum((VALUES >= 0) << LANES) - 2**32 * (VALUES[31] >= 0),
        ),
        ("vote.sync.any.pred %p2, %p1, -1; selp.u32 %r2, 1, 0, %p2;", 1),
        ("vote.sync.all.pred %p2, %p1, -1; selp.u32 %r2, 1, 0, %p2;", 0),
        ("redux.sync.min.s32 %r2, %r1, -1;", -5),
        ("redux.sync.max.u32 %r2, %r1, -1;", -1),
        ("match.any.sync.b32 %r3, %r1, -1; popc.b32 %r2, %r3;", (VALUES[:, None] == VALUES).sum(1)),
        ("bar.red.popc.u32 %r2, 0, %p1;", sum(VALUES < 0)),
        (
            "@%p1 ret; redux.sync.add.s32 %r2, %r1, -1;",
            np.where(VALUES < 0, VALUES, VALUES.clip(0).sum()),
        ),
        (
            """and.b32 %r3, %lane, 1; mov.u32 %r2, 7;
            table: .branchtargets even, odd;
            brx.idx %r3, table;
            odd: mov.u32 %r2, 8;
            even:""",
            7 + LANES % 2,
        ),
        # Scopes shadow both registers and labels.
        ("mov.u32 %r2, 1;" + 2 * "{ .reg .b32 %r2; mov.u32 %r2, 9; bra out; trap; out: }", 1),
    ],
)
def test_result_in_each_lane(sim, body, expected):
    body = f"""ld.global.b32 %r1, [%own];
               setp.lt.s32 %p1, %r1, 0;
               {body}
               st.global.b32 [%own], %r2;"""
    np.testing.assert_array_equal(run(sim, body, VALUES)[0], expected)


def test_lanes_of_one_warp_can_share_a_lock(sim):
    body = """
    acquire:
      atom.acquire.gpu.global.cas.b32 %r1, [%memory], 0, 1;
      setp.ne.u32 %p1, %r1, 0;
      @%p1 bra acquire;
      ld.global.b32 %r2, [%memory+4];
      add.u32 %r2, %r2, 1;
      st.global.b32 [%memory+4], %r2;
      st.release.gpu.global.b32 [%memory], 0;"""
    data, _ = run(sim, body, np.zeros(2, np.int32), threads=40)
    assert data.tolist() == [0, 40]


def test_generic_addresses_reach_every_space(sim):
    module = ".const .b32 table[3] = {10, 20}; .global .b64 link = generic(table)+4;"
    body = """
      .local .align 4 .b8 frame[8];
      ld.global.b64 %d1, [link];
      ld.b32 %r1, [%d1];
      cvta.local.u64 %d2, frame;
      st.b32 [%d2+4], %lane;
      ld.local.b32 %r2, [frame+4];
      cvta.shared.u64 %d3, pool;
      st.b32 [%d3], 300;
      bar.sync 0;
      ld.shared.b32 %r3, [pool];
      ld.const.b32 %r4, [table+8];
      st.v4.b32 [%own], {%r1, %r2, %r3, %r4};"""
    data, _ = run(sim, body, np.ones((32, 4), np.int32), module=module, shared=4)
    assert data.tolist() == [[20, lane, 300, 0] for lane in range(32)]
