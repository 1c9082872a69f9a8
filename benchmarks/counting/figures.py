"""Counts what a kernel does, from its SASS and from the simulator. None of these is a time."""

from __future__ import annotations

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from counting import sass
from harness import ROOT
from layers.base import Array, Layer
from lowp_abi import Buffer, Device, Module, Tensor
from peers import triton_launch
from peers.triton_launch import Runner, pack

COMPILER = ROOT / "build/bin/lowp-compile"
SM_COUNT = 108  # Of the sm_80 card that the simulator plays.


@dataclass(frozen=True)
class Figures:
    """One call on sm_80. The totals are over all its launches."""

    layer: Layer
    m: int
    schedule: str
    loop_instructions: int
    loop_mmas: int
    registers: int
    spill_bytes: int
    launches: list[dict[str, Any]]

    def total(self, count: str) -> int:
        return sum(int(launch[count]) for launch in self.launches)

    @property
    def _instructions_at_loop_rate(self) -> float:
        """Every MMA that ran is charged, so padding and extra MMAs count against a kernel."""
        return self.total("mma_instructions") * self.loop_instructions / self.loop_mmas

    @property
    def per_256_weights(self) -> float:
        return self._instructions_at_loop_rate / (self.layer.n * self.layer.k / 256)

    @property
    def per_useful_mma(self) -> float:
        """Main-loop instructions for each 16 x 8 x 16 of the product that was asked for."""
        return self._instructions_at_loop_rate / (self.m * self.layer.n * self.layer.k / 2048)

    @property
    def warps(self) -> int:
        return sum(int(launch["blocks"] * launch["threads"] // 32) for launch in self.launches)

    @property
    def bytes_in_flight(self) -> int:
        return max(int(one["blocks"] * one["async_bytes_in_flight"]) for one in self.launches)

    @property
    def wave_fill(self) -> float:
        """A wave is one block on each SM: this is the mean SM's load over the busiest one's."""
        blocks = self.total("blocks")
        return blocks / (-(-blocks // SM_COUNT) * SM_COUNT)

    @property
    def load_ratio(self) -> float:
        return self.total("global_load_bytes") / self.layer.packed_bytes


def compile_lowp(text: str, target: str, emit: str, output: Path, *flags: str) -> str:
    """Runs lowp-compile, and returns what it printed."""
    command: list[str | Path] = [COMPILER, "-", "--target", target, "-o", output]
    command += ["--emit", emit] if emit else []
    done = subprocess.run([*command, *flags], input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"lowp-compile failed:\n{done.stderr}")
    return done.stderr


def load_lowp(device: Device, text: str, target: str) -> tuple[Module, str]:
    """The compiled module on the device, and what the assembler said of it."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "module.so")
        report = compile_lowp(text, target, "so", library, "-v")
        return Module(device, library), report


def shorten(schedule: str) -> str:
    """A `#lowp_plan.schedule` in a few words."""
    fields = dict(re.findall(r"(\w+) = \[?(\d+(?:, \d+)*)", schedule))
    tile, warps = (fields[name].replace(", ", "x") for name in ("tile", "warps"))
    cluster = f", cluster {fields['cluster']}" if "cluster" in fields else ""
    return f"{tile}, {warps} warps, {fields['stages']} stages{cluster}"


def require_equal(got: Array, exact: Array, who: str) -> None:
    if wrong := int((got != exact).sum()):
        raise AssertionError(f"{who} got {wrong} of {got.size} values wrong")


class Compiled:
    """A function on the simulator, with its SASS and what ptxas said of it."""

    def __init__(self, device: Device, source: str, target: str) -> None:
        module, self.report = load_lowp(device, source, target)
        self.device, self.function, self.cubin = device, module.function(), module.binary
        self.spills = sass.parse_spills(self.report)

    def run(self, arguments: list[Tensor], count_only: bool = False) -> tuple[Any, list[Any]]:
        """The result, and each launch's counts with its schedule."""
        function = self.function
        self.device.set_options(count_only=int(count_only))
        results, prepared = function.empty_results(arguments), function.prepare(arguments)
        workspace = function.workspace(arguments, results)
        self.device.take_counts()
        function.run(arguments, results, prepared=prepared, workspace=workspace)
        self.device.synchronize()
        launches = zip(
            self.device.take_counts(), function.plan(arguments, results).launches, strict=True
        )
        return results[0].read(), [{**counts, "schedule": one.schedule} for counts, one in launches]


class LowpLayer:
    """The layer, compiled for sm_80 and prepared on the simulator. With no `m` it is dynamic."""

    def __init__(self, device: Device, layer: Layer, m: int | None = None) -> None:
        self.device, self.layer = device, layer
        module, report = load_lowp(device, layer.source(m), "sm_80")
        self.spills, self.kernels = sass.parse_spills(report), sass.disassemble(module.binary)
        self.function = module.function()
        device.set_options()
        x, *self.weights = self.function.upload(layer.activations(m or 1), *layer.parts)
        self.prepared = self.function.prepare([x, *self.weights])

    def run(self, x: Array) -> tuple[Array, str]:
        """The result and the schedule."""
        arguments = [self.device.upload(self.function.arguments[0], x), *self.weights]
        results = self.function.empty_results(arguments)
        workspace = self.function.workspace(arguments, results)
        self.device.set_options()
        self.device.take_counts()
        self.function.run(arguments, results, prepared=self.prepared, workspace=workspace)
        self.device.synchronize()
        return results[0].read(), self.function.plan(arguments, results).launches[-1].schedule

    def measure(self, m: int) -> Figures:
        """Checks the values too. Blocks do unequal work, so a sample of them would miscount."""
        y, schedule = self.run(self.layer.activations(m))
        require_equal(y, self.layer.expected(m), f"lowp at M = {m}")
        launches = self.device.take_counts()
        kernel = self.kernels[launches[-1]["name"]]
        loop = kernel.main_loop()
        counts = (loop.instructions, loop.mmas, kernel.registers, self.spills[kernel.name])
        return Figures(self.layer, m, shorten(schedule), *counts, launches)


@dataclass(frozen=True)
class TritonKernel:
    compiled: triton_launch.Compiled
    loop: sass.Loop
    registers: int
    spill_bytes: int

    @staticmethod
    def analyse(compiled: triton_launch.Compiled) -> TritonKernel:
        # Triton brings its own ptxas. Both compilers are counted after lowp's.
        cubin, spills = sass.assemble(compiled.ptx, flags=())
        kernel = sass.disassemble(cubin)[compiled.config.kind]
        return TritonKernel(compiled, kernel.main_loop(), kernel.registers, spills[kernel.name])

    def measure(self, device: Device, layer: Layer, m: int) -> Figures:
        """Runs every block and checks the values."""
        config = self.compiled.config
        device.set_options()
        device.take_counts()
        runner = Runner(device, self.compiled, layer, m)
        weights = [Buffer.holding(device, part) for part in pack(layer, config)]
        runner.launch(weights)
        require_equal(runner.result(), layer.expected(m), f"Triton's {config.kind} kernel")
        counts = (self.loop.instructions, self.loop.mmas, self.registers, self.spill_bytes)
        return Figures(layer, m, str(config), *counts, device.take_counts())
