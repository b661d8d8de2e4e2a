"""TOML files that users write, checked key by key."""

import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError, ValidationInfo, model_validator

from hemseg.errors import HemsegError
from hemseg.io.text import read_text
from hemseg.io.write.object_stores import store_url

#: What pydantic adds to a key to say which of its allowed types failed.
_TYPE_NAME = re.compile(r"int|float|str|.*\[.*")


def beside_document(path: Path, info: ValidationInfo) -> Path:
    return path if store_url(path) else (info.context or {})["folder"] / path.expanduser()


#: A path that is relative to the file that names it.
NamedPath = Annotated[Path, AfterValidator(beside_document)]


class Table(BaseModel):
    """A TOML table that takes no keys but its own."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(table, dict) and (unknown := [key for key in table if key not in known]):
            raise ValueError("; ".join(_hint(key, known) for key in unknown))
        return table


Document = TypeVar("Document", bound=Table)


def load_document(path: Path, model: type[Document]) -> Document:
    """Read a TOML file, or name each key that is wrong in it."""
    try:
        return model.model_validate(tomllib.loads(read_text(path)), context={"folder": path.parent})
    except tomllib.TOMLDecodeError as error:
        raise HemsegError(
            f'{path} is not valid TOML: {error}; text needs straight "quotes", and paths forward slashes'
        ) from error
    except ValidationError as error:
        raise HemsegError("\n  ".join([f"{path} needs correcting:", *map(_describe, error.errors())])) from error


def _hint(key: str, known: list[str]) -> str:
    nearest = get_close_matches(key.lower(), known, n=1)
    return f"unknown key {key!r} " + (f"(did you mean {nearest[0]!r}?)" if nearest else f"(known: {', '.join(known)})")


def _describe(error: Mapping[str, Any]) -> str:
    steps = [step for step in error["loc"] if not _TYPE_NAME.fullmatch(str(step))]
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    wanted = "a table" if error["type"] == "model_type" else error["msg"].removeprefix("Input should be ")
    return f"{key} is {error['input']!r}" + (f": {wanted}" if wanted == error["msg"] else f", but should be {wanted}")
