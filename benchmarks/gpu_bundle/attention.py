"""The stage of the GPU bundle that times lowp's attention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict

from gpu_bundle.bench import Bench, Launch, Record
from layers.attention import MOST_ERROR, AttentionLayer
from layers.base import Array
from lowp_abi import Function


def layers(bench: Bench, section: str) -> Iterator[tuple[AttentionLayer, str]]:
    for entry in bench.manifest[section]:
        yield AttentionLayer(**entry["layer"]), entry["file"]


def measure(
    bench: Bench, layer: AttentionLayer, launch: Launch, read: Callable[[], Array]
) -> Record:
    """Times a call, whose copies of K and V take turns, and then checks its result."""
    launch(0, 0)
    size = layer.cache_bytes
    record: Record = {"shape": str(layer), **asdict(layer)}
    if bench.timer:
        time = record["microseconds"] = bench.timer(launch, bench.copies(size))
        record["gb_per_s"] = size / time / 1e3
        record["tflops"] = layer.flops / time / 1e6
    bench.device.synchronize()
    error = layer.error(read())
    return {**record, "ok": error < MOST_ERROR, "relative_error": error}


def _case(bench: Bench, function: Function, layer: AttentionLayer) -> Record:
    calls = [layer.upload(function) for _ in range(bench.copies(layer.cache_bytes))]
    results = function.empty_results(calls[0])
    workspace, plan = function.workspace(calls[0], results), function.plan(calls[0], results)

    def launch(copy: int, stream: int) -> None:
        function.run(calls[copy], results, workspace=workspace, stream=stream)

    record = measure(bench, layer, launch, results[0].read)
    return {"kernels": [one.kernel for one in plan.launches], "notes": plan.notes, **record}


def lowp(bench: Bench, section: str) -> Iterator[Record]:
    for layer, file in layers(bench, section):
        yield {"kernel": f"lowp {layer.recipe}", **_case(bench, bench.load(file), layer)}
