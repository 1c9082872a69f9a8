"""Tuning files, and `lowp tune` from end to end. Which schedule wins is test/Driver's to check."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lowp

BUILD = Path(__file__).resolve().parents[2] / "build"
LAYER = """
!w = !lowp.qtensor<96x256xui4, block = [1, 128], scale = f16, zero = ui4>
func.func @main(%x: tensor<?x256xf16>, %w: !w {lowp.weight}) -> tensor<?x96xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x256xf16>, !w) -> tensor<?x96xf16>
  return %y : tensor<?x96xf16>
}
"""
CHAIN = """
!w = !lowp.qtensor<128x128xi8, block = [1, *], scale = f32>
!x = tensor<?x128xf32>
!h = !lowp.qtensor<?x128xi8, block = [1, 32], scale = f32>
!q = !lowp.qtensor<?x128xi4, block = [1, 32], scale = f16, zero = i4>
func.func @main(%x: !h, %w: !w {lowp.weight}) -> !q {
  %a = lowp.einsum "mk,nk->mn" %x, %w : (!h, !w) -> !x
  %h = lowp.quantize %a rule(absmax) : !x -> !h
  %b = lowp.einsum "mk,nk->mn" %h, %w : (!h, !w) -> !x
  %q = lowp.quantize %b rule(minmax) : !x -> !q
  return %q : !q
}
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_the_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.mlir").write_text(LAYER)
    yield
    lowp.use_tuning(None)


def command(*arguments, **variables):
    words = [sys.executable, "-m", "lowp", "tune", *arguments]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)


def tool(name, *arguments):
    done = subprocess.run(
        [BUILD / "bin" / name, "f.mlir", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def run(*flags):
    return tool("lowp-run", "--target=cpu", "--check", "--print-schedule", *flags)


def entries(path="t.json"):
    return json.loads(Path(path).read_text())["schedules"]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    path, steps = tmp_path_factory.mktemp("tuned") / "t.json", []
    lowp.tune(
        LAYER, path, "cpu", sizes=[1, 70], candidates=2, progress=lambda *step: steps.append(step)
    )
    return path.read_text(), steps


@pytest.fixture
def tuned(measured):
    """A file in which a deeper prefetch has won."""
    content = json.loads(measured[0])
    [entry] = content["schedules"]
    entry["schedule"] = re.sub(r"stages = \d", "stages = 8", entry["replaces"])
    Path("t.json").write_text(json.dumps(content, indent=1))
    return content


def test_tuning_reports_each_candidate_and_saves_each_size(measured):
    text, steps = measured
    assert [step[:2] for step in steps] == [(0, 2), (1, 2), (2, 2), (2, 2)]
    [entry] = json.loads(text)["schedules"]
    assert [time["size"] for time in entry["times"]] == ["1", "70"]
    assert f"schedule: {entry['replaces']}\n" in run().stdout


def test_every_way_to_compile_reads_the_file(tuned):
    assert "stages = 8" not in run().stdout
    for done in (
        run("--tuning=t.json"),
        tool("lowp-compile", "--target=cpu", "--tuning=t.json", "--explain"),
        tool("lowp-opt", "--lowp-pipeline=target=cpu tuning=t.json"),
    ):
        assert "stages = 8" in done.stdout
        assert "lowp.tuning" not in done.stdout
        assert not done.stderr
    lowp.use_tuning("t.json")
    assert "stages = 8" in lowp.explain(lowp.compile, LAYER, "cpu")


def test_a_layer_from_python_has_the_same_matmul(tuned):
    w = lowp.quantize(np.ones((96, 256), np.float16), "uint4", block=(1, 128))
    lowp.use_tuning("t.json")
    x, bias = np.ones((3, 256), np.float16), np.ones(96, np.float16)
    assert "stages = 8" in lowp.explain(lowp.linear, x, w, bias=bias, target="cpu")


def test_a_changed_file_is_compiled_again(tuned):
    counts = []
    for change in ("", "", "\n"):
        Path("t.json").write_text(Path("t.json").read_text() + change)
        lowp.use_tuning("t.json")
        lowp.compile(LAYER, "cpu")
        counts.append(lowp.cache_info().compiled)
    assert np.diff(counts).tolist() == [0, 1]


def test_a_pinned_schedule_outranks_the_file(tuned):
    pin = "#lowp_plan.schedule<tile = [8, 64, 128], warps = [1, 1, 1], stages = 3>"
    Path("f.mlir").write_text(LAYER.replace("%x, %w :", f"%x, %w {{lowp.schedule = {pin}}} :"))
    assert "stages = 3" in run("--tuning=t.json").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editor_may_have_saved_it(tuned, encoding):
    Path("t.json").write_text(Path("t.json").read_text(), encoding, newline="\r\n")
    assert "stages = 8" in run("--tuning=t.json").stdout


def with_entry(**fields):
    return lambda file: json.dumps(file | {"schedules": [file["schedules"][0] | fields]})


SPOILED = {
    "is damaged": lambda file: json.dumps(file)[:-9],
    "is damaged: expected string at file.schedules[0].schedule": with_entry(schedule=3),
    "is not a tuning file": lambda file: "[]",
    "a NUL byte": lambda file: "\0" * 99,
    "nest deeper than the limit": lambda file: "[" * 100_000,
    "larger than the limit of 4 MiB": lambda file: json.dumps(file) + " " * (4 << 20),
    "has version 2, but this lowp reads version 1": lambda file: json.dumps(file | {"version": 2}),
    "is stale: it was measured for sm_80": with_entry(target="sm_80"),
    "on an abacus, and this is cpu_": with_entry(device="an abacus"),
    "which is no longer a default": with_entry(replaces="#lowp_plan.schedule<>"),
    "is not one of its candidates": with_entry(schedule="#lowp_plan.schedule<>"),
    "cannot be read": None,
}


@pytest.mark.parametrize("words", SPOILED)
def test_a_stale_or_damaged_file_is_named_and_ignored(tuned, words):
    Path("t.json").unlink()
    if SPOILED[words]:
        Path("t.json").write_text(SPOILED[words](tuned))
    done = run("--tuning=t.json")
    assert re.search(rf"warning: the tuning file t.json.*{re.escape(words)}.*ignored", done.stderr)
    assert done.stdout == run().stdout
    lowp.use_tuning("t.json")
    with pytest.warns(lowp.PerformanceWarning, match=f"t.json.*{re.escape(words)}"):
        lowp.compile(LAYER, "cpu")


def test_tuning_again_keeps_other_entries_and_drops_stale_ones(tuned):
    [own] = tuned["schedules"]
    others = [own | {"device": "an abacus"}, own | {"matmul": "another"}]
    tuned["schedules"] = [*others, own, own | {"replaces": "an old default"}]
    Path("t.json").write_text(json.dumps(tuned))
    lowp.tune(LAYER, "t.json", "cpu", sizes=[2], candidates=1)
    assert entries()[:-1] == others
    assert [time["size"] for time in entries()[-1]["times"]] == ["2"]


def test_a_file_in_use_is_read_again_once_it_is_tuned():
    lowp.use_tuning("t.json")
    for compile in lowp.compile, lambda *arguments: lowp.explain(lowp.compile, *arguments):
        with pytest.warns(lowp.PerformanceWarning, match="t.json cannot be read"):
            compile(LAYER, "cpu")
    lowp.tune(LAYER, "t.json", "cpu", sizes=[1], candidates=1)
    assert lowp.compile(LAYER, "cpu").diagnostics == ()


def test_indices_are_in_range():
    source = """func.func @main(%table: tensor<10x64xf16>, %ids: tensor<4xi64>,
        %w: tensor<8x64xi8> {lowp.weight}) -> tensor<4x8xf16> {
      %x = tensor.generate {
      ^bb0(%m: index, %k: index):
        %id = tensor.extract %ids[%m] : tensor<4xi64>
        %row = arith.index_cast %id : i64 to index
        %element = tensor.extract %table[%row, %k] : tensor<10x64xf16>
        tensor.yield %element : f16
      } : tensor<4x64xf16>
      %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<4x64xf16>, tensor<8x64xi8>) -> tensor<4x8xf16>
      return %y : tensor<4x8xf16>
    }"""
    lowp.tune(source, "t.json", "cpu", candidates=1)
    assert len(entries()) == 1


def test_the_command_checks_a_chain_of_kernels():
    Path("f.mlir").write_text(CHAIN)
    done = command("f.mlir", "--target=cpu", "--size=50", "--candidates=1")
    assert (done.returncode, done.stderr) == (0, "")
    assert "[2/2] " in done.stdout
    assert ["in blocks of 32" in each["matmul"] for each in entries("lowp-tuning.json")] == [1, 0]


def test_on_a_gpu_each_range_of_rows_is_tuned_apart():
    """The simulator plays the driver, so the times mean nothing."""
    Path("libcuda.so.1").symlink_to(BUILD / "lib/liblowp_sim.so")
    flags = "--target=sm_80", "--candidates=1", "--size", "3", "16"
    done = command("f.mlir", "-o", "t.json", *flags, LD_LIBRARY_PATH=".")
    assert done.returncode == 0, done.stderr
    assert "no size reaches it" in done.stdout
    few, more = entries()
    assert "max_m = 8," in few["replaces"]
    assert [[time["size"] for time in each["times"]] for each in (few, more)] == [["3"], ["16"]]

    few["schedule"] = few["replaces"].replace("instruction", "split = 2, instruction")
    more["schedule"] = more["replaces"]
    content = {"format": "lowp-tuning", "version": 1, "schedules": [few, more]}
    Path("t.json").write_text(json.dumps(content))
    for size, splits in (8, True), (9, False):
        flags = "--target=sm_80", "--device=sim", f"--size={size}", "--tuning=t.json"
        assert (
            "split = 2" in tool("lowp-run", "--check", "--print-schedule", *flags).stdout
        ) == splits


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        (LAYER, ["--target=ref"], "tuning measures time, and no device here runs ref"),
        (LAYER, ["--size=1,2"], "has 2 values, but the arguments have 1 dynamic sizes"),
        (LAYER, [f"--size={2**31}"], "a size must be from 1 to"),
        (LAYER, ["-o", "f.mlir"], "f.mlir is damaged"),
        (LAYER, ["-o", "nowhere/t.json"], "cannot write nowhere/t.json"),
        (LAYER.replace("96", "?"), [], "a weight with a dynamic size"),
        ("func.func @main() { return }", [], "there is nothing to tune"),
        ("\nnonsense", [], "f.mlir: 2:1: "),
    ],
)
def test_what_cannot_be_tuned_is_refused(source, flags, words):
    Path("f.mlir").write_text(source)
    done = command("f.mlir", "--target=cpu", *flags)
    assert done.returncode == 1
    assert words in done.stderr
    assert os.listdir() == ["f.mlir"]
    assert Path("f.mlir").read_text() == source


def test_an_interrupt_leaves_the_file_as_it_was(tuned):
    def interrupt(done, total, text):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lowp.tune(LAYER, "t.json", "cpu", sizes=[1], progress=interrupt)
    assert entries() == tuned["schedules"]
