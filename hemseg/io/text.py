"""Text files that users write."""

from pathlib import Path

from hemseg.errors import HemsegError


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with plain line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise HemsegError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise HemsegError(f"{path} is not UTF-8 text; save it again as UTF-8 (in Excel, 'CSV UTF-8')") from error
