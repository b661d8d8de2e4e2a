"""The exceptions that a user's mistake raises."""

from importlib import import_module
from types import ModuleType


class HemsegError(ValueError):
    """Input that hemseg cannot use. The message gives the cause and a remedy."""


class SamplesElsewhereError(HemsegError):
    """Samples that are sound, but label no pixel of this scene."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or name the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise HemsegError(
            f"this needs {module}; install hemseg's '{extra}' extra: pip install '.[{extra}]' in its checkout"
        ) from error
