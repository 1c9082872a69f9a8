"""Replaces a file or a folder in one step."""

from __future__ import annotations

import os
import secrets
import stat
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def draft_beside(target: Path) -> Path:
    """A new name on the same file system, to write under and then rename."""
    return target.with_name(f".lowp-{secrets.token_hex(8)}.tmp")


def replace_file(path: PathLike, content: bytes) -> None:
    """Whenever the process or the machine stops, the file is the old one or the new one.

    A link is followed, and an old file's permissions are kept.
    """
    target = Path(os.path.realpath(path))
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(f"{os.fspath(path)} is not a regular file; give the name of one")
    draft = draft_beside(target)
    try:
        with open(draft, "xb") as file:
            if old:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
