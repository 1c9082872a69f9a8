"""Reads a cubin's kernels, and finds their main loops.

A main loop is one full trip of the innermost loop that holds the MMAs, with its
prefetches and barriers. Both sides of a branch inside it count. Where several
loops hold MMAs, it is the one with the most.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness import ROOT

WARP_MMAS = frozenset({"HMMA", "IMMA", "QMMA", "OMMA", "HGMMA", "IGMMA", "QGMMA"})
MMA_OPCODES = WARP_MMAS | {"UTCHMMA", "UTCIMMA", "UTCQMMA", "UTCOMMA"}


@dataclass(frozen=True)
class Instruction:
    text: str
    opcode: str  # Without its modifiers.
    target: str | None  # The label that a branch goes to.
    falls_through: bool


@dataclass(frozen=True)
class Loop:
    body: tuple[Instruction, ...]
    places: tuple[int, ...]  # Of each instruction in the kernel.
    header: int  # The place where a trip starts.

    @property
    def instructions(self) -> int:
        return len(self.body)

    @property
    def mmas(self) -> int:
        return self.count(MMA_OPCODES)

    def count(self, opcodes: Container[str]) -> int:
        return sum(instruction.opcode in opcodes for instruction in self.body)

    @property
    def histogram(self) -> Counter[str]:
        return Counter(instruction.opcode for instruction in self.body)


@dataclass
class Kernel:
    name: str
    registers: int = 0
    code: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)

    def successors(self) -> dict[int, list[int]]:
        successors = {}
        for index, instruction in enumerate(self.code):
            successors[index] = [index + 1] if instruction.falls_through else []
            if instruction.target is not None:
                successors[index].append(self.labels[instruction.target])
        return successors

    def mma_loops(self, opcodes: Container[str] = MMA_OPCODES) -> list[Loop]:
        """Each loop that holds `opcodes` and has no such loop inside, the main one first."""
        loops = self._innermost(self.successors(), set(range(len(self.code))), opcodes)
        return sorted(loops, key=lambda one: (one.count(opcodes), one.instructions), reverse=True)

    def main_loop(self, opcodes: Container[str] = MMA_OPCODES) -> Loop:
        if loops := self.mma_loops(opcodes):
            return loops[0]
        raise ValueError(f"{self.name} has no loop that holds an MMA")

    def _innermost(
        self, successors: Mapping[int, list[int]], nodes: set[int], opcodes: Container[str]
    ) -> list[Loop]:
        found = []
        for cycle in _cycles(successors, nodes):
            places = tuple(sorted(cycle))
            body = tuple(self.code[index] for index in places)
            if any(instruction.opcode in opcodes for instruction in body):
                entries = (to for at in successors.keys() - cycle for to in successors[at])
                header = min((to for to in entries if to in cycle), default=min(cycle))
                inner = self._innermost(successors, cycle - {header}, opcodes)
                found += inner or [Loop(body, places, header)]
        return found


def _cycles(successors: Mapping[int, list[int]], nodes: set[int]) -> Iterator[set[int]]:
    """The strongly connected sets of `nodes` that contain a jump backwards."""
    predecessors: dict[int, list[int]] = {node: [] for node in nodes}
    for node in nodes:
        for to in nodes.intersection(successors[node]):
            predecessors[to].append(node)

    def reach(start: int, edges: Mapping[int, list[int]]) -> set[int]:
        seen: set[int] = set()
        work = [start]
        while work:
            new = nodes.intersection(edges[work.pop()]) - seen
            seen |= new
            work += new
        return seen

    done: set[int] = set()
    for node in sorted(nodes):
        if node not in done and any(source >= node for source in predecessors[node]):
            cycle = reach(node, successors) & reach(node, predecessors)
            if cycle:
                done |= cycle
                yield cycle


def _parse_instruction(text: str) -> Instruction:
    words = text.split()
    predicated = words[0].startswith("@")
    mnemonic = words[predicated]
    opcode = mnemonic.split(".")[0]
    label = re.search(r"`\((\S+)\)", text) if opcode == "BRA" else None
    # A branch may also take its condition as an operand, or from the warp's divergence.
    conditional = predicated or (label is not None and len(words) > 2) or "DIV" in mnemonic
    leaves = opcode in ("BRA", "EXIT", "RET") and not conditional
    return Instruction(text, opcode, label[1] if label else None, not leaves)


def parse(listing: str) -> dict[str, Kernel]:
    """Reads the output of nvdisasm."""
    kernels: dict[str, Kernel] = {}
    kernel = None
    for line in listing.splitlines():
        if section := re.match(r"\s*\.section\s+([^,\s]+)", line):
            name = section[1].removeprefix(".text.")
            kernel = kernels.setdefault(name, Kernel(name)) if name != section[1] else None
        elif kernel is None:
            continue
        elif label := re.match(r"(\S+):$", line):
            kernel.labels[label[1]] = len(kernel.code)
        elif text := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;", line):
            kernel.code.append(_parse_instruction(text[1]))
    return kernels


def find_tool(name: str) -> str:
    """A program from this Python, the project's .venv or the PATH."""
    packages = [Path(sysconfig.get_path("purelib")), *ROOT.glob(".venv/lib/*/site-packages")]
    for folder in packages:
        if path := shutil.which(name, path=folder / "nvidia/cu13/bin"):
            return path
    if path := shutil.which(name):
        return path
    raise RuntimeError(f"cannot find {name}; scripts/build installs it")


def run_tool(tool: str, *arguments: str | Path) -> str:
    done = subprocess.run([find_tool(tool), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{tool} failed: {done.stderr.strip()}")
    return done.stdout + done.stderr


def disassemble(cubin: bytes) -> dict[str, Kernel]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        kernels = parse(run_tool("nvdisasm", "--print-code", "--no-dataflow", file.name))
        usage = run_tool("cuobjdump", "--dump-resource-usage", file.name)
    for name, registers in re.findall(r"Function (\S+):\s+REG:(\d+)", usage):
        kernels[name].registers = int(registers)
    return kernels


def parse_spills(report: str) -> dict[str, int]:
    """Each kernel's bytes of spill stores and loads, from what `ptxas -v` says."""
    pattern = r"Function properties for (\S+)\s.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
    found = re.findall(pattern, report, re.DOTALL)
    return {name: int(stores) + int(loads) for name, stores, loads in found}


def assemble(ptx: str, flags: Sequence[str] = ("--fmad=false",)) -> tuple[bytes, dict[str, int]]:
    """Runs ptxas, by default as lowp does. Returns the cubin and each kernel's spill bytes."""
    target = re.search(r"^\.target\s+(\w+)", ptx, re.MULTILINE)
    if not target:
        raise RuntimeError("the input is neither a cubin nor PTX with a .target")
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernels.ptx"), Path(folder, "kernels.cubin")
        source.write_text(ptx)
        report = run_tool("ptxas", "-arch", target[1], "-v", *flags, source, "-o", cubin)
        return cubin.read_bytes(), parse_spills(report)
