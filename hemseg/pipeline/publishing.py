"""What a report may say of the options behind it."""

from collections.abc import Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.settings import declared


def publishable(options: Mapping[str, Any], group: type) -> dict[str, Any]:
    """Options without what may be private: a folder's name, a URL's query or an object's contents.

    Any text is taken for a path, unless the dataclass `group` declares its option as something else.
    """
    texts = {name for name, each in declared(group).items() if Path not in each.types}
    return {name: _plain(value, is_text=name in texts) for name, value in options.items()}


def _plain(value: Any, is_text: bool) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, is_text) for item in value]
    if is_text and isinstance(value, str):
        return value
    if isinstance(value, str | PathLike):
        return str(value).partition("?")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return np.asarray(value).item() if isinstance(value, Real) else type(value).__name__
