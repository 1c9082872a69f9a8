"""Calibration by Triton's reductions, scans, layout changes, atomics and library calls."""

import math

import numpy as np
import triton
import triton.language as tl
from sim_cases import BF16, F16, F32, assert_same, assert_within, case, roundoff
from sim_triton import launch
from triton.language.extra import libdevice


@triton.jit
def softmax_kernel(x, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * width + columns
    row = tl.load(x + places, columns < width, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, weights / tl.sum(weights, 0), columns < width)


@case(
    {"dtype": F32, "width": 781, "sm": 80},
    {"dtype": F16, "width": 2000, "sm": 89, "num_warps": 16},
    {"dtype": BF16, "width": 20, "sm": 80, "num_warps": 2},
)
def softmax(sim, rng, dtype, width, **options):
    x = rng.uniform(-1, 1, (5, width)).astype(dtype)
    y = sim.empty(x.shape, dtype)
    block = triton.next_power_of_2(width)
    launch(sim, softmax_kernel, 5, sim.upload(x), y, width, BLOCK=block, **options)
    expected = np.exp(x.astype(np.float64))
    expected /= expected.sum(1, keepdims=True)
    # No value passes through more than 32 roundings to f32.
    assert_within(sim.download(y), expected, (roundoff(dtype) + 32 * roundoff(F32)) * expected)


@triton.jit
def layer_norm_kernel(x, gain, bias, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    present, places = columns < width, tl.program_id(0) * width + columns
    row = tl.load(x + places, present, 0).to(tl.float32)
    centred = tl.where(present, row - tl.sum(row, 0) / width, 0)
    normal = centred * (1 / tl.sqrt(tl.sum(centred * centred, 0) / width + 1e-5))
    result = normal * tl.load(gain + columns, present) + tl.load(bias + columns, present)
    tl.store(y + places, result, present)


@case({"dtype": F16, "width": 768, "sm": 80}, {"dtype": BF16, "width": 333, "sm": 89})
def layer_norm(sim, rng, dtype, width, sm):
    shapes = [(4, width), width, width]
    inputs = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    y = sim.empty((4, width), dtype)
    launch(sim, layer_norm_kernel, 4, *map(sim.upload, inputs), y, width, BLOCK=1024, sm=sm)
    x, gain, bias = (array.astype(np.float64) for array in inputs)
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    size = (np.abs(normal) + 1) * np.abs(gain) + np.abs(bias)
    expected = normal * gain + bias
    bound = roundoff(dtype) * np.abs(expected) + 64 * roundoff(F32) * size
    assert_within(sim.download(y), expected, bound)


@triton.jit
def tile_kernel(x, transposed, sums, peaks, scans, ordered, R: tl.constexpr, C: tl.constexpr):
    r, c = tl.arange(0, R), tl.arange(0, C)
    places = r[:, None] * C + c[None, :]
    tile = tl.load(x + places)
    tl.store(transposed + c[:, None] * R + r[None, :], tl.trans(tile))
    tl.store(sums + c, tl.sum(tile.to(tl.int32), 0))
    tl.store(sums + C + r, tl.sum(tile.to(tl.int32), 1))
    tl.store(peaks + r, tl.argmax(tile, 1))
    tl.store(peaks + R + c, tl.argmin(tile, 0))
    tl.store(scans + places, tl.cumsum(tile.to(tl.int32), 0) + tl.cumsum(tile.to(tl.int32), 1))
    tl.store(ordered + places, tl.sort(tile))


@case(
    {"dtype": "int8", "shape": (32, 16), "num_warps": 2},
    {"dtype": "float16", "shape": (64, 16), "num_warps": 4, "sm": 90},
    {"dtype": "float32", "shape": (4, 8), "num_warps": 8, "sm": 89},
    {"dtype": "int64", "shape": (16, 16), "num_warps": 1},
)
def tile_operations(sim, rng, dtype, shape, **options):
    rows, columns = shape
    x = rng.integers(-100, 100, shape)
    expected = [
        x.T.astype(dtype),
        np.concatenate([x.sum(0), x.sum(1)]).astype(np.int32),
        np.concatenate([x.argmax(1), x.argmin(0)]).astype(np.int32),
        (x.cumsum(0) + x.cumsum(1)).astype(np.int32),
        np.sort(x).astype(dtype),
    ]
    outputs = [sim.empty(array.shape, array.dtype) for array in expected]
    launch(sim, tile_kernel, 1, sim.upload(x.astype(dtype)), *outputs, R=rows, C=columns, **options)
    for output, array in zip(outputs, expected, strict=True):
        assert_same(sim.download(output), array)


@triton.jit
def atomics_kernel(x, bins, sums, halves, extremes, locked, lock, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * BLOCK + i)
    tl.atomic_add(bins + tl.arange(0, 32), tl.histogram(values, 32), sem="relaxed")
    tl.atomic_add(sums + values % 4, values.to(tl.float32))
    tl.atomic_add(halves + i, values.to(halves.dtype.element_ty))
    tl.atomic_max(extremes, tl.sum(values, 0).to(tl.float32))
    tl.atomic_min(extremes + 1, -tl.sum(values, 0).to(tl.float32))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(locked + i, tl.load(locked + i) + tl.gather(values, BLOCK - 1 - i, 0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@case({"half": F16, "sm": 80}, {"half": BF16, "sm": 89}, {"half": BF16, "sm": 90})
def atomics(sim, rng, half, sm):
    x = rng.integers(0, 32, (6, 512)).astype(np.int32)
    expected = [
        np.bincount(x.ravel(), minlength=32).astype(np.int32),
        np.bincount(x.ravel() % 4, x.ravel()).astype(F32),
        x.sum(0).astype(half),
        np.array([1, -1], F32) * F32.type(x.sum(1).max()),
        x.sum(0)[::-1].astype(np.int32),
        np.zeros(1, np.int32),
    ]
    outputs = [sim.upload(np.zeros_like(array)) for array in expected]
    sim.set(order="shuffled")
    launch(sim, atomics_kernel, 6, sim.upload(x), *outputs, BLOCK=512, sm=sm)
    for output, array in zip(outputs, expected, strict=True):
        assert_same(sim.download(output), array)


@triton.jit
def library_kernel(x, y, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    value = tl.load(x + i)
    tl.store(y + i, libdevice.sin(value * 1048576))
    tl.store(y + BLOCK + i, libdevice.exp(value))
    tl.store(y + 2 * BLOCK + i, libdevice.log(tl.abs(value)))
    tl.store(y + 3 * BLOCK + i, libdevice.tanh(value))
    tl.store(y + 4 * BLOCK + i, libdevice.erf(value))
    tl.store(y + 5 * BLOCK + i, libdevice.pow(tl.abs(value), value))
    tl.store(y + 6 * BLOCK + i, libdevice.rsqrt(tl.abs(value)))
    tl.store(y + 7 * BLOCK + i, libdevice.atan(value))
    tl.store(y + 8 * BLOCK + i, libdevice.floor(value) + libdevice.rint(value))
    tl.store(y + 9 * BLOCK + i, libdevice.cos(value * 1099511627776.0))


@case({"dtype": "float32"}, {"dtype": "float64"})
def math_library(sim, rng, dtype):
    """NVIDIA's library has divergent loops, calls, tables, local arrays and directed rounding."""
    x = rng.uniform(-5, 5, 128).astype(dtype)
    y = sim.empty((10, 128), dtype)
    launch(sim, library_kernel, 1, sim.upload(x), y, BLOCK=128)
    x = x.astype(np.float64)
    expected = np.array([
        np.sin(x * 2**20), np.exp(x), np.log(np.abs(x)), np.tanh(x), [*map(math.erf, x)],
        np.abs(x) ** x, np.abs(x) ** -0.5, np.arctan(x), np.floor(x) + np.rint(x),
        np.cos(x * 2**40),
    ])  # fmt: skip
    # The library is good to 4 units in the last place, and NumPy to 1.
    assert_within(sim.download(y), expected, 10 * roundoff(dtype) * np.abs(expected))


@triton.jit
def random_kernel(y, seed, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.randint(seed, i))


@case()
def philox(sim, rng):
    y = sim.empty(256, np.uint32)
    launch(sim, random_kernel, 1, y, 1234, BLOCK=256)
    low = np.uint64(0xFFFFFFFF)
    c0, c1, c2, c3 = np.arange(256, dtype=np.uint64), *np.zeros((3, 256), np.uint64)
    for step in range(10):
        k0, k1 = (1234 + step * 0x9E3779B9) % 2**32, step * 0xBB67AE85 % 2**32
        p0, p2 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = p2 >> 32 ^ c1 ^ k0, p2 & low, p0 >> 32 ^ c3 ^ k1, p0 & low
    assert_same(sim.download(y), c0)
