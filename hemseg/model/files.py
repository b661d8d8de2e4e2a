"""Model files: a `Model`'s fields as versioned JSON. Loading checks them in full, since kernels check no bounds.

So a change to those fields, or to what they compute, needs a new `VERSION` and a step in `migrations`.
"""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic_core import PydanticSerializationError

from hemseg import __version__
from hemseg.classifiers.base import Classifier
from hemseg.classifiers.registry import CLASSIFIERS
from hemseg.errors import HemsegError
from hemseg.model.migrations import MIGRATIONS
from hemseg.model.model import Model

VERSION = 2
_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Header(BaseModel):
    format: Literal["hemseg model"]
    version: int


class _File(_Header):
    """The ensemble's classifiers stand apart from the model, each as {kind: fields}."""

    model_config = _CHECKED

    written_by: str
    parameters: dict[str, bool | int | float | str | None]
    model: Model
    classifiers: list[dict[str, Any]]


@cache
def _holder(kind: str) -> type[BaseModel]:
    field: dict[str, Any] = {kind: (CLASSIFIERS[kind], ...)}
    return create_model("Holder", __config__=_CHECKED, **field)


def _with_classifiers(model: Model, classifiers: list[Classifier]) -> Model:
    return replace(model, ensemble=replace(model.ensemble, classifiers=tuple(classifiers)))


def model_text(model: Model, parameters: dict[str, Any]) -> str:
    """The text of a model file. `parameters` are those of the `Segmenter` that fitted it."""
    try:
        held = [_holder(each.kind).model_construct(**{each.kind: each}) for each in model.ensemble.classifiers]  # type: ignore[arg-type]
        classifiers = [each.model_dump(mode="json") for each in held]
    except PydanticSerializationError as error:
        raise HemsegError(str(error).partition("HemsegError: ")[2] or str(error)) from error
    contents = _File.model_construct(
        format="hemseg model",
        version=VERSION,
        written_by=f"hemseg {__version__}",
        parameters=parameters,
        model=_with_classifiers(model, []),
        classifiers=classifiers,
    )
    return contents.model_dump_json() + "\n"


def load_model(path: Path) -> tuple[Model, dict[str, Any]]:
    """The model, and the parameters of the `Segmenter` that fitted it."""
    try:
        contents = json.loads(path.read_text("utf-8-sig"))
        version = _Header.model_validate(contents).version
    except OSError as error:
        raise HemsegError(f"cannot read the model {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise HemsegError(f"{path} is not a whole hemseg model in UTF-8 JSON; make one with --save-model") from error
    if not 1 <= version <= VERSION:
        raise HemsegError(f"{path} has format version {version}, and this hemseg reads 1 to {VERSION}; upgrade hemseg")
    try:
        for old in range(version, VERSION):
            contents = MIGRATIONS[old](contents)
        return _checked(_File.model_validate(contents))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])).removeprefix("model.")
        raise HemsegError(f"the model {path} is damaged at {place}: {first['msg']}") from error
    except KeyError as error:
        raise HemsegError(f"the model {path} is damaged at {error.args[0]}: it is missing or unknown") from error
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise HemsegError(f"cannot use the model {path}: {error}") from error


def _checked(stored: _File) -> tuple[Model, dict[str, Any]]:
    classifiers = [getattr(_holder(kind).model_validate(each), kind) for each in stored.classifiers for kind in each]
    model = _with_classifiers(stored.model, classifiers)
    model.check()
    if not all(re.fullmatch("#[0-9a-fA-F]{6}", colour) for colour in model.legend.colours):
        raise ValueError("its colours must be of the form #rrggbb")
    return model, stored.parameters
