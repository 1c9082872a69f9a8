"""PyTorch checkpoints that are past each limit of `lowp.import_te_scaling`."""

from __future__ import annotations

import io
import json
import os
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from lowp._pickles import Call, Name, Reference, dump

Writer = Callable[[Path], object]


def idle_pickle(instructions: int) -> bytes:
    """None, after so many instructions that come to nothing."""
    return b"\x80\x02" + b"N0" * (instructions // 2) + b"N."


def zipped(records: Mapping[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", method, compresslevel=1) as archive:
        for name, data in records.items():
            archive.writestr(f"archive/{name}", data)
    return content.getvalue()


def tensor(size: int, kind: str = "Byte") -> Call:
    """Of the storage `data/0`."""
    storage = Reference(("storage", Name(f"torch.{kind}Storage"), "0", "cpu", size))
    return Call("torch._utils._rebuild_tensor_v2", (storage, 0, (size,), (1,)))


def modules(count: int, state: object, storage: bytes = b"") -> bytes:
    """A file in which they all share one state."""
    entries = {f"{at}._extra_state": state for at in range(count)}
    return zipped({"data.pkl": dump(entries, 3), "data/0": storage})


def in_tensors(count: int, payload: bytes) -> bytes:
    return modules(count, tensor(len(payload)), payload)


def in_buffers(count: int, content: bytes) -> bytes:
    return modules(count, Call("_io.BytesIO", (), (content, 0, None)))


def directory(count: int, name_length: int = 0) -> bytes:
    """A zip that lists one record so many times."""
    content = zipped({"x" * name_length: b""})
    start, end = content.index(b"PK\x01\x02"), content.index(b"PK\x05\x06")
    listed = content[start:end] * count
    last = content[end : end + 12] + len(listed).to_bytes(4, "little") + content[end + 16 :]
    return content[:start] + listed + last


def _file(make: Callable[[], bytes]) -> Writer:
    return lambda path: path.write_bytes(make())


def _safetensors(dtype: str, count: int, size: int) -> Writer:
    def write(path: Path) -> None:
        entry = {"dtype": dtype, "shape": [count], "data_offsets": [0, size]}
        header = json.dumps({"a._extra_state": entry}).encode()
        path.write_bytes(len(header).to_bytes(8, "little") + header)
        os.truncate(path, 8 + len(header) + size)

    return write


ONE = "limit of 2^22 instructions in one pickle"
ALL = "limit of 2^24 pickle instructions, which its modules share equally"
STATE, MODULE = "limit of 2 GiB of state", "limit of 64 MiB for the pickle of one module"
DIRECTORY = "limit of 2^17 records and 16 MiB in a zip's directory"
# What writes the file, and the words that refuse it.
PAST_CHECKPOINT_LIMITS: dict[str, tuple[Writer, str]] = {
    "pickle": (_file(lambda: zipped({"data.pkl": idle_pickle(1 << 25)})), ONE),
    "unzipped pickle": (_file(lambda: idle_pickle(1 << 23)), ONE),
    "pickle of strings": (
        _file(lambda: zipped({"data.pkl": (pickle.BINUNICODE + b"\4\0\0\0name") * (5 << 20)})),
        ONE,
    ),
    "pickle in a tensor": (_file(lambda: in_tensors(1, idle_pickle(1 << 25))), ONE),
    "pickle in a buffer": (
        _file(lambda: in_buffers(1, zipped({"data.pkl": idle_pickle(1 << 23)}))),
        ONE,
    ),
    "pickles together": (_file(lambda: in_tensors(17, idle_pickle(1 << 20))), ALL),
    "many short pickles": (_file(lambda: in_tensors(20_000, idle_pickle(1000))), ALL),
    "state": (_file(lambda: modules(33, tensor(1 << 26))), STATE),
    "history": (_file(lambda: modules(1, {"amax_history_fwd": tensor(1 << 30, "Float")})), STATE),
    "module": (_file(lambda: modules(1, tensor(1 << 30))), MODULE),
    "module in safetensors": (_safetensors("U8", 1 << 27, 1 << 27), MODULE),
    "modules": (_file(lambda: modules((1 << 16) + 1, None)), "limit of 2^16 modules"),
    "records": (_file(lambda: directory((1 << 17) + 1)), DIRECTORY),
    "directory": (_file(lambda: directory(300, 60_000)), DIRECTORY),
    "nested lists": (
        _file(lambda: zipped({"data.pkl": b"]" * 5000 + b"a" * 4999 + b"."})),
        "nests more than 32 deep",
    ),
}
