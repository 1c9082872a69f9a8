from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")
# The address, the sizes and the strides in bits.
View: TypeAlias = tuple[int, Sequence[int], Sequence[int]]
# The status, each diagnostic's severity, message, line and column, and on success a value.
Outcome: TypeAlias = tuple[int, list[tuple[int, str, int, int]], _T]
# Each part's role, element type and sizes; whether it is a weight; the block; the global axes.
Value: TypeAlias = tuple[list[tuple[str, str, list[int]]], bool, list[int], list[int]]

VERSION: str

class Program: ...
class Weights: ...
class Results: ...

class Repeat:
    def __init__(
        self,
        program: Program,
        weights: Weights | None,
        arguments: Sequence[tuple[bool, object, Sequence[View]]],
        results: Sequence[tuple[object, object, View]],
        report: Callable[[Outcome[None]], object],
        /,
    ) -> None: ...
    def run(self, arguments: tuple[object, ...], /) -> Any: ...

class Module:
    weight_bytes: int
    offsets: list[int]
    target: str
    note: str
    def __init__(self, program: Program, ordinal: int, /) -> None: ...
    def pack(self, parts: list[object], weights: object, undo: bool, stream: int, /) -> None: ...
    def run(
        self,
        arguments: list[object],
        results: list[object],
        weights: object,
        allocate: Callable[[int], object],
        stream: int,
        /,
    ) -> list[str]: ...

XLA_CPU: object
XLA_GPU: object

def register_for_xla(key: int, program: Program, ordinal: int, /) -> list[int]: ...
def targets() -> list[str]: ...
def default_target() -> str: ...
def compile(
    source: bytes,
    target: str | None,
    entry: str | None,
    placement: int,
    cache: bytes,
    ptxas: bytes,
    tuning: bytes,
    /,
) -> Outcome[Program]: ...
def explain(source: bytes, target: str, entry: str | None, tuning: bytes, /) -> Outcome[str]: ...
def tune(
    source: bytes,
    target: str,
    entry: str | None,
    ptxas: bytes,
    tuning: bytes,
    sizes: Sequence[Sequence[int]],
    candidates: int,
    progress: Callable[[int, int, str], object],
    /,
) -> Outcome[str]: ...
def describe(program: Program, /) -> tuple[str, str, bool, list[Value], list[Value]]: ...
def prepare(program: Program, parts: Sequence[View], /) -> Outcome[Weights]: ...
def invoke(
    program: Program, parts: Sequence[View], weights: Weights | None, /
) -> Outcome[tuple[Results, list[list[int]]]]: ...
def read_result(results: Results, part: int, to: View, /) -> Outcome[None]: ...
def copy_array(bits: int, source: View, to: View, /) -> Outcome[None]: ...
def promote_types(names: Sequence[str], mode: str, /) -> Outcome[str]: ...
def label_einsum(
    equation: bytes, shapes: Sequence[Sequence[int]], /
) -> Outcome[tuple[list[str], str]]: ...
