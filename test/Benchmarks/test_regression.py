"""The counts of every kernel family are those recorded, and a fault that is put in moves them."""

import json
import shlex
import subprocess
from functools import cache

import pytest

from counting import figures
from harness import ROOT
from regression import counts, golden, moves, repeats, times
from regression.__main__ import ADVICE, compare_times
from regression.cases import CASES

BUILD = ROOT / "build"


@cache
def recorded(target):
    return golden.read(golden.counts_path(target))


def moved(case, target):
    return "\n".join(moves.describe(recorded(target)[case.name], counts.count(case, target)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("target", counts.TARGETS)
def test_counts_are_those_recorded(target, case):
    if text := moved(case, target):
        pytest.fail(f"{text}\n{ADVICE}", pytrace=False)


@pytest.mark.parametrize("target", counts.TARGETS)
def test_no_record_is_left_over(target):
    assert list(recorded(target)) == [case.name for case in CASES]


def test_a_change_to_any_recorded_figure_is_named():
    old = recorded("sm_90a")["paged decode"]
    for part in next(iter(old["kernels"].values())), next(iter(old["calls"]["batch 1"].values())):
        for name, value in part.items():
            before = json.loads(json.dumps(old))
            part[name] = value + {"schedule": "split = 2", "opcodes": " MUFU9:1"}.get(name, 1)
            assert moves.describe(before, old), name
            part[name] = value
            assert not moves.describe(before, old)


def build_with(folder, source, old, new):
    """A lowp-compile whose `source` says `new` in place of `old`."""
    path, changed, program = ROOT / source, folder / "changed.cpp", folder / "lowp-compile"
    assert path.read_text().count(old) == 1
    changed.write_text(path.read_text().replace(old, new))
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(next(each["command"] for each in entries if each["file"] == str(path)))
    flags = [*words[: words.index("-o")], f"-I{path.parent}", "-c", changed, "-o", folder / "o.o"]
    subprocess.run(flags, cwd=BUILD, check=True)
    steps = subprocess.check_output(
        ["ninja", "-t", "commands", "lowp-compile"], cwd=BUILD, text=True
    )
    [link] = (part for part in steps.splitlines()[-1].split("&&") if "bin/lowp-compile" in part)
    linker, *words = shlex.split(link)
    words[words.index("-o") + 1] = program
    subprocess.run([linker, folder / "o.o", *words], cwd=BUILD, check=True)
    return program


CONVERT_EACH = """{
  auto half = [&](int at) {
    Type i32 = b.getI32Type();
    Expr code = thread.scalar(codes[at], codeType).unsignedTo(i32);
    Expr zero = thread.scalar(zeros[at], b.getI8Type()).unsignedTo(i32) & 15;
    return (code - zero).to(b.getF16Type()).bitcast(b.getI16Type()).unsignedTo(i32);
  };
  Expr low = half(0);
  return low | (half(1) << 16);
}"""
FAULTS = {
    "half the depth": (
        "lib/Dialect/Tile/Transforms/PipelineFetches.cpp",
        "stages.getValue().getSExtValue()",
        "std::max<int64_t>(stages.getInt() / 2, 2)",
        moves.SHALLOWER,
    ),
    "no swizzle": (
        "lib/Dialect/Tile/IR/Layout.cpp",
        "readOnly[i] + writeOnly[i]",
        "readOnly[i]",
        moves.CONFLICTS,
    ),
    "no bit tricks": (
        "lib/Conversion/TileToGPU/Decode.cpp",
        "return decodeNibbles(codes, zeros);",
        CONVERT_EACH,
        moves.CONVERTS,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_compiler_is_pointed_at(fault, tmp_path, monkeypatch):
    *change, cause = FAULTS[fault]
    monkeypatch.setattr(figures, "COMPILER", build_with(tmp_path, *change))
    monkeypatch.setenv("PATH", str(figures.sass.find_tool("ptxas")).removesuffix("ptxas"), ":")
    text = moved(CASES[0], "sm_80")
    print(text)
    assert f"likely cause: {cause}" in text
    assert [other for *_, other in FAULTS.values() if other in text] == [cause]


def results(**microseconds):
    cases = [
        {
            "kernel": kernel.replace("_", " "),
            "m": 1,
            "n": 8,
            "k": 8,
            "ok": True,
            "microseconds": time,
        }
        for kernel, time in microseconds.items()
    ]
    peer = {"kernel": "cuBLAS f16", "ok": True, "microseconds": sum(microseconds.values())}
    stages = {"lowp": {"cases": cases}, "cublas": {"cases": [peer]}}
    return {"device": "A made-up GPU", "target": "sm_80", "stages": stages}


@pytest.mark.parametrize(
    ("now", "words"),
    [
        ({"lowp": 107, "lowp_pinned": 1}, ""),
        ({"lowp": 93}, ""),
        ({"lowp": 109}, "100 -> 109 us, 9% slower; the band is 8%"),
        ({"lowp": 90}, "100 -> 90 us, 11% faster"),
        ({}, "has no time now"),
        ({"lowp": 100, "lowp_fp8": 1}, "lowp fp8, N = 8 K = 8 M = 1: has no recorded time"),
    ],
)
def test_times_have_a_band_on_both_sides(now, words, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(golden, "FOLDER", tmp_path)
    assert not compare_times(results(lowp=100), update=True, required=True)
    assert compare_times(results(**now), update=False, required=True) == (not words)
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("time", "yardsticks", "words"),
    [
        (160, [16, 20], ""),
        (100, [16, 20], ""),
        (160, [10, 20], "60% slower; the band"),
        (200, [16, 24], "25% slower once the machine's own factor of 1.60 is taken out"),
        (100, [15, 40], "50% faster once the machine's own factor of 1.50"),
    ],
)
def test_a_machine_that_has_slowed_is_no_regression(time, yardsticks, words):
    runs = results(lowp=100), results(lowp=time)
    for run, own in zip(runs, ([10, 20], yardsticks), strict=True):
        run["stages"]["lowp"]["cases"][0]["yardsticks"] = own
    found = "".join(times.outside(times.summarize(runs[0]), runs[1]).values())
    assert words in found
    assert bool(found) == bool(words)


@pytest.mark.parametrize(
    ("runs", "time", "made"),
    [
        ([(220, 28), (90, 8), (130, 12), (230, 29), (150, 11), (140, 13)], 140, 6),
        ([(220, 12), (100, 28), (210, 12), (100, 28), (230, 12)], 220, 5),
        ([(220, 28)] * 16, 220, 16),
    ],
)
def test_a_time_is_taken_with_the_cores_placed_as_recorded(runs, time, made, capsys):
    asked = []

    def measure(only):
        own, handover = runs[len(asked)]
        asked.append(only)
        run = results(lowp=own)
        run["stages"]["lowp"]["cases"][0]["handover"] = handover
        return run

    name = "lowp, N = 8 K = 8 M = 1"
    first = measure({name})
    repeats.settle(first, [name], 12, measure)
    assert times.summarize(first)["microseconds"] == {name: time}
    assert asked == [{name}] * made
    assert ("no run of 16" in capsys.readouterr().out) == (made == 16)


def test_every_recorded_device_has_its_own_band():
    paths = list((golden.FOLDER / "times").glob("*.json"))
    assert paths
    for path in paths:
        record = golden.read(path)
        assert path == golden.times_path(record["device"], record["target"])
        assert record["band"] in (times.CPU_BAND, times.GPU_BAND)
        is_cpu = record["band"] == times.CPU_BAND
        assert list(record["yardsticks"]) == list(record["microseconds"]) * is_cpu
        assert ("handover" in record) == is_cpu
