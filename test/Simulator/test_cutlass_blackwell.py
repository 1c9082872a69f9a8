"""CUTLASS's and CuTe's Blackwell kernels must give the right numbers in the simulator."""

import functools
import itertools

import numpy as np
import pytest
import sim_cutlass
from sim_cases import F16, F32, assert_same
from sim_cases_hopper import I8, I32, assert_ran
from sim_codes import FORMATS, pack, scaled_rows, small_values, tile_scales
from sim_driver import Simulator
from sim_forms import general_form, listed_forms

from peers import cutlass_kernels

pytestmark = pytest.mark.slow

U8 = np.dtype(np.uint8)


def mend(ptx):
    """CUTLASS's sm_100a kernels leave out two things that the simulator demands on every device.

    They exit before their last bulk store has read shared memory, and initialize one mbarrier
    after their last fence.
    """
    ptx = ptx.replace("\nret;", "\ncp.async.bulk.wait_group.read 0; ret;")
    arrival = "barrier.cluster.arrive.relaxed"
    return ptx.replace(arrival, f"fence.mbarrier_init.release.cluster; {arrival}")


def collective(sim, rng, *, sm, left, right, block=32, cluster=(1, 1), parts=()):
    """Ragged in M and N, with more tiles than SMs and more steps along K than stages."""
    wrapper = "nv_float4_t" if block == 16 else "mx_float{}_t"
    definitions = {
        side: f"{wrapper.format(int(name[1]) + int(name[3]) + 1)}<float_{name}_t>"
        for side, name in (("LEFT", left), ("RIGHT", right))
    }
    is_dense = left == right == "e2m1"
    definitions |= {
        "ARCH": f"Sm{sm}", "CLUSTER_M": cluster[0], "CLUSTER_N": cluster[1],
        "TILE_M": 128 * cluster[0], "TILE_K": 256 if is_dense else 128,
        "ALIGNMENT": 32 if is_dense else 128,
    }  # fmt: skip
    flags = [f"{name}={value}" for name, value in definitions.items()]
    ptx, host = sim_cutlass.build(sim_cutlass.INPUTS / "cutlass_scaled.cu", "SCALED", *flags, sm=sm)
    built = mend(ptx) if sm == 100 else ptx, host
    m, n, k = 400, 304, 768
    (a, sa, x), (b, sb, y) = (
        scaled_rows(rng, m, k, left, block),
        scaled_rows(rng, n, k, right, block),
    )
    d = sim.empty((m, n), F32)
    a, b, sa, sb = map(sim.upload, (pack(a), pack(b), tile_scales(sa), tile_scales(sb)))
    stats = sim_cutlass.launch(sim, built, (m, n, k), a, b, d, sa, sb, overlap=False)
    assert_same(sim.download(d), x @ y.T + 0.0)
    assert_ran(stats, *parts)
    return stats


def run_atom(sim, sm, name, a, b, scales, d):
    source = sim_cutlass.INPUTS / "cute_blackwell.cu"
    ptx = cutlass_kernels.nvcc([source], [f"-arch=sm_{sm}a", "-ptx"], ".ptx").read_text()
    operands = map(sim.upload, (a, b, scales))
    return sim.launch(sim.load(ptx, name), *operands, d, threads=32 if sm == 120 else 128)


def warp_atom(sim, rng, *, form, left, right):
    """The unscaled sums are multiples of 1/4 up to 512, which f16 holds."""
    a, b = small_values(rng, (16, 32), left), small_values(rng, (8, 32), right)
    exponents = rng.integers(-3, 4, 24) * (form == "scaled")
    d = sim.empty((16, 8), F16 if form == "half" else F32)
    stats = run_atom(sim, 120, f"{form}_{left}_{right}", a, b, (exponents + 127).astype(U8), d)
    scales = 2.0 ** np.add.outer(exponents[:16], exponents[16:])
    assert_same(sim.download(d), a.astype(np.float64) @ b.astype(np.float64).T * scales + 0.0)
    return stats


def move_atom(sim, rng, *, way, bits, size):
    codes = rng.integers(0, 2**bits, (size // 16, 16), U8)
    rows, d = rng.integers(0, 256, codes.shape, U8), sim.empty(codes.shape, U8)
    rows[:, : 2 * bits] = pack(codes, bits)
    stats = run_atom(sim, 120, f"{way}_{bits}_{size}", rows, rows, rows, d)
    assert_same(sim.download(d), codes)
    return stats


def block_atom(sim, rng, *, name, left, right):
    a, b = (rng.integers(0, 256, (128, 32)).astype(dtype) for dtype in (left, right))
    d = sim.empty((128, 128), I32 if left.itemsize == 1 else F32)
    stats = run_atom(sim, 100, name, a, b, a, d)
    assert_same(sim.download(d), a.astype(int) @ b.astype(int).T)
    return stats


def copy_atom(sim, rng, *, name, rows):
    """The result has the rows as often as the copy repeats them."""
    a, d = rng.integers(0, 256, (128, 16), U8), sim.empty((128, 16), U8)
    stats = run_atom(sim, 100, name, a, a, a, d)
    assert_same(sim.download(d), np.tile(a[:rows], (128 // rows, 1)))
    return stats


def kernels():
    partial = functools.partial
    yield "sm100_mixed", partial(
        collective, sm=100, left="e2m1", right="e3m2", cluster=(1, 2),
        parts=("cta_group::1.kind::mxf8f6f4", "tcgen05.cp", "multicast"),
    )  # fmt: skip
    yield "sm100_pair", partial(
        collective, sm=100, left="e2m1", right="e2m1", block=16, cluster=(2, 2),
        parts=("cta_group::2.kind::mxf4nvf4", "multicast"),
    )  # fmt: skip
    yield "sm120_mixed", partial(
        collective, sm=120, left="e2m3", right="e2m1", parts=("b6x16_p32", "b4x16_p64")
    )  # fmt: skip
    for form, left, right in itertools.product(("scaled", "single", "half"), FORMATS, FORMATS):
        yield f"{form}_{left}_{right}", partial(warp_atom, form=form, left=left, right=right)
    moves = [("load", 4), ("load", 6), ("load", 8), ("store", 8)]
    for (way, bits), size in itertools.product(moves, (128, 256, 512)):
        if (way, bits, size) != ("load", 8, 128):
            yield f"{way}_{bits}_{size}", partial(move_atom, way=way, bits=bits, size=size)
    blocks = {"plain_halves": (F16, F16), "interleaved": (F16, F16), "transposed_tf32": (F32, F32)}
    blocks |= {"plain_bytes": (U8, I8), "transposed_bytes": (I8, U8)}
    for name, (left, right) in blocks.items():
        yield name, partial(block_atom, name=name, left=left, right=right)
    for name, rows in ("copy_whole", 128), ("copy_02_13", 64), ("copy_01_23", 64):
        yield name, partial(copy_atom, name=name, rows=rows)


KERNELS = dict(kernels())


@functools.cache
def run_kernel(name):
    sim = Simulator()
    try:
        return KERNELS[name](sim, np.random.default_rng(0))
    finally:
        sim.close()


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_gives_right_numbers(name):
    assert run_kernel(name).forms


def test_forms_that_the_docs_credit_to_cutlass_do_run():
    ran = {general_form(form) for name in KERNELS for form in run_kernel(name).forms}
    assert listed_forms("Calibrated only by CUTLASS for Blackwell") <= ran
    assert not listed_forms("Uncalibrated on Blackwell") & ran
