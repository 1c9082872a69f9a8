"""The stages of the GPU bundle that run on a GPU and on the simulator alike."""

from __future__ import annotations

import ctypes as c
import math
from collections.abc import Iterator

import numpy as np

from gpu_bundle.bench import Bench, Record, get_layer
from layers.base import Array, Layer
from layers.blocks import MOST_ERROR, Block
from layers.dot_bounds import count_outside
from layers.floats import FloatLayer
from layers.pairs import PairLayer
from layers.scaled import ScaledLayer
from lowp_abi import Buffer, Device, Function, Part, Prepared, Tensor
from peers.triton_launch import Compiled, Config, Runner, driver_call, pack

# A copy of the weights: their parts, and what `prepare` made of them.
Weights = tuple[list[Tensor], Prepared]


def _count_wrong(got: Array, expected: Array, signed_zeros: bool) -> int:
    """A NaN may have any sign and payload."""
    if got.shape != expected.shape:
        return max(got.size, expected.size)
    same = got == expected
    if signed_zeros:
        same &= np.signbit(got) == np.signbit(expected)
    return int((~(same | np.isnan(got) & np.isnan(expected))).sum())


def check(bench: Bench, section: str) -> Iterator[Record]:
    """Runs small cases whose results are known exactly."""
    for entry in bench.manifest[section]:
        function, arrays = bench.load(entry["file"]), bench.arrays(entry["data"])
        count = len(function.arguments)
        results = function(*arrays[:count])
        if "bounds" in entry and not bench.has_exact_sums:
            low, high = bench.arrays(entry["bounds"])
            wrong = count_outside(results[0], (low, high))
        else:
            pairs = zip(results, arrays[count:], strict=True)
            wrong = sum(_count_wrong(*pair, entry["signed_zeros"]) for pair in pairs)
        arguments = function.upload(*arrays[:count])
        launches = function.plan(arguments, function.empty_results(arguments)).launches
        record = {"case": entry["file"], "kernels": [launch.kernel for launch in launches]}
        record |= {"ok": wrong == 0, "wrong_values": wrong}
        yield record | ({"source": entry["source"]} if wrong else {})


def _tiled(device: Device, part: Part, tile: Array) -> Array:
    """The bytes of a dense matrix or scalar, filled with copies of `tile`."""
    rows, columns = part.shape or (1, 1)
    buffer = device.upload(part, tile).buffer
    assert buffer is not None
    packed = buffer.read().reshape(len(np.atleast_2d(tile)), -1)
    missing = np.subtract((rows, columns * part.bits // 8), packed.shape)
    return np.pad(packed, [(0, size) for size in missing], "wrap").ravel()


def _stream_case(bench: Bench, function: Function, tiles: list[Array]) -> Record:
    parts, count, device = (
        function.arguments + function.results,
        len(function.arguments),
        bench.device,
    )
    data = [_tiled(device, *pair) for pair in zip(parts, tiles, strict=True)]
    size = sum(math.prod(part.shape) * part.bits // 8 for part in parts)
    buffers = [
        [Buffer.holding(device, one) for one in data[:count]]
        + [Buffer(device, one.size) for one in data[count:]]
        for _ in range(bench.copies(size))
    ]
    tensors = [
        [Tensor(part, buffer.address, part.shape) for part, buffer in zip(parts, copy, strict=True)]
        for copy in buffers
    ]
    plan = function.plan(tensors[0][:count], tensors[0][count:])
    workspace = Buffer(device, plan.workspace_size)

    def launch(copy: int, stream: int) -> None:
        function.run(
            tensors[copy][:count], tensors[copy][count:], workspace=workspace, stream=stream
        )

    def count_wrong(copy: int) -> int:
        device.synchronize()
        pairs = zip(buffers[copy][count:], data[count:], strict=True)
        return sum(int((buffer.read() != expected).sum()) for buffer, expected in pairs)

    launch(-1, 0)
    wrong = count_wrong(-1)
    record: Record = {"kernels": [one.kernel for one in plan.launches], "notes": plan.notes}
    if bench.timer:
        time = record["microseconds"] = bench.timer(launch, len(tensors))
        record["gb_per_s"] = size / time / 1e3
        wrong = max(wrong, count_wrong(0))
    return {**record, "bytes": size, "ok": wrong == 0, "wrong_bytes": wrong}


def streams(bench: Bench, section: str) -> Iterator[Record]:
    """Checks and times quantize and dequantize kernels. Each byte of an operand counts once."""
    for entry in bench.manifest[section]:
        record = _stream_case(bench, bench.load(entry["file"]), bench.arrays(entry["data"]))
        yield {"kernel": entry["name"], **record}


def _lowp_case(
    bench: Bench, function: Function, layer: Layer, m: int, weights: list[Weights]
) -> Record:
    x = [
        bench.device.upload(*pair)
        for pair in zip(function.arguments, layer.inputs(m), strict=False)
    ]
    arguments = [*x, *weights[0][0]]
    results = function.empty_results(arguments)
    plan = function.plan(arguments, results)
    workspace = Buffer(bench.device, plan.workspace_size)

    def launch(copy: int, stream: int) -> None:
        parts, prepared = weights[copy]
        function.run([*x, *parts], results, prepared=prepared, workspace=workspace, stream=stream)

    return {
        "schedule": plan.launches[-1].schedule,
        "blocks": plan.launches[-1].blocks,
        "notes": [*plan.notes, *filter(None, [function.module.load_note])],
        **bench.exact(layer, m, launch, len(weights), results[0].read),
    }


def _duplicate(device: Device, tensor: Tensor) -> Tensor:
    assert tensor.buffer is not None
    buffer = Buffer.holding(device, tensor.buffer.read())
    return Tensor(tensor.part, buffer.address, tensor.shape, buffer=buffer)


def _weight_copies(
    bench: Bench, function: Function, layer: Layer, given: list[Tensor]
) -> list[Weights]:
    """Weights that a run reads in place need copies of their own to be cold."""
    first, copies = len(given) - len(layer.parts), []
    for _ in range(bench.copies(layer.packed_bytes)):
        parts = given[first:]
        if function.arguments[first].use != "prepared":
            parts = [_duplicate(bench.device, part) for part in parts]
        copies.append((parts, function.prepare([*given[:first], *parts])))
    bench.device.synchronize()
    return copies


def lowp(bench: Bench, section: str) -> Iterator[Record]:
    uploaded: dict[Layer, list[Tensor]] = {}
    # The scheduler's own choices come first, in case time runs out.
    for entry in sorted(bench.manifest[section], key=lambda entry: not entry["chosen"]):
        layer = get_layer(entry)
        function = bench.load(entry["file"])
        if layer not in uploaded:
            uploaded[layer] = function.upload(*layer.inputs(1), *layer.parts)
        weights = _weight_copies(bench, function, layer, uploaded[layer])
        kernel = "lowp" if entry["chosen"] else "lowp pinned"
        if isinstance(layer, ScaledLayer):
            kernel = f"{kernel} {layer.name}"
        elif isinstance(layer, FloatLayer):
            kernel = f"{kernel} {layer.name} {layer.x}"
        if isinstance(layer, PairLayer):
            kernel = f"{kernel} {layer.recipe}"
        for m in entry["ms"]:
            yield {"kernel": kernel, **_lowp_case(bench, function, layer, m, weights)}


def _block_case(
    bench: Bench, function: Function, block: Block, m: int, weights: list[list[Tensor]]
) -> Record:
    calls = [block.arguments(bench.device, function, copy, m) for copy in weights]
    results = function.empty_results(calls[0])
    prepared, workspace = function.prepare(calls[0]), function.workspace(calls[0], results)

    def launch(copy: int, stream: int) -> None:
        function.run(calls[copy], results, prepared=prepared, workspace=workspace, stream=stream)

    launch(0, 0)
    record: Record = {"kernel": f"lowp {block.kind}", "m": m, "n": block.hidden, "k": block.width}
    if bench.timer:
        time = record["microseconds"] = bench.timer(launch, len(calls))
        record["gb_per_s"] = block.weight_bytes(m) / time / 1e3
        record["tflops"] = block.flops(m) / time / 1e6
    bench.device.synchronize()
    error = block.error(results[0].read())
    return {**record, "ok": error < MOST_ERROR, "relative_error": error}


def blocks(bench: Bench, section: str) -> Iterator[Record]:
    """Times the MLP block and the expert layer, whose weights are larger than L2 or take turns."""
    for entry in bench.manifest[section]:
        block, function = Block(**entry["block"]), bench.load(entry["file"])
        copies = range(3 if block.kind == "mlp" else 1)
        weights = [block.upload_weights(bench.device, function) for _ in copies]
        for m in entry["ms"]:
            yield _block_case(bench, function, block, m, weights)


def small(bench: Bench) -> Iterator[Record]:
    """What compute-sanitizer runs."""
    for section in ("formats", "floats", "rules", "einsums", "pairs", "attention"):
        yield from check(bench, section)
    yield from lowp(bench, "small")


def _attribute(device: Device, number: int) -> int:
    """A CUdevice_attribute of device 0."""
    value = c.c_int()
    driver_call(device, "cuDeviceGetAttribute", c.byref(value), number, 0)
    return value.value


def _triton_case(
    bench: Bench, kernel: Compiled, layer: Layer, m: int, weights: list[list[Buffer]]
) -> Record:
    runner = Runner(bench.device, kernel, layer, m)

    def launch(copy: int, stream: int) -> None:
        runner.launch(weights[copy], stream)

    return bench.exact(layer, m, launch, len(weights), runner.result)


def triton(bench: Bench, section: str) -> Iterator[Record]:
    if bench.device.kind == "sim":
        bench.device.set_options(strict=0)  # Triton lets wgmma read what cp.async wrote unfenced.
    most_shared = _attribute(bench.device, 97)  # MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    for layer, ms in bench.layers(section):
        packed: dict[tuple[str, int, int], list[list[Buffer]]] = {}
        for entry in bench.manifest["triton"]:
            config, stem = Config(**entry["config"]), entry["stem"]
            if not config.fits(layer) or entry["shared"] > most_shared:
                continue
            images = bench.read(f"{stem}.ptx").decode(), bench.read(f"{stem}.cubin")
            kernel = Compiled(config, *images, entry["shared"])
            layout = (config.kind, config.n, config.k) if layer.x_bytes == 2 else ("", 0, 0)
            if layout not in packed:
                parts, copies = pack(layer, config), range(bench.copies(layer.packed_bytes))
                packed[layout] = [
                    [Buffer.holding(bench.device, part) for part in parts] for _ in copies
                ]
            for m in sorted(set(ms) & set(entry["ms"])):
                record = _triton_case(bench, kernel, layer, m, packed[layout])
                yield {"kernel": f"Triton {config.kind}", "schedule": str(config), **record}
