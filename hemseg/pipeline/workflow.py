"""The whole job of `hemseg run`: from a workflow file to the outputs that it names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import Field

from hemseg.errors import HemsegError
from hemseg.io.manifests import Manifest, load_manifest
from hemseg.io.outputs import check_formats
from hemseg.io.scenes import ReadOptions, open_files
from hemseg.io.targets import check_targets
from hemseg.io.workflows import load_workflow
from hemseg.pipeline.classification import Outcome, Request, classify

log = logging.getLogger(__name__)

_READING = get_type_hints(ReadOptions) | {"mask": Path}
_OPTIONS = {
    name: kind
    for name, kind in (get_type_hints(Request) | _READING).items()
    if name not in ("scenes", "train", "each", "reading", "overwrite")  # the manifest and the command decide these
}
_OUTPUTS = [name for name, kind in _OPTIONS.items() if kind in (Path, Path | None) and name not in ("model", "mask")]
_SETTINGS = {name: kind for name, kind in _OPTIONS.items() if name not in _OUTPUTS} | {
    name: Annotated[int, Field(ge=least, strict=True)] for name, least in {"seed": 0, "cv": 2, "tile": 16}.items()
}


def run_workflow(path: Path, folder: Path | None = None, overwrite: bool = False) -> Outcome:
    """Fetch a workflow's data and classify it. With `folder`, the outputs go there under their own names."""
    workflow = load_workflow(path, _SETTINGS, _OUTPUTS)
    manifest = load_manifest(workflow.manifest)
    outputs = {name: folder / file.name if folder else file for name, file in workflow.outputs.items()}
    check_formats([outputs["output"]])
    for file in outputs.values():
        _make_folder(file.parent)
    local = [Path(file.path) for file in manifest.files if not file.url]
    check_targets(outputs.values(), [path, workflow.manifest, *local], overwrite)
    log.info("Data: %s\nLicence: %s", " ".join(filter(None, [manifest.description, manifest.credit])), manifest.licence)
    return classify(_request(manifest, workflow.settings | outputs | {"overwrite": overwrite}))


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HemsegError(f"cannot make the folder {folder}: {error.strerror}; choose another with -o") from error


@contextmanager
def _unlogged() -> Iterator[None]:
    """For opening files that `classify` will open, and describe, again."""
    package = logging.getLogger("hemseg")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


def _request(manifest: Manifest, chosen: dict[str, Any]) -> Request:
    """The workflow's choices, with the manifest's where it makes none."""
    files = manifest.fetch()
    options: dict[str, Any] = {"bands": manifest.bands, "mask": files.mask} | chosen
    reading = ReadOptions(**{name: options.pop(name) for name in _READING if name in options})
    request = Request(scenes=files.scene, reading=reading, **options)
    if not files.samples or request.model or (request.classes and not request.is_scored):
        return request
    where = {"field": manifest.field, "layer": manifest.layer, "crs": manifest.crs}
    where |= request.given(*where)
    if "field" not in chosen:  # another field has other classes
        with _unlogged():
            manifest.model_copy(update=where).check_classes(files.samples, open_files(files.scene, reading))
    return replace(request, train=files.samples, field=where["field"], layer=where["layer"], crs=where["crs"])
