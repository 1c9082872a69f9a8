"""The analyser finds the right loop, since every SASS figure rests on it."""

import pytest

from counting import sass, steps


def kernel(*lines):
    code = [line if line.endswith(":") else f"  /*00a0*/  {line} ;" for line in lines]
    return sass.parse("\n".join(['\t.section\t.text.k,"ax",@progbits', *code]))["k"]


HMMA = "HMMA.16816.F32 R4, R8, R12, R4"


def test_takes_the_inner_loop_with_its_barrier_and_its_branch():
    loop = kernel(
        *(".outer:", "MOV R4, RZ", HMMA),
        *(".inner:", "BAR.SYNC 0x0", HMMA, HMMA, "@P0 BRA `(.inner)"),
        *("STG.E [R2.64], R4", "@P1 BRA `(.outer)", "EXIT", ".end:", "BRA `(.end)"),
    ).main_loop()
    assert loop.histogram == {"HMMA": 2, "BAR": 1, "BRA": 1}


def test_counts_a_prefetch_that_lies_after_the_exit():
    loop = kernel(
        *(".top:", "@P2 BRA `(.prefetch)", ".back:", HMMA, "@P0 BRA `(.top)", "EXIT"),
        *(".prefetch:", "LDGSTS.E.128 [R1], [R2.64]", "BRA `(.back)"),
    ).main_loop()
    assert loop.histogram == {"HMMA": 1, "LDGSTS": 1, "BRA": 3}


def test_counts_an_inner_loop_that_holds_no_mma():
    loop = kernel(
        ".top:", ".spin:", "LDS R0, [R1]", "@P2 BRA `(.spin)", HMMA, "@P0 BRA `(.top)", "EXIT"
    ).main_loop()
    assert (loop.instructions, loop.mmas) == (4, 1)


def test_prefers_the_unrolled_loop_to_its_remainder():
    loops = kernel(
        *(".rest:", HMMA, "NOP", "NOP", "@P0 BRA `(.rest)"),
        *(".unrolled:", HMMA, HMMA, "BRA P1, `(.unrolled)", "EXIT"),
    ).mma_loops()
    assert [(loop.instructions, loop.mmas) for loop in loops] == [(3, 2), (4, 1)]


def test_straight_code_has_no_main_loop():
    with pytest.raises(ValueError, match="no loop"):
        kernel(HMMA, "EXIT", ".end:", "BRA `(.end)").main_loop()


def test_sees_the_spills_of_a_kernel_that_is_short_of_registers():
    loads = [f"ld.volatile.global.f32 %f{i}, [%p+{4 * i}];" for i in range(64)]
    stores = [f"st.volatile.global.f32 [%p+{4 * i}], %f{63 - i};" for i in range(64)]
    body = ".reg .f32 %f<64>; .reg .u64 %p; ld.param.u64 %p, [p];" + "\n".join(loads + stores)
    cubin, spills = sass.assemble(
        ".version 8.0\n.target sm_80\n.address_size 64\n"
        f".entry roomy(.param .u64 p) {{ {body} ret; }}\n"
        f".entry tight(.param .u64 p) .maxnreg 32 {{ {body} ret; }}\n"
    )
    kernels = sass.disassemble(cubin)
    assert spills["roomy"] == 0 and spills["tight"] > 0
    assert kernels["roomy"].registers > 64 and kernels["tight"].registers == 32


def test_a_step_charges_one_warp_for_a_tcgen05_mma_and_none_for_a_rare_branch():
    code = kernel(
        *(".top:", "BAR.SYNC 0x0", "@P1 BRA `(.common)", "STS [R1], R2", "STS [R3], R2"),
        *(".common:", "@P2 BRA `(.done)", "UMOV UR4, 0x1", "UTCQMMA gdesc[UR4]"),
        *(".done:", "@P0 BRA `(.top)", "EXIT"),
    )
    (role,) = steps.roles(code, computing=4, async_bytes=0)
    assert (role.warps, role.loop.instructions, role.issued) == (4, 8, 6 + 3 * 4)


def test_a_step_finds_the_warps_of_each_loop():
    code = kernel(
        *(".sums:", "OMMA.SF R4, R8, R12, R4", "@P0 BRA `(.sums)"),
        *(".boxes:", "UTMALDG.2D [UR4], [UR8]", "@P0 BRA `(.boxes)"),
        *(".named:", "BAR.SYNC 0x3, 0x60", "UBLKCP.S.G [UR4], [UR8]", "@P0 BRA `(.named)"),
        *(".scales:", "LDGSTS.E [R1], [R2.64]", "@P0 BRA `(.scales)", "EXIT"),
    )
    roles = sorted(steps.roles(code, 8, async_bytes=256), key=lambda role: role.loop.header)
    assert [role.warps for role in roles] == [8, 1, 3, 2]
