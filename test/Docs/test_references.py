"""The manual names every pass, flag and Python function, and only files that exist."""

import re
import subprocess
from pathlib import Path

import pytest

import lowp

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page.name: page.read_text() for page in ROOT.glob("docs/*.md")}


def flags_of(tool):
    text = subprocess.check_output([ROOT / "build/bin" / tool, "--help"], text=True)
    return set(re.findall(r"^ +(--?[a-z][\w-]*)", text, re.MULTILINE))


def test_the_page_of_passes_has_them_all():
    passes = {flag for flag in flags_of("lowp-opt") if flag.startswith("--lowp-")}
    assert passes == set(re.findall(r"--lowp-[\w-]+", PAGES["passes.md"]))


@pytest.mark.parametrize("tool", ["lowp-compile", "lowp-run"])
def test_the_page_of_tools_has_every_flag(tool):
    flags = flags_of(tool) - {"--help", "--help-list", "--version"}
    assert flags
    assert flags - set(re.findall(r"`(--?[\w-]+)", PAGES["tools.md"])) == set()


def test_every_public_name_of_the_package_is_mentioned():
    words = set(re.findall(r"\w+", "".join(PAGES.values())))
    assert set(lowp.__all__) - words == set()


@pytest.mark.parametrize("page", sorted(PAGES))
def test_named_files_exist(page):
    folders = "benchmarks|cmake|examples|include|lib|python|scripts|test|tools"
    paths = re.findall(rf"`((?:{folders})/[\w/.-]+)`", PAGES[page])
    assert [path for path in paths if not (ROOT / path).exists()] == []
