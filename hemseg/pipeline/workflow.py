"""The whole job of `hemseg run`: from a workflow file to the outputs that it names."""

import logging
from pathlib import Path
from typing import Any

from hemseg.io.manifests import Manifest, load_manifest
from hemseg.io.workflows import load_workflow
from hemseg.io.write.outputs import check_formats
from hemseg.io.write.targets import check_targets, make_folder
from hemseg.pipeline.classification import Outcome, run
from hemseg.pipeline.request import Outputs, Request
from hemseg.settings import declared

log = logging.getLogger(__name__)

_OUTPUTS = declared(Outputs)
#: The manifest and the command decide the others.
_SETTINGS = {
    name: each
    for name, each in declared(Request).items()
    if name not in ("train", "each", "overwrite", *_OUTPUTS) and not each.python_only
}


def run_workflow(path: Path, folder: Path | None = None, overwrite: bool = False) -> Outcome:
    """Fetch a workflow's data and classify it. With `folder`, the outputs go there under their own names."""
    workflow = load_workflow(path, _SETTINGS, _OUTPUTS)
    manifest = load_manifest(workflow.manifest)
    outputs = {name: folder / file.name if folder else file for name, file in workflow.outputs.items()}
    check_formats([outputs["output"]])
    for file in outputs.values():
        make_folder(file.parent)
    local = [Path(file.path) for file in manifest.files if not file.url]
    check_targets(outputs.values(), [path, workflow.manifest, *local], overwrite)
    log.info("Data: %s\nLicence: %s", " ".join(filter(None, [manifest.description, manifest.credit])), manifest.licence)
    request = _request(manifest, workflow.settings | outputs | {"overwrite": overwrite})
    return run(request) if "field" in workflow.settings else run(request, manifest.check_classes)  # other classes


def _request(manifest: Manifest, chosen: dict[str, Any]) -> Request:
    """The workflow's choices, with the manifest's where it makes none."""
    files = manifest.fetch()
    options: dict[str, Any] = {"bands": manifest.bands, "mask": files.mask}
    unscored_clusters = "classes" in chosen and not chosen.keys() & {"holdout", "cv", "report"}
    if files.samples and "model" not in chosen and not unscored_clusters:
        options |= {"train": files.samples, "field": manifest.field, "layer": manifest.layer, "crs": manifest.crs}
    options |= chosen
    output = options.pop("output")
    return Request.of(files.scene, output, options)
