"""Calls a library from `lowp-compile --emit so` through the runtime's C API.

It needs only NumPy. Tests and the GPU bundle use it:

    device = Device("sim")
    layer = Module(device, "layer.so").function()
    (y,) = layer(x, codes, scale, zero)

Memory that belongs to another library, such as PyTorch, is passed as
`Tensor(part, address, shape, strides)`.
"""

from __future__ import annotations

import ctypes as c
import math
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

LIBRARY_DIR = Path(__file__).resolve().parent.parent / "build" / "lib"
INVALID_ARGUMENT, NO_DEVICE, INCOMPATIBLE, OUT_OF_MEMORY, DEVICE_ERROR = range(1, 6)
GARBAGE = 0xFF  # A NaN in every float type of 16 bits or more, in E4M3FN, E5M2 and E8M0.


def is_amd(target: str) -> bool:
    return target.startswith("gfx")


def _struct(**fields: Any) -> Any:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


# The structs of Descriptor.h, Runtime.h and Simulator.h.
_int, _text, _pointer, _to = c.c_int64, c.c_char_p, c.c_void_p, c.POINTER
_Part = _struct(type=_text, role=_text, owner=_int, use=_int, bits=_int, rank=_int, sizes=_to(_int))
_Entry = _struct(
    name=_text,
    argument_count=_int,
    arguments=_to(_Part),
    result_count=_int,
    results=_to(_Part),
    functions=_pointer * 3,
)
_Kernel = _struct(name=_text, parameters=_text, schedule=_text, threads=_int, shared=_int)
_Descriptor = _struct(
    version=_int,
    target=_text,
    ptx=_text,
    cubin=_pointer,
    cubin_size=_int,
    entry_count=_int,
    entries=_to(_Entry),
)
_Tensor = _struct(data=_pointer, rank=_int, sizes=_to(_int), strides=_to(_int))
_Prepared = _struct(data=_pointer, bytes=_int, tag=c.c_uint64 * 3)
_OnNote = c.CFUNCTYPE(None, _pointer, _text)
_OnLaunch = c.CFUNCTYPE(None, _pointer, _to(_Kernel), _int, _pointer)
_Call = _struct(
    entry=_int,
    argument_count=_int,
    arguments=_to(_Tensor),
    result_count=_int,
    results=_to(_Tensor),
    prepared=_Prepared,
    workspace=_pointer,
    workspace_bytes=_int,
    stream=_pointer,
    user=_pointer,
    on_note=_OnNote,
    on_launch=_OnLaunch,
)
_COUNTS = (
    "blocks",
    "blocks_run",
    "threads",
    "shared_bytes",
    "instructions",
    "mma_instructions",
    "global_load_bytes",
    "global_store_bytes",
    "async_bytes_in_flight",
    "shared_bank_conflicts",
    "extrapolated",
    "forms",
)
_SimLaunch = _struct(name=_text, **dict.fromkeys(_COUNTS, c.c_uint64))


class LowpError(RuntimeError):
    """A failure of the runtime. `status` is a LowpStatus, such as NO_DEVICE."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _code_values(name: str) -> Array | None:
    """The value of each code of a float type of at most 8 bits, such as f6E2M3FN."""
    match = re.fullmatch(r"f[468]E(\d)M(\d)(\w*)", name)
    if not match:
        return None
    if name == "f8E8M0FNU":
        return np.append(np.ldexp(1.0, np.arange(255) - 127), np.nan).astype(np.float32)
    exponent_bits, mantissa_bits, unsigned_zero = int(match[1]), int(match[2]), "UZ" in match[3]
    field, mantissa = np.divmod(np.arange(1 << exponent_bits + mantissa_bits), 1 << mantissa_bits)
    bias = (1 << exponent_bits - 1) - (not unsigned_zero)
    sizes = np.ldexp((field > 0) + mantissa / (1 << mantissa_bits), np.maximum(field, 1) - bias)
    if name == "f8E5M2":
        sizes[-4:] = np.inf, np.nan, np.nan, np.nan
    if name == "f8E4M3FN":
        sizes[-1] = np.nan
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    if unsigned_zero:
        values[0x80] = np.nan
    return values


def _find_codes(name: str, table: Array, values: npt.ArrayLike) -> Array:
    wanted = np.asarray(values).astype(np.float64)
    order = np.argsort(table, kind="stable").astype(np.uint8)
    codes = order[np.minimum(np.searchsorted(table[order], wanted), table.size - 1)]
    if not np.array_equal(table[codes], wanted, equal_nan=True):
        raise ValueError(f"not every value is one that {name} holds; round them first")
    if table[table.size // 2] == 0:
        return np.where((wanted == 0) & np.signbit(wanted), np.uint8(table.size // 2), codes)
    return np.asarray(codes)


@dataclass(frozen=True)
class Part:
    """One buffer of a function's argument or result. A dynamic size is -1."""

    type: str
    role: str
    owner: int
    use: str
    bits: int
    shape: Shape

    @property
    def storage(self) -> np.dtype[Any]:
        """What holds one element while it is unpacked."""
        if self.type in ("f16", "f32", "f64"):
            return np.dtype(f"f{self.bits // 8}")
        signed = self.type.startswith(("i", "si"))
        return np.dtype(f"{'i' if signed else 'u'}{max(self.bits // 8, 1)}")

    def encode(self, values: npt.ArrayLike) -> Array:
        """Casts values to `storage`. bf16 rounds from f32; narrower floats must be exact."""
        if (table := _code_values(self.type)) is not None:
            return _find_codes(self.type, table, values)
        if self.type != "bf16":
            return np.asarray(values).astype(self.storage)
        single = np.array(values, np.float32)
        bits = single.view(np.uint32)
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        return np.where(np.isnan(single), 0x7FFF, rounded).astype(np.uint16)

    def decode(self, stored: Array) -> Array:
        """The values of unpacked elements. bf16 and narrower floats widen to f32."""
        if (table := _code_values(self.type)) is not None:
            return np.asarray(table[stored])
        if self.type == "bf16":
            return (stored.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return (stored ^ 8) - 8 if self.type == "i4" and self.bits == 4 else stored

    @property
    def pack(self) -> int:
        """The fewest elements that fill whole bytes."""
        return 8 // math.gcd(self.bits, 8)

    def row_major(self, shape: Shape) -> Shape:
        """Strides in elements, with each row starting on a byte."""
        strides, stride = [], 1
        for size in reversed(shape):
            strides.append(stride)
            stride = -(-stride * size // self.pack) * self.pack
        return tuple(reversed(strides))


class Buffer:
    """Device memory that starts as garbage, and is freed with this object."""

    def __init__(self, device: Device, size: int) -> None:
        self.device, self.size = device, size
        pointer = _pointer()
        device.call("lowpAllocate", device.handle, _int(size), c.byref(pointer))
        self.address = pointer.value or 0
        self.free = weakref.finalize(self, device.call, "lowpFree", device.handle, pointer)
        self.free.atexit = False
        self.fill(GARBAGE)

    @staticmethod
    def holding(device: Device, data: Array) -> Buffer:
        buffer = Buffer(device, data.nbytes)
        buffer.write(np.ascontiguousarray(data))
        return buffer

    def fill(self, byte: int) -> None:
        self._transfer("lowpFill", _pointer(self.address), c.c_uint8(byte))

    def read(self) -> Array:
        data = np.empty(self.size, np.uint8)
        self._transfer("lowpCopyToHost", _pointer(data.ctypes.data), _pointer(self.address))
        return data

    def write(self, data: Array) -> None:
        if data.nbytes != self.size or not data.flags.c_contiguous:
            raise ValueError(f"the buffer takes {self.size} contiguous bytes")
        self._transfer("lowpCopyToDevice", _pointer(self.address), _pointer(data.ctypes.data))

    def _transfer(self, function: str, *arguments: Any) -> None:
        self.device.call(function, self.device.handle, *arguments, _int(self.size))


@dataclass(frozen=True)
class Tensor:
    """A part on a device. Address 0 means unknown, or no longer needed.

    Strides count elements, and None is row-major. Only a tensor that has its
    `buffer` can be read and written from here.
    """

    part: Part
    address: int
    shape: Shape
    strides: Shape | None = None
    buffer: Buffer | None = None

    def read(self) -> Array:
        return self.part.decode(self._view(self._unpack()).copy())

    def write(self, values: npt.ArrayLike) -> None:
        elements = self._unpack()
        self._view(elements)[...] = self.part.encode(values)
        if self.part.bits == 4:
            elements = (elements[0::2] & 15) | (elements[1::2] << 4)
        if self.part.bits == 6:
            p, q, r, s = elements.reshape(-1, 4).T
            elements = np.stack([p | q << 6, q >> 2 | r << 4, r >> 4 | s << 2], axis=-1).ravel()
        self._buffer().write(elements)

    def neighbours_untouched(self) -> bool:
        """Whether each byte of the buffer with no element in it is still garbage."""
        data = self._buffer().read()
        owned = np.zeros(data.size * 8 // self.part.bits, bool)
        self._view(owned)[...] = True
        if self.part.bits == 4:
            owned = owned[0::2] | owned[1::2]
        if self.part.bits == 6:
            fours = owned.reshape(-1, 4)
            owned = (fours[:, :-1] | fours[:, 1:]).ravel()
        return bool((data[~owned.repeat(max(self.part.bits // 8, 1))] == GARBAGE).all())

    def _buffer(self) -> Buffer:
        if self.buffer is None:
            raise ValueError("this tensor's memory belongs to someone else")
        return self.buffer

    def _unpack(self) -> Array:
        data = self._buffer().read()
        if self.part.bits == 4:
            data = np.stack([data & 15, data >> 4], axis=-1).ravel()
        if self.part.bits == 6:
            p, q, r = data.reshape(-1, 3).T
            data = np.stack([p, p >> 6 | q << 2, q >> 4 | r << 4, r >> 2], axis=-1).ravel() & 63
        return data.view(self.part.storage)

    def _view(self, elements: Array) -> Array:
        first = (self.address - self._buffer().address) * 8 // self.part.bits
        strides = self.strides or self.part.row_major(self.shape)
        return np.lib.stride_tricks.as_strided(
            elements[first:], self.shape, [stride * elements.itemsize for stride in strides]
        )


class Device:
    """A GPU, a simulator or the CPU. It stays open until the process ends.

    `target` picks AMD's GPU or simulator if it is one of AMD's, and else NVIDIA's.
    """

    def __init__(
        self,
        kind: Literal["gpu", "sim", "cpu"],
        ordinal: int = 0,
        *,
        target: str = "",
        library_dir: Path = LIBRARY_DIR,
    ) -> None:
        self.runtime = c.CDLL(str(library_dir / "liblowp_runtime.so"))
        for function in (
            "lowpLastError",
            "lowpDeviceName",
            "lowpDeviceArchitecture",
            "lowpLoadNote",
        ):
            getattr(self.runtime, function).restype = _text
        self.runtime.lowpDriverSymbol.restype = _pointer
        self.kind, self.handle = kind, _pointer()
        kinds = ["gpu", "sim", "cpu", "amd-gpu", "amd-sim"]
        number = kinds.index(f"amd-{kind}" if is_amd(target) else kind)
        self.call("lowpOpenDevice", number, ordinal, c.byref(self.handle))
        self.architecture: str = self.runtime.lowpDeviceArchitecture(self.handle).decode()
        self.name: str = self.runtime.lowpDeviceName(self.handle).decode()

    def call(self, function: str, *arguments: Any) -> None:
        """Calls a function of Runtime.h that returns a status."""
        if status := getattr(self.runtime, function)(*arguments):
            raise LowpError(status, self.runtime.lowpLastError().decode(errors="replace"))

    def empty(
        self, part: Part, shape: Shape, *, strides: Shape | None = None, margin: int = 0
    ) -> Tensor:
        """A tensor of garbage, with `margin` more elements of it on each side.

        Buffers are aligned to 256 bytes, so a margin of 1 misaligns the tensor.
        """
        steps = zip(shape, strides or part.row_major(shape), strict=True)
        reaches = [max(size - 1, 0) * stride for size, stride in steps]
        pack_bytes = part.pack * part.bits // 8
        before = -(-(margin - sum(r for r in reaches if r < 0)) // part.pack) * pack_bytes
        after = -(-(margin + sum(r for r in reaches if r > 0) + 1) // part.pack) * pack_bytes
        buffer = Buffer(self, before + after)
        return Tensor(part, buffer.address + before, shape, strides, buffer)

    def upload(
        self, part: Part, values: npt.ArrayLike, *, strides: Shape | None = None, margin: int = 0
    ) -> Tensor:
        tensor = self.empty(part, np.shape(values), strides=strides, margin=margin)
        tensor.write(values)
        return tensor

    def create_stream(self) -> int:
        stream = _pointer()
        self.call("lowpCreateStream", self.handle, c.byref(stream))
        return stream.value or 0

    def synchronize(self, stream: int = 0) -> None:
        self.call("lowpSynchronize", self.handle, _pointer(stream))

    def set_options(self, **options: object) -> None:
        """Resets the simulator's options, then sets these (see Simulator.h)."""
        self._simulator("lowpSimResetOptions", None)()
        for name, value in ({"strict": 1} | options).items():
            if self._simulator("lowpSimSetOption", c.c_int)(name.encode(), str(value).encode()):
                reason = self._simulator("lowpSimLastError", _text)()
                raise LowpError(INVALID_ARGUMENT, reason.decode())

    def take_counts(self) -> list[dict[str, Any]]:
        """The simulator's counts for each launch since the last call."""
        launches = []
        for index in range(self._simulator("lowpSimLaunchCount", c.c_size_t)()):
            launch = _SimLaunch()
            self._simulator("lowpSimGetLaunch", c.c_int)(c.c_size_t(index), c.byref(launch))
            counts = {name: getattr(launch, name) for name in _COUNTS}
            launches.append({"name": launch.name.decode(), **counts})
        self._simulator("lowpSimClearLaunches", None)()
        return launches

    def _simulator(self, name: str, result: Any) -> Callable[..., Any]:
        address = self.runtime.lowpDriverSymbol(self.handle, name.encode())
        if not address:
            raise LowpError(INVALID_ARGUMENT, f"{self.name} is not the simulator")
        function: Callable[..., Any] = c.CFUNCTYPE(result)(address)
        return function


class Module:
    """A compiled library, loaded on a device."""

    def __init__(self, device: Device, path: str | Path) -> None:
        # dlopen knows a library by its path, and would miss a recompiled one.
        with tempfile.TemporaryDirectory() as folder:
            self._library = c.CDLL(shutil.copy(str(path), folder))
        self.descriptor = _Descriptor.in_dll(self._library, "lowp_module")
        self.device, self.handle = device, _pointer()
        device.call("lowpLoad", device.handle, c.byref(self.descriptor), c.byref(self.handle))
        weakref.finalize(self, device.runtime.lowpUnload, self.handle).atexit = False
        self.target: str = self.descriptor.target.decode()
        self.load_note: str = device.runtime.lowpLoadNote(self.handle).decode()

    @property
    def binary(self) -> bytes:
        """The cubin, or on AMD the code object."""
        return c.string_at(self.descriptor.cubin, self.descriptor.cubin_size)

    def function(self, name: str | None = None) -> Function:
        """The function of that name; by default the only one, or else `main`."""
        entry = _int(0)
        if name is not None or self.descriptor.entry_count != 1:
            wanted = ("main" if name is None else name).encode()
            self.device.call("lowpFindEntry", c.byref(self.descriptor), wanted, c.byref(entry))
        return Function(self, entry.value)


@dataclass(frozen=True)
class Prepared:
    """A function's repacked weights."""

    buffer: Buffer
    tag: tuple[int, ...]


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    threads: int
    schedule: str


@dataclass(frozen=True)
class Plan:
    """What a run would do. Each note gives the reason for a slow path."""

    workspace_size: int
    launches: list[Launch]
    notes: list[str]


def _read_part(part: Any) -> Part:
    use = ("plain", "weight", "prepared")[part.use]
    shape = tuple(part.sizes[: part.rank])
    return Part(part.type.decode(), part.role.decode(), part.owner, use, part.bits, shape)


def _pack_tensors(tensors: Sequence[Tensor]) -> Any:
    packed = (_Tensor * len(tensors))()
    for slot, tensor in zip(packed, tensors, strict=True):
        slot.data, slot.rank = int(tensor.address), len(tensor.shape)
        slot.sizes = (_int * slot.rank)(*tensor.shape)
        if tensor.strides is not None:
            slot.strides = (_int * slot.rank)(*tensor.strides)
    return packed


class Function:
    """One function of a module. Each method takes all the argument parts."""

    def __init__(self, module: Module, index: int) -> None:
        self.module, self.device, self.index = module, module.device, index
        entry = module.descriptor.entries[index]
        self.name: str = entry.name.decode()
        self.arguments = [_read_part(part) for part in entry.arguments[: entry.argument_count]]
        self.results = [_read_part(part) for part in entry.results[: entry.result_count]]

    def __call__(self, *values: npt.ArrayLike) -> list[Array]:
        """Uploads, prepares, runs and downloads."""
        arguments = self.upload(*values)
        results = self.empty_results(arguments)
        prepared = self.prepare(arguments)
        workspace = self.workspace(arguments, results)
        self.run(arguments, results, prepared=prepared, workspace=workspace)
        self.device.synchronize()
        return [result.read() for result in results]

    def upload(self, *values: npt.ArrayLike) -> list[Tensor]:
        return [self.device.upload(*pair) for pair in zip(self.arguments, values, strict=True)]

    def result_shapes(self, arguments: Sequence[Tensor]) -> list[Shape]:
        shapes = []
        for index, part in enumerate(self.results):
            sizes = (_int * len(part.shape))()
            self._call("lowpResultSizes", self._pack(arguments), _int(index), sizes)
            shapes.append(tuple(sizes))
        return shapes

    def empty_results(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.results, self.result_shapes(arguments), strict=True)
        return [self.device.empty(*pair) for pair in pairs]

    def prepare(self, arguments: Sequence[Tensor], *, stream: int = 0) -> Prepared:
        call, size = self._pack(arguments, stream=stream), _int()
        self._call("lowpPreparedSize", call, c.byref(size))
        buffer = Buffer(self.device, size.value)
        call.prepared = _Prepared(buffer.address, buffer.size)
        self._call("lowpPrepare", call)
        return Prepared(buffer, tuple(call.prepared.tag))

    def unprepare(
        self, arguments: Sequence[Tensor], prepared: Prepared, *, stream: int = 0
    ) -> None:
        self._call("lowpUnprepare", self._pack(arguments, None, prepared, stream=stream))

    def plan(self, arguments: Sequence[Tensor], results: Sequence[Tensor] | None = None) -> Plan:
        launches: list[Launch] = []
        notes: list[str] = []

        def on_launch(_user: object, kernel: Any, blocks: int, _arguments: object) -> None:
            name, schedule = kernel[0].name.decode(), kernel[0].schedule.decode()
            launches.append(Launch(name, blocks, kernel[0].threads, schedule))

        call, size = self._pack(arguments, results), _int()
        call.on_note = _OnNote(lambda _user, text: notes.append(text.decode()))
        call.on_launch = _OnLaunch(on_launch)
        self._call("lowpWorkspaceSize", call, c.byref(size))
        return Plan(size.value, launches, notes)

    def workspace(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor] | None = None
    ) -> Buffer:
        return Buffer(self.device, self.plan(arguments, results).workspace_size)

    def run(
        self,
        arguments: Sequence[Tensor],
        results: Sequence[Tensor],
        *,
        prepared: Prepared | None = None,
        workspace: Buffer | None = None,
        stream: int = 0,
    ) -> None:
        """Enqueues the kernels. Keep every buffer until the stream has finished."""
        call = self._pack(arguments, results, prepared, stream=stream)
        if workspace:
            call.workspace, call.workspace_bytes = workspace.address, workspace.size
        self._call("lowpRun", call)

    def _pack(
        self,
        arguments: Sequence[Tensor],
        results: Sequence[Tensor] | None = None,
        prepared: Prepared | None = None,
        *,
        stream: int = 0,
    ) -> Any:
        call = _Call(self.index, len(arguments), _pack_tensors(arguments), stream=stream)
        if results is not None:
            call.result_count, call.results = len(results), _pack_tensors(results)
        if prepared:
            call.prepared = _Prepared(prepared.buffer.address, prepared.buffer.size, prepared.tag)
        return call

    def _call(self, function: str, call: Any, *rest: Any) -> None:
        self.device.call(function, self.module.handle, c.byref(call), *rest)
