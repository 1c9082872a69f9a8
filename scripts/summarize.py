"""Adds up the stages of scripts/test: summarize.py FOLDER NAME:STATUS:SECONDS...

A stage counts the tests in FOLDER/NAME.xml, a JUnit report, or else as one test.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def count(report: Path, status: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    if report.exists():
        for case in ElementTree.parse(report).iter("testcase"):
            tags = {child.tag for child in case}
            failed = tags & {"failure", "error"}
            counts["failed" if failed else "skipped" if "skipped" in tags else "passed"] += 1
    elif status == 0:
        counts["passed"] = 1
    if status != 0:  # A runner can die before it blames a test.
        counts["failed"] = max(counts["failed"], 1)
    return counts


def describe(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def main() -> None:
    total: Counter[str] = Counter()
    print()
    for stage in sys.argv[2:]:
        name, status, seconds = stage.split(":")
        counts = count(Path(sys.argv[1], f"{name}.xml"), int(status))
        print(f"{name:16}{seconds:>5} s   {describe(counts)}")
        total += counts
    print(describe(total))
    sys.exit(1 if total["failed"] else 0)


if __name__ == "__main__":
    main()
