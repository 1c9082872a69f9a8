"""Runs a compiled kernel of triton_kernels.py through the driver API, without Triton."""

from __future__ import annotations

import ctypes as c
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from layers.base import GROUP, Array, Layer
from layers.floats import FloatLayer
from layers.pairs import E4M3, PairLayer
from lowp_abi import Buffer, Device, Part

MAX_DYNAMIC_SHARED_BYTES = 8  # A CUfunction_attribute.
# The kernel for each recipe of two narrow operands, and all the kernels that split no sum.
PAIR_KINDS = {"fp8-row": "by_rows", "fp8-block": "by_blocks"}
UNSPLIT = ("plain", *PAIR_KINDS.values())


@dataclass(frozen=True)
class Config:
    kind: str  # The kernel's name: plain or tuned for int4, else that of a float format.
    m: int
    n: int
    k: int
    warps: int
    stages: int
    split: int = 1

    def fits(self, layer: Layer) -> bool:
        kinds = [layer.name] if isinstance(layer, FloatLayer) else ["plain", "tuned"]
        if isinstance(layer, PairLayer):
            kinds = [PAIR_KINDS.get(layer.recipe, "")]
        if self.kind not in kinds or layer.x != ("bf16" if self.kind == "mxfp4" else "f16"):
            return False
        step = max(GROUP, self.k) * self.split
        return layer.n % self.n == 0 and layer.k % step == 0

    def __str__(self) -> str:
        return (
            f"{self.m}x{self.n}x{self.k}, {self.warps} warps, {self.stages} stages, "
            f"split {self.split}"
        )


@dataclass(frozen=True)
class Box:
    """What Triton chose for one tensor descriptor."""

    sizes: tuple[int, ...]
    swizzle: int


@dataclass(frozen=True)
class Compiled:
    config: Config
    ptx: str  # On AMD, LLVM IR.
    cubin: bytes  # On AMD, a code object.
    shared_bytes: int
    boxes: tuple[Box, ...] = ()

    @property
    def threads(self) -> int:
        """Warp specialisation adds to the configured warps."""
        required = re.search(r"\.reqntid (\d+)", self.ptx)
        return int(required[1]) if required else 32 * self.config.warps


def driver_call(device: Device, name: str, *arguments: Any) -> None:
    function = c.CFUNCTYPE(c.c_int)(device.runtime.lowpDriverSymbol(device.handle, name.encode()))
    if status := function(*arguments):
        reason = ""
        if symbol := device.runtime.lowpDriverSymbol(device.handle, b"lowpSimLastError"):
            reason = ": " + c.CFUNCTYPE(c.c_char_p)(symbol)().decode()
        raise RuntimeError(f"{name} gave error {status}{reason}")


def describe(buffer: Buffer, shape: Sequence[int], box: Box) -> list[Array]:
    """A tensor of bytes as Triton passes it: a tensor map, then the sizes and the strides."""
    rank, memory = len(shape), np.zeros(192, np.uint8)
    tensor_map = memory[-memory.ctypes.data % 64 :][:128]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    arrays = (c.c_uint64 * rank)(*shape[::-1]), (c.c_uint64 * rank)(*strides[-2::-1])
    steps = (c.c_uint * rank)(*box.sizes[::-1]), (c.c_uint * rank)(*[1] * rank)
    first = c.c_void_p(tensor_map.ctypes.data), 0, rank, c.c_uint64(buffer.address)
    modes = 0, box.swizzle, 0, 0
    driver_call(buffer.device, "cuTensorMapEncodeTiled", *first, *arrays, *steps, *modes)
    return [tensor_map, *(np.array(number, np.int64) for number in (*shape, *strides))]


def encode(element: str, bits: int, values: Array) -> Array:
    return Part(element, "", 0, "plain", bits, values.shape).encode(values)


@cache
def _code_bytes(layer: FloatLayer) -> Array:
    return encode(layer.format.code, 8, layer.parts[0])


def _pack_floats(layer: FloatLayer, config: Config) -> list[Array]:
    def tiles(part: Array) -> Array:
        split = part.reshape(layer.n // config.n, config.n, layer.k // config.k, -1)
        return np.ascontiguousarray(np.swapaxes(split, 1, 2))

    codes, scale = _code_bytes(layer), layer.parts[1]
    if config.kind == "mxfp4":
        pairs = codes[:, 0::2] | codes[:, 1::2] << 4
        return [tiles(pairs), tiles(encode(layer.format.scale, 8, scale))]
    first, second = np.split(tiles(codes).astype(np.uint16), 2, axis=-1)
    return [(first & 128) << 8 | (first & 127) << 7 | (second & 128) << 7 | second & 127, scale]


def pack(layer: Layer, config: Config) -> list[Array]:
    """The weight arguments of a kernel, in order."""
    if isinstance(layer, PairLayer):
        return [encode(E4M3, 8, layer.parts[0]), layer.parts[1]]
    if isinstance(layer, FloatLayer):
        return _pack_floats(layer, config)
    codes, scale, zero = layer.parts
    if config.kind == "plain":
        words = (codes[:, 0::2] | codes[:, 1::2] << 4).view(np.uint32)
        return [np.ascontiguousarray(part.T) for part in (words, scale, zero)]
    nibbles = codes.reshape(-1, config.n, layer.k // GROUP, 4, 32)
    halves = sum(nibbles[..., p, :].astype(np.uint16) << 4 * p for p in range(4))
    bias = (-1024.0 - zero).astype(np.float16)
    groups = np.stack([scale, bias], axis=-1).reshape(-1, config.n, layer.k // GROUP, 2)
    return [np.ascontiguousarray(np.swapaxes(part, 1, 2)) for part in (halves, groups)]


class Loaded:
    """A kernel on device 0."""

    def __init__(self, device: Device, kernel: Compiled) -> None:
        self.device, self.kernel = device, kernel
        context, module, self.function = c.c_void_p(), c.c_void_p(), c.c_void_p()
        image = kernel.cubin if device.kind == "gpu" else kernel.ptx.encode()
        api = "hip" if "amdgpu_kernel" in kernel.ptx else "cu"
        self.launcher = "cuLaunchKernel" if api == "cu" else "hipModuleLaunchKernel"
        if api == "cu":
            driver_call(device, "cuDevicePrimaryCtxRetain", c.byref(context), 0)
            driver_call(device, "cuCtxSetCurrent", context)
        driver_call(device, f"{api}ModuleLoadData", c.byref(module), image)
        name = kernel.config.kind.encode()
        driver_call(device, f"{api}ModuleGetFunction", c.byref(self.function), module, name)
        if api == "cu":
            shared = (MAX_DYNAMIC_SHARED_BYTES, kernel.shared_bytes)
            driver_call(device, "cuFuncSetAttribute", self.function, *shared)

    def launch(
        self, grid: Sequence[int], first: list[Array], words: Sequence[int], stream: int = 0
    ) -> None:
        """The arguments are the bytes of each of `first`, and then `words`."""
        # Triton appends two scratch pointers that these kernels do not use.
        values = [*first, *(np.array(word, np.uint64) for word in (*words, 0, 0))]
        arguments = (c.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shape = (*grid, self.kernel.threads, 1, 1, self.kernel.shared_bytes)
        handle = c.c_void_p(stream)
        driver_call(self.device, self.launcher, self.function, *shape, handle, arguments, None)


class Runner:
    """One kernel with its activations, result and scratch memory, on device 0."""

    def __init__(self, device: Device, kernel: Compiled, layer: Layer, m: int) -> None:
        self.device = device
        self.m, self.sizes = m, (layer.n, layer.k, m)
        config = kernel.config
        self.grid = (layer.n // config.n, -(-self.m // config.m), config.split)
        x, *scales = layer.inputs(m)
        x = encode(E4M3, 8, x) if scales else encode(layer.x, 16, x)
        self.x = [Buffer.holding(device, part) for part in (x, *scales)]
        self.y = Buffer(device, 2 * self.m * layer.n)
        self.scratch = []
        if config.kind not in UNSPLIT:
            counters = Buffer.holding(device, np.zeros(self.grid[0] * self.grid[1], np.int32))
            self.scratch = [Buffer(device, 4 * config.split * self.m * layer.n), counters]

        self.loaded = Loaded(device, kernel)

    def launch(self, weights: list[Buffer], stream: int = 0) -> None:
        pointers = [buffer.address for buffer in (*self.x, *weights, *self.scratch, self.y)]
        self.loaded.launch(self.grid, [], (*pointers, *self.sizes), stream)

    def result(self) -> Array:
        self.device.synchronize()
        return self.y.read().view(np.float16).reshape(self.m, -1)
