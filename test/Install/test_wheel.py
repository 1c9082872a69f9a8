"""Installs the package with pip, into fresh environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lowp

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
PEERS = next(ROOT.glob(".venv-peers/lib/*/site-packages"), None)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]


def run(*command, cwd):
    environment = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"LOWP_CACHE_DIR": "", "PIP_CACHE_DIR": str(cwd / "pip-cache")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def install(folder, name, source):
    run(sys.executable, "-m", "venv", name, cwd=folder)
    run(f"{name}/bin/pip", "install", source, cwd=folder)
    return folder / name


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """Of a repository that has the working tree's files."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "source" / name)
    git = [
        "git",
        "-C",
        "source",
        "-c",
        "user.name=lowp",
        "-c",
        "user.email=",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in ["init"], ["add", "."], ["commit", "-m", "All files"]:
        run(*git, *step, cwd=folder)
    commit = run(*git, "rev-parse", "HEAD", cwd=folder).strip()
    return install(folder, "from-git", f"git+file://{folder}/source@{commit}")


@pytest.fixture(scope="module")
def from_wheel(from_git):
    """pip keeps the wheel that it built from a commit."""
    (wheel,) = from_git.parent.glob(f"pip-cache/wheels/**/lowp-{lowp.__version__}-*.whl")
    return install(from_git.parent, "from-wheel", wheel)


@pytest.fixture(params=["from_git", "from_wheel"])
def environment(request):
    return request.getfixturevalue(request.param)


def run_python(environment, script, with_peers=False):
    """The peers come after its own packages, and without their link to the checkout."""
    start = f"import sys; sys.path.append({str(PEERS)!r})\n" if with_peers else ""
    end = f"\nassert lowp._native.__file__.startswith({str(environment)!r})"
    return run(environment / "bin/python", "-c", start + script + end, cwd=environment.parent)


def test_the_readmes_examples_run(environment):
    with_numpy, with_torch = EXAMPLES
    run_python(environment, with_numpy)
    assert "210 layers converted" in run_python(environment, with_torch, with_peers=True)
    assert (
        run(environment / "bin/lowp", "--version", cwd=environment) == f"lowp {lowp.__version__}\n"
    )


def test_it_needs_no_llvm_shows_none_and_compiles_for_every_target(from_wheel):
    script = """import numpy as np, lowp
x = np.ones((8, 64), np.float16)
for target in *lowp.targets(), "cpu_aarch64":
    assert (lowp.einsum("mk,nk", x, lowp.quantize(x, "mxfp4"), target=target) == 64).all()
print(open("/proc/self/maps").read())"""
    assert not re.search(f"LLVM|MLIR|{ROOT}", run_python(from_wheel, script))
    (package,) = from_wheel.glob("lib/*/site-packages/lowp")
    assert {"py.typed", "_native.pyi"} <= {path.name for path in package.iterdir()}
    symbols = run("llvm-nm-22", "-Dj", "--defined-only", "liblowp_compiler.so", cwd=package)
    assert {name[:4] for name in symbols.split()} == {"lowp"}


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_it_lives_beside_torch_triton_and_jax(from_wheel, order):
    ours = """import numpy as np, lowp
assert lowp.einsum("k,k", np.float32([2, 3]), np.float32([4, 5]), target="sm_90a") == 23
"""
    theirs = f"""import torch, triton, jax, runpy
runpy.run_path({str(Path(__file__).parent / "Inputs/compile_triton.py")!r})
assert jax.jit(lambda x: x * x)(3) == 9
"""
    together = """assert lowp.jax.einsum("k,k", np.float32([2]), np.float32([4])) == 8
assert lowp.torch.quantize(torch.ones(32), "mxfp4").dequantize().sum() == 32
"""
    run_python(from_wheel, "".join([ours, theirs][::order]) + together + theirs, with_peers=True)
