"""What `torch.save` and a pickled tensor hold, read and written without PyTorch.

A file is a zip of one pickle and its raw storages. The older form, which a pickled tensor still
has inside, is five pickles in a row and then the storages.
"""

from __future__ import annotations

import functools
import io
import math
import mmap
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lowp import _pickles
from lowp._arrays import Array
from lowp._budget import Budget, DirectoryGuard
from lowp._pickles import Call, Name, Reference

_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_LEGACY_PICKLES = 5
# Inside a pickled tensor, those describe one storage in about 300 bytes.
_EMBEDDED_HEADER_BYTES = 1024
_TENSOR, _EMBEDDED = "torch._utils._rebuild_tensor_v2", "torch.storage._load_from_bytes"
_BUFFER, _ENCODE = "_io.BytesIO", "_codecs.encode"
_ELEMENT_BYTES = {"torch.storage.UntypedStorage": 1} | {
    f"torch.{kind}Storage": size
    for size, kinds in {
        1: "Bool Byte Char",
        2: "BFloat16 Half Short",
        4: "Float Int",
        8: "ComplexFloat Double Long",
        16: "ComplexDouble",
    }.items()
    for kind in kinds.split()
}
_BYTES = "torch.ByteStorage"
_READ_AS: dict[str, np.dtype[Any]] = {
    _BYTES: np.dtype("u1"),
    "torch.FloatStorage": np.dtype("<f4"),
}
# What a model's other tensors bring along, which is never looked into.
_PASSED_OVER = {
    *("torch._utils._rebuild_tensor_v3", "torch._utils._rebuild_parameter", "torch.Size"),
    *("__builtin__.bytes", "__builtin__.set", "torch.bfloat16", "torch.float16", "torch.float32"),
    *("torch.float8_e4m3fn", "torch.float8_e4m3fnuz", "torch.float8_e5m2", "torch.float8_e5m2fnuz"),
    *("torch.float8_e8m0fnu", "torch.float4_e2m1fn_x2", "torch.uint16", "torch.uint32"),
    "torch.uint64",
}
_NAMES = {_TENSOR, _EMBEDDED, _BUFFER, _ENCODE, *_ELEMENT_BYTES, *_PASSED_OVER}


def _damaged(what: str) -> ValueError:
    return ValueError(f"it is cut short or damaged ({what}); restore it from a copy")


@contextmanager
def _unzipping() -> Iterator[None]:
    try:
        yield
    except (
        *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, KeyError),
        *(OSError, OverflowError, RuntimeError),
    ) as error:
        raise _damaged(str(error)) from None


@dataclass(repr=False)
class _Storage:
    kind: str
    count: int
    read: Callable[[], bytes]


def _describe(reference: Reference) -> tuple[str, str, int]:
    """A storage's kind, key and number of elements."""
    match reference.key:
        case ("storage", Name(kind), str(key), _, int(count), *_) if (
            kind in _ELEMENT_BYTES and 0 <= count < 1 << 56
        ):
            return kind, key, count
    raise _damaged("it refers to something other than a storage")


def _spelled_bytes(value: object) -> bytes | str | None:
    """Protocol 2 has no bytes, and spells them as text."""
    match value:
        case bytes():
            return value
        case Call(path, (str(text), "latin1")) if path == _ENCODE:
            return text
        case Call("__builtin__.bytes", ()):
            return b""
    return None


def _to_bytes(value: object) -> bytes:
    if (spelled := _spelled_bytes(value)) is None:
        raise _damaged("bytes are missing")
    return spelled.encode("latin1") if isinstance(spelled, str) else spelled


def _measure(value: Any) -> tuple[int, bool]:
    """The bytes of a tensor or a BytesIO, and whether it may be a tensor of bytes."""
    match value:
        case Call(path, (Reference(_Storage(kind, count)), *_)) if path == _TENSOR:
            return count * _ELEMENT_BYTES[kind], kind == _BYTES
        case Call(path, (Call(_, (blob,)), *_)) if path == _TENSOR:
            return len(_spelled_bytes(blob) or b""), True
        case Call(path, _, (content, *_)) if path == _BUFFER:
            return len(_spelled_bytes(content) or b""), False
        case io.BytesIO():
            return len(value.getvalue()), False
        case _ if isinstance(value, np.ndarray) or hasattr(value, "detach"):
            return value.nbytes, str(value.dtype).endswith("uint8")
    return 0, False


def _is_zip(stream: IO[bytes]) -> bool:
    start = stream.read(2)
    stream.seek(0)
    return start == b"PK"


class _Archive:
    """The records of a zip, by their names inside its one folder."""

    def __init__(self, stream: IO[bytes]) -> None:
        with _unzipping():
            self._zip = zipfile.ZipFile(cast(IO[bytes], DirectoryGuard(stream)))
        self._zip.fp, self.records = stream, self._zip.infolist()
        self._folder = self.records[0].filename.partition("/")[0] if self.records else ""

    def _find(self, name: str) -> zipfile.ZipInfo:
        record = self._zip.getinfo(f"{self._folder}/{name}")
        # PyTorch reads no others, and zipfile would expand them past their stated size.
        if record.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _damaged(f"{name} has an unknown compression")
        return record

    def read(self, name: str, most: int | None = None) -> bytes:
        with _unzipping(), self._zip.open(record := self._find(name)) as file:
            return file.read(record.file_size if most is None else min(record.file_size, most))

    def is_little_endian(self) -> bool:
        is_stated = f"{self._folder}/byteorder" in self._zip.namelist()
        return not is_stated or self.read("byteorder", 8) == b"little"

    def charge(self, budget: Budget) -> None:
        """For its directory and its pickle."""
        budget.spend_records(len(self.records))
        with _unzipping(), self._zip.open(record := self._find("data.pkl")) as file:
            budget.spend_bytes(record.file_size)
            budget.spend_pickles(file)


class Reader:
    """Storages are read when their tensor is asked for, so weights cost nothing.

    `load_file` checks its own limits. Whatever is then read of the result must first pass
    `charge_size` and `charge_pickles`.
    """

    def __init__(self, names: Collection[str]) -> None:
        """`names` are allowed beside those of PyTorch's tensors."""
        self._names = _NAMES.union(names)
        self._budget = Budget()

    def load_file(self, file: IO[bytes], opened: ExitStack) -> Any:
        """What `torch.save` was given. The file and `opened` must last while tensors are read."""
        if _is_zip(file):
            archive = _Archive(file)
            archive.charge(self._budget)
            return self._load_zip(archive)
        self._budget.spend_pickles(file, _LEGACY_PICKLES)
        # Unlike a file, a mapping allocates nothing for a length that a damaged pickle claims.
        mapped = opened.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return self._load_legacy(cast(IO[bytes], mapped))

    def load_buffer(self, data: bytes) -> Any:
        """The same for a file that was written to a BytesIO."""
        stream = io.BytesIO(data)
        return self._load_zip(_Archive(stream)) if _is_zip(stream) else self._load_legacy(stream)

    def load_pickle(self, data: bytes) -> Any:
        """What `pickle.dumps` was given."""
        return _pickles.load(io.BytesIO(data), self._names)[0]

    def charge_size(self, value: object) -> int:
        """For the bytes of a tensor or a BytesIO, which it returns without reading them."""
        size, may_be_pickle = _measure(value)
        (self._budget.spend_module if may_be_pickle else self._budget.spend_bytes)(size)
        return size

    def charge_pickles(self, value: object, modules: int) -> None:
        """For the instructions in a tensor of bytes or a BytesIO, which is one of so many."""
        share = self._budget.share(modules)
        if (data := self.buffer(value)) is None:
            if _measure(value)[1] and (data := self.pickle(value)):
                share.spend_pickles(io.BytesIO(data))
        elif _is_zip(stream := io.BytesIO(data)):
            archive = _Archive(stream)
            expanded = sum(record.file_size for record in archive.records)
            self._budget.spend_bytes(max(expanded - len(data), 0))
            archive.charge(share)
        else:
            share.spend_pickles(stream, _LEGACY_PICKLES)

    def _load_zip(self, archive: _Archive) -> Any:
        if not archive.is_little_endian():
            raise ValueError("it is big-endian; load it with PyTorch and pass its state_dict")
        value, references = _pickles.load(io.BytesIO(archive.read("data.pkl")), self._names)
        for reference in references:
            kind, key, count = _describe(reference)
            # One byte more shows that a record is too long.
            read = functools.partial(archive.read, f"data/{key}", count * _ELEMENT_BYTES[kind] + 1)
            reference.key = _Storage(kind, count, read)
        return value

    def _load_legacy(self, stream: IO[bytes], header_bytes: int | None = None) -> Any:
        """With `header_bytes`, pickles that go on for longer are taken for damage."""
        header = stream if header_bytes is None else io.BytesIO(stream.read(header_bytes))
        pickles = (_pickles.load(header, self._names) for _ in range(_LEGACY_PICKLES))
        if next(pickles)[0] != _MAGIC:
            raise ValueError("torch.save did not write it")
        *_, (value, references), (keys, _) = pickles
        described = {key: (kind, count) for kind, key, count in map(_describe, references)}
        if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise _damaged("it has no list of storages")
        if sorted(keys) != sorted(described):
            raise _damaged("its tensors have other storages than it lists")

        def read(start: int, size: int) -> bytes:
            stream.seek(start)
            return stream.read(size)

        position, storages = header.tell(), {}
        for key in keys:
            kind, count = described[key]
            # Each has its count before it.
            start, size = position + 8, count * _ELEMENT_BYTES[kind]
            storages[key] = _Storage(kind, count, functools.partial(read, start, size))
            position = start + size
        stream.seek(0, io.SEEK_END)
        if position > stream.tell():
            raise _damaged("its storages end early")
        for reference in references:
            reference.key = storages[_describe(reference)[1]]
        return value

    def buffer(self, value: object) -> bytes | None:
        """The content, if this is a BytesIO."""
        match value:
            case io.BytesIO():
                return value.getvalue()
            case Call(path, _, (content, *_)) if path == _BUFFER:
                return _to_bytes(content)
        return None

    def pickle(self, value: object) -> bytes | None:
        """The content, if this is a tensor of bytes."""
        array = self.array(value)
        return array.tobytes() if array is not None and array.dtype == np.uint8 else None

    def array(self, value: Any) -> Array | None:
        """The elements, if this is a tensor: one that was read, or PyTorch's or NumPy's own."""
        match value:
            case Call(path, (storage, int(offset), tuple(shape), tuple(strides), *_)) if (
                path == _TENSOR
            ):
                return self._gather(self._storage(storage), offset, shape, strides)
            case np.ndarray():
                return value
        return np.asarray(value.detach().cpu()) if hasattr(value, "detach") else None

    def _storage(self, value: object) -> _Storage:
        match value:
            case Call(path, (blob,)) if path == _EMBEDDED:
                value = self._load_legacy(io.BytesIO(_to_bytes(blob)), _EMBEDDED_HEADER_BYTES)
        if not isinstance(value, Reference) or not isinstance(value.key, _Storage):
            raise _damaged("a tensor has no storage")
        return value.key

    def _gather(
        self, storage: _Storage, offset: int, shape: tuple[Any, ...], strides: tuple[Any, ...]
    ) -> Array:
        if (dtype := _READ_AS.get(storage.kind)) is None:
            raise ValueError(
                f"it has a {storage.kind} in place of float32 or bytes; "
                "save the state again without converting it"
            )
        if not len(shape) == len(strides) <= 8 or not all(
            type(number) is int and 0 <= number < 1 << 56 for number in (offset, *shape, *strides)
        ):
            raise _damaged("a tensor has impossible sizes or strides")
        if 0 in shape:
            return np.zeros(0, dtype)
        data = storage.read()
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        needed = max(last + 1, math.prod(shape))
        if len(data) != storage.count * dtype.itemsize or needed > storage.count:
            raise _damaged("a tensor does not fit in its storage")
        steps = [step * dtype.itemsize for step in strides]
        return np.array(as_strided(np.frombuffer(data, dtype)[offset:], shape, steps), order="C")


def _reference(array: Array, key: str, *more: None) -> Reference:
    kind = next(kind for kind, dtype in _READ_AS.items() if dtype == array.dtype)
    return Reference(("storage", Name(kind), key, "cpu", array.size, *more))


def _tensor(storage: object, shape: tuple[int, ...]) -> Call:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Call(_TENSOR, (storage, 0, shape, strides, False, Call("collections.OrderedDict")))


def pickled_tensor(array: Array) -> Call:
    """What unpickles as a tensor of these float32 values or bytes."""
    sizes = {"short": 2, "int": 4, "long": 4}
    system = {"protocol_version": _LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
    parts = _MAGIC, _LEGACY_VERSION, system, _reference(array, "0", None), ["0"]
    header = b"".join(_pickles.dump(part, 2) for part in parts) + struct.pack("<q", array.size)
    return _tensor(Call(_EMBEDDED, (header + array.tobytes(),)), array.shape)


def saved_tensors(arrays: Mapping[str, Array]) -> bytes:
    """A file that `torch.load` reads as a dict of tensors."""
    content, tensors = io.BytesIO(), {}
    records = {"version": b"3\n", "byteorder": b"little"}
    for key, (name, array) in enumerate(arrays.items()):
        tensors[name] = _tensor(_reference(array, str(key)), array.shape)
        records[f"data/{key}"] = array.tobytes()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {"data.pkl": _pickles.dump(tensors, 2), **records}.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
    return content.getvalue()
