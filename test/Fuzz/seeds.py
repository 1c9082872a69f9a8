"""What each fuzzer starts from: valid inputs, and those in Inputs/ that once broke a parser."""

import io
import random
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from random_programs import Program

import lowp

HERE = Path(__file__).resolve().parent
TEST = HERE.parent


def _types():
    text = "\n".join(str(Program(seed)) for seed in range(40))
    text += (TEST / "Dialect/Lowp/invalid-types.mlir").read_text()
    return {found.encode() for found in re.findall(r"!lowp\.qtensor<([^>]*>)", text)}


def _equations():
    texts = "mk,nk->mn;?8,48", "...mk, nk;2358,78", "ii->i;33", "ba,aC;12,2?", ",i->...;,x"
    return [text.encode() for text in texts]


def _npy():
    for dtype in "?", "i1", ">u2", "<i8", "f2", ">f4", "f8", "g":
        for version, order in ((1, 0), "C"), ((3, 0), "F"):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones((2, 1, 3), dtype, order), version)
            yield file.getvalue()


def _tuning():
    text = (TEST / "Driver/Inputs/tuning-version1.json").read_text()
    return text.encode(), text.encode("utf-16")


def _ptx():
    """A kernel for every few distinct instructions, since a mutation changes only one."""
    yield from (path.read_bytes() for path in (TEST / "Simulator/Inputs").glob("*.ptx"))
    for target in "sm_80", "sm_90a", "sm_100a", "sm_120a":
        command = [TEST.parent / "build/bin/lowp-compile", TEST.parent / "examples/mlp.mlir"]
        text = subprocess.run(
            [*command, "--target", target], capture_output=True, check=True
        ).stdout
        header = b"\n".join(re.findall(rb"^\.(?:version|target|address_size).*", text, re.M))
        plain = re.findall(rb"^\t((?:@\S+ )?([a-z][\w.:]+)\s[^$\n]*;)$", text, re.M)
        lines = list({opcode: line for line, opcode in plain if b"main_" not in line}.values())
        random.Random(0).shuffle(lines)
        registers = b".reg .pred %p<10>; .reg .b16 %rs<10>; .reg .b32 %r<10>; .reg .b64 %rd<10>;"
        for at in range(0, len(lines), 4):
            body = re.sub(rb"(%(?:p|rs|r|rd))\d*(\d)\b", rb"\1\2", b"\n".join(lines[at : at + 4]))
            yield b"%s\n.entry k(.param .u64 a) {\n%s\n%s\nret;\n}\n" % (header, registers, body)


def _pickles():
    yield from (path.read_bytes() for path in (TEST / "Python/Inputs/te").glob("*.pt"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        states = lowp.import_te_scaling(TEST / "Python/Inputs/te/2.0.pt")
        yield from (array.tobytes() for array in lowp.export_te_scaling(states).values())


VALID = {
    "equations": _equations,
    "npy": _npy,
    "pickles": _pickles,
    "ptx": _ptx,
    "tuning": _tuning,
    "types": _types,
}


def write(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    found = [path.read_bytes() for path in sorted(HERE.glob(f"Inputs/{name}-*"))]
    for at, data in enumerate([*sorted(VALID[name]()), *found]):
        (folder / f"seed-{at}").write_bytes(data)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
