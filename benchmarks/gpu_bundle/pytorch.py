"""The stages of the GPU bundle that need PyTorch: the timer, and the peers that it brings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpu_bundle import attention
from gpu_bundle.bench import (
    COLD_BYTES,
    Bench,
    Launch,
    Record,
    copy_record,
    replay_time,
    without_frees,
)
from layers.attention import AttentionLayer
from layers.base import GROUP, Layer
from layers.pairs import PairLayer

# A peer may round or requantize as it likes. This only shows that it did the same job.
MOST_PEER_ERROR = 0.1


def microseconds(launch: Launch, copies: int) -> float:
    """The median time of one call, in a CUDA graph that uses each copy of the weights once."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for copy in range(copies):
            launch(copy, stream.cuda_stream)
    torch.cuda.synchronize()
    with without_frees(), torch.cuda.graph(graph, stream=stream):
        for copy in range(copies):
            launch(copy, stream.cuda_stream)

    def replay(count: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        events[0].record()
        for event in events[1:]:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in pairwise(events)]

    return replay_time(replay, copies)


def copy_bandwidth(bench: Bench) -> Iterator[Record]:
    source = torch.randint(0, 2**31 - 1, (COLD_BYTES // 4,), dtype=torch.int32, device="cuda")
    target = torch.empty_like(source)
    # A kernel, because a graph may hand a plain memcpy to the slower copy engine.
    time = microseconds(lambda _copy, _stream: torch.bitwise_not(source, out=target), 4)
    yield copy_record(time) | {"torch": torch.__version__}


def _peer_case(
    bench: Bench, layer: Layer, m: int, calls: Sequence[Callable[[Any], Any]], dtype: Any, size: int
) -> Record:
    x = torch.from_numpy(layer.activations(m)).cuda().to(dtype)
    expected = torch.from_numpy(layer.expected(m)).cuda().float()
    error = float((calls[-1](x).float() - expected).norm() / expected.norm())
    record = bench.timed(layer, m, lambda copy, _stream: calls[copy](x), len(calls), size)
    return {**record, "ok": error < MOST_PEER_ERROR, "relative_error": error}


def cublas(bench: Bench) -> Iterator[Record]:
    for layer, ms in bench.layers():
        dense, size = torch.from_numpy(layer.weights()).cuda().half(), 2 * layer.n * layer.k
        copies = [dense.clone() for _ in range(bench.copies(size))]
        calls = [partial(torch.nn.functional.linear, weight=copy) for copy in copies]
        for m in ms:
            yield {"kernel": "cuBLAS f16", **_peer_case(bench, layer, m, calls, torch.half, size)}


def _int4_product(packed: Any, groups: Any, x: Any) -> Any:
    return torch._weight_int4pack_mm(x, packed, GROUP, groups)


def torch_int4(bench: Bench) -> Iterator[Record]:
    """This kernel takes only bf16, and computes (code - 8) * scale + offset."""
    for layer, ms in bench.layers():
        codes, scale, zero = layer.parts
        pairs = torch.from_numpy(codes[:, 0::2] << 4 | codes[:, 1::2]).cuda()
        packed = torch._convert_weight_to_int4pack(pairs, 8)
        offset = (8 - zero.astype(np.float32)) * scale
        groups = torch.from_numpy(np.stack([scale.T.astype(np.float32), offset.T], axis=-1))
        groups = groups.cuda().bfloat16().contiguous()
        size = layer.packed_bytes
        copies = range(bench.copies(size))
        calls = [partial(_int4_product, packed.clone(), groups.clone()) for _ in copies]
        for m in ms:
            record = _peer_case(bench, layer, m, calls, torch.bfloat16, size)
            yield {"kernel": "PyTorch int4", **record}


def _scaled_mm_case(bench: Bench, layer: PairLayer, m: int, copies: list[Any]) -> Record:
    codes, x_scale = (torch.from_numpy(part).cuda() for part in layer.inputs(m))
    x, w_scale = codes.float().to(torch.float8_e4m3fn), torch.from_numpy(layer.parts[1]).cuda().T
    if layer.recipe == "fp8-block":  # cuBLASLt takes these scales of x by columns.
        x_scale = x_scale.T.contiguous().T
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": layer.recipe.endswith("fast")}

    def call(copy: int, _stream: int = 0) -> Any:
        return torch._scaled_mm(x, copies[copy].T, x_scale, w_scale, **options)

    expected = torch.from_numpy(layer.expected(m)).cuda().float()
    error = float((call(0).float() - expected).norm() / expected.norm())
    record = bench.timed(layer, m, call, len(copies), layer.packed_bytes)
    return {**record, "ok": error < MOST_PEER_ERROR, "relative_error": error}


def scaled_mm(bench: Bench) -> Iterator[Record]:
    """Which scales and sizes it takes depends on the card and on the version of PyTorch."""
    for layer, ms in bench.layers("lowp-pairs"):
        if not isinstance(layer, PairLayer) or not layer.recipe.startswith("fp8"):
            continue
        w = torch.from_numpy(layer.parts[0]).cuda().float().to(torch.float8_e4m3fn)
        copies = [w.clone() for _ in range(bench.copies(layer.packed_bytes))]
        for m in ms:
            try:
                record = _scaled_mm_case(bench, layer, m, copies)
            except (RuntimeError, ValueError) as refusal:
                record = {"m": m, "n": layer.n, "k": layer.k, "ok": True, "refused": str(refusal)}
            yield {"kernel": f"_scaled_mm {layer.recipe}", **record}


def _sdpa_case(bench: Bench, layer: AttentionLayer) -> Record:
    """K and V are bf16 and not paged, since these kernels take nothing else."""

    def gather(operand: int, heads: int) -> Any:
        where = "cuda" if bench.device.kind == "gpu" else "cpu"
        each = (torch.from_numpy(layer.head(operand, i)) for i in range(layer.batch * heads))
        return torch.stack([x.to(where).bfloat16() for x in each]).unflatten(0, (-1, heads))

    q, k, v = map(gather, range(3), (layer.heads, layer.key_heads, layer.key_heads))
    copies = [(k.clone(), v.clone()) for _ in range(bench.copies(layer.cache_bytes))]
    options = {"is_causal": layer.causal, "enable_gqa": layer.heads != layer.key_heads}
    last = [q]

    def launch(copy: int, _stream: int) -> None:
        last[0] = torch.nn.functional.scaled_dot_product_attention(q, *copies[copy], **options)

    # The timer's graph owns what its calls return, so the values come from a call after it.
    def read() -> Any:
        launch(0, 0)
        return last[0].float().cpu().numpy()

    return attention.measure(bench, layer, launch, read)


def _sdpa(backend: Any, name: str, bench: Bench, section: str) -> Iterator[Record]:
    layers = (layer for layer, _ in attention.layers(bench, section))
    for layer in dict.fromkeys(replace(layer, recipe="bf16") for layer in layers):
        try:
            with sdpa_kernel(backend):
                record = _sdpa_case(bench, layer)
        except RuntimeError as refusal:
            record = {"shape": str(layer), "ok": True, "refused": str(refusal)}
        yield {"kernel": f"{name} bf16", **record}


flash_attention = partial(_sdpa, SDPBackend.FLASH_ATTENTION, "flash")
cudnn_attention = partial(_sdpa, SDPBackend.CUDNN_ATTENTION, "cuDNN")


def humming(bench: Bench) -> Iterator[Record]:
    from humming.layer import HummingLayer

    for layer, ms in bench.layers():
        dense, size = torch.from_numpy(layer.weights()).cuda().half(), layer.packed_bytes
        calls = []
        for _ in range(bench.copies(size)):
            config = {"dtype": "uint4", "group_size": GROUP, "has_zero_point": True}
            call = HummingLayer(
                shape_n=layer.n, shape_k=layer.k, weight_config=config, torch_dtype=torch.half
            ).cuda()
            call.load_from_unquantized(dense)
            call.transform()
            calls.append(call)
        for m in ms:
            yield {"kernel": "Humming", **_peer_case(bench, layer, m, calls, torch.half, size)}
