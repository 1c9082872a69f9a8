"""The `lowp` command."""

import pytest
import torch
from models import tiny

import lowp
import model as real
from lowp.__main__ import main

pytestmark = pytest.mark.xdist_group("command")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("a model")
    tiny(
        dtype=torch.bfloat16, num_hidden_layers=1, vocab_size=len(real.tokenizer())
    ).save_pretrained(path)
    real.tokenizer().save_pretrained(path)
    return str(path)


def test_quantize_then_inspect(folder, tmp_path, capsys):
    output = str(tmp_path / "new/fp8")
    assert (
        main(
            [
                "quantize",
                folder,
                "-o",
                output,
                "--format",
                "FP8_row",
                "--activations",
                "fp8_row",
                "--skip",
                "o_proj",
            ]
        )
        == 0
    )
    said = capsys.readouterr()
    assert "6/6" in said.err and "self_attn.o_proj: it matches 'o_proj'" in said.out
    assert (tmp_path / "new/fp8/tokenizer.json").exists()
    assert (
        lowp.torch.load(output).model.layers[0].mlp.up_proj.activations == lowp.FORMATS["fp8_row"]
    )
    assert main(["inspect", output]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "compressed-tensors: 6 quantized layers"
    assert "model.layers.0.self_attn.o_proj.weight the checkpoint has it as BF16" in lines
    assert any("up_proj 256x128xf8E4M3FN, block = [1, *]" in line for line in lines)
    assert main(["quantize", output, "-o", str(tmp_path / "again")]) == 1
    assert "is already quantized" in capsys.readouterr().err


def test_report_reads_text_however_it_was_saved(folder, tmp_path, capsys):
    text, plot, outputs = tmp_path / "text.txt", tmp_path / "plot.png", []
    for encoding, newline in ("utf-8", "\n"), ("utf-8-sig", "\r\n"):
        text.write_text("Un café, s'il vous plaît.\n" * 8, encoding, newline=newline)
        assert (
            main(
                [
                    "report",
                    folder,
                    "--formats",
                    "int8",
                    "mxfp4",
                    "--text",
                    str(text),
                    "--plot",
                    str(plot),
                ]
            )
            == 0
        )
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] and plot.read_bytes().startswith(b"\x89PNG")
    rows = {line.split()[0]: line.split()[1:] for line in outputs[0].splitlines() if line}
    int8, mxfp4 = map(float, rows["model.layers.0.mlp.up_proj"])
    assert int8 > 40 and 17 < mxfp4 < 20
    # Random weights guess about evenly.
    assert float(rows["int8"][0]) == pytest.approx(len(real.tokenizer()), rel=0.2)


def test_mistakes_end_in_one_line(folder, tmp_path, capsys):
    (tmp_path / "wide.txt").write_text("some text", "utf-16")
    (tmp_path / "empty.txt").touch()
    for arguments, message in [
        (["inspect", str(tmp_path / "absent")], "there is no file or folder"),
        (["inspect", str(tmp_path)], "has no safetensors files"),
        (["inspect", str(tmp_path / "wide.txt")], "is damaged or is not safetensors"),
        (["quantize", folder, "-o", folder], "not an empty folder"),
        (["quantize", folder, "-o", str(tmp_path / "out"), "--skip", "mpl"], "no layer matches"),
        (["report", folder, "--text", str(tmp_path / "wide.txt")], "is not UTF-8"),
        (["report", folder, "--text", str(tmp_path / "empty.txt")], "needs 2 tokens"),
        (["report", folder, "--plot", "plot.docx"], "name a .png"),
    ]:
        assert main(arguments) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("error: ") and message in line
    assert len([*tmp_path.iterdir()]) == 2
