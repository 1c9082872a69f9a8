"""What the runtime asks of a GPU's driver, seen by a stand-in built on NVIDIA's cuda.h."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INPUTS = Path(__file__).parent / "Inputs"
CUDA_HEADERS = Path(sysconfig.get_path("purelib")) / "triton/backends/nvidia/include"
CC = shutil.which("clang-22") or "cc"


def build_caller(folder, target):
    source = (INPUTS / "lowered.mlir").read_text().replace("sm_80", target)
    compiler = [ROOT / "build/bin/lowp-compile", "-", "--target", target, "--emit", "so"]
    subprocess.run([*compiler, "-o", folder / "module.so"], input=source, text=True, check=True)
    flags = [f"-I{ROOT}/include", f"-L{ROOT}/build/lib", f"-Wl,-rpath,{ROOT}/build/lib"]
    sources = [INPUTS / "caller.c", folder / "module.so", "-llowp_runtime"]
    subprocess.run([CC, *flags, *sources, "-o", folder / "caller"], check=True)
    return folder / "caller"


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return build_caller(tmp_path_factory.mktemp("caller"), "sm_80")


def run_on_fake(command, folder, *defines):
    flags = ["-shared", "-fPIC", f"-I{CUDA_HEADERS}", *(f"-D{define}" for define in defines)]
    subprocess.run(
        [CC, *flags, INPUTS / "fake_driver.c", "-o", folder / "libcuda.so.1"], check=True
    )
    done = subprocess.run(
        command,
        env={"LD_LIBRARY_PATH": folder},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.stdout.splitlines()


def test_c_program_runs_on_the_simulator_without_llvm(caller):
    lines = subprocess.check_output([caller, "sim"], text=True).splitlines()
    assert "y 10.5 40.5 90.5 40.5 100.5 180.5" in lines
    libraries = subprocess.check_output(["ldd", caller], text=True)
    assert "liblowp_runtime" in libraries
    assert "LLVM" not in libraries and "MLIR" not in libraries


def test_run_only_launches(caller, tmp_path):
    lines = run_on_fake([caller], tmp_path, "SM=80")
    assert lines[:2] == ["load cubin", "allow scale 120000 shared bytes"]
    assert "note ''" in lines
    assert lines[lines.index("before run") + 1 : lines.index("after run")] == [
        "launch scale grid 1 1 1 block 32 1 1 shared 120000 stream 77 n 3"
    ]
    assert lines[-4:] == ["context kept", "destroy stream", "free", "unload"]


@pytest.mark.parametrize(
    ("defines", "image", "note"),
    [
        (["SM=87"], "cubin", "note ''"),
        (["SM=120"], "PTX", "the device is sm_120, so the driver compiled the PTX"),
        (["SM=80", "REFUSE_CUBIN"], "PTX", "cannot load the cubin"),
    ],
)
def test_image_fits_the_device(caller, tmp_path, defines, image, note):
    lines = run_on_fake([caller], tmp_path, *defines)
    assert lines[0] == f"load {image}"
    assert any(note in line for line in lines)
    assert "after run" in lines


@pytest.mark.parametrize(
    ("defines", "message"),
    [
        (["SM=75"], "the module is for sm_80, but Fake GPU is sm_75"),
        (["SM=86", "SHARED_BYTES=101376"], "needs 120000 bytes of shared memory, but Fake GPU has"),
    ],
)
def test_unfit_device_is_refused(caller, tmp_path, defines, message):
    last = run_on_fake([caller], tmp_path, *defines)[-1]
    assert last.startswith("status 3: ") and message in last


def test_hopper_code_runs_only_on_hopper(tmp_path):
    hopper = build_caller(tmp_path, "sm_90a")
    assert run_on_fake([hopper], tmp_path, "SM=90")[0] == "load cubin"
    assert "is for sm_90a, but Fake GPU is sm_100" in run_on_fake([hopper], tmp_path, "SM=100")[-1]


LOWP_RUN = [ROOT / "build/bin/lowp-run", "--target", "sm_80"]


def test_lowp_run_takes_a_gpu_that_fits(tmp_path):
    command = [*LOWP_RUN, INPUTS / "lowered.mlir", "--entry", "scale"]
    lines = run_on_fake(command, tmp_path, "SM=80")
    assert "device: GPU, Fake GPU" in lines and "load cubin" in lines
    reason = "the module is for sm_80, but Fake GPU is sm_75; compile for that target"
    assert f"device: simulator, as sm_80 ({reason})" in run_on_fake(command, tmp_path, "SM=75")
    refusal = run_on_fake([*command, "--device", "gpu"], tmp_path, "SM=75")[0]
    assert refusal.startswith(f"error: cannot use a GPU: {reason}")


def test_check_fails_on_a_device_that_returns_zeros(tmp_path):
    (tmp_path / "f.mlir").write_text("""
        !q = !lowp.qtensor<8x32xi8, block = [1, *], scale = f32>
        func.func @f(%q: !q) -> tensor<8x32xf32> {
          %y = lowp.dequantize %q : !q -> tensor<8x32xf32>
          return %y : tensor<8x32xf32>
        }""")
    command = [*LOWP_RUN, tmp_path / "f.mlir", "--check", "--output", tmp_path / "y.npy"]
    lines = run_on_fake(
        ["/bin/sh", "-c", '"$@"; echo "exit $?"', "sh", *command], tmp_path, "SM=80"
    )
    assert any("error: check failed: result 0" in line for line in lines)
    assert lines[-1] == "exit 1" and not (tmp_path / "y.npy").exists()
