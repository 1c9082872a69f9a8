"""Interprets each op's example, from the op reference, and compares its results."""

import json
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).resolve().parents[2] / "docs/ops.md").read_text()
SECTIONS = dict(re.findall(r"^### `(lowp\.\w+)`(.*?)(?=^##+ )", PAGE, re.MULTILINE | re.DOTALL))


def test_every_op_is_on_the_page():
    assert {"lowp.quantize", "lowp.einsum", "lowp.dim"} <= set(SECTIONS)


@pytest.mark.parametrize("op", SECTIONS)
def test_example(interpret, op):
    (source,) = re.findall(r"```mlir\n(.*?)```", SECTIONS[op], re.DOTALL)
    expected = [json.loads(line) for line in re.findall(r"// RESULT: (.*)", source)]
    assert op in source and expected
    assert [y.tolist() for y in interpret(source, outputs=len(expected))] == expected


def test_every_constraint_has_a_test():
    folder = Path(__file__).resolve().parents[1] / "Dialect/Lowp"
    tested = "".join(path.read_text() for path in folder.glob("invalid-*.mlir"))
    sections = {**SECTIONS, "lowp.qtensor": PAGE[PAGE.index("### QTensorType") :]}
    labels = [
        f"({name.removeprefix('lowp.')}_c{number})"
        for name, text in sections.items()
        for number in re.findall(r"^- \(C(\d+)\)", text, re.MULTILINE)
    ]
    assert len(labels) > 20
    assert [label for label in labels if label not in tested] == []
