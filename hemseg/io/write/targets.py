"""Where outputs go: checked before the work, and appearing whole or not at all."""

import glob
import os
import shutil
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hemseg.errors import HemsegError
from hemseg.io.read.inputs import is_zarr
from hemseg.io.write.claims import one_run
from hemseg.io.write.object_stores import check_remote_target, store_url

#: GDAL and SQLite would apply these to a new file of the same name.
_SIDECARS = (".aux.xml", ".ovr", ".msk", ".vat.dbf", ".vat.cpg", "-wal", "-shm", "-journal")


def check_targets(outputs: Iterable[Path | None], inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse outputs that cannot be written, that clash, or that would replace an input or something unasked.

    Within `one_run`, as every command is, the outputs are then claimed until the run ends.
    """
    targets = [Path(path) for path in outputs if path is not None]
    read = _Files(file for path in inputs for file in _with_sources(Path(path)))
    written = _Files(sidecar for path in targets for sidecar in _sidecars(path))
    with one_run() as claims:
        for path in targets:
            if clash := written.overlapping(path):
                raise HemsegError(f"two outputs would be written to {clash}; give each its own path")
            written.add(path)
            for source in filter(None, map(read.overlapping, [path, *filter(os.path.exists, _sidecars(path))])):
                raise HemsegError(f"writing {path} would change the input {source}; choose another output path")
            if not overwrite:
                claims.new.add(_absolute(path))
            if not store_url(path):
                with _draft_folder(path):
                    claims.reserve(_absolute(path))
            check_replaceable(path)


def make_folder(folder: Path) -> None:
    if store_url(folder):
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HemsegError(f"cannot make the folder {folder}: {error.strerror}; choose another with -o") from error


def _with_sources(path: Path) -> tuple[Path, ...]:
    if path.suffix.lower() == ".vrt":
        from hemseg.io.read.rasters import files_behind

        with suppress(HemsegError):  # whoever reads it says what is wrong with it
            return path, *files_behind(path)
    return (path,)


class _Files:
    """A set of paths that knows a file under any of its names, and what lies within a Zarr store."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files: dict[Hashable, Path] = {}
        self._stores: dict[Hashable, Path] = {}
        for path in paths:
            self.add(path)

    def add(self, path: Path) -> None:
        self._files[_identity(path)] = path
        self._stores |= dict.fromkeys(_enclosing_stores(path), path)

    def overlapping(self, path: Path) -> Path | None:
        """A member that is `path`, holds it or lies in it."""
        same = (self._files[key] for key in [_identity(path), *_enclosing_stores(path)] if key in self._files)
        return next(same, self._stores.get(_identity(path)))


def _identity(path: Path) -> Hashable:
    if url := store_url(path):
        return url
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def _enclosing_stores(path: Path) -> list[Hashable]:
    folders = Path(os.path.realpath(path)).parents
    return [_identity(folder) for folder in folders if folder.suffix == ".zarr" or is_zarr(folder)]


def _absolute(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _sidecars(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in _SIDECARS] if path.name else []


def check_replaceable(path: Path) -> None:
    """Refuse to replace what is at `path`, unless it is an output of its kind and this run may overwrite it."""
    with one_run() as claims:
        overwrite = _absolute(path) not in claims.new
    if store_url(path):
        return check_remote_target(path, overwrite)
    if path.is_dir():
        if not (is_zarr(path) and path.suffix.lower() == ".zarr"):
            raise HemsegError(f"{path} is a folder and no Zarr output, so it is never replaced; give a file's name")
    elif path.exists() and not path.is_file():
        raise HemsegError(f"{path} is not an ordinary file; give a file's name")
    if os.path.lexists(path) and not overwrite:
        raise HemsegError(f"{path} exists; pass --overwrite to replace it, or choose another path")


@contextmanager
def _draft_folder(path: Path) -> Iterator[Path]:
    # Not mkdtemp: on Windows, files made in its private folder stay private when they are moved out.
    folder = path.parent / f".{path.name}.{os.urandom(4).hex()}.partial"
    if not path.parent.is_dir():
        raise HemsegError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    try:
        folder.mkdir()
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
    with appearing_together([Path(path)]) as (draft,):
        yield draft


@contextmanager
def appearing_together(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """`appearing_whole` for several outputs: all replace their old versions, or none does."""
    with one_run() as claims, ExitStack() as stack:
        for path in paths:
            stack.enter_context(claims.lock(_absolute(path)))
            check_replaceable(path)
            if _absolute(path) in claims.locked:  # so any draft is that of a killed run
                for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[a-z0-9_]' * 8}.partial"):
                    shutil.rmtree(abandoned, ignore_errors=True)
        drafts = [stack.enter_context(_draft_folder(path)) / path.name for path in paths]
        yield drafts
        for path in paths:
            check_replaceable(path)
        with ExitStack() as undo:
            for path, draft in reversed(list(zip(paths, drafts, strict=True))):
                _move_into_place(draft, path, undo, last=path is paths[0])
            undo.pop_all()
        claims.new -= set(map(_absolute, paths))


def _move_into_place(draft: Path, path: Path, undo: ExitStack, last: bool) -> None:
    """Old files are set aside, so that `undo` can bring them back. The `last` one is replaced in a single step."""
    companions = [file for file in draft.parent.iterdir() if file.is_file() and file != draft]
    single_step = last and draft.is_file() and not path.is_dir()
    aside = draft.with_name(f"{draft.name}.replaced")
    aside.mkdir()
    old = filter(os.path.lexists, _sidecars(path) if single_step else [path, *_sidecars(path)])
    moves = [(file, aside / file.name) for file in old]
    moves += [(file, path.with_name(file.name)) for file in [*companions, draft]]
    try:
        for source, destination in moves:
            source.replace(destination)
            if not (single_step and source == draft):
                undo.callback(destination.replace, source)
    except OSError as error:
        raise HemsegError(
            f"cannot replace {path}: {error.strerror or error}; close it in any program that has it open, such as "
            "QGIS, or choose another path"
        ) from error
