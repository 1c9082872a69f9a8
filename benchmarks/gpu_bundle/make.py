"""Packs compiled kernels, the runtime and a script that checks and times them on a GPU."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from counting.figures import compile_lowp
from gpu_bundle.cases import sections
from gpu_targets import AMPERE_TO_HOPPER, BLACKWELL, GPUS
from harness import ROOT
from layers.attention import AttentionLayer
from layers.base import Layer
from layers.blocks import Block
from layers.floats import FORMATS, FloatLayer
from layers.pairs import RECIPES, PairLayer
from layers.scaled import ScaledLayer
from lowp_abi import is_amd
from peers.triton_kernels import candidates, compile_kernel
from peers.triton_launch import PAIR_KINDS

Entry = dict[str, Any]
MOST_BYTES = 60 * 2**20  # For up to four targets.
MARK = "lowp-bundle.json"
LAYERS = (Layer(4096, 4096), Layer(37888, 3584), Layer(3584, 18944))
MS = (1, 8, 16, 32, 64, 128, 256, 1024, 4096)
AMD_MS = (1, 2, 4, 8, 16, 24, 32, 64, 256, 1024)
MOST_OUTPUTS = 2**26  # Checking more would take longer than timing them.
SMALL_LAYER, SMALL_MS = Layer(256, 1024), (1, 16, 130)
FLOAT_LAYERS = (
    *(FloatLayer(4096, 4096, name) for name in FORMATS),
    FloatLayer(4096, 4096, "mxfp4", x="bf16"),
    *(FloatLayer(3584, 18944, name) for name in ("fp8", "mxfp4")),
)
FLOAT_MS = (1, 8, 16, 64, 256, 4096)
SMALL_FLOAT_LAYERS = (FloatLayer(64, 512, "fp8"), FloatLayer(64, 512, "mxfp4", x="bf16"))
SMALL_FLOAT_MS = (16,)
SCALED_FORMATS = ("mxfp8", "mxfp4", "nvfp4")
SCALED_SIDE, SCALED_MS = 8192, (16, 128, 1024, 8192)
PAIR_LAYERS = (
    *(PairLayer(7168, 2048, name) for name in RECIPES),
    *(PairLayer(4096, 7168, name) for name in ("fp8-row", "fp8-block")),
)
PAIR_MS = (1, 16, 64, 128, 512, 4096)
SMALL_PAIR_LAYERS = (PairLayer(128, 256, "fp8-row"), PairLayer(128, 256, "fp8-block"))
BLOCKS = (Block("mlp", 2048, 7168), Block("experts", 2048, 512))
SMALL_BLOCKS = (Block("mlp", 256, 128), Block("experts", 128, 128))
BLOCK_MS = (1, 64, 4096)
ATTENTIONS = (
    *(
        AttentionLayer(recipe, 2, 16, 16, 8192, 8192, 128, causal)
        for recipe in ("fp8", "int8", "default", "bf16")
        for causal in (False, True)
    ),
    AttentionLayer("fp8", 16, 16, 16, 1024, 1024, 128, causal=True),
    *(AttentionLayer("fp8", 2, 2048 // d, 2048 // d, 8192, 8192, d) for d in (64, 256)),
    *(
        AttentionLayer(recipe, batch, 32, 8, 1, keys, 128, page=16)
        for recipe in ("fp8-cache", "bf16")
        for batch, keys in ((64, 4096), (1, 131072))
    ),
)
SMALL_ATTENTIONS = (
    AttentionLayer("default", 2, 2, 1, 70, 70, 32, causal=True),
    AttentionLayer("fp8-cache", 2, 4, 2, 1, 512, 32, page=16),
)
# For block-scaled FP8 on sm_90a: the range of M, then the tile, warps, stages and cluster.
GROUP_ALTERNATIVES = (
    (range(1, 17), [16, 64, 128], [1, 4, 1], 12, 1),
    (range(1, 17), [16, 128, 128], [1, 8, 1], 8, 1),
    (range(17, 129), [64, 64, 128], [1, 4, 1], 8, 1),
    (range(17, 129), [64, 128, 128], [1, 8, 1], 8, 2),
    (range(65, 4097), [128, 128, 128], [8, 1, 1], 6, 1),
    (range(65, 4097), [128, 128, 128], [8, 1, 1], 6, 2),
    (range(129, 4097), [256, 128, 128], [8, 1, 1], 4, 1),
    (range(129, 4097), [256, 128, 128], [8, 1, 1], 4, 4),
)
# What a bundle carries, by its place there. None of it may need the compiler, Triton or the tests.
CARRIED_MODULES = {
    "gpu_bundle": "__init__ attention bench hip jobs pytorch report",
    "layers": "__init__ attention base blocks dot_bounds floats pairs scaled",
    "peers": "__init__ triton_launch",
}
COPIED = {
    "run.py": "benchmarks/gpu_bundle/run.py",
    **{
        f"{package}/{name}.py": f"benchmarks/{package}/{name}.py"
        for package, names in CARRIED_MODULES.items()
        for name in names.split()
    },
    "lowp_abi.py": "scripts/lowp_abi.py",
    **{f"lib/{name}": f"build/lib/{name}" for name in ("liblowp_runtime.so", "liblowp_sim.so")},
}

# What to try beside the scheduler's choice: the range of M, then the tile, warps, stages
# and blocks to an SM. One that needs more shared memory than a target has is left out.
ALTERNATIVES = (
    *(
        (range(tile_m - 7, tile_m + 1), [tile_m, *rest], warps, stages, resident)
        for tile_m in (8, 16)
        for rest, warps, stages, resident in (
            ([128, 256], [1, 4, 2], 4, 1),
            ([256, 128], [1, 8, 1], 4, 1),
            ([128, 128], [1, 4, 1], 6, 2),
            ([32, 1024], [1, 1, 8], 3, 1),
            ([64, 256], [1, 2, 2], 4, 2),
        )
    ),
    (range(17, 65), [32, 128, 256], [1, 4, 2], 3, 1),
    (range(17, 65), [32, 256, 128], [1, 8, 1], 4, 1),
    (range(33, 257), [64, 128, 128], [1, 4, 2], 4, 1),
    (range(33, 4097), [64, 256, 64], [1, 8, 1], 4, 1),
    (range(65, 4097), [128, 128, 64], [1, 4, 1], 3, 2),
    (range(65, 4097), [128, 256, 64], [1, 8, 1], 4, 1),
    (range(65, 4097), [128, 256, 128], [1, 8, 1], 3, 1),
)
# The same for gfx11, where tiles of under 16 rows use dot2.
AMD_ALTERNATIVES = (
    (range(1, 2), [1, 128, 128], [1, 2, 1], 2, 4),
    (range(1, 2), [1, 64, 512], [1, 1, 4], 2, 2),
    (range(2, 3), [2, 64, 256], [1, 1, 2], 2, 4),
    (range(2, 9), [4, 64, 128], [1, 1, 2], 2, 4),
    (range(1, 17), [16, 64, 256], [1, 2, 2], 2, 2),
    (range(1, 17), [16, 256, 64], [1, 8, 1], 2, 4),
    (range(17, 65), [32, 128, 64], [1, 4, 1], 2, 2),
    (range(17, 65), [32, 256, 64], [1, 8, 1], 2, 2),
    (range(33, 4097), [64, 128, 64], [2, 4, 1], 2, 2),
)


def batch_sizes(target: str, layer: Layer) -> list[int]:
    if layer == SMALL_LAYER:
        return list(SMALL_MS)
    return [m for m in (AMD_MS if is_amd(target) else MS) if m * layer.n <= MOST_OUTPUTS]


def layer_modules(folder: Path, target: str, layer: Layer) -> Iterator[Entry]:
    """One module with the scheduler's choices, and one for each alternative."""
    pins = [("", batch_sizes(target, layer))]
    alternatives = AMD_ALTERNATIVES if is_amd(target) else ALTERNATIVES
    for served, tile, warps, stages, resident in alternatives[:: 5 if layer == SMALL_LAYER else 1]:
        fields = f"tile = {tile}, warps = {warps}, stages = {stages}, resident = {resident}"
        if is_amd(target):
            fields += f', instruction = "{"dot2" if tile[0] < 16 else "wmma"}.f16"'
        ms = [m for m in batch_sizes(target, layer) if m in served]
        pins += [(f"#lowp_plan.schedule<{fields}>", ms)] * bool(ms)
    for index, (schedule, ms) in enumerate(pins):
        file = f"{target}/{layer.n}x{layer.k}-{index}.so"
        try:
            compile_lowp(layer.source(None, schedule), target, "so", folder / file)
        except RuntimeError as error:
            if not schedule or "bytes of shared memory" not in str(error):
                raise
            continue
        yield {"file": file, **asdict(layer), "ms": ms, "chosen": not schedule}


def float_modules(folder: Path, target: str, small: bool) -> Iterator[Entry]:
    for layer in SMALL_FLOAT_LAYERS if small else FLOAT_LAYERS:
        file = f"{target}/{layer.n}x{layer.k}-{layer.name}-{layer.x}.so"
        ms = SMALL_FLOAT_MS if small else FLOAT_MS
        compile_lowp(layer.source(ms[0] if small else None), target, "so", folder / file)
        yield {"file": file, **asdict(layer), "ms": ms, "chosen": True}


def pair_modules(folder: Path, target: str, small: bool) -> Iterator[Entry]:
    for layer in SMALL_PAIR_LAYERS if small else PAIR_LAYERS:
        pins = [("", list(SMALL_FLOAT_MS if small else PAIR_MS))]
        if target == "sm_90a" and layer.recipe == "fp8-block" and not small:
            for served, tile, warps, stages, cluster in GROUP_ALTERNATIVES:
                fields = f"tile = {tile}, warps = {warps}, stages = {stages}, cluster = {cluster}"
                schedule = f'#lowp_plan.schedule<{fields}, instruction = "wgmma.k32.e4m3.e4m3">'
                pins.append((schedule, [m for m in PAIR_MS if m in served]))
        for index, (schedule, ms) in enumerate(pins):
            file = f"{target}/{layer.n}x{layer.k}-{layer.recipe}-pair{index}.so"
            compile_lowp(
                layer.source(ms[0] if small else None, schedule), target, "so", folder / file
            )
            yield {"file": file, **asdict(layer), "ms": ms, "chosen": not schedule}


def scaled_modules(folder: Path, target: str, small: bool) -> Iterator[Entry]:
    """The products whose scales Blackwell's tensor cores apply."""
    side, ms = (256, SMALL_FLOAT_MS) if small else (SCALED_SIDE, SCALED_MS)
    for name in SCALED_FORMATS if target in BLACKWELL else ():
        layer, file = ScaledLayer(side, side, name), f"{target}/scaled-{name}.so"
        compile_lowp(layer.source(ms[0] if small else None), target, "so", folder / file)
        yield {"file": file, **asdict(layer), "ms": ms, "chosen": True}


def block_modules(folder: Path, target: str, small: bool) -> Iterator[Entry]:
    for block in SMALL_BLOCKS if small else BLOCKS:
        file = f"{target}/{block.kind}.so"
        source = block.source((ROOT / "examples/mlp.mlir").read_text())
        compile_lowp(source, target, "so", folder / file)
        yield {"file": file, "block": asdict(block), "ms": (3,) if small else BLOCK_MS}


def attention_modules(folder: Path, target: str, small: bool) -> Iterator[Entry]:
    files: dict[str, str] = {}
    for layer in SMALL_ATTENTIONS if small else ATTENTIONS:
        file = files.setdefault(layer.source(), f"{target}/timed-attention-{len(files)}.so")
        if not (folder / file).exists():
            compile_lowp(layer.source(), target, "so", folder / file)
        yield {"file": file, "layer": asdict(layer)}


def save_cases(folder: Path, small: bool, bounded: bool) -> dict[str, list[Entry]]:
    """Writes the arguments and right results of each stage's cases, which all targets share."""
    (folder / "cases").mkdir()
    saved: dict[str, list[Entry]] = {}
    for section, cases in sections(small).items():
        for case in cases:
            data = f"cases/{section}-{case.name}.npz"
            np.savez_compressed(folder / data, *case.inputs, *case.results())
            entry = {"name": case.name, "data": data, "source": case.source}
            if bounded and case.bounds:
                entry["bounds"] = data.replace(".npz", "-bounds.npz")
                np.savez_compressed(folder / entry["bounds"], *case.bounds())
            saved.setdefault(section, []).append(entry | {"signed_zeros": case.signed_zeros})
    return saved


def case_modules(folder: Path, target: str, entries: list[Entry]) -> Iterator[Entry]:
    for entry in entries:
        file = f"{target}/{Path(entry['data']).stem}.so"
        compile_lowp(entry["source"], target, "so", folder / file)
        yield {"file": file, **entry}


def triton_kernels(folder: Path, target: str, small: bool) -> Iterator[Entry]:
    if target not in AMPERE_TO_HOPPER:
        return
    served: dict[Any, list[int]] = {}
    kinds: dict[str, Sequence[int]] = dict.fromkeys(["plain", "tuned"], SMALL_MS if small else MS)
    kinds |= dict.fromkeys(["fp8", "mxfp4"], SMALL_FLOAT_MS if small else FLOAT_MS)
    if target not in ("sm_80", "sm_86"):
        kinds |= dict.fromkeys(PAIR_KINDS.values(), SMALL_FLOAT_MS if small else PAIR_MS)
    for kind, sizes in kinds.items():
        for m in sizes:
            for config in candidates(kind, m)[: 1 if small else None]:
                served.setdefault(config, []).append(m)
    for index, (config, ms) in enumerate(served.items()):
        kernel, stem = compile_kernel(config, target), f"{target}/triton-{index}"
        (folder / f"{stem}.ptx").write_text(kernel.ptx)
        (folder / f"{stem}.cubin").write_bytes(kernel.cubin)
        yield {"stem": stem, "config": asdict(config), "shared": kernel.shared_bytes, "ms": ms}


def pack_target(folder: Path, target: str, small: bool, cases: dict[str, list[Entry]]) -> Entry:
    (folder / target).mkdir()
    layers = [SMALL_LAYER] if small else LAYERS
    packed: Entry = {
        "exact_sums": not is_amd(target),
        "layers": [{**asdict(layer), "ms": batch_sizes(target, layer)} for layer in layers],
        **{name: list(case_modules(folder, target, entries)) for name, entries in cases.items()},
        "lowp": [entry for layer in layers for entry in layer_modules(folder, target, layer)],
        "lowp-floats": list(float_modules(folder, target, small)),
        "lowp-pairs": list(pair_modules(folder, target, small)),
        "block-scaled": list(scaled_modules(folder, target, small)),
        "blocks": list(block_modules(folder, target, small)),
        "lowp-attention": list(attention_modules(folder, target, small)),
        "triton": list(triton_kernels(folder, target, small)),
    }
    packed["small"] = packed["lowp"] if small else list(layer_modules(folder, target, SMALL_LAYER))
    # Kernels have much in common, so together they take half of what they would one by one.
    with tarfile.open(folder / f"{target}.tar.xz", "w:xz", preset=2) as archive:
        archive.add(folder / target, target)
    shutil.rmtree(folder / target)
    print(f"packed {target}", flush=True)
    return packed


def pack(folder: Path, targets: list[str], small: bool) -> int:
    """Fills `folder`, and returns its size in bytes."""
    for name, origin in COPIED.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / origin, folder / name)
    has_amd = any(map(is_amd, targets))
    if has_amd and small:  # It links LLVM, so it runs only where the compiler does.
        shutil.copy(ROOT / "build/lib/liblowp_sim_amd.so", folder / "lib")
    cases = save_cases(folder, small, bounded=has_amd)
    with ProcessPoolExecutor(min(len(targets), len(os.sched_getaffinity(0)))) as pool:
        futures = {name: pool.submit(pack_target, folder, name, small, cases) for name in targets}
        manifest = {target: future.result() for target, future in futures.items()}
    (folder / MARK).write_text(json.dumps(manifest, indent=1) + "\n")
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    if size >= MOST_BYTES and len(targets) <= 4:
        raise RuntimeError(f"the bundle has {size} bytes, over 60 MiB; pass fewer --target")
    return size


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-bundle", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build/gpu-bundle")
    parser.add_argument("--target", choices=GPUS, action="append")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    folder = options.folder.resolve()
    targets = [name for name in GPUS if name in (options.target or GPUS)]
    try:
        if folder.exists() and any(folder.iterdir()) and not (folder / MARK).exists():
            raise RuntimeError(f"{folder} holds something that is not a bundle; name a new folder")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, "bundle")
            size = pack(staged, targets, options.small)
            # Copying over an older bundle keeps the results that were written into it.
            shutil.copytree(staged, folder, dirs_exist_ok=True)
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    print(f"{folder}: {size / 2**20:.1f} MiB. On the GPU machine, run: python3 run.py")


if __name__ == "__main__":
    main()
