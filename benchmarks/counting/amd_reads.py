"""Counts the bytes that gfx11 kernels read from one buffer, by adding a tally to their LLVM IR."""

from __future__ import annotations

import copy
import ctypes as c
import re

import numpy as np

from lowp_abi import Buffer, Module

DESCRIPTOR_BYTES = 88  # Of a LowpDescriptor. lowp_abi declares only its first fields.
LOAD = re.compile(
    r"%\S+ = load (?:<(\d+) x )?(\w+)>?, ptr addrspace\(1\) (%[\w.]+).*\n", re.MULTILINE
)


class Reads:
    """A copy of a module on the simulator, in which each global load tallies what it reads."""

    def __init__(self, module: Module, watched: Buffer) -> None:
        device, self.watched = module.device, watched
        self.tally = Buffer(device, 8)
        self.tally.fill(0)
        text = module.descriptor.ptx.decode()
        tallied, loads = LOAD.subn(self._tallied, text)
        if loads != len(re.findall(r"= load [^,]*, ptr addrspace\(1\)", text)):
            raise AssertionError("a global load has a form that the tally does not know")
        self.module = copy.copy(module)
        whole = c.string_at(c.addressof(module.descriptor), DESCRIPTOR_BYTES)
        self.module.descriptor = type(module.descriptor).from_buffer(bytearray(whole))
        self.module.descriptor.ptx, self.module.handle = tallied.encode(), c.c_void_p()
        descriptor, handle = c.byref(self.module.descriptor), c.byref(self.module.handle)
        device.call("lowpLoad", device.handle, descriptor, handle)

    def _tallied(self, load: re.Match[str]) -> str:
        count, element, pointer = load.groups()
        bits = {"half": 16, "bfloat": 16, "float": 32}.get(element) or int(element[1:])
        name, tally = (
            f"%tally{load.start()}",
            f"inttoptr (i64 {self.tally.address} to ptr addrspace(1))",
        )
        return f"""{load[0]}\
  {name}.at = ptrtoint ptr addrspace(1) {pointer} to i64
  {name}.offset = sub i64 {name}.at, {self.watched.address}
  {name}.inside = icmp ult i64 {name}.offset, {self.watched.size}
  {name}.bytes = select i1 {name}.inside, i64 {int(count or 1) * bits // 8}, i64 0
  {name} = atomicrmw add ptr addrspace(1) {tally}, i64 {name}.bytes monotonic
"""

    def take(self) -> int:
        """The bytes read since the last call."""
        total = int(self.tally.read().view(np.uint64)[0])
        self.tally.fill(0)
        return total
