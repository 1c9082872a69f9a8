"""The stages of the GPU bundle that run on a GPU and on the simulator alike."""

from __future__ import annotations

import ctypes as c
import gzip
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from layer import Array, Layer
from lowp_abi import Buffer, Device, Function, Module, Prepared, Tensor
from triton_launch import Compiled, Config, Runner, driver_call, pack, upload

Record = dict[str, Any]
# Enqueues one call on a stream, with the copy of the weights that has this index.
Launch = Callable[[int, int], object]
COLD_BYTES = 512 * 2**20  # Several times any L2 cache.
get_layer = cache(Layer)


def attribute(device: Device, number: int) -> int:
    """A CUdevice_attribute of device 0."""
    value = c.c_int()
    driver_call(device, "cuDeviceGetAttribute", c.byref(value), number, 0)
    return value.value


@dataclass(frozen=True)
class Bench:
    folder: Path
    manifest: Record  # Of one target.
    device: Device
    # Microseconds for one call, from a launch and its number of copies. None on the simulator.
    timer: Callable[[Launch, int], float] | None

    def read(self, name: str) -> bytes:
        return gzip.decompress((self.folder / f"{name}.gz").read_bytes())

    def load(self, name: str) -> Function:
        with tempfile.NamedTemporaryFile(suffix=".so") as library:
            library.write(self.read(name))
            library.flush()
            return Module(self.device, library.name).function()

    def copies(self, size: int) -> int:
        """How many copies of the weights to take turns with, so that each is read cold."""
        return max(2, -(-COLD_BYTES // size)) if self.timer else 2

    def layers(self) -> Iterator[tuple[Layer, list[int]]]:
        for entry in self.manifest["layers"]:
            yield get_layer(entry["n"], entry["k"]), entry["ms"]

    def exact(
        self, layer: Layer, m: int, launch: Launch, copies: int, read: Callable[[], Array]
    ) -> Record:
        """Checks a kernel's bits, then times it, then checks what the timed calls left."""
        launch(copies - 1, 0)
        self.device.synchronize()
        expected = layer.expected(m)
        wrong = int((read() != expected).sum())
        record = self.timed(layer, m, launch, copies, layer.packed_bytes)
        if self.timer:
            wrong = max(wrong, int((read() != expected).sum()))
        return {**record, "ok": wrong == 0, "wrong_values": wrong}

    def timed(self, layer: Layer, m: int, launch: Launch, copies: int, weight_bytes: int) -> Record:
        record: Record = {"m": m, "n": layer.n, "k": layer.k}
        if self.timer:
            time = record["microseconds"] = self.timer(launch, copies)
            record["gb_per_s"] = (weight_bytes + 2 * m * (layer.n + layer.k)) / time / 1e3
            record["tflops"] = 2 * m * layer.n * layer.k / time / 1e6
        return record


def formats(bench: Bench) -> Iterator[Record]:
    for entry in bench.manifest["formats"]:
        function = bench.load(entry["file"])
        with np.load(bench.folder / entry["data"]) as data:
            arrays = [data[f"arr_{index}"] for index in range(len(data.files))]
        count = len(function.arguments)
        pairs = zip(function(*arrays[:count]), arrays[count:], strict=True)
        ok = all(np.array_equal(got, expected) for got, expected in pairs)
        yield {"case": entry["file"], "ok": ok, **({} if ok else {"source": entry["source"]})}


def _lowp_case(
    bench: Bench,
    function: Function,
    layer: Layer,
    m: int,
    weights: list[Tensor],
    prepared: list[Prepared],
) -> Record:
    arguments = [bench.device.upload(function.arguments[0], layer.activations(m)), *weights]
    results = function.empty_results(arguments)
    plan = function.plan(arguments, results)
    workspace = Buffer(bench.device, plan.workspace_size)

    def launch(copy: int, stream: int) -> None:
        function.run(
            arguments, results, prepared=prepared[copy], workspace=workspace, stream=stream
        )

    return {
        "schedule": plan.launches[-1].schedule,
        "blocks": plan.launches[-1].blocks,
        "notes": [*plan.notes, *filter(None, [function.module.load_note])],
        **bench.exact(layer, m, launch, len(prepared), results[0].read),
    }


def lowp(bench: Bench, section: str = "lowp") -> Iterator[Record]:
    uploaded: dict[Layer, list[Tensor]] = {}
    # The scheduler's own choices come first, in case time runs out.
    for entry in sorted(bench.manifest[section], key=lambda entry: not entry["chosen"]):
        layer = get_layer(entry["n"], entry["k"])
        function = bench.load(entry["file"])
        if layer not in uploaded:
            uploaded[layer] = function.upload(layer.activations(1), *layer.parts)
        copies = bench.copies(layer.packed_bytes)
        prepared = [function.prepare(uploaded[layer]) for _ in range(copies)]
        bench.device.synchronize()
        for m in entry["ms"]:
            record = _lowp_case(bench, function, layer, m, uploaded[layer][1:], prepared)
            yield {"kernel": "lowp" if entry["chosen"] else "lowp pinned", **record}


def small(bench: Bench) -> Iterator[Record]:
    """What compute-sanitizer runs."""
    yield from formats(bench)
    yield from lowp(bench, "small")


def _triton_case(
    bench: Bench, kernel: Compiled, layer: Layer, m: int, weights: list[list[Buffer]]
) -> Record:
    runner = Runner(bench.device, kernel, layer, layer.activations(m))

    def launch(copy: int, stream: int) -> None:
        runner.launch(weights[copy], stream)

    return bench.exact(layer, m, launch, len(weights), runner.result)


def triton(bench: Bench) -> Iterator[Record]:
    most_shared = attribute(bench.device, 97)  # MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    for layer, ms in bench.layers():
        packed: dict[tuple[str, int], list[list[Buffer]]] = {}
        for entry in bench.manifest["triton"]:
            config, stem = Config(**entry["config"]), entry["stem"]
            if not config.fits(layer) or entry["shared"] > most_shared:
                continue
            images = bench.read(f"{stem}.ptx").decode(), bench.read(f"{stem}.cubin")
            kernel = Compiled(config, *images, entry["shared"])
            layout = config.kind, config.n
            if layout not in packed:
                parts, copies = pack(layer, config), range(bench.copies(layer.packed_bytes))
                packed[layout] = [[upload(bench.device, part) for part in parts] for _ in copies]
            for m in sorted(set(ms) & set(entry["ms"])):
                record = _triton_case(bench, kernel, layer, m, packed[layout])
                yield {"kernel": f"Triton {config.kind}", "schedule": str(config), **record}
