"""Where outputs go: checked before the work, and appearing whole or not at all."""

import glob
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from hemseg.errors import HemsegError

#: GDAL would apply these to a new raster of the same name.
_SIDECARS = (".aux.xml", ".ovr", ".msk", ".vat.dbf", ".vat.cpg")


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / marker).is_file() for marker in (".zgroup", ".zarray", "zarr.json"))


def check_targets(outputs: Iterable[Path | None], inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse outputs that cannot be written, that clash, or that would replace an input or something unasked."""
    targets = [Path(path) for path in outputs if path is not None]
    read = [file for path in inputs for file in _with_sources(Path(path))]
    sidecars = [sidecar for path in targets for sidecar in _sidecars(path)]
    for place, path in enumerate(targets):
        if clash := next((other for other in targets[:place] + sidecars if _overlap(path, other)), None):
            raise HemsegError(f"two outputs would be written to {clash}; give each its own path")
        replaced = [path, *filter(Path.exists, _sidecars(path))]
        if source := next((file for file in read if any(_overlap(old, file) for old in replaced)), None):
            raise HemsegError(f"writing {path} would change the input {source}; choose another output path")
        _check_replaceable(path)
        if (path.exists() or path.is_symlink()) and not overwrite:
            raise HemsegError(f"{path} exists; pass --overwrite to replace it, or choose another path")
        with _scratch_folder(path):
            pass


def _with_sources(path: Path) -> tuple[Path, ...]:
    if path.suffix.lower() == ".vrt":
        from hemseg.io.read.rasters import files_behind

        with suppress(HemsegError):  # whoever reads it says what is wrong with it
            return path, *files_behind(path)
    return (path,)


def _overlap(first: Path, second: Path) -> bool:
    """Whether two paths are one file, under any name, or one lies in a store that is the other."""
    first, second = first.resolve(), second.resolve()
    if first == second or (first.exists() and second.exists() and first.samefile(second)):
        return True
    pairs = ((first, second), (second, first))
    return any(inner.is_relative_to(outer) and (is_zarr(outer) or outer.suffix == ".zarr") for inner, outer in pairs)


def _sidecars(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in _SIDECARS] if path.name else []


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        if not (is_zarr(path) and path.suffix.lower() == ".zarr"):
            raise HemsegError(f"{path} is a folder and no Zarr output, so it is never replaced; give a file's name")
    elif path.exists() and not path.is_file():
        raise HemsegError(f"{path} is not an ordinary file; give a file's name")


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    if not path.parent.is_dir():
        raise HemsegError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    try:
        folder = Path(tempfile.mkdtemp(".partial", f".{path.name}.", path.parent))
    except OSError as error:
        raise HemsegError(f"cannot write {path}: {error.strerror}; choose another folder or name") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Yield a path of the same name in a hidden folder beside `path`, and on success move it into place.

    Files written next to it, such as its sidecars, move with it; folders do not.
    """
    path = Path(path)
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[a-z0-9_]' * 8}.partial"):  # by a killed run
        shutil.rmtree(abandoned, ignore_errors=True)
    with _unwinding_on_sigterm(), _scratch_folder(path) as folder:
        draft = folder / path.name
        yield draft
        _check_replaceable(path)
        for stale in _sidecars(path):
            stale.unlink(missing_ok=True)
        if path.is_dir() or (draft.is_dir() and path.exists()):
            path.rename(Path(tempfile.mkdtemp(dir=folder)) / "replaced")
        draft.replace(path)
        for companion in filter(Path.is_file, list(folder.iterdir())):
            companion.replace(path.with_name(companion.name))


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise, so that temporary files are removed, unless the program has its own plan for it."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
