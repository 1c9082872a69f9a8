"""What the scripts share: the repository's root, tables for the manual, and a timer."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
