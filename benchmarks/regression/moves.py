"""Says what moved between two records of counts, and where to look for the cause."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from regression import Record

MEANINGS = {
    "threads": "threads in a block",
    "shared": "bytes of shared memory",
    "registers": "registers",
    "spills": "bytes of spills",
    "stack_accesses": "accesses to the stack in the main loop",
    "code": "instructions in the kernel",
    "loop": "instructions in the main loop",
    "blocks": "blocks",
    "instructions": "instructions executed",
    "loaded": "bytes loaded",
    "stored": "bytes stored",
    "in_flight": "bytes in flight",
    "conflicts": "bank conflicts",
}
SHALLOWER = "the pipeline is shallower: see `stages`, PipelineFetches.cpp and Rings.cpp"
CONFLICTS = "a swizzle or padding of shared memory is lost: see `conflictFree` in Layout.cpp"
CONVERTS = "codes are converted one by one, and not decoded by bit tricks: see Decode.cpp"
SPILLS = "registers spill: see `registers` in the cost model, and what stays live across the loop"
REREADS = "an operand is read more often: see the tile's size and the order of tiles"
RESCHEDULED = "the scheduler chose otherwise: see Candidates.cpp and the cost model"
_INTEGER_TO_FLOAT = re.compile(r"I2F|v_cvt_f\d+_[iu]|vcvtu?dq2ps")


def _opcodes(kernel: Record) -> Counter[str]:
    pairs = (word.split(":") for word in kernel["opcodes"].split())
    return Counter({opcode: int(count) for opcode, count in pairs})


def _fields(schedule: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+) = (\[.*?\]|[^,]+)", schedule))


def _numbers(old: Record, new: Record) -> Iterator[str]:
    for name, meaning in MEANINGS.items():
        if (before := old.get(name, 0)) != (after := new.get(name, 0)):
            share = f" ({after / before - 1:+.1%})" if before else ""
            yield f"{meaning} {before} -> {after}{share}"


def _kernel_moves(old: Record, new: Record, causes: list[str]) -> Iterator[str]:
    before, after = _fields(old["schedule"]), _fields(new["schedule"])
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name} {before.get(name, 'none')} -> {after.get(name, 'none')}"
            is_shallower = name == "stages" and int(after.get(name, 0)) < int(before.get(name, 0))
            causes.append(SHALLOWER if is_shallower else RESCHEDULED)
    yield from _numbers(old, new)
    if any(new.get(name, 0) > old.get(name, 0) for name in ("spills", "stack_accesses")):
        causes.append(SPILLS)
    change = _opcodes(new)
    change.subtract(_opcodes(old))
    if largest := sorted(filter(change.get, change), key=lambda opcode: -abs(change[opcode]))[:6]:
        yield "opcodes " + ", ".join(f"{opcode} {change[opcode]:+}" for opcode in largest)
    if sum(count for opcode, count in change.items() if _INTEGER_TO_FLOAT.match(opcode)) > 1:
        causes.append(CONVERTS)


def _launch_moves(old: Record, new: Record, causes: list[str]) -> Iterator[str]:
    yield from _numbers(old, new)
    if new["in_flight"] < old["in_flight"]:
        causes.append(SHALLOWER)
    if new["conflicts"] > old["conflicts"]:
        causes.append(CONFLICTS)
    if new["loaded"] > old["loaded"]:
        causes.append(REREADS)


def describe(old: Record, new: Record) -> list[str]:
    """Empty if nothing moved. The likely causes come first."""
    lines: list[str] = []
    causes: list[str] = []

    def add(place: str, moves: Iterator[str]) -> None:
        if text := "; ".join(moves):
            lines.append(f"{place}: {text}")

    for name in old["kernels"] | new["kernels"]:
        if name in old["kernels"] and name in new["kernels"]:
            add(name, _kernel_moves(old["kernels"][name], new["kernels"][name], causes))
            continue
        kernel = (old["kernels"] | new["kernels"])[name]
        state = "is no longer launched" if name in old["kernels"] else "is new"
        lines.append(f"{name} {state} {kernel['schedule']}".rstrip())
        causes += [RESCHEDULED] * bool(kernel["schedule"])
    for call in old["calls"] | new["calls"]:
        before, after = old["calls"].get(call, {}), new["calls"].get(call, {})
        if list(before) != list(after):
            lines.append(f"{call}: launches {', '.join(before)} -> {', '.join(after)}")
        for name in (name for name in before if name in after):
            add(f"{call}, {name}", _launch_moves(before[name], after[name], causes))
    return [f"likely cause: {cause}" for cause in dict.fromkeys(causes)] + lines
