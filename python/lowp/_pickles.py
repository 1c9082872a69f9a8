"""Pickles as plain data. Nothing that a pickle names is imported or called."""

from __future__ import annotations

import pickle
import pickletools
import struct
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import IO, Any


@dataclass(frozen=True)
class Name:
    """A function or a class, as `module.name`."""

    path: str


@dataclass(eq=False, repr=False)
class Call:
    """What calling a Name would give. With `is_new`, a class's `__new__` stands for it."""

    path: str
    arguments: tuple[Any, ...] = ()
    state: Any = None
    is_new: bool = False


@dataclass(eq=False, repr=False)
class Reference:
    """An object that is stored outside the pickle."""

    key: Any


# These become lists and dicts, since later instructions fill them.
_CONTAINERS: dict[str, Callable[[], Any]] = {
    "collections.OrderedDict": dict,
    "collections.deque": list,
}


class _Machine:
    """A pickle's stack. An instruction that does not fit it raises a LookupError."""

    def __init__(self, known: Container[str]) -> None:
        self.known = known
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.references: list[Reference] = []

    def pop(self, count: int) -> list[Any]:
        items = self.stack[-count:]
        if len(items) < count:
            raise LookupError
        del self.stack[-count:]
        return items

    def mark(self, _: None) -> None:
        self.below_marks.append(self.stack)
        self.stack = []

    def pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items

    def top(self, kind: type | tuple[type, ...]) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise LookupError
        return self.stack[-1]

    def push_name(self, *parts: object) -> None:
        if not all(isinstance(part, str) for part in parts):
            raise LookupError
        path = ".".join(str(part)[:200] for part in parts)
        if path not in self.known and path not in _CONTAINERS:
            raise PermissionError(path)
        self.stack.append(Name(path))

    def push_call(self, *, is_new: bool) -> None:
        name, arguments = self.pop(2)
        if not isinstance(name, Name) or not isinstance(arguments, tuple):
            raise LookupError
        if name.path == "collections.OrderedDict" and arguments:
            raise LookupError
        make = _CONTAINERS.get(name.path)
        self.stack.append(make() if make else Call(name.path, arguments, is_new=is_new))

    def set_items(self, items: list[Any]) -> None:
        target = self.top(dict)
        for at in range(0, len(items), 2):
            key = items[at]
            # Hashing a nested key recurses without a limit, and nothing here is found by one.
            is_plain = isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 60)
            target[key if is_plain else Reference(key)] = items[at + 1]

    def append(self, items: list[Any]) -> None:
        self.top(list).extend(items)

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def push_reference(self, _: None) -> None:
        self.references.append(reference := Reference(self.stack.pop()))
        self.stack.append(reference)

    def remember(self, key: int | None) -> None:
        self.memo[len(self.memo) if key is None else key] = self.stack[-1]

    def build(self, _: None) -> None:
        state = self.stack.pop()
        if isinstance(target := self.top((Call, dict)), Call):
            target.state = state


# What each instruction does with the machine and its own argument.
_INSTRUCTIONS: dict[str, Callable[[_Machine, Any], object]] = {
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT NONE": _Machine.push,
    "STRING BINSTRING SHORT_BINSTRING BINBYTES SHORT_BINBYTES BINBYTES8": _Machine.push,
    "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BYTEARRAY8": _Machine.push,
    "NEWTRUE": lambda m, _: m.push(True),
    "NEWFALSE": lambda m, _: m.push(False),
    "EMPTY_TUPLE": lambda m, _: m.push(()),
    "EMPTY_LIST EMPTY_SET": lambda m, _: m.push([]),
    "EMPTY_DICT": lambda m, _: m.push({}),
    "PROTO FRAME": lambda m, _: None,
    "STOP": lambda m, _: m.top(object),
    "MARK": _Machine.mark,
    "POP": lambda m, _: m.stack.pop(),
    "POP_MARK": lambda m, _: m.pop_to_mark(),
    "PUT BINPUT LONG_BINPUT MEMOIZE": _Machine.remember,
    "GET BINGET LONG_BINGET": lambda m, key: m.push(m.memo[key]),
    "TUPLE1": lambda m, _: m.push(tuple(m.pop(1))),
    "TUPLE2": lambda m, _: m.push(tuple(m.pop(2))),
    "TUPLE3": lambda m, _: m.push(tuple(m.pop(3))),
    "TUPLE FROZENSET": lambda m, _: m.push(tuple(m.pop_to_mark())),
    "APPEND": lambda m, _: m.append(m.pop(1)),
    "APPENDS ADDITEMS": lambda m, _: m.append(m.pop_to_mark()),
    "SETITEM": lambda m, _: m.set_items(m.pop(2)),
    "SETITEMS": lambda m, _: m.set_items(m.pop_to_mark()),
    "GLOBAL INST": lambda m, name: m.push_name(*name.split(" ", 1)),
    "STACK_GLOBAL": lambda m, _: m.push_name(*m.pop(2)),
    "REDUCE": lambda m, _: m.push_call(is_new=False),
    "NEWOBJ": lambda m, _: m.push_call(is_new=True),
    "BUILD": _Machine.build,
    "BINPERSID": _Machine.push_reference,
}
_ACTIONS = {name: action for names, action in _INSTRUCTIONS.items() for name in names.split()}


def load(stream: IO[bytes], known: Container[str]) -> tuple[Any, list[Reference]]:
    """Reads one pickle, which may have only `known` names. Also gives its references.

    It has no limit of its own, so first let a `Budget` count the pickle.
    """
    machine = _Machine(known)
    try:
        for opcode, argument, position in pickletools.genops(stream):
            try:
                _ACTIONS[opcode.name](machine, argument)
            except LookupError:
                raise LookupError(f"byte {position}, where {opcode.name} does not fit") from None
    except (ValueError, OverflowError, DeprecationWarning) as error:
        raise ValueError(
            f"its pickle is cut short or damaged ({str(error)[:100]}); restore it from a copy"
        ) from None
    except PermissionError as refused:
        raise ValueError(
            f"its pickle names {refused.args[0]!r}, which is neither a tensor's nor a recipe's "
            "part, and lowp runs no code from a file; if you trust the file, load it with "
            "PyTorch and pass its state_dict, with any such part replaced"
        ) from None
    except LookupError as misfit:
        raise ValueError(f"its pickle is damaged at {misfit}; restore it from a copy") from None
    return machine.stack[-1], machine.references


def dump(value: object, protocol: int) -> bytes:
    """Protocol 2 has no bytes. A Call that occurs twice is stored once."""
    memo: dict[Call, bytes] = {}

    def join(values: Any) -> bytes:
        return pickle.MARK + b"".join(map(spell, values))

    def spell_call(call: Call) -> bytes:
        if call in memo:
            return pickle.LONG_BINGET + memo[call]
        text = spell(Name(call.path)) + spell(call.arguments)
        text += pickle.NEWOBJ if call.is_new else pickle.REDUCE
        if call.state is not None:
            text += spell(call.state) + pickle.BUILD
        memo[call] = struct.pack("<I", len(memo))
        return text + pickle.LONG_BINPUT + memo[call]

    def spell(item: object) -> bytes:
        match item:
            case None | int():
                return pickle.dumps(item, 2)[2:-1]
            case str():
                return pickle.BINUNICODE + struct.pack("<I", len(item.encode())) + item.encode()
            case bytes() if protocol > 2:
                return pickle.BINBYTES + struct.pack("<I", len(item)) + item
            case tuple():
                return join(item) + pickle.TUPLE
            case list():
                return pickle.EMPTY_LIST + join(item) + pickle.APPENDS
            case dict():
                pairs = (part for pair in item.items() for part in pair)
                return pickle.EMPTY_DICT + join(pairs) + pickle.SETITEMS
            case Name():
                return pickle.GLOBAL + "{0}\n{2}\n".format(*item.path.rpartition(".")).encode()
            case Call():
                return spell_call(item)
            case Reference():
                return spell(item.key) + pickle.BINPERSID
        raise TypeError(f"cannot pickle a {type(item).__name__}")

    return pickle.PROTO + bytes([protocol]) + spell(value) + pickle.STOP
