"""Times the refusal of input past each limit, and how compilation grows with a program."""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness import ROOT
from harness.checkpoints import PAST_CHECKPOINT_LIMITS, Writer
from harness.tables import Manual, Table

MEMORY_CAP, MOST_CPU_SECONDS = 1 << 30, 60
MANY = 100_000
ROW, ROWS = "tensor<4xf32>", "tensor<?x256xf16>"
INT4 = "!lowp.qtensor<256x256xui4, block = [1, 128], scale = f16, zero = ui4>"
FP8 = "!lowp.qtensor<?x256xf8E4M3FN, block = [1, 128], scale = f32>"


def function(body: str, type: str = ROW, head: str = "@main") -> str:
    """`body` makes %y from %x."""
    return f"func.func {head}(%x: {type}) -> {type} {{\n{body}\nreturn %y : {type}\n}}\n"


def aliases(sign: str, first: str, step: str, count: int) -> str:
    """Each is `step`, with the one before it in place of ^."""
    steps = (step.replace("^", f"{sign}a{at}") for at in range(count))
    return "".join(f"{sign}a{at} = {text}\n" for at, text in enumerate([first, *steps]))


def einsum(equation: str, count: int = 1) -> str:
    operands, types = (", ".join([each] * count) for each in ("%x", ROW))
    return function(f'%y = lowp.einsum "{equation}" {operands} : ({types}) -> {ROW}')


def doubling_calls() -> str:
    def twice(at: int) -> str:
        call = f"call @f{at}(%s) : ({ROW}) -> {ROW}"
        return f"%h = {call % '%x'}\n%y = {call % '%h'}"

    bodies = [f"%y = math.tanh %x : {ROW}", *map(twice, range(40))]
    called = "".join(function(body, head=f"private @f{at}") for at, body in enumerate(bodies))
    return called + function(twice(40))


def sum_of_many(count: int) -> str:
    arguments = ", ".join(f"%a{at}: !t" for at in range(count))
    inputs = ", ".join(f"%a{at}" for at in range(count))
    elements = ", ".join(f"%s{at}: f32" for at in range(count))
    sums = "".join(f"%t{at + 1} = arith.addf %t{at}, %s{at} : f32\n" for at in range(count))
    return f"""!t = tensor<2x2x2x2xf32>
    func.func @main({arguments}) -> !t {{
      %y = linalg.map ins({inputs} : {", ".join(["!t"] * count)}) outs(%a0 : !t)
          ({elements}, %t0: f32) {{
        {sums} linalg.yield %t{count} : f32
      }}
      return %y : !t
    }}"""


def tanh_of(type: str) -> str:
    return function(f"%y = math.tanh %x : {type}", type)


def bytecode(text: str) -> bytes:
    """What the stock mlir-opt writes, given the stack that it needs."""
    return subprocess.run(
        ["mlir-opt-22", "--emit-bytecode", "--mlir-disable-threading"],
        input=text.encode(),
        capture_output=True,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (MEMORY_CAP,) * 2),
    ).stdout


def with_attribute(value: str) -> str:
    return tanh_of(ROW).replace("{", f"attributes {{a = {value}}} {{")


NESTING = "nest deeper than the limit of 2000"
# The text or bytecode, or the size of a file of zeros, and the words that refuse it.
PAST_LIMITS: dict[str, tuple[Callable[[], str | bytes | int], str]] = {
    "file size": (lambda: 9 << 30, "larger than the limit of 8 GiB"),
    "brackets": (lambda: "#a = " + "[" * MANY, "nest deeper than the limit of 200"),
    "attribute aliases": (lambda: aliases("#", "[1]", "[^]", MANY), NESTING),
    "aliases with comments": (
        lambda: aliases("#", "[1]", "[^]", MANY).replace(" = ", " // A comment.\n= "),
        NESTING,
    ),
    "type aliases": (lambda: aliases("!", "f32", "tuple<^>", MANY), NESTING),
    "location aliases": (lambda: aliases("#", "loc(unknown)", 'loc("n"(^))', MANY), NESTING),
    "doubling aliases": (lambda: aliases("!", "f32", "tuple<^, ^>", 60), "16 MiB more than"),
    "signs": (lambda: f"#m = affine_map<(d) -> ({'-' * MANY}d)>", NESTING),
    "divisions": (lambda: f"#m = affine_map<(d)[s] -> (d{' floordiv s' * MANY})>", NESTING),
    "digits": (lambda: "#n = " + "9" * 3 * MANY, "longer than the limit of 4096"),
    "shape": (lambda: tanh_of(f"tensor<{'1x' * MANY}f32>"), "longer than the limit of 4096"),
    "result number": (lambda: function(f"%y = math.tanh %z#2000000000 : {ROW}"), "limit of 99999"),
    "rank": (lambda: tanh_of(f"tensor<{'?x' * 9}f32>"), "more than 8 axes"),
    "axis": (lambda: tanh_of(f"tensor<{2**31}xf32>"), "2^31 elements or more"),
    "equation": (lambda: einsum("i" + " " * MANY), "above the limit of 256"),
    "einsum operands": (lambda: einsum(",".join("i" * 9) + "->i", 9), "but takes 1 to 8"),
    "inlined ops": (doubling_calls, "more than 200000 ops"),
    "kernel parameters": (lambda: sum_of_many(110), "past the limit of 4352"),
    "regions in bytecode": (
        lambda: bytecode("module {" * 3000 + "}" * 3000),
        "nest deeper than the limit of 200",
    ),
    "attributes in bytecode": (
        lambda: bytecode(aliases("#", "[1]", "[^]", MANY) + with_attribute(f"#a{MANY}")),
        NESTING,
    ),
    "doubling in bytecode": (
        lambda: bytecode(aliases("#", "[1]", "[^, ^]", 60) + with_attribute("#a60")),
        "16 MiB more than",
    ),
    "divisions in bytecode": (
        lambda: bytecode(with_attribute(f"affine_map<(d)[s] -> (d{' floordiv s' * 2500})>")),
        NESTING,
    ),
}


def chain(count: int, step: Callable[[int], str], argument: str = "") -> str:
    """Step i makes ^ from @, and may use the argument %a~."""
    arguments = "".join(f", %a{at}: {argument}" for at in range(count if argument else 0))
    lines = (
        step(at).replace("@", f"%v{at}").replace("^", f"%v{at + 1}").replace("~", str(at))
        for at in range(count)
    )
    head = f"!t = {ROWS}\nfunc.func @main(%v0: !t{arguments}) -> !t {{"
    return "\n".join([head, *lines, f"return %v{count} : !t", "}"])


def constant(count: int) -> str:
    type, values = f"tensor<{count}xf32>", [float(at) for at in range(count)]
    lines = f"%c = arith.constant dense<{values}> : {type}\n%y = arith.addf %x, %c : {type}"
    return function(lines, type)


ELEMENTWISE = ("^ = math.tanh @ : !t", "^ = arith.addf @, %v0 : !t", "^ = arith.mulf @, @ : !t")
PRODUCT = f'%y~ = lowp.einsum "mk,nk->mn" @, %a~ : (!t, {INT4}) -> !t\n^ = arith.addf %y~, @ : !t'
REQUANTIZE = f"""%q~ = lowp.quantize @ rule(absmax) : !t -> {FP8}
^ = lowp.dequantize %q~ : {FP8} -> !t"""
# The usual size, and a program of any size.
GROWING: dict[str, tuple[int, Callable[[int], str]]] = {
    "Layers": (20, lambda n: chain(n, lambda _: PRODUCT, INT4 + " {lowp.weight}")),
    "Quantizes": (40, lambda n: chain(n, lambda _: REQUANTIZE)),
    "Elementwise ops": (100, lambda n: chain(n, lambda at: ELEMENTWISE[at % 3])),
    "Ops after one einsum": (
        30,
        lambda n: chain(
            n, lambda at: ELEMENTWISE[at % 3] if at else PRODUCT, INT4 + " {lowp.weight}"
        ),
    ),
    "Inputs of one sum": (50, lambda n: chain(n, lambda _: "^ = arith.addf @, %a~ : !t", "!t")),
    "Functions": (
        20,
        lambda n: "".join(
            tanh_of(f"tensor<{at + 1}xf32>").replace("main", f"f{at}") for at in range(n)
        ),
    ),
    "Elements of a constant": (20_000, constant),
}


@dataclass(frozen=True)
class Outcome:
    status: int
    errors: str
    seconds: float  # Of the processor, so that other load does not count.
    megabytes: float


def _run(command: list[str], folder: str, capped: bool) -> Outcome:
    def restrict() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS,) * 2)
        if capped:  # Each thread reserves address space that it never uses, so there are two.
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP,) * 2)

    with tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, cwd=folder, stderr=errors, preexec_fn=restrict)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        seconds = usage.ru_utime + usage.ru_stime
        return Outcome(child.returncode, errors.read(2000), seconds, usage.ru_maxrss / 1024)


def compile_text(text: str | bytes | int, *flags: str, capped: bool = False) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "f.mlir")
        if isinstance(text, int):
            source.touch()
            os.truncate(source, text)
        else:
            source.write_bytes(text.encode() if isinstance(text, str) else text)
        command = [str(ROOT / "build/bin/lowp-compile"), "f.mlir", "--target=sm_80", "-o", "out"]
        return _run([*command, *flags], folder, capped)


IMPORT = """
import lowp, sys, time
start = time.process_time()
try:
    lowp.import_te_scaling("f.pt")
except lowp.CheckpointError as error:
    sys.exit(f"error: {error}")
finally:
    with open("seconds", "w") as file:
        print(time.process_time() - start, file=file)
"""


def import_checkpoint(write: Writer) -> Outcome:
    """Under the cap. The time is that of the call, without Python's start."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "f.pt"))
        outcome = _run([sys.executable, "-c", IMPORT], folder, capped=True)
        timed = Path(folder, "seconds")
        return replace(outcome, seconds=float(timed.read_text())) if timed.exists() else outcome


def _slowest(
    past: Mapping[str, tuple[Any, str]], attempt: Callable[[Any], Outcome]
) -> dict[str, str | int | float]:
    seconds = {}
    for name, (make, words) in past.items():
        outcome = attempt(make)
        if outcome.status != 1 or words not in outcome.errors:
            sys.exit(f"error: {name} is not refused: {outcome.errors}")
        seconds[name] = outcome.seconds
    slowest = max(seconds, key=seconds.__getitem__)
    return {"Inputs": len(seconds), "Slowest": slowest, "Seconds": seconds[slowest]}


def refusals() -> Table:
    programs = _slowest(PAST_LIMITS, lambda make: compile_text(make(), capped=True))
    checkpoints = _slowest(PAST_CHECKPOINT_LIMITS, import_checkpoint)
    return [{"Of": "Programs", **programs}, {"Of": "Checkpoints", **checkpoints}]


def growth() -> Table:
    table: Table = []
    for name, (size, make) in GROWING.items():
        usual, large = (compile_text(make(n), "--emit=so") for n in (size, 10 * size))
        if usual.status or large.status:
            sys.exit(f"error: {name} does not compile: {usual.errors or large.errors}")
        table.append(
            {
                "What grows": name,
                "Usual size": size,
                "Seconds": usual.seconds,
                "Times that, at ten times the size": large.seconds / usual.seconds,
                "MiB": round(usual.megabytes),
                "Times that": large.megabytes / usual.megabytes,
            }
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/limits.md")
    options = parser.parse_args()
    manual = Manual("limits.py", "limits.md")
    manual.add("Refusals under a cap of 1 GiB", refusals())
    manual.add("From text to a library for sm_80", growth())
    if options.update_docs:
        manual.update()


if __name__ == "__main__":
    main()
