"""Writes the MLIR of lowp's Python functions from types alone, for any array library.

Which sizes stay dynamic is decided here, and so is what a new shape costs. No text of a user's
gets into a source but an equation that the compiler has already accepted.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowp import _calls
from lowp._types import DType, QTensorType, Sizes, TensorType, Type, bit_width

_cached = functools.lru_cache(maxsize=1024)


def _function(arguments: Sequence[object], op: str, result: Type) -> str:
    listed = ", ".join(f"%{index}: {argument}" for index, argument in enumerate(arguments))
    return (
        f"func.func @main({listed}) -> {result} {{\n"
        f"  %result = {op} -> {result}\n"
        f"  return %result : {result}\n}}\n"
    )


def _for_any_rows(type: QTensorType, from_bytes: bool) -> QTensorType:
    """Keeps only the length of rows that are cut into blocks, which shapes the kernel.

    With `from_bytes`, a call cannot tell how many sub-byte codes a row has, so that is kept too.
    """
    shape: Sizes = (None,) * len(type.shape)
    if (len(shape) > 1 and type.block[-1] != 1) or (from_bytes and bit_width(type.dtype) < 8):
        shape = (*shape[:-1], *type.shape[-1:])
    return type.with_shape(shape)


@_cached
def declaration(type: QTensorType) -> str:
    """A function that does nothing, and compiles if the format is legal."""
    return f"func.func @main(%0: {type.with_shape((None,) * len(type.shape))}) {{ return }}\n"


@_cached
def quantize(
    dtype: DType,
    type: QTensorType,
    rule: str | None,
    given: tuple[str, ...],
    seeded: bool,
    from_bytes: bool = False,
) -> str:
    """Takes the input, the parts that `given` names, and then any seed."""
    type = _for_any_rows(type, from_bytes)
    operands: dict[str, object] = {role: type.parts()[role] for role in given}
    if seeded:
        operands["stochastic"] = "tensor<i64>"
    clauses = [f"rule({rule})"] if rule else []
    clauses += [f"{name}(%{at} : {operands[name]})" for at, name in enumerate(operands, 1)]
    source = TensorType(type.shape, dtype)
    op = f"lowp.quantize %0 {' '.join(clauses)} : {source}"
    return _function([source, *operands.values()], op, type)


@_cached
def dequantize(type: QTensorType, dtype: DType, from_bytes: bool = False) -> str:
    type = _for_any_rows(type, from_bytes)
    return _function([type], f"lowp.dequantize %0 : {type}", TensorType(type.shape, dtype))


@_cached
def einsum(equation: str, operands: tuple[Type, ...], dtype: DType, options: str) -> str:
    """Takes operands of static shapes. The last qtensor among them is the weight."""
    terms, output = _calls.label_einsum(equation, [operand.shape for operand in operands])
    sizes: dict[str, int | None] = {}
    for term, operand in zip(terms, operands, strict=True):
        for label, size in zip(term, operand.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size

    quantized = [at for at, operand in enumerate(operands) if isinstance(operand, QTensorType)]
    weight = quantized[-1] if quantized else None
    # Any label of the result may be M, but for those of a layer's weight alone. A qtensor that
    # comes first, or beside another, may hold activations.
    dynamic = set(output)
    if len(quantized) == 1 and weight != 0:
        dynamic &= set("".join(term for at, term in enumerate(terms) if at != weight))

    def generalize(label: str, size: int | None) -> int | None:
        return None if label in dynamic and size == sizes[label] else size

    types = [
        operand.with_shape(tuple(map(generalize, term, operand.shape)))
        for term, operand in zip(terms, operands, strict=True)
    ]
    result = TensorType(tuple(generalize(label, sizes[label]) for label in output), dtype)
    arguments = [
        f"{type} {{lowp.weight}}" if at == weight else type for at, type in enumerate(types)
    ]
    values = ", ".join(f"%{at}" for at in range(len(types)))
    op = f'lowp.einsum "{equation}" {values}{options} : ({", ".join(map(str, types))})'
    return _function(arguments, op, result)


@_cached
def update_scale(length: int, limit: float, most_recent: bool) -> str:
    """Takes amax, history and multiplier for any number of columns, and gives the last two."""
    row, rows = "tensor<?xf32>", f"tensor<{length}x?xf32>"
    return (
        f"func.func @main(%0: {row}, %1: {rows}, %2: {row}) -> ({rows}, {row}) {{\n"
        f"  %new:3 = lowp.update_scale %0 history(%1) multiplier(%2) limit({limit:.9e})"
        f"{' most_recent' * most_recent} : {row}, {rows}\n"
        f"  return %new#0, %new#1 : {rows}, {row}\n}}\n"
    )
