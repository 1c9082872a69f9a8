"""Prints the times of the GPU bundle's stages as tables."""

from __future__ import annotations

from gpu_bundle.bench import Record

MOST_DECODE_ROWS = 32


def print_layers(cases: list[Record], figure: str = "microseconds", unit: str = "") -> None:
    """The best schedule of each kernel. Without `pinned`, lowp's is the scheduler's own choice."""
    best: dict[tuple[int, int, int], dict[str, float]] = {}
    for case in cases:
        row = best.setdefault((case["n"], case["k"], case["m"]), {})
        value: float = case[figure]
        seen = value, row.get(case["kernel"], value)
        row[case["kernel"]] = min(seen) if figure == "microseconds" else max(seen)
    kernels = list(dict.fromkeys(kernel for row in best.values() for kernel in row))
    width = max([15, *map(len, kernels)]) + 2
    if best:
        heading = f"{unit or figure}: N, K, M"
        print(f"{heading:24}" + "".join(name.rjust(width) for name in kernels))
    for shape, row in sorted(best.items()):
        cells = (f"{row[kernel]:.1f}" if kernel in row else "-" for kernel in kernels)
        print(f"{shape!s:24}" + "".join(cell.rjust(width) for cell in cells))


def print_times(stages: Record) -> None:
    def timed(*names: str) -> list[Record]:
        cases = (case for name in names if name in stages for case in stages[name]["cases"])
        return [case for case in cases if case["ok"] and "microseconds" in case]

    print_layers(timed("lowp", "cublas", "triton", "torch-int4", "humming"))
    decode = [case for case in timed("lowp") if case["m"] <= MOST_DECODE_ROWS]
    print_layers(decode, "gb_per_s", "GB/s")
    print_layers(timed("block-scaled"), "tflops", "TFLOPS")
    print_layers(timed("lowp-floats", "triton-floats"))
    print_layers(timed("lowp-pairs", "scaled-mm", "triton-pairs"))
    print_layers(timed("blocks"))
    copy = timed("copy")

    def bandwidth(case: Record) -> str:
        share = f"{case['gb_per_s'] / copy[0]['gb_per_s']:6.0%} of copy" if copy else ""
        return f"{case['gb_per_s']:6.0f} GB/s{share}"

    for case in copy + timed("quantize"):
        print(f"{case['kernel']:36}{bandwidth(case)}")
    for case in sorted(timed("lowp-attention", "flash", "cudnn"), key=lambda case: case["shape"]):
        rate = bandwidth(case) if case["page"] else f"{case['tflops']:6.0f} TFLOPS"
        print(f"{case['shape']:40}{case['kernel']:16}{case['microseconds']:9.1f} us{rate}")
