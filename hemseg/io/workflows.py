"""Workflows: a manifest, the settings to classify it with, and the outputs to write."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, create_model

from hemseg.io.documents import NamedPath, Table, beside_document, load_document


class Workflow(NamedTuple):
    """`settings` and `outputs` hold the options that the file sets, by their names in Python."""

    manifest: Path
    settings: dict[str, Any]
    outputs: dict[str, Path]


def load_workflow(path: Path, settings: Mapping[str, Any], outputs: Collection[str]) -> Workflow:
    """Read and check a workflow that may set these options, given with their types, and name these outputs."""
    placed = AfterValidator(lambda value, info: beside_document(value, info) if isinstance(value, Path) else value)
    setting_keys: dict[str, Any] = {name: _optional(name, Annotated[kind, placed]) for name, kind in settings.items()}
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


def _optional(name: str, kind: Any) -> tuple[Any, Any]:
    return kind, Field(None, alias=name.replace("_", "-"))


def _given(table: Table) -> dict[str, Any]:
    return {name: value for name, value in table if name in table.model_fields_set}
