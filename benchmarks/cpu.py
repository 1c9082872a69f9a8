"""Times the cpu target beside PyTorch, torchao and llama.cpp. Run it with scripts/benchmark-cpu.

Every result is first compared with its peer's.
"""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch

import lowp
from harness import ROOT
from harness.tables import Manual, Table
from harness.timing import race
from layers.base import Array
from peers.ggml import Ggml

BF16 = np.dtype(ml_dtypes.bfloat16)
SHAPES = [(4096, 4096), (11008, 4096), (3584, 18944)]
# Each contender takes turns with copies of its weights that add up to this.
COLD_BYTES = 256 << 20
rng = np.random.default_rng(0)


def count_copies(size: int, m: int = 1) -> int:
    """A tall product spends so long on each weight that the cache cannot matter."""
    return 2 if m > 16 else max(COLD_BYTES // size, 2)


def to_torch(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def require_close(ours: Array, theirs: Array, limit: float) -> None:
    ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    if not error <= limit:
        sys.exit(f"error: lowp and its peer differ by {error:.3g} of the result")


def own_weights(packed: Array, scale: Array, group: int, zero: Array | None = None) -> Any:
    """From bytes, which cannot change, so that a call need not compare them."""

    def frozen(array: Array) -> Array:
        return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)

    return lowp.QTensor.from_packed(
        frozen(packed),
        frozen(scale),
        "int4" if zero is None else "uint4",
        block=(1, group),
        zero=None if zero is None else frozen(zero),
    )


def bind(source: str, target: str, *arguments: object) -> Callable[[], Any]:
    return partial(lowp.compile(source, target), *arguments)


def layer(w: Any, x: str, quantizes: bool = False) -> str:
    n, k = w.shape
    rows = f"!lowp.qtensor<?x{k}xi8, block = [1, 32], scale = f16>" if quantizes else "!x"
    return f"""!x = tensor<?x{k}x{x}>
    !y = tensor<?x{n}x{x}>
    func.func @main(%x: !x, %w: {w.type} {{lowp.weight}}) -> !y {{
      {f"%q = lowp.quantize %x rule(absmax) : !x -> {rows}" * quantizes}
      %y = lowp.einsum "mk,nk->mn" {"%q" if quantizes else "%x"}, %w : ({rows}, {w.type}) -> !y
      return %y : !y
    }}"""


def time_int4(n: int, k: int, target: str, rounds: int) -> Table:
    packed = rng.integers(0, 256, (n, k // 2), np.uint8)
    scale = rng.uniform(0.005, 0.01, (n, k // 128)).astype(BF16)
    zero = rng.integers(7, 10, scale.shape).astype(ml_dtypes.uint4)
    size = packed.nbytes + scale.nbytes + zero.nbytes
    ours = [own_weights(packed, scale, 128, zero) for _ in range(count_copies(size))]
    codes = torch.from_numpy(np.stack([packed & 15, packed >> 4], -1).reshape(n, k)).int()
    int4 = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    offset = ((8 - zero.astype(np.float32)) * scale.astype(np.float32)).astype(BF16)
    numbers = to_torch(np.ascontiguousarray(np.stack([scale.T, offset.T], -1)))
    theirs = [(int4.clone(), numbers.clone()) for _ in ours]
    whole = to_torch(ours[0].dequantize(dtype=BF16, target=target))
    dense = [whole.clone() for _ in range(count_copies(2 * n * k))]
    stream = torch.from_numpy(np.ones(COLD_BYTES // 4, np.float32))
    multiply = torch.ops.aten._weight_int4pack_mm_for_cpu

    table: Table = []
    for m in (1, 16, 256):
        x, copies = rng.standard_normal((m, k), np.float32).astype(BF16), count_copies(size, m)
        rows = to_torch(x)
        calls: dict[str, list[Callable[[], Any]]] = {
            "lowp": [bind(layer(w, "bf16"), target, x, w) for w in ours[:copies]]
        }
        if m <= 16:
            calls["int4"] = [partial(multiply, rows, w, 128, s) for w, s in theirs[:copies]]
        if m != 16:
            calls["dense"] = [
                partial(torch.nn.functional.linear, rows, w) for w in dense[: 1 if m > 16 else None]
            ]
        peer = calls["dense" if m > 16 else "int4"][0]
        require_close(calls["lowp"][0](), peer().float().numpy(), 2**-6)
        if m == 1:
            calls["read"] = [stream.sum]
        times = race(dict(calls), rounds)
        row: dict[str, str | int | float] = {"N x K": f"{n} x {k}", "M": m}
        row["lowp, ms"] = times["lowp"]
        for name, title in ("int4", "PyTorch int4"), ("dense", "Dense bf16"):
            row[f"{title} / lowp"] = times[name] / times["lowp"] if name in times else ""
        row["GB/s"] = size / times["lowp"] / 1e6 if m == 1 else ""
        row["Read GB/s"] = COLD_BYTES / times["read"] / 1e6 if m == 1 else ""
        table.append(row)
    return table


def time_w4a8(n: int, k: int, target: str, rounds: int, ggml: Ggml) -> Table:
    packed = rng.integers(0, 256, (n, k // 2), np.uint8)
    scale = rng.uniform(0.005, 0.01, (n, k // 32)).astype(np.float16)
    table: Table = []
    for m in (1, 256):
        x, copies = rng.standard_normal((m, k), np.float32), count_copies(n * k // 2, m)
        weights = [own_weights(packed, scale, 32) for _ in range(copies)]
        ours = [bind(layer(w, "f32", quantizes=True), target, x, w) for w in weights]
        theirs = [ggml.linear(x, packed, scale) for _ in range(copies)]
        call, read = theirs[0]
        call()
        # Each side rounds x to 8 bits in its own way.
        require_close(ours[0](), read(), 2**-6)
        times = race({"lowp": ours, "ggml": [call for call, _ in theirs]}, rounds)
        ggml.free()
        ratio = times["ggml"] / times["lowp"]
        table.append(
            {"N x K": f"{n} x {k}", "M": m, "lowp, ms": times["lowp"], "llama.cpp / lowp": ratio}
        )
    return table


def other_row(job: str, peer: str, times: dict[str, float]) -> dict[str, str | int | float]:
    ratio = times["peer"] / times["lowp"]
    return {"Job": job, "lowp, ms": f"{times['lowp']:.3g}", "Peer": peer, "Peer / lowp": ratio}


def time_quantizes(target: str, rounds: int) -> Table:
    to_mx = importlib.import_module("torchao.prototype.mx_formats.mx_tensor").to_mx
    x = rng.standard_normal((4096, 4096), np.float32).astype(BF16)
    table: Table = []
    for name, dtype in ("mxfp8", torch.float8_e4m3fn), ("mxfp4", torch.float4_e2m1fn_x2):
        ours = partial(lowp.quantize, x, name, target=target)
        theirs = partial(to_mx, to_torch(x), dtype, 32)
        if not np.array_equal(ours().packed, theirs()[1].view(torch.uint8).numpy()):
            sys.exit(f"error: the codes of {name} differ from torchao's")
        times = race({"lowp": [ours], "peer": [theirs]}, min(rounds, 3))
        table.append(other_row(f"Quantize 4096 x 4096 to {name}", "torchao, eager", times))
    return table


def time_attention(target: str, rounds: int, key_heads: int, queries: int, keys: int) -> Table:
    shape = (1, key_heads, keys, 128)
    q = rng.standard_normal((1, 32, queries, 128), np.float32).astype(BF16)
    full = [rng.standard_normal(shape, np.float32) for _ in "kv"]
    copies = count_copies(2 * int(np.prod(shape)), queries)
    caches = [[lowp.quantize(each, "fp8", target=target) for each in full] for _ in range(copies)]
    wide = [to_torch(each.dequantize(dtype=BF16, target=target)) for each in caches[0]]
    cache, is_causal = caches[0][0].type, queries > 1
    source = f"""!q = tensor<1x32x{queries}x128xbf16>
    func.func @main(%q: !q, %k: {cache}, %v: {cache}) -> !q {{
      %o = lowp.attention %q, %k, %v {"mask(causal)" * is_causal} : (!q, {cache}, {cache}) -> !q
      return %o : !q
    }}"""
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal, enable_gqa=True
    )
    ours = [bind(source, target, q, k, v) for k, v in caches]
    theirs = [
        partial(attend, to_torch(q), *(w.clone() for w in wide)) for _ in range(-(-copies // 2))
    ]
    require_close(ours[0](), theirs[0]().float().numpy(), 2**-5)
    job = f"{'Causal prefill' if is_causal else 'Decode'}, {keys} FP8 keys, {key_heads} key heads"
    return [other_row(job, "PyTorch, bf16", race({"lowp": ours, "peer": theirs}, rounds))]


def time_overhead(target: str, rounds: int) -> Table:
    batch = 1000
    x = np.ones((1, 32), np.float32)
    w = lowp.quantize(np.ones((16, 32), np.float32), "int4", block=(1, 32), target=target)
    ours = bind(layer(w, "f32"), target, x, w)
    theirs = partial(torch.mm, torch.ones(1, 32), torch.ones(32, 16))

    def repeat(call: Callable[[], object]) -> None:
        for _ in range(batch):
            call()

    times = race({"lowp": [partial(repeat, ours)], "peer": [partial(repeat, theirs)]}, rounds)
    each = {name: spent / batch for name, spent in times.items()}
    return [other_row("Call a compiled 1 x 32 x 16 product", "`torch.mm`", each)]


def describe_machine(target: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    command = [str(ROOT / "build/bin/lowp-opt"), f"--lowp-pipeline=target={target}"]
    lowered = subprocess.check_output(command, input="func.func @main() { return }", text=True)
    row = lowered.split('lowp.target = "')[1].partition('"')[0]
    name = f"{facts.get('model name', 'a CPU')} (family {facts.get('cpu family', '?')})"
    return f"{torch.get_num_threads()} threads of {name}, as {row}"


def main() -> None:
    parts = ("int4", "w4a8", "quantize", "attention", "overhead")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--ggml", type=Path, help="the folder of libggml.so")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--shapes", type=int, default=len(SHAPES), help="how many layers to take")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--update-docs", action="store_true")
    options = parser.parse_args()
    if options.update_docs and not (options.ggml and options.only == parts):
        parser.error("--update-docs needs --ggml, and all parts")
    target, rounds, shapes = options.target, options.rounds, SHAPES[: options.shapes]
    manual, machine = Manual("cpu.py", "cpu.md"), describe_machine(target)

    if "int4" in options.only:
        rows = [row for n, k in shapes for row in time_int4(n, k, target, rounds)]
        manual.add(f"int4 in groups of 128, with bf16 activations: {machine}", rows)
    if "w4a8" in options.only and not options.ggml:
        print("note: llama.cpp is left out; pass --ggml with its folder", file=sys.stderr)
    elif "w4a8" in options.only:
        ggml = Ggml(options.ggml, torch.get_num_threads())
        rows = [row for n, k in shapes for row in time_w4a8(n, k, target, rounds, ggml)]
        manual.add(f"W4A8 beside Q4_0 in {ggml.buffer_kind}: {machine}", rows)
    rows = time_quantizes(target, rounds) if "quantize" in options.only else []
    if "attention" in options.only:
        for sizes in (8, 1, 8192), (32, 1, 8192), (8, 1024, 1024):
            rows += time_attention(target, rounds, *sizes)
    if "overhead" in options.only:
        rows += time_overhead(target, rounds)
    if rows:
        manual.add(f"Other jobs: {machine}", rows)
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
