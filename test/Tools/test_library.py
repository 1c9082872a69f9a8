"""`lowp-compile --emit so`: its header, its names and its several targets."""

import ctypes
import subprocess

import numpy as np
import pytest
from programs import BIN

import lowp_abi as abi

ROOT = BIN.parents[1]
LAYER = ROOT / "examples/library/layer.mlir"


def compile_library(source, output, *flags, targets="sm_80"):
    command = [BIN / "lowp-compile", source, f"--target={targets}", "--emit=so", "--no-cubin"]
    return subprocess.run([*command, "-o", output, *flags], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("card", "expected"),
    [("sm_80", "sm_80"), ("sm_86", "sm_80"), ("sm_89", "sm_89"), ("sm_90a", "sm_90a")],
)
def test_a_device_gets_the_newest_code_that_it_runs(tmp_path, card, expected):
    assert (
        compile_library(LAYER, tmp_path / "liblayer.so", targets="sm_89,sm_90a,sm_80").returncode
        == 0
    )
    simulator = '#include "lowp/Simulator/Simulator.h"\n#include "liblayer.h"'
    setting = f"""((__typeof__(lowpSimSetOption) *)lowpDriverSymbol(device, "lowpSimSetOption"))
        ("device", "{card}");
      lowpCloseDevice(device);
      check(lowpOpenDevice(LOWP_DEVICE_SIMULATOR, 0, &device));
      struct LowpModule *module;"""
    text = (
        (ROOT / "examples/library/main.c").read_text().replace('#include "liblayer.h"', simulator)
    )
    text = text.replace("DEVICE_GPU", "DEVICE_SIMULATOR").replace(
        "struct LowpModule *module;", setting
    )
    (tmp_path / "main.c").write_text(text)
    libraries = [
        tmp_path / "liblayer.so",
        ROOT / "build/lib/liblowp_runtime.so",
        f"-Wl,-rpath,{ROOT}/build/lib",
    ]
    command = [
        "clang-22",
        f"-I{ROOT}/include",
        tmp_path / "main.c",
        *libraries,
        "-o",
        tmp_path / "main",
    ]
    subprocess.run(command, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True).startswith(f"{expected} code")


def test_any_names_give_a_header_that_c_and_cpp_take(tmp_path):
    names = ["a.b", "a_b", "*/ #error \\0A", "int", "\\C3\\A9"]
    functions = [
        f'func.func @"{name}"(%x: tensor<?xf16>) -> tensor<?xf16> {{ return %x : tensor<?xf16> }}'
        for name in names
    ]
    (tmp_path / "odd.mlir").write_text("\n".join([*functions, "func.func @none() { return }"]))
    assert compile_library(tmp_path / "odd.mlir", tmp_path / "2 odd-names.so").returncode == 0
    header = tmp_path / "2 odd-names.h"
    assert header.read_text().count("static inline struct LowpCall") == 6
    for language in ["-xc", "-std=c99"], ["-xc++", "-std=c++11"]:
        flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only", f"-I{ROOT}/include"]
        subprocess.run(
            ["clang-22", *language, *flags, "-include", header, "-"], input=b"", check=True
        )


def test_targets_share_their_constants(tmp_path):
    values = np.random.default_rng(0).standard_normal(1 << 18, np.float32)
    kind = f"tensor<{values.size}xf32>"
    constant = f'%c = arith.constant dense<"0x{values.tobytes().hex()}"> : {kind}'
    (tmp_path / "big.mlir").write_text(
        f"func.func @main() -> {kind} {{ {constant} return %c : {kind} }}"
    )
    library = tmp_path / "big.so"
    assert (
        compile_library(
            tmp_path / "big.mlir", library, "--name=own", targets="sm_80,sm_89"
        ).returncode
        == 0
    )
    assert library.read_bytes().count(values.tobytes()) == 1
    symbols = ctypes.CDLL(library)
    first, second, usual = (
        ctypes.addressof(ctypes.c_char.in_dll(symbols, name))
        for name in ("own_module_sm_80", "own_module_sm_89", "lowp_module")
    )
    assert first == usual != second
    np.testing.assert_array_equal(abi.Module(abi.Device("sim"), library).function()()[0], values)


def test_a_header_that_lowp_did_not_write_is_kept(tmp_path):
    library, header = tmp_path / "layer.so", tmp_path / "layer.h"
    header.write_text("mine")
    done = compile_library(LAYER, library)
    assert (done.returncode, header.read_text(), library.exists()) == (0, "mine", True)
    assert "is not a header of lowp's" in done.stderr
    assert compile_library(LAYER, library, "--header", header).returncode == 0
    assert compile_library(LAYER, library, "--name=again").stderr == ""
    assert "again_forward_call" in header.read_text()


@pytest.mark.parametrize(
    ("targets", "flags", "message"),
    [
        ("sm_80,sm_80", [], "lists sm_80 twice"),
        ("sm_80,sm_70", [], "sm_70"),
        ("sm_80,", [], "sm_90a"),
        ("sm_80", ["--name=a-b"], "must be an identifier of C, such as a_b"),
        ("sm_80", ["--header=/missing/folder/x.h"], "/missing/folder/x.h"),
        ("sm_80", ["--entry=absent"], "no function @absent"),
    ],
)
def test_a_mistake_leaves_no_file(tmp_path, targets, flags, message):
    done = compile_library(LAYER, tmp_path / "layer.so", *flags, targets=targets)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in done.stderr


def test_the_header_replaces_neither_the_library_nor_the_source(tmp_path):
    source = tmp_path / "layer.mlir"
    source.write_text(LAYER.read_text())
    for header in f"{tmp_path}/./layer.so", f"{tmp_path}/../{tmp_path.name}/layer.mlir":
        assert (
            "a file of its own"
            in compile_library(source, tmp_path / "layer.so", "--header", header).stderr
        )
    assert (list(tmp_path.iterdir()), source.read_text()) == ([source], LAYER.read_text())
