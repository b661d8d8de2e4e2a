"""Workflows: a manifest, the settings to classify it with, and the outputs to write."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_origin

from pydantic import AfterValidator, Field, ValidationInfo, create_model

from hemseg.io.documents import NamedPath, Table, beside_document, load_document
from hemseg.settings import Setting


class Workflow(NamedTuple):
    """`settings` and `outputs` hold the options that the file sets, by their names in Python."""

    manifest: Path
    settings: dict[str, Any]
    outputs: dict[str, Path]


def load_workflow(path: Path, settings: Mapping[str, Setting], outputs: Collection[str]) -> Workflow:
    """Read and check a workflow that may give these settings and name these outputs."""
    setting_keys: dict[str, Any] = {name: _optional(name, _type(each)) for name, each in settings.items()}
    output_keys: dict[str, Any] = {name: _optional(name, NamedPath) for name in outputs}
    output_keys["output"] = (NamedPath, Field(alias="map"))
    model = create_model(
        "Workflow",
        __base__=Table,
        version=(Literal[1], ...),
        manifest=(NamedPath, ...),
        settings=(create_model("Settings", __base__=Table, **setting_keys), Field({}, validate_default=True)),
        outputs=(create_model("Outputs", __base__=Table, **output_keys), ...),
    )
    document: Any = load_document(path, model)
    return Workflow(document.manifest, _given(document.settings), _given(document.outputs))


def _type(setting: Setting) -> Any:
    if Path in setting.types:
        return Annotated[Path | list[Path] if setting.repeated else Path, AfterValidator(partial(_placed, setting))]
    if setting.types[:1] == (str,):  # any other type that it takes is for Python
        return str
    if setting.types == (int,) and not setting.words:
        return Annotated[int, Field(ge=setting.least, le=setting.most, strict=True)]
    if setting.words and not setting.metavar:
        return Literal[setting.words]
    # A list may also be text with commas, as on the command line.
    return setting.kind | str if any(get_origin(each) is Sequence for each in setting.types) else setting.kind


def _placed(setting: Setting, value: Path | list[Path], info: ValidationInfo) -> Any:
    if isinstance(value, list):
        return [_placed(setting, each, info) for each in value]
    return str(value) if str(value) in setting.words else beside_document(value, info)


def _optional(name: str, kind: Any) -> tuple[Any, Any]:
    return kind, Field(None, alias=name.replace("_", "-"))


def _given(table: Table) -> dict[str, Any]:
    return {name: value for name, value in table if name in table.model_fields_set}
