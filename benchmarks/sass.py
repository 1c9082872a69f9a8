"""Counts the instructions of each kernel's main loop in a cubin.

python benchmarks/sass.py layer.cubin
python benchmarks/sass.py layer.ptx --kernel 16x128 --listing
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from counting import sass


def _describe(kernel: sass.Kernel, spills: Mapping[str, int], *, listing: bool) -> Iterator[str]:
    local = sum(instruction.opcode in ("LDL", "STL") for instruction in kernel.code)
    spilled = f", {spills[kernel.name]} spill bytes" if kernel.name in spills else ""
    yield (
        f"{kernel.name}: {len(kernel.code)} instructions, {kernel.registers} registers, "
        f"{local} local loads and stores{spilled}"
    )
    for index, loop in enumerate(kernel.mma_loops()):
        yield (
            f"  {'other' if index else 'main'} loop: {loop.instructions} instructions, "
            f"{loop.mmas} MMAs, {loop.instructions / loop.mmas:.2f} per MMA"
        )
        yield "    " + ", ".join(f"{op} {count}" for op, count in loop.histogram.most_common())
        if listing and index == 0:
            yield from (f"      {instruction.text}" for instruction in loop.body)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="a cubin, or PTX, which also gives spill bytes")
    parser.add_argument("--kernel", default="", help="only kernels whose name contains this")
    parser.add_argument("--listing", action="store_true", help="print the main loop's SASS")
    options = parser.parse_args()
    try:
        data = options.file.read_bytes()
        spills: dict[str, int] = {}
        if not data.startswith(b"\x7fELF"):
            data, spills = sass.assemble(data.decode(errors="replace"))
        for name, kernel in sorted(sass.disassemble(data).items()):
            if options.kernel in name:
                print("\n".join(_describe(kernel, spills, listing=options.listing)))
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
