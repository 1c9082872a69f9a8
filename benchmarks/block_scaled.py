"""Prints lowp's figures for MXFP8, MXFP4 and NVFP4 products on Blackwell, beside Triton's.

It needs no GPU, and none of the figures is a time.
"""

from __future__ import annotations

import argparse
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from counting import sass, steps
from counting.figures import Compiled, shorten
from harness.tables import Manual, Table
from layers.base import Array
from layers.scaled import ScaledLayer
from lowp_abi import Device, Tensor
from peers import triton_scaled

SIZE = 4096
ALIGNED = 256  # An address for a plan, which reads nothing.
SHARED_BYTES = {"sm_100a": 232448, "sm_120a": 101376}
FORMATS = ("mxfp8", "mxfp4", "nvfp4")
DEPTHS = (2048, 4096)  # Of the two small problems that are simulated.


@dataclass(frozen=True)
class Figures:
    schedule: str
    roles: list[steps.Role]
    spill_bytes: int
    launches: tuple[str, ...] = ("matmul",)
    simulated: float = 0  # PTX instructions for each step of a block.

    @property
    def tile(self) -> list[int]:
        return [int(size) for size in self.schedule.split(",")[0].split("x")]

    def per_gflop(self, instructions: float) -> float:
        return instructions / (2 * math.prod(self.tile) / 1e9)

    @property
    def issued(self) -> float:
        return self.per_gflop(sum(role.issued for role in self.roles))

    @property
    def native(self) -> bool:
        """Whether each MMA takes scales: as a fifth operand in tensor memory, or with `.SF`."""
        body = (one for role in self.roles for one in role.loop.body)
        mmas = [one.text for one in body if one.opcode in sass.MMA_OPCODES]
        return bool(mmas) and all(".SF." in text or text.count("tmem[") > 2 for text in mmas)


def _simulate(
    figures: Figures, layer: ScaledLayer, blocks: int, run: Callable[[ScaledLayer, int], Any]
) -> Figures:
    """Checks the values of a few blocks at two depths, and counts what the added steps run."""
    (m, n, k), counts = figures.tile, []
    for depth in DEPTHS:
        small = replace(layer, n=n * blocks, k=depth)
        result, launches = run(small, m)
        if (result != small.expected(m)).any():
            raise AssertionError(f"{figures.schedule} is wrong for {small}")
        counts.append(launches[-1])
    added = blocks * (DEPTHS[1] - DEPTHS[0]) // k
    ptx, mmas = (
        (counts[1][n] - counts[0][n]) / added for n in ("instructions", "mma_instructions")
    )
    trip = (
        role.loop.mmas + (role.warps - 1) * role.loop.count(sass.WARP_MMAS)
        for role in figures.roles
    )
    if mmas != sum(trip):
        raise AssertionError(f"a trip of the loops of {figures.schedule} is not one step")
    return replace(figures, simulated=ptx)


@cache
def lowp_figures(target: str, name: str, quantizes: bool) -> Figures:
    device, layer = Device("sim"), ScaledLayer(SIZE, SIZE, name, quantizes)
    device.set_options()
    module = Compiled(device, layer.source(SIZE), target)
    planned = [Tensor(part, ALIGNED, part.shape) for part in module.function.arguments]
    *_, last = launches = module.function.plan(planned).launches
    schedule = shorten(last.schedule)
    (m, _, k), warps = ([*map(int, s.split("x"))] for s in re.findall(r"\d+x\d+x\d+", schedule))
    kernel = sass.disassemble(module.cubin)[last.kernel]
    roles = steps.roles(kernel, math.prod(warps), m * k // layer.group)
    names = tuple(launch.kernel.split("_")[1] for launch in launches)
    cluster = int(found[1]) if (found := re.search(r"cluster (\d+)", schedule)) else 1

    def run(small: ScaledLayer, m: int) -> tuple[Array, Any]:
        device.set_options(sm_count=cluster)  # No other block could take a part of K.
        pinned = Compiled(device, small.source(m, last.schedule), target)
        return pinned.run(pinned.function.upload(*small.inputs(m), *small.parts))

    return _simulate(
        Figures(schedule, roles, module.spills[last.kernel], names), layer, cluster, run
    )


@cache
def triton_figures(target: str, name: str, least_stages: int = 2) -> Figures:
    """The candidate that issues least, of those that fit in shared memory."""
    layer, peers = ScaledLayer(SIZE, SIZE, name), []
    for choice in triton_scaled.candidates(target, layer):
        if choice.stages < least_stages:
            continue
        compiled = triton_scaled.compile_scaled(choice, layer, target)
        if compiled.shared_bytes <= SHARED_BYTES[target]:
            cubin, spills = sass.assemble(compiled.ptx, flags=())
            roles = steps.roles(sass.disassemble(cubin)[choice.kind], choice.warps, 0)
            peers.append((Figures(str(choice), roles, spills[choice.kind]), compiled))
    figures, compiled = min(peers, key=lambda peer: peer[0].issued)
    device = Device("sim")

    def run(small: ScaledLayer, m: int) -> tuple[Array, Any]:
        device.set_options(strict=0)
        return triton_scaled.run(device, compiled, small, m), device.take_counts()

    return _simulate(figures, layer, 1, run)


def table() -> Table:
    rows: Table = []
    for target, name in product(SHARED_BYTES, FORMATS):
        kernels = {
            "lowp": lowp_figures(target, name, False),
            "lowp, quantizing x": lowp_figures(target, name, True),
            "Triton": triton_figures(target, name),
        }
        if target == "sm_100a":
            kernels["Triton, 4 stages"] = triton_figures(target, name, 4)
        for title, one in kernels.items():
            if not one.native:
                raise AssertionError(f"{title} has no block-scaled MMAs for {name} on {target}")
            sizes = [(role.warps, role.loop.instructions) for role in one.roles]
            rows.append(
                {
                    "Target": target,
                    "Format": name,
                    "Kernel": title,
                    "Schedule": one.schedule,
                    "Warps x loop": " + ".join(f"{warps} x {size}" for warps, size in sizes),
                    "Issued": round(one.issued),
                    "Whole loops": round(one.per_gflop(sum(map(math.prod, sizes)))),
                    "PTX": round(one.per_gflop(one.simulated)),
                    "Launches": len(one.launches),
                    "Spill bytes": one.spill_bytes,
                }
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/performance.md")
    options, manual = parser.parse_args(), Manual("block_scaled.py")
    manual.add("Counts: block-scaled products, in instructions for each GFLOP", table())
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
