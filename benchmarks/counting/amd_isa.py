"""Reads a gfx11 code object into the kernels of sass.py, which finds their loops."""

from __future__ import annotations

import re
import tempfile

from counting.sass import Instruction, Kernel, Loop, run_tool

# The products that a wave adds with one instruction.
PRODUCTS = {
    **dict.fromkeys(("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"), 16**3),
    **dict.fromkeys(("v_dot2_f32_f16", "v_dot2_f32_bf16"), 2 * 32),
    **dict.fromkeys(("v_dot2acc_f32_f16", "v_dual_dot2acc_f32_f16"), 2 * 32),
    "v_dual_dot2acc_f32_bf16": 2 * 32,
}


def parse(listing: str) -> dict[str, Kernel]:
    """Reads the output of llvm-objdump. A dual-issue pair is one instruction."""
    kernels: dict[str, Kernel] = {}
    kernel = Kernel("")
    for line in listing.splitlines():
        if label := re.match(r"[0-9a-f]* ?<(L\d+)>:", line):
            kernel.labels[label[1]] = len(kernel.code)
        elif symbol := re.match(r"[0-9a-f]* ?<(\S+)>:", line):
            kernel = kernels[symbol[1]] = Kernel(symbol[1])
        elif text := re.match(r"\s+((\w+).*?)\s*//", line):
            opcode = re.sub(r"_e(32|64)$", "", text[2])
            target = text[1].split()[1] if re.match(r"s_c?branch", opcode) else None
            leaves = opcode in ("s_branch", "s_endpgm")
            kernel.code.append(Instruction(text[1], opcode, target, not leaves))
    return kernels


def disassemble(hsaco: bytes) -> dict[str, Kernel]:
    with tempfile.NamedTemporaryFile(suffix=".hsaco") as file:
        file.write(hsaco)
        file.flush()
        return parse(run_tool("llvm-objdump-22", "-d", "--symbolize-operands", file.name))


def products(loop: Loop) -> int:
    """Those of one wave in one trip, with both halves of each dual-issue pair."""
    halves = (half for instruction in loop.body for half in instruction.text.split(" :: "))
    return sum(PRODUCTS.get(half.split()[0].removesuffix("_e32"), 0) for half in halves)


def spills(kernel: Kernel) -> int:
    """Its loads and stores of scratch memory."""
    return sum(instruction.opcode.startswith("scratch_") for instruction in kernel.code)
