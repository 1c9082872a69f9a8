"""Installs lowp to a temporary prefix, and builds programs against it outside the tree."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from stock_runner import LLVM, ROOT

pytestmark = pytest.mark.xdist_group("install")
PTXAS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{PTXAS}:{os.environ['PATH']}",
    "CC": "clang-22",
    "CXX": "clang++-22",
}


def run(*command):
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved once it is installed, so nothing in it may know its own path."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "lowp")


def build_project(source, prefix, *options):
    run(
        "cmake",
        "-S",
        source,
        "-B",
        source / "out",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        *options,
    )
    run("cmake", "--build", source / "out")
    assert str(ROOT / "build") not in (source / "out/build.ninja").read_text()
    return source / "out"


def test_a_small_compiler_embeds_the_passes_and_runs_a_tiled_einsum(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/embed", tmp_path / "embed")
    output = run(build_project(source, prefix) / "small-compiler", source / "layer.mlir")
    assert re.search(r"sm_89: [1-9]\d* kernels, with [1-9]\d* mma.sync", output)
    assert "tiled: 2 loops around lowp.einsum\ncpu: 672 of 672 elements are right" in output


def test_a_c_program_calls_a_library_and_needs_no_llvm(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/library", tmp_path / "library")
    options = (
        "-DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON",
        "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror -pedantic",
    )
    program = build_project(source, prefix, *options) / "call-layer"
    output = run(program)
    assert "192 of 192 elements are right" in output
    assert re.search("with a wrong shape, status 1: .*129", output)
    libraries = run("ldd", program)
    assert f"{prefix}/lib/liblowp_runtime.so" in libraries
    assert "liblayer.so" in libraries
    assert not re.search(
        r"LLVM|MLIR|not found", libraries + run("ldd", prefix / "lib/liblowp_sim.so")
    )


def test_the_runtime_installs_alone(tmp_path):
    run(
        "cmake",
        "--install",
        ROOT / "build",
        "--prefix",
        tmp_path / "lowp",
        "--component",
        "Runtime",
    )
    assert sorted(p.name for p in tmp_path.glob("lowp/*/*.*")) == [
        "liblowp_runtime.so",
        "liblowp_sim.so",
    ]
    (tmp_path / "main.c").write_text(
        '#include "lowp/Runtime/Runtime.h"\nint main(void) { return *lowpLastError(); }'
    )
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.25)
        project(alone C)
        find_package(Lowp REQUIRED COMPONENTS Runtime)
        add_executable(alone main.c)
        target_link_libraries(alone Lowp::Runtime)""")
    run(build_project(tmp_path, tmp_path / "lowp") / "alone")


def test_installed_headers_and_tablegen_files_need_no_others(prefix, tmp_path):
    include = prefix / "include"
    headers = [path.relative_to(include) for path in include.rglob("*.h")]
    assert Path("lowp/CAPI/Compiler.h") in headers
    (tmp_path / "all.cpp").write_text("".join(f'#include "{path}"\n' for path in headers))
    paths = f"-I{include}", f"-I{LLVM.parent / 'include'}"
    run("clang++-22", "-std=c++20", "-E", *paths, tmp_path / "all.cpp", "-o", os.devnull)
    (tmp_path / "Own.td").write_text("""include "lowp/Dialect/Lowp/IR/LowpOps.td"
        def Own : Dialect { let name = "own"; }
        def Own_SinkOp : Op<Own, "sink"> { let arguments = (ins Lowp_QTensorType:$input); }""")
    generated = run(
        LLVM / "mlir-tblgen",
        "--gen-op-decls",
        "--op-include-regex=own",
        *paths,
        tmp_path / "Own.td",
    )
    assert "::lowp::QTensorType" in generated


def test_the_installed_tools_and_plugin_run(prefix):
    example = ROOT / "examples/linear.mlir"
    assert "elements" in run(
        prefix / "bin/lowp-run", ROOT / "examples/library/layer.mlir", "--target=sm_80", "--check"
    )
    plugin = f"--load-dialect-plugin={prefix}/lib/libLowpPlugin.so"
    assert run(LLVM / "mlir-opt", example, plugin) == run(prefix / "bin/lowp-opt", example)
