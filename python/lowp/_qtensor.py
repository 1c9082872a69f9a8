"""Quantized tensors in NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowp import _arrays, _calls, _sources
from lowp._arrays import Array
from lowp._errors import CompileError
from lowp._formats import Block, FormatLike, find_format, resolve_block, resolve_global_axes
from lowp._types import (
    DType,
    QTensorType,
    TensorType,
    bit_width,
    describe,
    named_dtype,
    to_dtype,
    to_integers,
)

if TYPE_CHECKING:
    from lowp._native import View

_PICKLE_VERSION = 1


class QTensor:
    """Codes and their scales. An element is `(code - zero) * scale * global_scale`, or
    `code * scale + offset`.

    `lowp.quantize`, `from_packed` and `from_codes` make one. Its arrays are read-only views.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a QTensor with lowp.quantize, QTensor.from_packed or from_codes")

    _type: QTensorType
    # By role. The codes are packed bytes.
    _parts: dict[str, Array]
    # Whether the parts are a caller's memory.
    _borrowed: bool
    # Replaced whenever lowp writes to the parts.
    _stamp: object
    # For each program, what its weights were when they were repacked, and that copy.
    _repacked: dict[_calls.Program, tuple[object, _calls.Weights]]

    @classmethod
    def _make(cls, type: QTensorType, parts: dict[str, Array], borrowed: bool) -> QTensor:
        tensor = object.__new__(cls)
        tensor._type, tensor._parts, tensor._borrowed = type, parts, borrowed
        tensor._changed()
        return tensor

    @classmethod
    def _zeros(cls, type: QTensorType) -> QTensor:
        layouts = {role: (part.shape, part.dtype) for role, part in type.parts().items()}
        packed = _arrays.packed_shape(cast(tuple[int, ...], type.shape), type.dtype)
        layouts["codes"] = packed, np.dtype(np.uint8)
        parts = {
            role: np.zeros(cast(Any, shape), dtype) for role, (shape, dtype) in layouts.items()
        }
        return cls._make(type, parts, borrowed=False)

    @classmethod
    def from_packed(
        cls,
        packed: ArrayLike | bytes,
        scale: ArrayLike,
        format: FormatLike,
        *,
        shape: Sequence[int] | None = None,
        block: Block | None = None,
        zero: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        global_scale: ArrayLike | None = None,
        global_axes: Sequence[int] = (),
    ) -> QTensor:
        """Wraps a caller's arrays with no copy, so later changes to them show.

        `packed` holds the codes along its last axis, low bits first, in integers of up to 32 bits.
        `shape` is needed only if its rows end in padding. `format` gives the code type and the
        default block, and each other array brings its own dtype. A uint8 `scale` holds the bits of
        the format's 8-bit scales. A Python number serves every block.

        >>> packed, scale = np.array([0xF8], np.uint8), np.array([0.5], np.float16)
        >>> QTensor.from_packed(packed, scale, "int4").dequantize()
        array([-4. , -0.5], dtype=float32)
        """
        chosen = find_format(format)
        dtype = named_dtype(chosen.codes)
        given = {"scale": scale, "zero": zero, "offset": offset, "global": global_scale}
        if scale is None:
            raise TypeError("scale must be an array, not None")
        has_scale_bits = chosen.scale in ("float8_e8m0fnu", "float8_e4m3fn")
        # A number could be meant as the bits of an 8-bit scale, so it must come with its dtype.
        numbers = [
            role
            for role, part in given.items()
            if type(part) in (int, float) and not (role == "scale" and has_scale_bits)
        ]
        for role in numbers:
            own = dtype if role == "zero" and type(zero) is int else np.dtype(np.float32)
            given[role] = _arrays.to_typed_array(given[role], own, role)
        parts = {"codes": _as_bytes(_borrow(packed, "packed"), dtype)}
        parts |= {role: _borrow(part, role) for role, part in given.items() if part is not None}
        if parts["scale"].dtype == np.uint8 and has_scale_bits:
            parts["scale"] = parts["scale"].view(named_dtype(cast(str, chosen.scale)))

        sizes = _unpacked_shape(parts["codes"].shape, shape, dtype)
        dtypes = {
            role: to_dtype(part.dtype, f"the dtype of {role}") for role, part in parts.items()
        }
        described = describe(
            sizes,
            resolve_block(chosen, block, len(sizes)),
            dtypes | {"codes": dtype},
            resolve_global_axes(global_axes, len(sizes)),
        )
        _verify(described)
        for role, wanted in list(described.parts().items())[1:]:
            if role in numbers:
                parts[role] = np.full(cast(tuple[int, ...], wanted.shape), parts[role])
            parts[role] = fit_part(parts[role], role, wanted, described)
        return cls._make(described, parts, borrowed=True)

    @classmethod
    def from_codes(
        cls, codes: ArrayLike, scale: ArrayLike, format: FormatLike, **options: Any
    ) -> QTensor:
        """Copies codes that come one per element, in the format's dtype, and the other arrays.

        The options are those of `from_packed`, less `shape`.
        """
        dtype = named_dtype(find_format(format).codes)
        codes = _arrays.to_typed_array(codes, dtype, "codes")
        packed = np.zeros(_arrays.packed_shape(codes.shape, dtype), np.uint8)
        to = _arrays.packed_view(packed, codes.shape, dtype)
        _calls.copy(bit_width(dtype), _arrays.view(codes), to)
        options["scale"] = scale
        for name in ("scale", "zero", "offset", "global_scale"):
            if options.get(name) is not None and not _arrays.is_untyped(options[name]):
                options[name] = _arrays.to_array(options[name], name).copy()
        tensor = cls.from_packed(packed, format=format, shape=codes.shape, **options)
        tensor._borrowed = False
        return tensor

    @property
    def type(self) -> QTensorType:
        """The format and shape. `str` of it is the MLIR type."""
        return self._type

    @property
    def shape(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self._type.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def block(self) -> tuple[int | None, ...]:
        """How many elements share a scale along each axis. None is the whole axis."""
        return self._type.block

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts.values())

    @property
    def packed(self) -> Array:
        """The codes as bytes, packed along the last axis, low bits first."""
        return _arrays.read_only(self._parts["codes"])

    @property
    def codes(self) -> Array:
        """One code per element, in its own dtype. 4- and 6-bit codes are unpacked into a copy."""
        dtype = self._type.dtype
        if bit_width(dtype) == 8:
            return self.packed.view(dtype)
        codes = np.zeros(self.shape, dtype)
        _calls.copy(bit_width(dtype), self._views()[0], _arrays.view(codes))
        return _arrays.read_only(codes)

    @property
    def scale(self) -> Array:
        """One for each block, with the tensor's rank."""
        return _arrays.read_only(self._parts["scale"])

    @property
    def zero(self) -> Array | None:
        return self._optional("zero")

    @property
    def offset(self) -> Array | None:
        return self._optional("offset")

    @property
    def global_scale(self) -> Array | None:
        """Of rank 0, or with the sizes of `type.global_axes`."""
        return self._optional("global")

    def dequantize(
        self,
        dtype: DTypeLike | None = None,
        *,
        target: str | None = None,
        device: str = "auto",
        out: Array | None = None,
    ) -> Array:
        """Computes each value in float32 and rounds it to `dtype`, the same on every target.

        `dtype` is float16, bfloat16 or float32. It defaults to that of `out`, or else float32.
        """
        from lowp._ops import dequantize

        return dequantize(self, dtype, target, device, out)

    def __repr__(self) -> str:
        return f"QTensor({self._type})"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a QTensor is not an array; call its dequantize() first")

    def __getstate__(self) -> dict[str, object]:
        return {
            "version": _PICKLE_VERSION,
            "shape": self.shape,
            "block": self.block,
            "global_axes": self._type.global_axes,
            "dtypes": {role: part.dtype.name for role, part in self._type.parts().items()},
            "parts": {role: (part.shape, part.tobytes()) for role, part in self._parts.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise ValueError(
                f"this QTensor was pickled in version {state.get('version')} of the layout, but "
                f"this lowp reads version {_PICKLE_VERSION}; load it with the lowp that wrote it"
            )
        dtypes = {role: to_dtype(name, role) for role, name in state["dtypes"].items()}
        stored = dtypes | {"codes": np.dtype(np.uint8)}
        parts = {
            role: np.frombuffer(content, stored[role]).reshape(shape).copy()
            for role, (shape, content) in state["parts"].items()
        }
        shape = _unpacked_shape(parts["codes"].shape, state["shape"], dtypes["codes"])
        self._type = describe(shape, state["block"], dtypes, state["global_axes"])
        self._parts, self._borrowed = parts, False
        self._changed()

    def _optional(self, role: str) -> Array | None:
        return _arrays.read_only(self._parts[role]) if role in self._parts else None

    def _views(self) -> list[View]:
        codes, *others = self._parts.values()
        return [
            _arrays.packed_view(codes, self.shape, self._type.dtype),
            *map(_arrays.view, others),
        ]

    def _changed(self) -> None:
        self._stamp, self._repacked = object(), {}

    def _may_change_unseen(self) -> bool:
        return self._borrowed and any(map(_arrays.can_change, self._parts.values()))

    def _state(self) -> object:
        """Equal between two calls only if the contents are."""
        if self._may_change_unseen():
            return self.shape, [_arrays.fingerprint(part) for part in self._parts.values()]
        return self._stamp


def _borrow(value: object, what: str) -> Array:
    if _arrays.is_untyped(value):
        raise TypeError(f"{what} has no dtype; pass a NumPy array")
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        raise ValueError(f"{what} is byte-swapped, so it cannot be wrapped; convert it first")
    return _arrays.to_array(value, what).view()


def _as_bytes(packed: Array, dtype: DType) -> Array:
    narrow = bit_width(dtype) < 8
    if narrow and packed.dtype == dtype:
        raise TypeError(f"an array of {dtype} has one code per byte; pass it to from_codes")
    if packed.dtype != dtype and not np.issubdtype(packed.dtype, np.integer):
        raise TypeError(
            f"packed must hold {dtype} codes as bytes or wider integers, not {packed.dtype}"
        )
    if packed.itemsize == 8:
        raise TypeError(
            f"packed is {packed.dtype}; convert it with astype(np.uint8) if each element is a "
            "byte, or with view(np.uint8) if each is eight"
        )
    row_is_spread = packed.ndim and packed.shape[-1] > 1 and packed.strides[-1] != packed.itemsize
    if packed.size and row_is_spread and (narrow or packed.itemsize > 1):
        raise ValueError("packed must be contiguous along its last axis; copy it first")
    return packed.view(np.uint8)


def _unpacked_shape(packed: tuple[int, ...], shape: object, dtype: DType) -> tuple[int, ...]:
    bits = bit_width(dtype)
    if shape is None:
        return (*packed[:-1], packed[-1] * 8 // bits) if packed else ()
    sizes = to_integers(shape, "shape")
    needed = (*sizes[:-1], -(-sizes[-1] * bits // 8)) if sizes else ()
    padded = bits < 8 and len(packed) == len(needed) and packed[:-1] == needed[:-1]
    if packed < needed if padded else packed != needed:
        raise ValueError(f"{dtype} codes of shape {sizes} take {needed} bytes, not {packed}")
    return sizes


def _verify(type: QTensorType) -> None:
    try:
        _calls.load(_sources.declaration(type), "ref", "auto")
    except CompileError as error:
        raise ValueError(f"{type} is not a format: {error}") from None


def fit_part(array: Array, role: str, wanted: TensorType, whole: QTensorType) -> Array:
    """Checks the shape of a scale or the like. A lone element may have any rank."""
    shape = cast(tuple[int, ...], wanted.shape)
    if array.size == 1 and all(size == 1 for size in shape):
        return array.reshape(shape)
    if array.shape != shape:
        raise ValueError(
            f"the {role} has the shape {array.shape}, but a tensor of shape {whole.shape} "
            f"in blocks of {whole.block} needs {shape}"
        )
    return array
