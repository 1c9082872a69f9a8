"""Prints tables as Markdown, and puts them in the manual."""

from __future__ import annotations

from harness import ROOT

Table = list[dict[str, str | int | float]]


def _markdown(title: str, table: Table) -> str:
    rows = [[f"{v:.2f}" if isinstance(v, float) else str(v) for v in r.values()] for r in table]
    rows.insert(0, list(table[0]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |\n" for row in rows]
    return f"\n### {title}\n\n" + "".join(lines)


class Manual:
    """The tables that one script writes on one page."""

    def __init__(self, script: str, page: str = "performance.md") -> None:
        self.path, self.mark = ROOT / "docs" / page, f"<!-- benchmarks/{script} --update-docs -->\n"
        self.tables: dict[str, Table] = {}

    def add(self, title: str, table: Table) -> None:
        print(_markdown(title, table), end="", flush=True)
        self.tables[title] = table

    def update(self) -> None:
        """Replaces what lies between the two marks that name the script."""
        before, _, after = self.path.read_text().split(self.mark)
        text = "".join(_markdown(*pair) for pair in self.tables.items())
        self.path.write_text(self.mark.join([before, text + "\n", after]))
