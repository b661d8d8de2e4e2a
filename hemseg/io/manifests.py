"""Manifests: a data set's files and their hashes, its bands and classes, and whom to credit."""

import logging
import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pooch
from pydantic import AfterValidator, Field, HttpUrl, StrictInt, StrictStr, ValidationInfo, model_validator

from hemseg.errors import HemsegError
from hemseg.io.documents import Table, beside_document, load_document
from hemseg.legend import name_key
from hemseg.samples.base import Samples

log = logging.getLogger(__name__)

Role = Literal["scene", "samples", "mask", "sidecar"]
#: One step of a download's path. It has no separator or drive, and is not made of dots.
_PLAIN_NAME = re.compile(r"[\w.+@=,() -]*\w[\w.+@=,() -]*")


def _sha256(text: str) -> str:
    digest = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError(f"{text!r} is not 64 hexadecimal digits; `sha256sum FILE` prints them")
    return digest


class File(Table):
    """With a `url`, `path` is the file's place in the cache and in `HEMSEG_DATA`. Without, it is the file."""

    role: Role
    path: str
    sha256: Annotated[str, AfterValidator(_sha256)]
    url: HttpUrl | None = None

    @model_validator(mode="after")
    def _place(self, info: ValidationInfo) -> Self:
        if self.url is None:
            self.path = str(beside_document(Path(self.path), info))
        elif not all(map(_PLAIN_NAME.fullmatch, self.path.split("/"))):
            raise ValueError(f"path {self.path!r} must stay within the cache; use plain names, as in 'site/scene.tif'")
        return self


@dataclass(frozen=True)
class LocalFiles:
    """Where a manifest's files are on this machine."""

    scene: tuple[Path, ...]
    samples: Path | None
    mask: Path | None


class Manifest(Table):
    version: Literal[1]
    description: str = ""
    licence: str
    credit: str
    #: The bands to use, as `--bands` takes them; by default, all.
    bands: list[StrictInt | StrictStr] | None = None
    #: The classes that the samples may hold, by name or code.
    classes: list[StrictInt | StrictStr] | None = None
    #: Where a vector file keeps its classes, as `open_samples` takes them.
    field: str | None = None
    layer: str | None = None
    crs: str | None = None
    files: list[File] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        roles = Counter(file.role for file in self.files)
        if not roles["scene"]:
            raise ValueError('files: none has role = "scene"')
        if several := [role for role in ("samples", "mask") if roles[role] > 1]:
            raise ValueError(
                f'files: only one may have role = "{several[0]}"; a shapefile\'s other parts are "sidecar"'
            )
        if twice := [path for path, count in Counter(file.path for file in self.files).items() if count > 1]:
            raise ValueError(f"files: {twice[0]} is listed twice")
        return self

    def fetch(self) -> LocalFiles:
        """Find or download every file, and check its hash."""
        data = _data_folder()
        # A file must lie beside its sidecars, so the user's folder is read in place only if it has them all.
        complete = all(_copy_in(data, file) for file in self.files if file.url)
        found: dict[str, list[Path]] = {}
        for file in self.files:
            own = _copy_in(data, file) if file.url else Path(file.path)
            if own:
                _verify(own, file.sha256)
            found.setdefault(file.role, []).append(own if own and (complete or not file.url) else _cached(file, own))
        samples, mask = (found[role][0] if role in found else None for role in ("samples", "mask"))
        return LocalFiles(tuple(found["scene"]), samples, mask)

    def check_classes(self, samples: Samples) -> None:
        """Refuse samples that hold a class which the manifest does not list."""
        if self.classes is None:
            return
        listed = {name_key(str(each)) for each in self.classes}
        for code, name in zip(samples.legend.codes, samples.legend.names, strict=True):
            if name_key(name) not in listed and not (samples.coded and str(code) in listed):
                raise HemsegError(
                    f"{samples.name} holds {name!r}, but the manifest's classes are {self.classes}; "
                    "list each class by the name or the code that the file gives it"
                )


def load_manifest(path: str | Path) -> Manifest:
    """Read and check a manifest. Its `fetch()` gives the files' local paths."""
    return load_document(Path(path), Manifest)


def _data_folder() -> Path | None:
    if not (folder := os.environ.get("HEMSEG_DATA")):
        return None
    if not Path(folder).expanduser().is_dir():
        raise HemsegError(f"HEMSEG_DATA is {folder}, which is not a folder; correct it, or unset it to download")
    return Path(folder).expanduser()


def _copy_in(folder: Path | None, file: File) -> Path | None:
    return folder / file.path if folder and (folder / file.path).is_file() else None


def _verify(path: Path, expected: str) -> None:
    if not path.is_file():
        raise HemsegError(f"the manifest names {path}, which is not a file; paths are relative to the manifest")
    if (actual := pooch.file_hash(str(path))) != expected:
        raise HemsegError(
            f"{path} has the SHA-256 {actual}, but the manifest expects {expected}; "
            "restore the file or, if it was meant to change, the manifest's sha256"
        )


def _cached(file: File, own: Path | None) -> Path:
    """The file in the cache, to which it is first copied from `own` or downloaded, if need be."""
    target = Path(os.environ.get("HEMSEG_CACHE") or pooch.os_cache("hemseg")).expanduser() / file.path

    def obtain(url: str, output: str, *_: Any) -> None:
        if own:
            shutil.copyfile(own, output)
        else:
            log.info("Downloading %s", url)
            pooch.HTTPDownloader()(url, output, None)

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(str(file.url), file.sha256, target.name, target.parent, downloader=obtain))
    except (OSError, ValueError) as error:  # a failed request is an OSError, and a wrong hash a ValueError
        raise HemsegError(
            f"cannot fetch {file.path} from {file.url}: {error}\n"
            f"Check the manifest and the connection, or set HEMSEG_DATA to a folder that holds {file.path}"
        ) from error
