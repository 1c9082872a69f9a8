"""Drives liblowp_sim.so through ctypes, as a program outside lowp would."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "build/lib/liblowp_sim.so"
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class DriverError(Exception):
    def __init__(self, name, message):
        super().__init__(message)
        self.name = name


class Launch(ctypes.Structure):
    """LowpSimLaunch."""

    _fields_ = [("name", c_char_p)] + [
        (field, c_uint64)
        for field in (
            "blocks", "blocks_run", "threads", "shared_bytes", "instructions", "mma_instructions",
            "global_load_bytes", "global_store_bytes", "async_bytes_in_flight",
            "shared_bank_conflicts", "extrapolated", "form_count",
        )
    ]  # fmt: skip


@dataclass
class Buffer:
    address: int
    shape: tuple
    dtype: np.dtype

    @property
    def nbytes(self):
        return int(np.prod(self.shape)) * self.dtype.itemsize


class Simulator:
    def __init__(self):
        self.lib = ctypes.CDLL(str(LIBRARY))
        self.lib.lowpSimLastError.restype = c_char_p
        self.lib.lowpSimLaunchCount.restype = c_size_t
        self.lib.lowpSimResetOptions()
        self.call("cuInit", 0)
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.addresses = []
        self.modules = []
        self.forms = set()  # Every opcode form that has run.

    def close(self):
        for address in self.addresses:
            self.call("cuMemFree_v2", c_uint64(address))
        for module in self.modules:
            self.call("cuModuleUnload", module)
        self.lib.lowpSimResetOptions()
        self.lib.lowpSimClearLaunches()

    def call(self, function, *arguments):
        status = getattr(self.lib, function)(*arguments)
        if status:
            name = c_char_p()
            self.lib.cuGetErrorName(status, byref(name))
            raise DriverError(name.value.decode(), self.lib.lowpSimLastError().decode())

    def set(self, **options):
        for name, value in options.items():
            self.call("lowpSimSetOption", name.encode(), str(value).encode())

    def attribute(self, attribute):
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), attribute, 0)
        return value.value

    def empty(self, shape, dtype):
        buffer = Buffer(0, tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype))
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(buffer.nbytes))
        self.addresses.append(address.value)
        buffer.address = address.value
        return buffer

    def upload(self, array):
        array = np.ascontiguousarray(array)
        buffer = self.empty(array.shape, array.dtype)
        source = c_void_p(array.ctypes.data)
        self.call("cuMemcpyHtoD_v2", c_uint64(buffer.address), source, c_size_t(array.nbytes))
        return buffer

    def download(self, buffer):
        array = np.empty(buffer.shape, buffer.dtype)
        target = c_void_p(array.ctypes.data)
        self.call("cuMemcpyDtoH_v2", target, c_uint64(buffer.address), c_size_t(array.nbytes))
        return array

    def written(self, buffer):
        """Which bytes of the buffer kernels have stored to."""
        mask = np.empty(buffer.nbytes, np.bool_)
        target = c_void_p(mask.ctypes.data)
        self.call("lowpSimGetWritten", c_uint64(buffer.address), c_size_t(mask.size), target)
        return mask

    def load(self, ptx, name="kernel"):
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), ptx.encode())
        self.modules.append(module)
        self.call("cuModuleGetFunction", byref(function), module, name.encode())
        return function

    def launch(self, function, *arguments, grid=1, threads=32, shared=0, opt_in=True):
        """Returns the Launch, with its counts of opcode forms in `forms`."""
        if shared and opt_in:
            self.call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        values = [_to_c(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = [
            c_uint(size) for dim in (grid, threads) for size in (*np.atleast_1d(dim), 1, 1)[:3]
        ]
        self.call("cuLaunchKernel", function, *sizes, c_uint(shared), None, pointers, None)
        self.call("cuCtxSynchronize")
        return self.last_launch()

    def last_launch(self):
        index = c_size_t(self.lib.lowpSimLaunchCount() - 1)
        launch = Launch()
        self.call("lowpSimGetLaunch", index, byref(launch))
        launch.forms = {}
        for i in range(launch.form_count):
            form, count = c_char_p(), c_uint64()
            self.call("lowpSimGetForm", index, c_size_t(i), byref(form), byref(count))
            launch.forms[form.value.decode()] = count.value
        self.forms |= launch.forms.keys()
        return launch


def _to_c(argument):
    if isinstance(argument, Buffer):
        return c_uint64(argument.address)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return ctypes.c_int64(argument)  # Little-endian, so it serves any integer type.
