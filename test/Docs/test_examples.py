"""Runs every `console`, `mlir` and `python` example in the README and the manual."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import lowp

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)
# These pages, and any other's example that names lowp.torch, need the libraries of .venv-peers.
WITH_PEERS = ["docs/checkpoints.md", "docs/torch.md", "docs/training.md"]
OWN, PEERS = Path(sys.executable).parent, ROOT / ".venv-peers/bin"
# These fetch the project, or are the run that this test is part of.
NOT_RUN = re.compile(r"git clone\b|cd lowp\b|(\./)?scripts/(build|test|lint)\b")


def environment(programs):
    path = os.pathsep.join(map(str, [ROOT / "build/bin", programs, os.environ["PATH"]]))
    return {**os.environ, "PATH": path, "LOWP_CACHE_DIR": "", "USE_HUB_KERNELS": "NO"}


def blocks(text, language):
    fences = re.finditer(r"^ *```(\w*)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(fence[2]) for fence in fences if fence[1] == language]


def commands(block):
    """Each command after a `$ `, and the output that is shown below it."""
    found = []
    lines = iter(block.splitlines())
    for line in lines:
        if not line.startswith("$ "):
            assert found, f"a console block must start with '$ ': {line}"
            found[-1][1].append(line)
            continue
        command = [line[2:]]
        while command[-1].endswith("\\"):
            command.append(next(lines))
        if document := re.search(r"(?<!<)<<\s*['\"]?(\w+)", "\n".join(command)):
            while command[-1] != document[1]:
                command.append(next(lines))
        found.append(("\n".join(command), []))
    return found


def run_block(block, programs=OWN):
    """A command must succeed, unless the page shows an `error:`, which it must then print."""
    script, errors = ["set -eo pipefail"], []
    for command, shown in commands(block):
        if NOT_RUN.match(command):
            continue
        expected = [line[line.index("error: ") :] for line in shown if "error: " in line]
        errors += [error.removesuffix("...") for error in expected]
        script.append(f"{{\n{command}\n}} {'&&' if expected else '||'} exit 1")
    done = subprocess.run(
        ["bash", "-c", "\n".join([*script, "true"])],
        cwd=ROOT,
        env=environment(programs),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, f"{block}\ngave:\n{done.stdout[-4000:]}"
    for error in errors:
        assert error in done.stdout


def run_python(examples, programs=OWN):
    """The examples of a page are one script, which must not take a slow path unawares."""
    done = subprocess.run(
        [programs / "python", "-W", "error::UserWarning", "-c", "\n".join(examples)],
        cwd=ROOT,
        env=environment(programs),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def pages_with(language):
    return [page for page in PAGES if blocks((ROOT / page).read_text(), language)]


def examples(language):
    """For each page and environment, its blocks."""
    found = {}
    for page in PAGES:
        for block in blocks((ROOT / page).read_text(), language):
            found.setdefault((page, page in WITH_PEERS or "lowp.torch" in block), []).append(block)
    return [
        pytest.param(
            own, PEERS if slow else OWN, id=page + "-peers" * slow, marks=[pytest.mark.slow] * slow
        )
        for (page, slow), own in found.items()
    ]


@pytest.mark.parametrize(("own", "programs"), examples("console"))
def test_commands_run(own, programs):
    for block in own:
        run_block(block, programs)


@pytest.mark.parametrize(("own", "programs"), examples("python"))
def test_python_runs(own, programs):
    run_python(own, programs)


def test_the_table_of_python_formats_is_the_packages():
    names = {}
    for name, format in lowp.FORMATS.items():
        names.setdefault(format, []).append(f"`{name}`")
    rows = []
    for format, aliases in names.items():
        scale = f"`{format.scale}`" if format.scale else "the input's"
        cells = [", ".join(aliases), f"`{format.codes}`", scale, f"`{format.rule}`", format.block]
        rows.append(f"| {' | '.join(map(str, cells))} |\n")
    assert f"---|\n{''.join(rows)}\n" in (ROOT / "docs/python.md").read_text()


@pytest.mark.parametrize("page", pages_with("mlir"))
def test_mlir_verifies(page):
    for block in blocks((ROOT / page).read_text(), "mlir"):
        done = subprocess.run(
            [ROOT / "build/bin/lowp-opt"], input=block, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block}\ngave:\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", prose)
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "$ false\n$ true",
        "$ false | cat",
        "$ true \\\n  && false",
        "$ bash <<'EOF'\nexit 1\nEOF",
        "$ true\nerror: shown, but the command succeeds",
        "$ echo 'error: one thing'; false\nerror: another",
    ],
)
def test_a_broken_example_fails(block):
    with pytest.raises(AssertionError):
        run_block(block)


def test_a_broken_python_example_fails():
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        run_python(["x = 0", "1 / x"])
