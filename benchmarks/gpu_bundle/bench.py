"""What every stage of the GPU bundle is given: its files, a device and a timer."""

from __future__ import annotations

import gc
import statistics
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from layers.base import Array, Layer
from layers.dot_bounds import count_outside, layer_bounds
from layers.floats import FloatLayer
from layers.pairs import PairLayer
from layers.scaled import ScaledLayer
from lowp_abi import Device, Function, Module

Record = dict[str, Any]
# Enqueues one call on a stream, with the copy of the weights that has this index.
Launch = Callable[[int, int], object]
COLD_BYTES = 512 * 2**20  # Several times any L2 cache.
REPLAYS = 9
WARM_MILLISECONDS = 20


@contextmanager
def without_frees() -> Iterator[None]:
    """Freeing device memory would end the capture of a graph."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def replay_time(replay: Callable[[int], list[float]], calls: int) -> float:
    """Microseconds for one of a graph's calls. `replay` gives milliseconds for so many runs."""
    warm_up = min(100, 1 + int(WARM_MILLISECONDS / max(replay(2)[1], 1e-3)))
    return 1e3 * statistics.median(replay(warm_up + REPLAYS)[warm_up:]) / calls


def copy_record(time: float) -> Record:
    """Counts the bytes read and the bytes written."""
    rate = 2 * COLD_BYTES / time / 1e3
    return {"kernel": "copy", "ok": True, "microseconds": time, "gb_per_s": rate}


@cache
def _layer(n: int, k: int, x: str, name: str | None, recipe: str | None, scaled: bool) -> Layer:
    if name and scaled:
        return ScaledLayer(n, k, name)
    if recipe:
        return PairLayer(n, k, recipe)
    return FloatLayer(n, k, name, x=x) if name else Layer(n, k, x=x)


def get_layer(entry: Record) -> Layer:
    fields = entry["n"], entry["k"], entry["x"], entry.get("name"), entry.get("recipe")
    return _layer(*fields, scaled="quantizes" in entry)


@cache
def read_archive(path: Path) -> dict[str, bytes]:
    """The files of one target."""
    with tarfile.open(path) as archive:
        return {item.name: file.read() for item in archive if (file := archive.extractfile(item))}


@dataclass(frozen=True)
class Bench:
    folder: Path
    manifest: Record  # Of one target.
    device: Device
    # Microseconds for one call, from a launch and its number of copies. None on the simulator.
    timer: Callable[[Launch, int], float] | None

    @property
    def has_exact_sums(self) -> bool:
        return bool(self.manifest["exact_sums"])

    def read(self, name: str) -> bytes:
        return read_archive(self.folder / f"{name.partition('/')[0]}.tar.xz")[name]

    def load(self, name: str) -> Function:
        with tempfile.NamedTemporaryFile(suffix=".so") as library:
            library.write(self.read(name))
            library.flush()
            return Module(self.device, library.name).function()

    def arrays(self, name: str) -> list[Array]:
        """A case's arguments, then its results."""
        with np.load(self.folder / name) as data:
            return [data[f"arr_{index}"] for index in range(len(data.files))]

    def copies(self, size: int) -> int:
        """How many copies of the weights to take turns with, so that each is read cold."""
        return max(2, -(-COLD_BYTES // size)) if self.timer else 2

    def layers(self, section: str = "layers") -> Iterator[tuple[Layer, list[int]]]:
        for entry in self.manifest[section]:
            if entry.get("chosen", True):
                yield get_layer(entry), entry["ms"]

    def exact(
        self, layer: Layer, m: int, launch: Launch, copies: int, read: Callable[[], Array]
    ) -> Record:
        """Checks a kernel's values, then times it, then checks what the timed calls left."""
        launch(copies - 1, 0)
        self.device.synchronize()
        expected = layer.expected(m)
        bounds = (expected, expected) if self.has_exact_sums else layer_bounds(layer, m)
        wrong = count_outside(read(), bounds)
        record = self.timed(layer, m, launch, copies, layer.packed_bytes)
        if self.timer:
            wrong = max(wrong, count_outside(read(), bounds))
        return {**record, "ok": wrong == 0, "wrong_values": wrong}

    def timed(self, layer: Layer, m: int, launch: Launch, copies: int, weight_bytes: int) -> Record:
        record: Record = {"m": m, "n": layer.n, "k": layer.k}
        if self.timer:
            time = record["microseconds"] = self.timer(launch, copies)
            is_scaled = isinstance(layer, ScaledLayer)  # A row of x is then like one of weights.
            row = layer.packed_bytes / layer.n if is_scaled else layer.x_bytes * layer.k
            moved = weight_bytes + m * (2 * layer.n + row)
            record["gb_per_s"] = moved / time / 1e3
            record["tflops"] = 2 * m * layer.n * layer.k / time / 1e6
        return record
