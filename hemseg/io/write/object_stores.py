"""Outputs on object storage, which must be Zarr stores. Paths such as s3://bucket/map.zarr go to fsspec."""

import re
from pathlib import Path
from typing import Any

from hemseg.errors import HemsegError

#: `Path` turns the two slashes into one.
_URL = re.compile(r"(?:(s3|gs|az):|/vsi(s3|gs|az))/+(.+)")
_DRIVERS = {"s3": "hemseg's 's3' extra", "gs": "gcsfs", "az": "adlfs"}
#: A Zarr store of format 2 opens only with one of these, so they are written last and removed first.
METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata")


def store_url(path: str | Path) -> str | None:
    """The URL that a path on object storage stands for; None for any other path."""
    found = _URL.fullmatch(Path(path).as_posix())
    return f"{found[1] or found[2]}://{found[3]}" if found else None


def file_system(path: Path) -> tuple[Any, str]:
    """The fsspec file system that holds an output, here or on object storage, and its path there."""
    from fsspec.core import url_to_fs
    from fsspec.implementations.local import LocalFileSystem

    if not (url := store_url(path)):
        return LocalFileSystem(auto_mkdir=False), path.absolute().as_posix()
    try:
        return url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
    except ImportError as error:
        raise HemsegError(f"to write {url}, install {_DRIVERS[url[:2]]}") from error


def check_remote_target(path: Path, overwrite: bool) -> None:
    """Refuse an output on object storage that cannot be written, or that would replace something unasked."""
    url = store_url(path)
    if path.suffix.lower() != ".zarr" or len(str(url).split("/")) < 4:
        raise HemsegError(f"cannot write {url}: only Zarr goes to object storage, as in s3://bucket/map.zarr")
    fs, root = file_system(path)
    try:
        fs.pipe_file(f"{root}.writable", b"")
        fs.rm_file(f"{root}.writable")
        is_store, is_taken, is_unfinished = (fs.exists(root + end) for end in ("/.zgroup", "", ".partial/run.json"))
    except Exception as error:  # each driver has its own
        raise HemsegError(f"cannot write {url} ({error}); check the bucket, credentials and endpoint") from error
    if is_store and not overwrite:
        raise HemsegError(f"{url} exists; pass --overwrite to replace it, or choose another path")
    if is_taken and not (is_store or is_unfinished):
        raise HemsegError(f"{url} is there and is no Zarr output, so it is never replaced; choose another path")


def replace_store(fs: Any, chunks: str, metadata: dict[str, bytes], root: str) -> None:
    """Make a store at `root` of copies of these chunks. Object storage cannot rename, but copies without a download."""
    old, new = fs.find(root), fs.find(chunks)
    for keys in ([key for key in old if key.endswith(METADATA)], [key for key in old if not key.endswith(METADATA)]):
        if keys:
            fs.rm(keys)
    fs.copy(new, [root + key.removeprefix(chunks) for key in new], on_error="raise")
    for key in sorted(metadata, key=lambda key: (key == ".zgroup", key.endswith(METADATA))):
        fs.pipe_file(f"{root}/{key}", metadata[key])
