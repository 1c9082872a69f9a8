"""Counts the SASS that all the warps of a block issue for one step along K.

Warps may have loops of their own: one for MMAs, one for bulk copies, one for `cp.async`.
"""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass

from counting import sass

# Each warp of a loop must reach the first of these, and one warp the second.
BY_EACH = sass.WARP_MMAS | {"LDGSTS", "BAR"}
BY_ONE = (sass.MMA_OPCODES - sass.WARP_MMAS) | {"UTCCP", "UTCBAR", "UTMALDG", "UBLKCP"}


@dataclass(frozen=True)
class Role:
    loop: sass.Loop
    warps: int
    issued: int  # By all its warps in one trip.


def shortest_trip(kernel: sass.Kernel, loop: sass.Loop, through: Container[str]) -> int:
    """The instructions on the shortest way round that passes all those with these opcodes."""
    successors, inside = kernel.successors(), set(loop.places)
    stops = [at for at in loop.places if kernel.code[at].opcode in through] or [loop.header]
    length = 0
    for start, end in zip(stops, stops[1:] + stops[:1], strict=True):
        front, seen = {start}, set[int]()
        while end not in seen:
            front = {to for at in front for to in successors[at]} & inside - seen
            seen |= front
            length += 1
    return length


def _warps(loop: sass.Loop, computing: int, async_bytes: int) -> int:
    """Those that its barrier names, or else those that its work takes."""
    for instruction in loop.body:
        if barrier := re.fullmatch(r"BAR\S* \w+(?:, (\w+))?", instruction.text):
            return int(barrier[1], 16) // 32 if barrier[1] else computing
    if loop.count(sass.WARP_MMAS):
        return computing
    copies = (one.text for one in loop.body if one.opcode == "LDGSTS")
    widths = [int(bits[1]) if (bits := re.search(r"\.(64|128) ", text)) else 32 for text in copies]
    return -(-async_bytes // (4 * sum(widths))) if widths else 1


def usual(loops: list[sass.Loop]) -> list[sass.Loop]:
    """Without the copy of a `tcgen05` loop that lowp makes for a weight with negative scales."""
    kept = [loop for loop in loops if not (loop.count({"UTCOMMA"}) and loop.count({"STS"}))]
    return kept if any(loop.mmas for loop in kept) else loops


def roles(kernel: sass.Kernel, computing: int, async_bytes: int) -> list[Role]:
    """Each loop over K.

    `computing` warps hold the sums. A loop of `cp.async` copies `async_bytes` in each trip.
    """
    found = []
    for loop in usual(kernel.mma_loops((BY_EACH | BY_ONE) - {"BAR", "UTCBAR"})):
        warps = _warps(loop, computing, async_bytes)
        first, other = (shortest_trip(kernel, loop, ops) for ops in (BY_EACH | BY_ONE, BY_EACH))
        found.append(Role(loop, warps, first + (warps - 1) * other))
    return found
