"""Text that users write."""

from pathlib import Path
from typing import Any

from hemseg.errors import HemsegError


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise HemsegError(f"{encoding!r} is not a known encoding; give one such as utf-8 or cp1252") from error


def read_text(path: Path, encoding: str | None = None, or_else: str = "") -> str:
    """A file's text, by default in UTF-8, with plain line ends. `or_else` is a further remedy for another encoding."""
    check_encoding(encoding)
    try:
        return path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except OSError as error:
        raise HemsegError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        remedy = f"save it again as UTF-8 (in Excel, 'CSV UTF-8'){or_else}"
        raise HemsegError(f"{path} is not {encoding or 'UTF-8'} text; {remedy}") from error


def spreadsheet_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
