"""The GPU bundle's timer and copy for AMD's cards.

They call the HIP that the runtime opened. PyTorch would bring another, with streams of its own.
"""

from __future__ import annotations

import ctypes as c
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from gpu_bundle.bench import (
    COLD_BYTES,
    Bench,
    Launch,
    Record,
    copy_record,
    replay_time,
    without_frees,
)
from lowp_abi import Buffer, Device

CAPTURE_THIS_THREAD = 1  # A hipStreamCaptureMode.


def _call(device: Device, name: str, *arguments: Any) -> None:
    address = device.runtime.lowpDriverSymbol(device.handle, name.encode())
    if not address:
        raise RuntimeError(f"HIP lacks {name}; install a newer ROCm")
    if status := c.CFUNCTYPE(c.c_int)(address)(*arguments):
        raise RuntimeError(f"{name} gave HIP error {status}")


def _create(device: Device, name: str, *arguments: Any) -> c.c_void_p:
    handle = c.c_void_p()
    _call(device, name, c.byref(handle), *arguments)
    return handle


def microseconds(device: Device, launch: Launch, copies: int) -> float:
    """The median time of one call, in a HIP graph that uses each copy of the weights once."""
    number = device.create_stream()
    stream, graph = c.c_void_p(number), c.c_void_p()
    for copy in range(copies):
        launch(copy, number)
    device.synchronize(number)
    with without_frees():
        _call(device, "hipStreamBeginCapture", stream, CAPTURE_THIS_THREAD)
        for copy in range(copies):
            launch(copy, number)
        _call(device, "hipStreamEndCapture", stream, c.byref(graph))
    runnable = _create(device, "hipGraphInstantiate", graph, None, None, c.c_size_t(0))

    def replay(count: int) -> list[float]:
        events = [_create(device, "hipEventCreate") for _ in range(count + 1)]
        _call(device, "hipEventRecord", events[0], stream)
        for event in events[1:]:
            _call(device, "hipGraphLaunch", runnable, stream)
            _call(device, "hipEventRecord", event, stream)
        device.synchronize(number)
        times = [c.c_float() for _ in range(count)]
        for time, ends in zip(times, pairwise(events), strict=True):
            _call(device, "hipEventElapsedTime", c.byref(time), *ends)
        for event in events:
            _call(device, "hipEventDestroy", event)
        return [time.value for time in times]

    time = replay_time(replay, copies)
    _call(device, "hipGraphExecDestroy", runnable)
    _call(device, "hipGraphDestroy", graph)
    _call(device, "hipStreamDestroy", stream)
    return time


def copy_bandwidth(bench: Bench) -> Iterator[Record]:
    buffers = [Buffer(bench.device, COLD_BYTES) for _ in range(2)]
    arguments = [*(c.c_void_p(buffer.address) for buffer in buffers), c.c_size_t(COLD_BYTES)]

    def launch(_copy: int, stream: int) -> None:
        _call(bench.device, "hipMemcpyDtoDAsync", *arguments, c.c_void_p(stream))

    yield copy_record(microseconds(bench.device, launch, 4))
