"""However an editor saved a program, every tool reads the same one."""

import subprocess
from pathlib import Path

import pytest

BIN = Path(__file__).resolve().parents[2] / "build/bin"
TOOLS = {
    "lowp-opt": [],
    "lowp-run": ["--target", "ref"],
    "lowp-compile": ["--target", "sm_80", "--emit", "ptx", "-o", "-"],
}
TEXT = """// A comment with a quote (") and brackets ((( that never close. Größe.
!q = !lowp.qtensor<4xi4, block = [*], scale = f16>
func.func @main(%q: !q) -> tensor<4xf32> {
  %y = lowp.dequantize %q : !q -> tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0").encode(),
}


def run(tool, folder, content, *flags):
    (folder / "f.mlir").write_bytes(content)
    command = [BIN / tool, "f.mlir", *TOOLS[tool], *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_keeps_the_program_and_its_lines(tmp_path, form):
    clean = run("lowp-opt", tmp_path, TEXT.encode(), "--mlir-print-debuginfo")
    assert '"f.mlir":4:8' in clean.stdout
    saved = run("lowp-opt", tmp_path, SAVED[form](TEXT), "--mlir-print-debuginfo")
    assert saved.stdout == clean.stdout


@pytest.mark.parametrize("tool", TOOLS)
def test_every_tool_decodes(tmp_path, tool):
    clean = run(tool, tmp_path, TEXT.encode())
    assert clean.returncode == 0, clean.stderr
    assert run(tool, tmp_path, SAVED["utf-16le"](TEXT)).stdout == clean.stdout


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n#deep = " + b"[" * 100_000, "f.mlir:2: brackets nest deeper than the limit of 200"),
        (TEXT.encode("utf-16-le"), "f.mlir:1: a NUL byte"),
        (TEXT.encode("utf-16")[:-1], "is not valid UTF-16"),
    ],
    ids=["deep", "no byte order mark", "half a character"],
)
def test_what_cannot_be_read_is_named(tmp_path, tool, content, words):
    done = run(tool, tmp_path, content)
    assert done.returncode == 1
    assert words in done.stderr


def test_a_failure_keeps_the_old_output(tmp_path):
    (tmp_path / "out.mlir").write_text("old")
    assert run("lowp-opt", tmp_path, b"nonsense", "-o", "out.mlir").returncode == 1
    assert (tmp_path / "out.mlir").read_text() == "old"
