"""What a case compiles to and what its calls do, with no GPU and no noise."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Container
from pathlib import Path

from counting import amd_isa, sass, steps
from counting.figures import compile_lowp, load_lowp
from gpu_targets import GPUS
from lowp_abi import Device, Module, Tensor, is_amd
from regression import Record
from regression.cases import Case, make_arguments

TARGETS = (*GPUS, "cpu_avx2", "cpu_avx512_bf16")
LAUNCH_COUNTS = {
    "blocks": "blocks",
    "instructions": "instructions",
    "loaded": "global_load_bytes",
    "stored": "global_store_bytes",
    "in_flight": "async_bytes_in_flight",
    "conflicts": "shared_bank_conflicts",
}


class _Matches:
    def __init__(self, pattern: str) -> None:
        self.pattern = re.compile(pattern)

    def __contains__(self, opcode: object) -> bool:
        return bool(self.pattern.match(str(opcode)))


AMD_PRODUCTS = _Matches(r"v_(wmma|(dual_)?dot\d)")
X86_PRODUCTS = _Matches(r"v(fmadd|pdpbusd|pmaddubsw|dpbf16ps)")


def _describe_code(kernel: sass.Kernel, products: Container[str]) -> Record:
    """Its main loop, or all of it if it has no loop of products."""
    code = [one for one in kernel.code if one.opcode not in ("NOP", "s_code_end")]
    loops = steps.usual(kernel.mma_loops(products))
    body = loops[0].body if loops else code
    opcodes = sorted(Counter(one.opcode for one in body).items())
    listed = " ".join(f"{opcode}:{count}" for opcode, count in opcodes)
    return {"code": len(code), "loop": len(body) if loops else 0, "opcodes": listed}


def _spell(schedule: str) -> str:
    return schedule.removeprefix("#lowp_plan.schedule<").removesuffix(">").replace('"', "")


def _simulate(module: Module, case: Case) -> tuple[Record, Record]:
    """Each launched kernel's schedule and size, and each call's launches."""
    device, function = module.device, module.function()
    device.set_options(sample=1, count_only=1)
    arguments: list[Tensor] = []
    kernels: Record = {}
    calls: Record = {}
    prepared = None
    for call in case.calls:
        arguments = make_arguments(function, call, arguments)
        prepared = prepared or function.prepare(arguments)
        results = case.results(function, arguments)
        plan = function.plan(arguments, results)
        device.take_counts()
        function.run(
            arguments, results, prepared=prepared, workspace=function.workspace(arguments, results)
        )
        device.synchronize()
        calls[call.name] = {}
        for launch, counts in zip(plan.launches, device.take_counts(), strict=True):
            kernels[launch.kernel] = {
                "schedule": _spell(launch.schedule),
                "threads": launch.threads,
                "shared": counts["shared_bytes"],
            }
            total = calls[call.name].setdefault(launch.kernel, dict.fromkeys(LAUNCH_COUNTS, 0))
            for name, source in LAUNCH_COUNTS.items():
                total[name] += counts[source]
    return kernels, calls


def _count_on_gpu(case: Case, target: str) -> Record:
    module, report = load_lowp(Device("sim", target=target), case.source, target)
    kernels, calls = _simulate(module, case)
    code = (amd_isa if is_amd(target) else sass).disassemble(module.binary)
    usage = r"Function properties for (\S+)\s.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    for name, spills, registers in re.findall(usage, report, re.DOTALL):
        if name in kernels:
            kernels[name] |= {"registers": int(registers), "spills": int(spills)}
            products = AMD_PRODUCTS if is_amd(target) else sass.MMA_OPCODES
            kernels[name] |= _describe_code(code[name], products)
    return {"kernels": kernels, "calls": calls}


def _parse_x86(listing: str) -> dict[str, sass.Kernel]:
    kernels: dict[str, sass.Kernel] = {}
    kernel = sass.Kernel("")
    for line in listing.splitlines():
        if label := re.match(r"(\.LBB\w+):", line):
            kernel.labels[label[1]] = len(kernel.code)
        elif symbol := re.match(r"(main_\w+):", line):
            kernel = kernels[symbol[1]] = sass.Kernel(symbol[1])
        elif text := re.match(r"\t([a-z]\w*)\s*(\.LBB\w+$)?", line):
            leaves = text[1] in ("jmp", "jmpq", "retq", "ud2")
            kernel.code.append(sass.Instruction(line, text[1], text[2], not leaves))
    return kernels


def _count_on_cpu(case: Case, target: str, folder: Path) -> Record:
    """There is no simulator to count calls in, but the times cover those."""
    compile_lowp(case.source, target, "asm", folder / "f.s")
    compile_lowp(case.source, target, "", folder / "f.txt", "--explain")
    explained = (folder / "f.txt").read_text().partition("on each call:")[2]
    code = _parse_x86((folder / "f.s").read_text())
    kernels: Record = {}
    for name, text in re.findall(r"kernel (main_\w+)\n(.*?)(?=kernel main_|\Z)", explained, re.S):
        schedule = re.search(r"schedule: (.*)", text)
        loops = code[name].mma_loops(X86_PRODUCTS)
        kernels[name] = {
            "schedule": _spell(schedule[1]) if schedule else "",
            "stack_accesses": sum("(%rsp" in one.text for one in (loops[0].body if loops else ())),
            **_describe_code(code[name], X86_PRODUCTS),
        }
    return {"kernels": kernels, "calls": {}}


def count(case: Case, target: str) -> Record:
    if target in GPUS:
        return _count_on_gpu(case, target)
    with tempfile.TemporaryDirectory() as folder:
        return _count_on_cpu(case, target, Path(folder))
