"""What the scripts share: the repository's root, the manual's tables, a timer and test files."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
