"""CUTLASS's warp-specialised sm_90a matmuls must give the right numbers in the simulator."""

import functools
import itertools

import numpy as np
import pytest
import sim_cutlass
from sim_cases import BF16, E4M3, E5M2, F16, F32, assert_same
from sim_cases_hopper import I8, I32, assert_ran, small_integers
from sim_driver import Simulator
from sim_forms import general_form, listed_forms

from peers import cutlass_kernels

pytestmark = pytest.mark.slow

U8 = np.dtype(np.uint8)
NAMES = {F16: "half_t", BF16: "bfloat16_t", E4M3: "float_e4m3_t", E5M2: "float_e5m2_t"}
NAMES |= {F32: "float", I8: "int8_t", U8: "uint8_t", I32: "int32_t"}
# Ragged on every axis, with more tiles than SMs and more steps along K than stages.
M, N, K = 400, 176, 560


def plain(sim, rng, *, types, cluster, pingpong=False, transposed=""):
    """wgmma cannot transpose 8-bit data, so CUTLASS takes a transposed A through registers."""
    left, right, out = types
    definitions = {
        "LEFT": NAMES[left], "RIGHT": NAMES[right], "RESULT": NAMES[out],
        "SUM": "int32_t" if out == I32 else "float",
        "LEFT_LAYOUT": "ColumnMajor" if "a" in transposed else "RowMajor",
        "RIGHT_LAYOUT": "RowMajor" if "b" in transposed else "ColumnMajor",
        "CLUSTER_M": cluster[0], "CLUSTER_N": cluster[1], "TILE_M": 64 if pingpong else 128,
        "SCHEDULE": "KernelTmaWarpSpecialized" + ("Pingpong" if pingpong else "Cooperative"),
        "EPILOGUE": "TmaWarpSpecialized" + ("" if pingpong else "Cooperative"),
    }  # fmt: skip
    source = sim_cutlass.INPUTS / "cutlass_plain.cu"
    built = sim_cutlass.build(source, *(f"{name}={value}" for name, value in definitions.items()))
    a, b = small_integers(rng, M, N, K)
    if out == I32:
        a, b = rng.integers(0, 256, a.shape), rng.integers(0, 256, b.shape)
    a, b, d = a.astype(left), b.astype(right), sim.empty((M, N), out)
    stored = [a.T if "a" in transposed else a, b if "b" in transposed else b.T]
    stats = sim_cutlass.launch(sim, built, (M, N, K), *map(sim.upload, stored), d)
    assert_same(sim.download(d), a.astype(np.float64) @ b.astype(np.float64))
    return stats


def blockwise(sim, rng):
    """Each block's sum is below 2^13, and the total is a multiple of 1/4 below 2^18."""
    m, n, k = 300, 384, 1152
    a, b = small_integers(rng, m, n, k)
    rows, blocks = (2.0 ** rng.integers(-1, 2, (k // 128, size)) for size in (m, n // 128))
    operands = [sim.upload(x.astype(E4M3)) for x in (a, b.T)]
    d = sim.empty((m, n), BF16)
    scales = [sim.upload(x.astype(F32)) for x in (rows, blocks)]
    built = sim_cutlass.build(cutlass_kernels.BLOCKWISE, "SCALED")
    # The warp that loads the scales has no griddepcontrol.wait.
    stats = sim_cutlass.launch(sim, built, (m, n, k), *operands, d, *scales, overlap=False)
    expected = (a * rows.T.repeat(128, 1)) @ (b * blocks.repeat(128, 0).repeat(128, 1))
    assert_same(sim.download(d), expected)
    return stats


def atom(sim, rng, *, name, left, right, m, n):
    source = sim_cutlass.INPUTS / "cute_atoms.cu"
    ptx = cutlass_kernels.nvcc([source], ["-arch=sm_90a", "-ptx"], ".ptx").read_text()
    a, b = rng.integers(0, 256, (m, 32)).astype(left), rng.integers(0, 256, (n, 32)).astype(right)
    d = sim.empty((m, n), F32 if left == F16 else I32)
    stats = sim.launch(sim.load(ptx, name), sim.upload(a), sim.upload(b), d, threads=2 * m)
    assert_same(sim.download(d), a.astype(int) @ b.astype(int).T)
    return stats


def atoms():
    for left, right, suffix in itertools.product((I8, U8), (I8, U8), ("", "_SATURATE")):
        yield f"warp_{left}_{right}{suffix}", left, right, 16, 8
        yield f"group_{left}_{right}{suffix}", left, right, 64, 64
    for swizzle in ("INTER", "SW32", "SW64", "SW128"):
        yield f"transposed_{swizzle}", F16, F16, 64, 64


ATOMS = {
    name: functools.partial(atom, name=name, left=left, right=right, m=m, n=n)
    for name, left, right, m, n in atoms()
}
KERNELS = {
    "f16": functools.partial(plain, types=(F16, F16, F16), cluster=(2, 2), transposed="a"),
    "fp8": functools.partial(plain, types=(E4M3, E5M2, F32), cluster=(2, 1), pingpong=True),
    "int8": functools.partial(plain, types=(U8, I8, I32), cluster=(1, 2), transposed="a"),
    "blockwise": blockwise,
}


@functools.cache
def run_kernel(name):
    sim = Simulator()
    try:
        sim.set(strict=1)
        return (KERNELS | ATOMS)[name](sim, np.random.default_rng(0))
    finally:
        sim.close()


@pytest.mark.parametrize("name", KERNELS)
def test_cutlass_kernel_gives_right_numbers(name):
    assert_ran(run_kernel(name), "wgmma.mma_async", "multicast", "bulk_group", "setmaxnreg")


@pytest.mark.parametrize("name", ATOMS)
def test_cute_atom_gives_right_numbers(name):
    assert run_kernel(name).mma_instructions


def test_forms_that_the_docs_credit_to_cutlass_do_run():
    ran = {general_form(form) for name in KERNELS | ATOMS for form in run_kernel(name).forms}
    assert listed_forms("Calibrated only by CUTLASS") <= ran
    assert not listed_forms("Uncalibrated") & ran
