"""The limits on one import of a PyTorch checkpoint, which are checked before its pickles are run.

Sizes come from headers. Instructions are counted by a regular expression, which is several
times as fast as carrying them out, and builds nothing.
"""

from __future__ import annotations

import functools
import io
import pickletools
import re
from dataclasses import dataclass
from typing import IO

# A tensor takes about 32 instructions, and the state of one of TransformerEngine's modules 300.
_MOST_IN_PICKLE, _MOST_INSTRUCTIONS = 1 << 22, 1 << 24
_MOST_MODULE_BYTES, _MOST_BYTES = 1 << 26, 1 << 31
_MOST_RECORDS, _MOST_DIRECTORY_BYTES = 1 << 17, 1 << 24
_MOST_MODULES = 1 << 16

# Instructions count in whole runs. An argument of _LONG bytes or more ends a run early.
_RUN, _LONG = 32, 128
# No run takes _AHEAD bytes, so the end of a chunk cuts none short.
_CHUNK, _AHEAD = 1 << 18, 1 << 14
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


def _past(limit: str, remedy: str = "save the state of fewer modules in each file") -> ValueError:
    return ValueError(f"it is past the limit of {limit}; {remedy}")


@functools.cache
def _run_pattern() -> re.Pattern[bytes]:
    """Short instructions, and then any start of one that only Python can skip."""

    def opcodes(*kinds: int) -> bytes:
        codes = (op.code for op in pickletools.opcodes if (op.arg.n if op.arg else 0) in kinds)
        return b"[%s]" % re.escape("".join(codes).replace(".", "").encode("latin1"))

    def counted(width: int) -> bytes:
        return opcodes(*(kind for kind, own in _LENGTH_BYTES.items() if own == width))

    def strings(width: int) -> bytes:
        lengths = (rb"\x%02x%s.{%d}+" % (n, bytes(width - 1), n) for n in range(_LONG))
        return b"%s(?:%s)" % (counted(width), b"|".join(lengths))

    line, widths = rb"[^\n]{0,%d}\n" % _LONG, (4, 1, 8)
    short = [opcodes(size) + b"." * size for size in (0, 1, 4, 2, 8)]
    short += [*map(strings, widths), b"[ci]" + 2 * line]
    has_line = b"(?![ci])" + opcodes(pickletools.UP_TO_NEWLINE)
    ends = [rb"(?P<stop>\.)", b"(?P<lines>[ci])", b"(?P<line>%s)" % has_line]
    ends += [b"%s(.{%d})" % (counted(width), width) for width in widths]
    run = b"(?:%s){0,%d}" % (b"|".join([*short, has_line + line]), _RUN)
    return re.compile(b"%s(?:%s)?" % (run, b"|".join(ends)), re.DOTALL)


def _count_instructions(stream: IO[bytes], pickles: int, most: int) -> int:
    """Of so many pickles in a row, up to any damage. It stops once it is past `most`."""
    match, data, at, has_more = _run_pattern().match, b"", 0, True
    count = lines = 0
    while pickles and count <= most:
        if has_more and len(data) - at < _AHEAD:
            if at > len(data):
                stream.seek(min(at - len(data), 1 << 40), io.SEEK_CUR)
            chunk = stream.read(_CHUNK)
            data, at, has_more = data[at:] + chunk, 0, len(chunk) == _CHUNK
        if at >= len(data):
            break
        if lines:
            end = data.find(b"\n", at)
            at, lines = (len(data), lines) if end < 0 else (end + 1, lines - 1)
            continue
        run = match(data, at)
        if run is None or run.end() == at:
            break
        at, count = run.end(), count + _RUN
        if run.lastindex is None:
            continue
        if run.lastgroup is None:
            at += int.from_bytes(run[run.lastindex], "little")
        elif run.lastgroup == "stop":
            pickles -= 1
        else:
            lines = 2 if run.lastgroup == "lines" else 1
    return count


@dataclass
class Budget:
    """What is left for one import. A part that is shared is paid for each time."""

    instructions: int = _MOST_INSTRUCTIONS
    size: int = _MOST_BYTES

    def share(self, modules: int) -> Budget:
        """An equal part of the instructions, so that an excess shows without counting them all."""
        return Budget(self.instructions // max(modules, 1), self.size)

    def spend_bytes(self, size: int) -> None:
        self.size -= size
        if self.size < 0:
            raise _past("2 GiB of state")

    def spend_module(self, size: int) -> None:
        """For a module's state that is a pickle in a tensor."""
        if size > _MOST_MODULE_BYTES:
            raise _past("64 MiB for the pickle of one module", "save a shorter history")
        self.spend_bytes(size)

    def spend_records(self, count: int) -> None:
        """Listing one of a zip's records takes longer than counting a run."""
        self._spend_instructions(count * _RUN)

    def spend_pickles(self, stream: IO[bytes], pickles: int = 1) -> None:
        count = _count_instructions(stream, pickles, min(self.instructions, _MOST_IN_PICKLE))
        if count > _MOST_IN_PICKLE:
            raise _past("2^22 instructions in one pickle")
        self._spend_instructions(count)

    def _spend_instructions(self, count: int) -> None:
        self.instructions -= count
        if self.instructions < 0:
            raise _past("2^24 pickle instructions, which its modules share equally")


def check_modules(count: int) -> None:
    if count > _MOST_MODULES:
        raise _past("2^16 modules with an _extra_state")


class DirectoryGuard:
    """A stream to open a ZipFile on, which takes the whole directory in one read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(min(size, _MOST_DIRECTORY_BYTES + 1))
        if len(data) > _MOST_DIRECTORY_BYTES or data.count(b"PK\x01\x02") > _MOST_RECORDS:
            raise _past("2^17 records and 16 MiB in a zip's directory")
        return data
