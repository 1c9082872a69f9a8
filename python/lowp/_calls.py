"""The C API with Python's errors, and the programs that this process has compiled.

It knows of memory only as views, so it serves any array library.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar, cast

from lowp import _native
from lowp._errors import CompileError, Diagnostic, warn
from lowp._formats import choose
from lowp._types import Sizes, TensorType, Type, describe, from_mlir

if TYPE_CHECKING:
    from lowp._native import Outcome, Value, View

T = TypeVar("T")
P = ParamSpec("P")

VERSION = _native.VERSION
NO_ROCM = (
    "lowp does not take a framework's tensors on AMD's GPUs; move them to the CPU, "
    "or pass NumPy arrays to a function such as lowp.einsum with a gfx target"
)

# In the order of LowpSeverity and LowpPlacement.
_SEVERITIES = ("error", "warning", "remark", "note")
_DEVICES = ("auto", "gpu", "sim")
_PLACEMENTS = (*_DEVICES, "none")
_INVALID_ARGUMENT, _OUT_OF_MEMORY = 1, 4
# Remarks that explain a choice, and not a slow path.
_EXPLANATIONS = ("contraction order: ",)


def _diagnostics(outcome: Outcome[object], located: bool = False) -> list[Diagnostic]:
    return [
        Diagnostic(_SEVERITIES[severity], message, *(place if located else ()))
        for severity, message, *place in outcome[1]
    ]


def _describe(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(map(str, diagnostics)).removeprefix("error: ")


def _check(outcome: Outcome[T], invalid: type[Exception] = ValueError) -> T:
    status, reported, value = outcome
    if status:
        kind = {_INVALID_ARGUMENT: invalid, _OUT_OF_MEMORY: MemoryError}.get(status, RuntimeError)
        raise kind(_describe(_diagnostics(outcome)))
    warn(message for _, message, _, _ in reported)
    return value


def _check_source(outcome: Outcome[object], located: bool) -> list[Diagnostic]:
    reported = _diagnostics(outcome, located)
    if outcome[0] == _INVALID_ARGUMENT:
        raise CompileError(_describe(reported), reported)
    if outcome[0]:
        _check(outcome)
    return reported


def _warn_of_source(outcome: Outcome[object], located: bool) -> None:
    warn(item.message for item in _check_source(outcome, located) if item.severity == "warning")


def _sizes(sizes: Sequence[int]) -> Sizes:
    return tuple(None if size < 0 else size for size in sizes)


def _type(value: Value) -> Type:
    parts, _, block, global_axes = value
    shape = _sizes(parts[0][2])
    dtypes = {role: from_mlir(element) for role, element, _ in parts}
    if "tensor" in dtypes:
        return TensorType(shape, dtypes["tensor"])
    return describe(shape, _sizes(block), dtypes, global_axes)


class Results:
    """The parts of one call's results, which are still where the target left them."""

    def __init__(self, handle: _native.Results, shapes: list[list[int]]) -> None:
        self._handle = handle
        self.shapes = [tuple(shape) for shape in shapes]

    def read(self, part: int, to: View) -> None:
        _check(_native.read_result(self._handle, part, to))


Weights = _native.Weights
Repeat = _native.Repeat


class Program:
    """A compiled function."""

    def __init__(self, handle: _native.Program, target: str, reported: list[Diagnostic]) -> None:
        self._handle = handle
        self.name, self.device, self.was_cached, arguments, results = _native.describe(handle)
        self.target = "ref" if self.device == "ref" else target
        self.arguments = tuple(map(_type, arguments))
        self.results = tuple(map(_type, results))
        self.weights = tuple(at for at, (_, is_weight, _, _) in enumerate(arguments) if is_weight)
        self.diagnostics = tuple(reported)
        self._unheard = [item.message for item in reported if item.severity == "warning"]
        self._slow_paths = [
            str(item).removeprefix("remark: ")
            for item in reported
            if item.severity == "remark" and not item.message.startswith(_EXPLANATIONS)
        ]

    def announce(self) -> None:
        """Warns of the code's slow paths each time, and of its compilation once."""
        unheard, self._unheard = self._unheard, []
        warn(unheard + self._slow_paths)

    def prepare(self, parts: Sequence[View]) -> Weights:
        return _check(_native.prepare(self._handle, parts))

    def invoke(self, parts: Sequence[View], weights: Weights | None) -> Results:
        return Results(*_check(_native.invoke(self._handle, parts, weights)))

    def load_on(self, ordinal: int) -> _native.Module:
        """On that GPU, or with -1 on the CPU, for calls on a framework's tensors."""
        module = _native.Module(self._handle, ordinal)
        warn(filter(None, [module.note]))
        return module

    def register_for_xla(self, key: int, ordinal: int) -> list[int]:
        """Gives the shape of the workspace."""
        return _native.register_for_xla(key, self._handle, ordinal)

    def repeat(
        self,
        weights: Weights | None,
        arguments: Sequence[tuple[bool, object, Sequence[View]]],
        results: Sequence[tuple[object, object, View]],
    ) -> Repeat:
        return Repeat(self._handle, weights, arguments, results, _check)


class CacheInfo(NamedTuple):
    """How many programs this process has compiled and taken from disk, and from which folder."""

    compiled: int
    loaded: int
    folder: Path | None


_was_cached: list[bool] = []


def _cache_folder() -> Path | None:
    if (folder := os.environ.get("LOWP_CACHE_DIR")) is not None:
        return Path(folder) if folder else None
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "lowp" if base.is_absolute() else None


def cache_info() -> CacheInfo:
    """Counts the programs that were not yet in memory when they were needed."""
    return CacheInfo(_was_cached.count(False), _was_cached.count(True), _cache_folder())


def _installed_ptxas() -> Path | None:
    """That of NVIDIA's wheel, if it is installed."""
    paths = (Path(folder, "nvidia/cu13/bin/ptxas") for folder in sys.path if folder)
    return next((path for path in paths if os.access(path, os.X_OK)), None)


class Tuning(NamedTuple):
    """A tuning file. Its digest tells apart what it held at different times."""

    path: bytes = b""
    digest: str = ""


tuning = Tuning()


@functools.lru_cache(maxsize=512)
def _compile(
    source: bytes, target: str | None, entry: str | None, device: str, located: bool, tuning: Tuning
) -> Program:
    paths = os.fsencode(_cache_folder() or ""), os.fsencode(_installed_ptxas() or ""), tuning.path
    outcome = _native.compile(source, target, entry, _PLACEMENTS.index(device), *paths)
    reported = _check_source(outcome, located)
    program = Program(outcome[2], target or default_target(), reported)
    _was_cached.append(program.was_cached)
    return program


_locks: weakref.WeakValueDictionary[object, threading.Lock] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_locks.clear)


class _Wanted(BaseException):
    """Carries a source out to `explain`, with its target, its entry and whether it is located."""


_explaining = ContextVar("explaining", default=False)


def explain(function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> str:
    """The text of `lowp-compile --explain` for a call, which is not carried out.

    `function` is `compile`, or one of lowp's that compute. The target must not be `ref`.
    """
    token = _explaining.set(True)
    try:
        function(*args, **kwargs)
    except _Wanted as wanted:
        source, target, entry, located = wanted.args
    else:
        raise TypeError(f"explain takes a function such as lowp.linear, not {function!r}")
    finally:
        _explaining.reset(token)
    target = default_target() if target is None else target
    outcome = _native.explain(source, target, entry, tuning.path)
    _warn_of_source(outcome, located)
    return outcome[2]


def tune(
    source: bytes,
    target: str,
    entry: str | None,
    earlier: bytes,
    sizes: Sequence[Sequence[int]],
    candidates: int,
    progress: Callable[[int, int, str], object],
) -> str:
    """The text of a tuning file, which keeps the rest of the file `earlier`."""
    paths = os.fsencode(_installed_ptxas() or ""), earlier
    outcome = _native.tune(source, target, entry, *paths, sizes, candidates, progress)
    _warn_of_source(outcome, True)
    return outcome[2]


def load(
    source: str | bytes,
    target: str | None,
    device: str,
    entry: str | None = None,
    *,
    located: bool = False,
) -> Program:
    """Compiles unless that has been done. With `located`, diagnostics point into the source."""
    if not isinstance(target, str | None):
        raise TypeError(f"the target must be a string, such as 'ref' or 'sm_80', not {target!r}")
    key = (
        source.encode() if isinstance(source, str) else source,
        target and target.encode(errors="replace").decode(),
        entry,
        choose(device, "device", _DEVICES),
        located,
        tuning,
    )
    if _explaining.get():
        raise _Wanted(*key[:3], located)
    # Threads that need one program wait for the first.
    with _locks.setdefault(key, threading.Lock()):
        program = _compile(*key)
    program.announce()
    return program


def choose_nvidia_target(sm: int) -> str:
    """The card's own, or else the newest that later cards can also run."""
    known = targets()
    for name in f"sm_{sm}a", *(f"sm_{older}" for older in range(sm, 0, -1)):
        if name in known:
            return name
    raise RuntimeError(f"lowp needs a GPU of sm_80 or newer, but this one is sm_{sm}")


def load_unplaced(source: str, capability: tuple[int, int] | None) -> Program:
    """For NVIDIA's GPU of that compute capability, or with None for the CPU, but on no device."""
    target = choose_nvidia_target(10 * capability[0] + capability[1]) if capability else "cpu"
    program = _compile(source.encode(), target, None, "none", False, tuning)
    program.announce()
    return program


def targets() -> tuple[str, ...]:
    """`ref`, the reference interpreter, then each GPU architecture, and `cpu`."""
    return tuple(_native.targets())


@functools.cache
def default_target() -> str:
    """The newest target that the first GPU can run, or else `cpu`."""
    return _native.default_target()


def copy(bits: int, source: View, to: View) -> None:
    _check(_native.copy_array(bits, source, to))


@functools.lru_cache(maxsize=1024)
def promote(names: tuple[str, ...], mode: str) -> str:
    printable = [name.encode("unicode_escape").decode() for name in names]
    return _check(_native.promote_types(printable, mode), TypeError)


def label_einsum(equation: str, shapes: Sequence[Sizes]) -> tuple[list[str], str]:
    """The labels of each operand's axes, and of the result's. Every size is static."""
    static = cast(Sequence[Sequence[int]], shapes)
    return _check(_native.label_einsum(equation.encode(errors="replace"), static))
