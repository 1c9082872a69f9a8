"""Times the cases on this processor, and writes what the GPU bundle would."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable, Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from counting.figures import compile_lowp
from harness.timing import Calls, race
from layers.base import GROUP, Layer
from lowp_abi import Device, Module, Tensor
from regression import Record, yardsticks
from regression.cases import CASES, Call, Case, make_arguments
from regression.times import name_of

COLD_BYTES, MOST_COPIES = 256 << 20, 32
MOST_ROWS = 256  # More take long, and show nothing new.
ROUNDS, TURN = 7, 0.02


def _microseconds(calls: Calls) -> Record:
    times = race({"job": calls, **yardsticks.jobs()}, ROUNDS, TURN)
    job, *others, handover = (1e3 * time for time in times.values())
    return {"microseconds": job, "yardsticks": others, "handover": handover}


def _describe(kernel: str, call: Call, layer: Layer | None) -> Record:
    sizes = {"m": call.rows, "n": layer.n, "k": layer.k} if layer else {"shape": call.name}
    return {"kernel": kernel, "ok": True, **sizes}


def _timed(record: Record, calls: Calls, weight_bytes: int) -> Record:
    record |= _microseconds(calls)
    time = record["microseconds"]
    if "m" in record:
        m, n, k = (record[side] for side in "mnk")
        record["gb_per_s"] = (weight_bytes + 2 * m * (n + k)) / time / 1e3
        record["tflops"] = 2 * m * n * k / time / 1e6
    return record


def _load(source: str) -> Module:
    with tempfile.TemporaryDirectory() as folder:
        compile_lowp(source, "cpu", "so", Path(folder, "f.so"))
        return Module(Device("cpu"), Path(folder, "f.so"))


def _time_case(case: Case, only: Container[str] | None) -> Iterator[Record]:
    kernel = "lowp " + (case.name.rpartition(" ")[0] if case.layer else case.name)
    wanted = [
        (call, record)
        for call in case.calls
        for record in [_describe(kernel, call, case.layer)]
        if call.rows <= MOST_ROWS and (only is None or name_of(record) in only)
    ]
    if not wanted:
        return
    function = _load(case.source).function()
    arguments: list[Tensor] = []
    copies: list[Any] = []
    for call, record in wanted:
        arguments = make_arguments(function, call, arguments)
        size = sum(one.buffer.size for one in arguments if one.buffer and one.part.use != "plain")
        count = min(-(-COLD_BYTES // size), MOST_COPIES) if size else 1
        copies = copies or [function.prepare(arguments) for _ in range(count)]
        results = case.results(function, arguments)
        run = partial(
            function.run, arguments, results, workspace=function.workspace(arguments, results)
        )
        used = copies[: None if call.rows <= 16 else 2]  # Then each weight is read many times.
        yield _timed(record, [partial(run, prepared=copy) for copy in used], size)


def _time_peers(layer: Layer, calls: list[Call]) -> Iterator[Record]:
    """PyTorch's kernels for the same shape, and the speed of reading memory."""
    torch = importlib.import_module("torch")
    n, k, copies = layer.n, layer.k, -(-COLD_BYTES // layer.packed_bytes)
    codes = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.ones(n, k).int(), 1)
    numbers = torch.ones(k // GROUP, n, 2).bfloat16()
    narrow = [(codes.clone(), GROUP, numbers.clone()) for _ in range(copies)]
    dense = [(torch.ones(n, k).bfloat16(),) for _ in range(copies // 4)]
    peers: list[tuple[str, Callable[..., object], list[Any], int]] = [
        ("PyTorch int4", torch.ops.aten._weight_int4pack_mm_for_cpu, narrow, layer.packed_bytes),
        ("PyTorch bf16", torch.nn.functional.linear, dense, 2 * n * k),
    ]
    for call in calls:
        x = torch.ones(call.rows, k).bfloat16()
        for name, multiply, weights, size in peers:
            jobs = [partial(multiply, x, *w) for w in weights[: None if call.rows <= 16 else 2]]
            yield _timed(_describe(name, call, layer), jobs, size)
    time = _microseconds([torch.ones(COLD_BYTES // 4).sum])["microseconds"]
    yield {"kernel": "copy", "ok": True, "microseconds": time, "gb_per_s": COLD_BYTES / time / 1e3}


def measure(*, peers: bool = False, only: Container[str] | None = None) -> Record:
    """With `only`, just the cases that have those names."""
    stages = {"lowp": [record for case in CASES for record in _time_case(case, only)]}
    if peers and (layer := CASES[0].layer):
        calls = [call for call in CASES[0].calls if call.rows <= MOST_ROWS]
        stages["pytorch"] = list(_time_peers(layer, calls))
    threads = os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0))
    return {
        "device": f"{threads} threads of {Device('cpu').name}",
        "target": _load("func.func @main() { return }").target,
        "stages": {name: {"cases": cases} for name, cases in stages.items()},
    }
