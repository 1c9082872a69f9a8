"""Prints lowp's figures for int4 layers at M from 1 to 32 on gfx1151, beside a Triton kernel.

It needs no GPU, and none of the figures is a time.
"""

from __future__ import annotations

import argparse
import math
import sys
from dataclasses import dataclass
from functools import cache
from itertools import groupby, product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from counting import amd_isa, sass
from counting.amd_reads import Reads
from counting.figures import load_lowp, shorten
from harness.tables import Manual, Table
from layers.int4 import Int4Layer
from lowp_abi import Device, Function, Tensor
from peers import triton_gfx11
from peers.triton_launch import Compiled

TARGET = "gfx1151"
ALIGNED = 256  # An address for a plan, which reads nothing.
ROWS = range(1, 33)
# K and N of gemma-2b, Qwen3-4B and Qwen2.5-7B, and then deep and narrow layers.
SHAPES = (
    *((2048, 2560), (2048, 2048), (2048, 32768), (16384, 2048)),
    *((2560, 3840), (2560, 2560), (2560, 19456), (9728, 2560)),
    *((3584, 4608), (3584, 3584), (3584, 37888), (18944, 3584)),
    *((38912, 2048), (49152, 2048), (49152, 4096), (8192, 512), (8320, 512), (4096, 2048)),
)
VARIANTS = tuple(product(("f16", "bf16"), (False, True)))  # The type of x, and `symmetric`.


@dataclass(frozen=True)
class Kernel:
    schedule: str
    tile: tuple[int, ...]
    waves: int
    loop: sass.Loop
    spills: int

    @staticmethod
    def analyse(code: sass.Kernel, schedule: str, waves: int) -> Kernel:
        tile = tuple(map(int, schedule.split(",")[0].split("x")))
        loop = code.main_loop(amd_isa.PRODUCTS)
        # Sums of x add products, but never as many as unrolling does.
        if not 1 <= amd_isa.products(loop) * waves / math.prod(tile) < 2:
            raise AssertionError(f"a trip of {code.name} is not one tile of {schedule}")
        return Kernel(schedule, tile, waves, loop, amd_isa.spills(code))

    def per_256_weights(self, layer: Int4Layer, m: int) -> float:
        """Every tile that runs is charged whole."""
        sizes = zip((m, layer.n, layer.k), self.tile, strict=True)
        trips = math.prod(-(-size // step) for size, step in sizes)
        return trips * self.loop.instructions * self.waves / (layer.n * layer.k / 256)


@cache
def _peer(choice: triton_gfx11.Choice, x: str, symmetric: bool) -> tuple[Kernel, Compiled]:
    compiled = triton_gfx11.compile_w4a16(choice, x, symmetric)
    code = amd_isa.disassemble(compiled.cubin)[choice.kind]
    return Kernel.analyse(code, str(choice), choice.warps), compiled


@cache
def _check_peer(compiled: Compiled, x: str, symmetric: bool) -> None:
    device, config = Device("sim", target=TARGET), compiled.config
    layer, m = Int4Layer(2 * config.n, 384, symmetric, x=x), config.m + 3
    device.set_options(dots="ideal")
    if (triton_gfx11.run(device, compiled, layer, m) != layer.expected(m)).any():
        raise AssertionError(f"Triton's {config} is wrong for {layer}")


def best_peer(layer: Int4Layer, m: int) -> Kernel:
    """The candidate with the fewest instructions and no spills. Its values are checked."""
    choices = (one for one in triton_gfx11.candidates(layer.x, m) if layer.n % one.n == 0)
    peers = (_peer(choice, layer.x, layer.symmetric) for choice in choices)
    kernel, compiled = min(
        (peer for peer in peers if not peer[0].spills),
        key=lambda peer: peer[0].per_256_weights(layer, m),
    )
    _check_peer(compiled, layer.x, layer.symmetric)
    return kernel


class LowpLayer:
    """One module with a dynamic M. What it loads does not depend on values, so it gets none."""

    def __init__(self, layer: Int4Layer) -> None:
        self.layer, self.device = layer, Device("sim", target=TARGET)
        self.module = load_lowp(self.device, layer.source(None), TARGET)[0]
        self.function, code = self.module.function(), amd_isa.disassemble(self.module.binary)
        self.kernels: dict[int, Kernel] = {}
        analyse = cache(lambda name, *rest: Kernel.analyse(code[name], *rest))
        for m in ROWS:
            parts = self.function.arguments
            planned = [
                Tensor(part, ALIGNED, (m, layer.k) if -1 in part.shape else part.shape)
                for part in parts
            ]
            (launch,) = self.function.plan(planned).launches
            schedule = shorten(launch.schedule).replace("warps", "waves")
            self.kernels[m] = analyse(launch.kernel, schedule, launch.threads // 32)

    def spans(self) -> list[list[int]]:
        """The runs of M that share a kernel and a number of tiles."""
        runs = groupby(ROWS, lambda m: (self.kernels[m], -(-m // self.kernels[m].tile[0])))
        return [list(run) for _, run in runs]

    def reads(self) -> dict[int, float]:
        """Bytes read from the prepared weights over the fewest possible, for each span's last M."""
        device, (x, *parts) = self.device, self.function.arguments
        weights = [device.empty(part, part.shape) for part in parts]
        device.set_options(sample=1)
        prepared = self.function.prepare([device.empty(x, (1, self.layer.k)), *weights])
        device.set_options(count_only=1)
        reads, ratios = Reads(self.module, prepared.buffer), {}
        function = Function(reads.module, self.function.index)
        for *_, m in self.spans():
            arguments = [device.empty(x, (m, self.layer.k)), *weights]
            results = function.empty_results(arguments)
            workspace = function.workspace(arguments, results)
            function.run(arguments, results, prepared=prepared, workspace=workspace)
            ratios[m] = reads.take() / self.layer.packed_bytes
        return ratios

    def against_peer(self, m: int) -> tuple[float, float]:
        """lowp's instructions for each 256 weights, and Triton's."""
        ours, theirs = self.kernels[m], best_peer(self.layer, m)
        return ours.per_256_weights(self.layer, m), theirs.per_256_weights(self.layer, m)


@cache
def lowp_layer(shape: tuple[int, int], x: str, symmetric: bool) -> LowpLayer:
    return LowpLayer(Int4Layer(shape[1], shape[0], symmetric, x=x))


def loop_table() -> Table:
    table: Table = []
    for (x, symmetric), m in product(VARIANTS, (1, 16, 32)):
        ours = lowp_layer(SHAPES[-1], x, symmetric)
        for name, kernel in ("lowp", ours.kernels[m]), ("Triton", best_peer(ours.layer, m)):
            table.append(
                {
                    "x": x,
                    "Zero points": "no" if symmetric else "yes",
                    "M": m,
                    "Kernel": name,
                    "Schedule": kernel.schedule,
                    "Loop": kernel.loop.instructions,
                    "Per 256 weights": kernel.per_256_weights(ours.layer, m),
                    "Spills": kernel.spills,
                }
            )
    return table


def shape_table() -> Table:
    table: Table = []
    for shape in SHAPES:
        layers = [lowp_layer(shape, *variant) for variant in VARIANTS]
        table.append({"K": shape[0], "N": shape[1]})
        table[-1]["Weight reads"] = max(layers[0].reads().values())
        spans = ("1", ROWS[:1]), ("2 to 16", ROWS[1:16]), ("17 to 32", ROWS[16:])
        for x, (title, rows) in product(("f16", "bf16"), spans):
            pairs = [one.against_peer(m) for one in layers if one.layer.x == x for m in rows]
            table[-1][f"{x}, M = {title}"] = max(ours / theirs for ours, theirs in pairs)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/performance.md")
    options, manual = parser.parse_args(), Manual("gfx11.py")
    manual.add("Counts: the main loop on gfx1151, for K = 4096 and N = 2048", loop_table())
    manual.add("Counts: each shape's worst reads, and instructions over Triton's", shape_table())
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
