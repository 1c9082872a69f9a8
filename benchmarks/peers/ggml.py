"""llama.cpp's Q4_0 matmul, called through its ggml libraries."""

from __future__ import annotations

import ctypes as c
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from layers.base import Array

_F32, _Q4_0, _CPU = 0, 2, 0


class _Parameters(c.Structure):
    _fields_ = (("bytes", c.c_size_t), ("memory", c.c_void_p), ("no_alloc", c.c_bool))


class Ggml:
    def __init__(self, folder: Path, threads: int) -> None:
        self._library = c.CDLL(str(folder / "libggml.so"))
        device = self._call("ggml_backend_dev_by_type", _CPU)
        self._backend = self._call("ggml_backend_dev_init", device, None)
        registry = self._call("ggml_backend_dev_backend_reg", device)

        def find(name: bytes, result: Any, *parameters: Any) -> Any:
            address = self._call("ggml_backend_reg_get_proc_address", registry, name)
            return c.CFUNCTYPE(result, *parameters)(address.value or 0)

        find(b"ggml_backend_set_n_threads", None, c.c_void_p, c.c_int)(self._backend, threads)
        # llama.cpp keeps weights in the first of these that takes them, which repacks them.
        kinds = find(b"ggml_backend_dev_get_extra_bufts", c.POINTER(c.c_void_p), c.c_void_p)(device)
        index = 0
        while kinds[index] and b"REPACK" not in self._name(c.c_void_p(kinds[index])):
            index += 1
        self._plain = self._call("ggml_backend_dev_buffer_type", device)
        self._repacked = c.c_void_p(kinds[index]) if kinds[index] else self._plain
        self.buffer_kind = self._name(self._repacked).decode()
        self._buffers: list[c.c_void_p] = []

    def _call(self, name: str, *arguments: object) -> c.c_void_p:
        function = self._library[name]
        function.restype = c.c_void_p
        return c.c_void_p(function(*arguments))

    def _name(self, kind: c.c_void_p) -> bytes:
        return c.string_at(self._call("ggml_backend_buft_name", kind))

    def _context(self) -> c.c_void_p:
        return self._call("ggml_init", _Parameters(1 << 20, None, True))

    def _allocate(self, context: c.c_void_p, kind: c.c_void_p) -> None:
        self._buffers.append(self._call("ggml_backend_alloc_ctx_tensors_from_buft", context, kind))

    def _move(self, function: str, tensor: c.c_void_p, array: Array) -> None:
        self._call(
            function, tensor, c.c_void_p(array.ctypes.data), c.c_size_t(0), c.c_size_t(array.nbytes)
        )

    def linear(
        self, x: Array, packed: Array, scale: Array
    ) -> tuple[Callable[[], object], Callable[[], Array]]:
        """A call, and what reads its result. `packed` has signed codes, low nibble first."""
        (m, k), n = x.shape, len(packed)
        codes = np.stack([packed & 15, packed >> 4], -1).reshape(n, -1, 2, 16) ^ np.uint8(8)
        blocks = [scale[..., None].view(np.uint8), codes[:, :, 0] | codes[:, :, 1] << 4]
        own, rest = self._context(), self._context()
        w = self._call("ggml_new_tensor_2d", own, _Q4_0, c.c_int64(k), c.c_int64(n))
        self._allocate(own, self._repacked)
        self._move("ggml_backend_tensor_set", w, np.concatenate(blocks, -1))
        rows = self._call("ggml_new_tensor_2d", rest, _F32, c.c_int64(k), c.c_int64(m))
        y, graph = self._call("ggml_mul_mat", rest, w, rows), self._call("ggml_new_graph", rest)
        self._call("ggml_build_forward_expand", graph, y)
        self._allocate(rest, self._plain)
        self._move("ggml_backend_tensor_set", rows, x)

        def read() -> Array:
            result = np.empty((m, n), np.float32)
            self._move("ggml_backend_tensor_get", y, result)
            return result

        compute = self._library.ggml_backend_graph_compute
        return functools.partial(compute, self._backend, graph), read

    def free(self) -> None:
        """Ends all calls that `linear` has made."""
        while self._buffers:
            self._call("ggml_backend_buffer_free", self._buffers.pop())
