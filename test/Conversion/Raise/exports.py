"""Models as the real front ends export them: frozen in test/Vectors, or made afresh."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
ARCHIVE = ROOT / "test/Vectors/frontends.tar.xz"
PEERS = ROOT / ".venv-peers/bin/python"


def export_models(folder, blocks):
    assert PEERS.exists(), "scripts/test --all installs the peers"
    for script, *arguments in (
        ("torch_llama.py", folder / "llama", f"--blocks={blocks}"),
        ("jax_block.py", folder / "jax_block"),
        ("fused_ops.py", folder),
    ):
        subprocess.run([PEERS, ROOT / "examples/frontends" / script, *arguments], check=True)


def read_frozen(name):
    with tarfile.open(ARCHIVE) as archive:
        return archive.extractfile(name).read()


def unpack_frozen(folder):
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())


def raise_frozen_models():
    for name in "llama", "jax_block":
        command = [ROOT / "build/bin/lowp-opt", "--lowp-raise"]
        yield subprocess.check_output(command, input=read_frozen(f"{name}/model.mlir")).decode()


def freeze():
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE, "w:xz") as archive:
        export_models(Path(folder), blocks=1)
        for path in sorted(Path(folder).rglob("*.*")):
            member = tarfile.TarInfo(str(path.relative_to(folder)))
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


if __name__ == "__main__":
    freeze()
