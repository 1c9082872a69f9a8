"""Writes a function of several ops, one after another, from types alone."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from lowp._types import DType, QTensorType, TensorType, Type, named_dtype, to_mlir

F32 = named_dtype("float32")


@dataclass(frozen=True)
class Tensor:
    """A tensor or qtensor of the function being written."""

    name: str
    type: Type

    @property
    def rank(self) -> int:
        return len(self.type.shape)


@dataclass(frozen=True)
class Scalar:
    """An f32 in the body of a loop. Its operators write ops."""

    writer: Writer
    name: str

    def apply(self, op: str, *others: Scalar | float) -> Scalar:
        names = [o.name if isinstance(o, Scalar) else self.writer.constant(o) for o in others]
        return Scalar(self.writer, self.writer.line(f"{op} {', '.join([self.name, *names])} : f32"))

    def __add__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.addf", other)

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.mulf", other)

    def __truediv__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.divf", other)


def _gelu_tanh(g: Scalar) -> Scalar:
    angle = (g + g * 0.044715 * g * g) * math.sqrt(2 / math.pi)
    return g * 0.5 * (angle.apply("math.tanh") + 1)


# As `lowp.moe` defines them.
ACTIVATIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "silu": lambda g: g / (g.apply("arith.negf").apply("math.exp") + 1),
    "gelu": lambda g: g * 0.5 * ((g * math.sqrt(0.5)).apply("math.erf") + 1),
    "gelu_tanh": _gelu_tanh,
    "relu": lambda g: g.apply("arith.maximumf", 0),
}

# A tensor alone has the last axes of a loop nest. Otherwise it comes with its axes.
Input = Tensor | tuple[Tensor, Sequence[int]]


class Writer:
    def __init__(self) -> None:
        self._arguments: list[str] = []
        self._lines: list[str] = []
        self._names = (f"%{number}" for number in itertools.count())

    def argument(self, type: Type, attribute: str = "") -> Tensor:
        name = next(self._names)
        self._arguments.append(
            f"{name}: {type} {{{attribute}}}" if attribute else f"{name}: {type}"
        )
        return Tensor(name, type)

    def finish(self, results: Sequence[Tensor]) -> str:
        types = _types(results)
        body = "\n  ".join([*self._lines, f"return {_names(results)} : {types}"])
        return f"func.func @main({', '.join(self._arguments)}) -> ({types}) {{\n  {body}\n}}\n"

    def line(self, text: str) -> str:
        name = next(self._names)
        self._lines.append(f"{name} = {text}")
        return name

    def constant(self, value: float) -> str:
        return self.line(f"arith.constant 0x{struct.pack('>f', value).hex()} : f32")

    def op(self, text: str, operands: Sequence[Tensor], type: Type) -> Tensor:
        """An op that ends in the types of `operands` and of its result."""
        return self.op_of_several(text, operands, [type])[0]

    def op_of_several(
        self, text: str, operands: Sequence[Tensor], types: Sequence[Type]
    ) -> list[Tensor]:
        """The same for an op with a list of results."""
        results = [Tensor(next(self._names), type) for type in types]
        self._lines.append(
            f"{_names(results)} = {text} : ({_types(operands)}) -> {_types(results)}"
        )
        return results

    def round(self, x: Tensor, dtype: DType) -> Tensor:
        """From f32."""
        type = TensorType(x.type.shape, dtype)
        if dtype == F32:
            return x
        return Tensor(self.line(f"arith.truncf {x.name} : {x.type} to {type}"), type)

    def quantize(
        self, x: Tensor, type: QTensorType, scale: str | Tensor, overall: Tensor | None = None
    ) -> Tensor:
        """`scale` is given, or is the name of a rule. `overall` is a given global scale."""
        how = f"rule({scale})" if isinstance(scale, str) else f"scale({scale.name} : {scale.type})"
        how += f" global({overall.name} : {overall.type})" if overall else ""
        return Tensor(self.line(f"lowp.quantize {x.name} {how} : {x.type} -> {type}"), type)

    def map(self, body: Callable[..., Scalar], first: Tensor, *others: Input) -> Tensor:
        """An f32 tensor of the shape of `first`, from the inputs' elements in f32."""
        start = self._empty(first, first.rank)
        return self.accumulate(lambda *elements: body(*elements[:-1]), [first, *others], start)

    def reduce(self, body: Callable[[Scalar, Scalar], Scalar], x: Tensor, kept: int) -> Tensor:
        """Folds all but the first `kept` axes, from 0. `body` takes an element and the total."""
        empty, zero = self._empty(x, kept), self.constant(0)
        fill = f"linalg.fill ins({zero} : f32) outs({empty.name} : {empty.type}) -> {empty.type}"
        return self.accumulate(body, [x], Tensor(self.line(fill), empty.type))

    def repeat(self, body: Callable[[Scalar], Scalar], x: Tensor, axis: int, size: int) -> Tensor:
        """As `map`, but repeats each index of `axis` to make `size`. Later axes are static."""
        before, after = x.type.shape[:axis], x.type.shape[axis + 1 :]
        own = cast(int, x.type.shape[axis])
        split = TensorType((*before, own, size // max(own, 1), *after), F32)
        empty = Tensor(self.line(f"tensor.empty({self._sizes(x, axis)}) : {split}"), split)
        axes = [at + (at > axis) for at in range(x.rank)]
        spread = self.accumulate(lambda e, _: body(e), [(x, axes)], empty)
        groups = [[at, at + 1] if at == axis else [at] for at in axes]
        type = TensorType((*before, size, *after), F32)
        text = f"tensor.collapse_shape {spread.name} {groups} : {split} into {type}"
        return Tensor(self.line(text), type)

    def _sizes(self, like: Tensor, rank: int) -> str:
        """The dynamic ones among the first `rank`."""
        axes = [
            self.line(f"arith.constant {axis} : index")
            for axis, size in enumerate(like.type.shape[:rank])
            if size is None
        ]
        return ", ".join(
            self.line(f"tensor.dim {like.name}, {axis} : {like.type}") for axis in axes
        )

    def _empty(self, like: Tensor, rank: int) -> Tensor:
        type = TensorType(like.type.shape[:rank], F32)
        return Tensor(self.line(f"tensor.empty({self._sizes(like, rank)}) : {type}"), type)

    def accumulate(
        self, body: Callable[..., Scalar], inputs: Sequence[Input], start: Tensor
    ) -> Tensor:
        """`body` takes an element of each input and the total. `start` has the first axes."""
        rank = max(x.rank if isinstance(x, Tensor) else len(x[1]) for x in [*inputs, start])
        placed = [
            (item, range(rank - item.rank, rank)) if isinstance(item, Tensor) else item
            for item in [*inputs, (start, range(start.rank))]
        ]
        tensors = [tensor for tensor, _ in placed]
        maps = ", ".join(f"affine_map<({_axes(range(rank))}) -> ({_axes(a)})>" for _, a in placed)
        loops = ", ".join('"parallel"' if at < start.rank else '"reduction"' for at in range(rank))
        result = self.line(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{loops}]}} "
            f"ins({_names(tensors[:-1])} : {_types(tensors[:-1])}) "
            f"outs({start.name} : {start.type}) {{"
        )
        elements = [(next(self._names), to_mlir(tensor.type.dtype)) for tensor in tensors]
        self._lines.append(f"^body({', '.join(f'{name}: {type}' for name, type in elements)}):")
        widened = [
            Scalar(self, name if type == "f32" else self.line(f"arith.extf {name} : {type} to f32"))
            for name, type in elements
        ]
        yielded = body(*widened)
        self._lines += [f"linalg.yield {yielded.name} : f32", f"}} -> {start.type}"]
        return Tensor(result, start.type)


def _names(tensors: Sequence[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)


def _types(tensors: Sequence[Tensor]) -> str:
    return ", ".join(str(tensor.type) for tensor in tensors)


def _axes(axes: Sequence[int]) -> str:
    return ", ".join(f"d{axis}" for axis in axes)
