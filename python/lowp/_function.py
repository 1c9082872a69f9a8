"""Calls compiled programs on NumPy arrays and QTensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lowp import _arrays, _calls
from lowp._arrays import Array
from lowp._errors import Diagnostic
from lowp._qtensor import QTensor
from lowp._types import QTensorType, TensorType, Type, bit_width

if TYPE_CHECKING:
    from lowp._native import View

Value: TypeAlias = Array | QTensor

# How many programs' repacked forms one QTensor keeps.
_KEPT_FORMS = 4


class Function:
    """A function from `lowp.compile`. Threads may share it."""

    def __init__(self, program: _calls.Program) -> None:
        self._program = program
        self._repeat: _calls.Repeat | None = None

    @property
    def name(self) -> str:
        return self._program.name

    @property
    def target(self) -> str:
        return self._program.target

    @property
    def device(self) -> str:
        """Where it runs: "ref", "cpu", "gpu" or "sim"."""
        return self._program.device

    @property
    def arguments(self) -> tuple[Type, ...]:
        return self._program.arguments

    @property
    def results(self) -> tuple[Type, ...]:
        return self._program.results

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """All that the compiler reported."""
        return self._program.diagnostics

    def __call__(
        self, *arguments: object, out: Value | Sequence[Value | None] | None = None
    ) -> Any:
        """Takes an array of the exact dtype for each tensor, and a QTensor for each qtensor.

        Returns the only result, or else a tuple. `out` has that form too, and may be an argument.
        """
        repeat = self._repeat
        if out is None and repeat is not None and (again := repeat.run(arguments)) is not None:
            return again
        count = len(self.results)
        if len(arguments) != len(self.arguments):
            raise TypeError(
                f"@{self.name} takes {len(self.arguments)} arguments, not {len(arguments)}"
            )
        outs = list(out) if isinstance(out, tuple) else [None] * count if out is None else [out]
        if len(outs) != count:
            raise ValueError(f"@{self.name} has {count} results, so out must be a tuple of as many")
        values = [
            _to_value(argument, type, f"argument {at}")
            for at, (argument, type) in enumerate(zip(arguments, self.arguments, strict=True))
        ]
        results = call(self._program, values, outs)
        if out is None:
            self._repeat = self._prepare_repeat(values, results)
        return results[0] if count == 1 else tuple(results)

    def _prepare_repeat(self, values: list[Value], results: list[Value]) -> _calls.Repeat | None:
        """None if a weight has to be compared on each call, or a result to be put together."""
        if self.device != "cpu":  # Elsewhere, copies or interpreting cost far more than Python.
            return None
        arrays = [r for r in results if isinstance(r, np.ndarray) and bit_width(r.dtype) >= 8]
        marked = [values[at] for at in self._program.weights]
        if len(arrays) < len(results) or any(
            not isinstance(weight, QTensor) or weight._may_change_unseen() for weight in marked
        ):
            return None
        views = [view for value in values for view in _views(value)]
        return self._program.repeat(
            _repack(self._program, values, views),
            [
                (False, v._stamp, _views(v))
                if isinstance(v, QTensor)
                else (True, v.dtype, _views(v))
                for v in values
            ],
            [(array.shape, array.dtype, _arrays.view(array)) for array in arrays],
        )

    def __repr__(self) -> str:
        arguments, results = (", ".join(map(str, side)) for side in (self.arguments, self.results))
        return f"<lowp.Function @{self.name}({arguments}) -> ({results}) for {self.target}>"


def check_source(mlir_text: object, entry: object) -> None:
    if not isinstance(mlir_text, str | bytes):
        raise TypeError(f"the source must be MLIR as str or bytes, not {type(mlir_text).__name__}")
    if not isinstance(entry, str | None):
        raise TypeError(f"the entry must be a function's name, not {entry!r}")


def compile(
    mlir_text: str | bytes,
    target: str | None = None,
    *,
    entry: str | None = None,
    device: str = "auto",
) -> Function:
    """Compiles one function of a module, from MLIR text or bytecode.

    `entry` defaults to the only function, else @main, else the only public one.

    >>> double = compile('''func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
    ...   %y = arith.addf %x, %x : tensor<?xf32>
    ...   return %y : tensor<?xf32>
    ... }''')
    >>> double(np.array([1, 2], np.float32))
    array([2., 4.], dtype=float32)
    """
    check_source(mlir_text, entry)
    return Function(_calls.load(mlir_text, target, device, entry, located=True))


def _to_qtensor(value: object, wanted: QTensorType, what: str) -> QTensor:
    if not isinstance(value, QTensor) or value.type.with_shape(wanted.shape) != wanted:
        found = value.type if isinstance(value, QTensor) else type(value).__name__
        raise TypeError(f"{what} must be a QTensor of type {wanted}, not {found}")
    return value


def _to_value(value: object, wanted: Type, what: str) -> Value:
    if isinstance(wanted, QTensorType):
        return _to_qtensor(value, wanted, what)
    if isinstance(value, QTensor):
        raise TypeError(f"{what} must be an array of type {wanted}, not a QTensor")
    return _arrays.to_typed_array(value, wanted.dtype, what)


def _to_out(out: object, wanted: Type, what: str) -> Value:
    if isinstance(wanted, TensorType):
        return _arrays.check_out(out, wanted.dtype, what)
    tensor = _to_qtensor(out, wanted, what)
    for part in tensor._parts.values():
        _arrays.check_out(part, None, what)
    return tensor


def _views(value: Value) -> list[View]:
    return value._views() if isinstance(value, QTensor) else [_arrays.view(value)]


def _repack(
    program: _calls.Program, values: Sequence[Value], views: list[View]
) -> _calls.Weights | None:
    """The first QTensor among the weights keeps the program's copy of them all."""
    weights = [values[at] for at in program.weights]
    keeper = next((weight for weight in weights if isinstance(weight, QTensor)), None)
    if keeper is None:
        return None
    forms = keeper._repacked
    state = [w._state() if isinstance(w, QTensor) else _arrays.fingerprint(w) for w in weights]
    form = forms.get(program)
    if form is None or form[0] != state:
        form = forms[program] = state, program.prepare(views)
        for oldest in list(forms)[:-_KEPT_FORMS]:
            forms.pop(oldest, None)
    return form[1]


def _make_result(type: Type, shape: tuple[int, ...], out: Value | None, what: str) -> Value:
    if out is None and isinstance(type, QTensorType):
        return QTensor._zeros(type.with_shape(shape))
    if out is None:
        return np.empty(shape, type.dtype)
    if out.shape != shape:
        raise ValueError(f"{what} has the shape {out.shape}, but the result has {shape}")
    return out


def call(program: _calls.Program, values: Sequence[Value], outs: Sequence[object]) -> list[Value]:
    """`values` have the types of the arguments. Nothing is written unless all goes well."""
    names = ["out"] if len(outs) == 1 else [f"out[{at}]" for at in range(len(outs))]
    given = [
        None if out is None else _to_out(out, type, name)
        for out, type, name in zip(outs, program.results, names, strict=True)
    ]
    views = [view for value in values for view in _views(value)]
    done = program.invoke(views, _repack(program, values, views))

    results, part = [], 0
    for type, out, name in zip(program.results, given, names, strict=True):
        results.append(_make_result(type, done.shapes[part], out, name))
        part += len(type.parts()) if isinstance(type, QTensorType) else 1
    parts = iter(range(part))
    for result in results:
        arrays = list(result._parts.values()) if isinstance(result, QTensor) else [result]
        for array, view in zip(arrays, _views(result), strict=True):
            _arrays.start_writing(array)
            done.read(next(parts), view)
            _arrays.finish_writing(array)
        if isinstance(result, QTensor):
            result._changed()
    return results
