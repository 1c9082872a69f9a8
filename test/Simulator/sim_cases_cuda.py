"""Calibration by nvcc, which reaches forms that Triton does not."""

import functools
import subprocess
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
from sim_cases import BF16, F16, F32, assert_same, case

NVCC = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin/nvcc"
SOURCE = Path(__file__).parent / "Inputs/calibration.cu"


@functools.cache
def compile_source(sm, source=SOURCE):
    command = [NVCC, "-ccbin", "clang++-22", "-allow-unsupported-compiler", f"-arch=sm_{sm}"]
    return subprocess.check_output([*command, "-ptx", source, "-o", "-"], text=True)


def check_rows(sim, sm, name, source, rows):
    out = sim.empty((len(rows), source.shape[-1]), source.dtype)
    sim.launch(sim.load(compile_source(sm), name), sim.upload(source), out)
    assert_same(sim.download(out), np.broadcast_arrays(*rows))


@case(*({"dtype": d, "width": w, "sm": sm} for d in (F16, BF16) for w in (1, 2) for sm in (80, 90)))
def cuda_halves(sim, rng, dtype, width, sm):
    source = rng.normal(size=(3, 32 * width)).astype(dtype)
    source[0, 1] = source[1, 2] = np.nan
    a, b, c = source.astype(np.float64)
    rows = [
        a + b, a + b, a - b, a - b, a * b, a * b, a * b + c, np.maximum(a * b + c, 0), -a, abs(a),
        np.fmax(a, b), np.fmin(a, b), np.maximum(a, b), np.minimum(a, b), a < b, ~(a < b),
    ]  # fmt: skip
    check_rows(sim, sm, f"{dtype.name}x{width}", source, rows)


@case(*({"name": n, "sm": sm} for n in ("float8_e4m3fn", "float8_e5m2") for sm in (80, 89, 90)))
def cuda_fp8(sim, rng, name, sm):
    """Every f16 and every code, and f32 numbers at and beside each f16."""
    fp8 = np.dtype(getattr(ml_dtypes, name))
    bits = rng.permutation(2**16)
    halves, codes = bits.astype(np.uint16).view(F16), bits.astype(np.uint8).view(fp8)
    outs = [sim.empty(2**16, dtype) for dtype in (np.uint8, np.uint8, F16)]
    function, largest = sim.load(compile_source(sm), name), float(ml_dtypes.finfo(fp8).max)
    for nudge in (-1, 0, 1):
        singles = (halves.astype(F32).view(np.int32) + nudge).view(F32)
        sources = map(sim.upload, (singles, halves, codes.view(np.uint8)))
        sim.launch(function, *sources, *outs, grid=256, threads=128)
        with np.errstate(invalid="ignore"):
            for out, values in zip(outs, (singles, halves), strict=False):
                assert_same(sim.download(out).view(fp8), values.astype(F32).clip(-largest, largest))
            assert_same(sim.download(outs[2]), codes.astype(F32))


@case()
def cuda_warps(sim, rng):
    source, i = rng.integers(-(2**31), 2**31, 32, np.int32), np.arange(32)
    a, bits = source.astype(np.int64), source.view(np.uint32).astype(np.int64)
    quads = source.view(np.int8).reshape(32, 4)
    mixed = np.stack([quads, quads[::-1]], 2)[:, :2].copy().reshape(32, 4).view(np.int32).ravel()
    rows = [
        a[i - 3 * (i % 8 >= 3)], a[i + 5 * (i < 27)], a[i ^ 9], a[i // 4 * 4 + 2],
        sum((a < 0) << i), 1, a.sum(), a.min(), sum(a < 0), mixed,
        bits[::-1] << i | bits >> 32 - i, a + (quads.astype(np.int64) * quads[::-1]).sum(1),
        a * a[::-1] >> 32, [x.bit_count() + 32 - x.bit_length() for x in bits.tolist()],
    ]  # fmt: skip
    check_rows(sim, 80, "warps", source, rows)


@case()
def cuda_clamps(sim, rng):
    a = rng.integers(-(2**31), 2**31, 32, np.int32)
    rows = [np.minimum(a, a[::-1]).clip(0), np.maximum(a, a[::-1]).clip(0)]
    check_rows(sim, 90, "clamps", a, rows)


@case()
def cuda_double_signs(sim, rng):
    a = rng.normal(size=32)
    check_rows(sim, 80, "signs", a, [np.copysign(a, a[::-1])])


@case()
def cuda_staged_sum(sim, rng):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    x, out = rng.integers(1, 100, 3 * 5 * 256, np.int32), sim.empty(1, np.int32)
    sim.set(order="reversed")
    function = sim.load(compile_source(80), "staged")
    sim.launch(function, sim.upload(x), sim.empty(3, np.int32), out, 5, grid=3, threads=64)
    assert_same(sim.download(out), [sum(map(steps, x.tolist()))])


@case()
def cuda_cluster_swap(sim, rng):
    x, out = rng.integers(0, 1000, (2, 2, 128), np.int32), sim.empty((2, 2, 128), np.int32)
    function = sim.load(compile_source(90, SOURCE.with_name("clusters.cu")), "swap")
    sim.launch(function, sim.upload(x), out, grid=4, threads=128, overlap=True)
    assert_same(sim.download(out), x[:, ::-1])


@case()
def cuda_turns(sim, rng):
    rows = [rng.integers(-1000, 1000, 32, np.int32)]
    for step in range(6):
        rows.append(3 * rows[-1] + step % 2)
    out = sim.empty((6, 32), np.int32)
    sim.launch(sim.load(compile_source(90), "turns"), sim.upload(rows[0]), out, threads=64)
    assert_same(sim.download(out), rows[1:])
