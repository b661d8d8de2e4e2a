"""Files in folders, in archives and on servers, each known by the address that GDAL opens."""

import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from hemseg.errors import HemsegError
from hemseg.io.products import remote

ARCHIVE = re.compile(r".*\.(zip|tar|tgz|tar\.gz)", re.IGNORECASE)
PRODUCT_NAME = re.compile(r"S2[A-D]_.*|.*\.SAFE(\.zip)?|L[COTEM]0\d_L[12].*|HLS\.[LS]30\..*", re.IGNORECASE)
_PRODUCT_PART = re.compile(r"GRANULE|L1C_.*|L2A_.*|IMG_DATA|QI_DATA|R\d0m")
_MEMBER = re.compile(rf"/vsi(?:zip|tar)/(?:\{{(.+?)\}}|(.+?{ARCHIVE.pattern[2:]}))(?:/(?P<member>.*))?", re.IGNORECASE)


def address_of(source: str | os.PathLike) -> str:
    """The address of a path or URL."""
    text = os.fspath(source)
    scheme, separator, rest = text.partition("://")
    if text.startswith("/vsi"):
        return text.rstrip("/")
    if not separator:
        return Path(os.path.abspath(text)).as_posix()  # noqa: PTH100 (`resolve` would lose a link's name)
    if scheme == "file":
        return address_of(url2pathname(urlsplit(text).path))
    if scheme in ("http", "https"):
        return f"/vsicurl/{text.rstrip('/')}"
    return remote.STORES[scheme] + rest.rstrip("/") if scheme in remote.STORES else text


def is_local(address: str) -> bool:
    return not address.startswith("/vsi") and "://" not in address


def _split_query(address: str) -> tuple[str, str]:
    path, mark, query = address.partition("?") if address.startswith("/vsicurl/") else (address, "", "")
    return path, mark + query


def shown(address: str) -> str:
    """An address for a message, without a URL's query, which may be a credential."""
    return address if is_local(address) else re.sub(r"\?[^}]*", "", address).removeprefix("/vsicurl/")


def name_of(address: str) -> str:
    name = _split_query(address)[0].rpartition("/")[2]
    return unquote(name) if address.startswith("/vsicurl/") else name


def parent_of(address: str) -> str:
    path, query = _split_query(address)
    return path.rpartition("/")[0] + query


def inside(archive: str) -> str:
    """The address of an archive's top folder."""
    prefix = "/vsizip/" if name_of(archive).lower().endswith(".zip") else "/vsitar/"
    plain = "?" not in archive and not any(ARCHIVE.fullmatch(part) for part in archive.split("/")[:-1])
    return prefix + (archive if plain else f"{{{archive}}}")


@contextmanager
def _reading(address: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise HemsegError(f"{shown(address)} is damaged or cut short; download it again") from error
    except OSError as error:
        raise HemsegError(f"cannot read {shown(address)}: {error.strerror or error}") from error


def _open(address: str, whole: bool) -> IO[bytes]:
    return Path(address).open("rb") if is_local(address) else remote.open_remote(address, whole)


@contextmanager
def _archive(address: str) -> Iterator[zipfile.ZipFile | tarfile.TarFile]:
    zipped = name_of(address).lower().endswith(".zip")
    with (
        _reading(address),
        _open(address, whole=False) as file,
        zipfile.ZipFile(file) if zipped else tarfile.open(fileobj=file) as archive,
    ):
        yield archive


def _check_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a cut between two members for the end, which is properly a block of zeros."""
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("no end-of-archive block")


def _members(archive: zipfile.ZipFile | tarfile.TarFile) -> dict[str, str]:
    """The files that are not empty: from GDAL's name for each to the archive's own."""
    if isinstance(archive, zipfile.ZipFile):
        names = [member.filename for member in archive.infolist() if member.file_size]
    else:
        names = [member.name for member in archive if member.size]
        _check_end(archive)
    return {name.removeprefix("./").replace("\\", "/"): name for name in names}


def read_bytes(address: str) -> bytes:
    if not (place := _MEMBER.fullmatch(address)):
        with _reading(address), _open(address, whole=True) as file:
            return file.read()
    with _archive(place[1] or place[2]) as archive:
        name = _members(archive).get(place["member"])
        member = name and (archive.open(name) if isinstance(archive, zipfile.ZipFile) else archive.extractfile(name))
        if not member:
            raise OSError(f"it holds no {place['member']}")
        return member.read()


@contextmanager
def parsing(address: str) -> Iterator[None]:
    """Turn a fault in a metadata file into an error that names the file."""
    try:
        yield
    except HemsegError:
        raise
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise HemsegError(f"{shown(address)} is damaged or incomplete ({cause}); download it again") from error


def _walk(folder: Path) -> Iterator[str]:
    """Only folders that could be part of a product are entered, so that a Zarr store or a home folder costs little."""
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            if path.is_file() and path.stat().st_size:
                yield path.as_posix()
        elif folder.name == "GRANULE" or PRODUCT_NAME.fullmatch(path.name) or _PRODUCT_PART.fullmatch(path.name):
            yield from _walk(path)


class Folder:
    """A folder on disk, in an archive or on a server."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.listable = is_local(address) or bool(_MEMBER.fullmatch(address))

    @cached_property
    def files(self) -> tuple[str, ...]:
        """Its files, and those of product folders in it. None are known of a folder on a server."""
        if place := _MEMBER.fullmatch(self.address):
            source = place[1] or place[2]
            top = self.address.removesuffix(f"/{place['member']}") if place["member"] else self.address
            with _archive(source) as archive:
                addresses = sorted(f"{top}/{name}" for name in _members(archive))
            return tuple(address for address in addresses if address.startswith(f"{self.address}/"))
        with _reading(self.address):
            return tuple(_walk(Path(self.address))) if self.listable and Path(self.address).is_dir() else ()

    @cached_property
    def _by_folded_address(self) -> dict[str, str]:
        return {address.casefold(): address for address in self.files}

    def find(self, *names: str) -> str | None:
        """The address of the first of these relative paths that exists."""
        path, query = _split_query(self.address)
        for address in (f"{path}/{name}{query}" for name in names):
            with _reading(address):
                if self.listable and address.casefold() in self._by_folded_address:
                    return self._by_folded_address[address.casefold()]
                if not self.listable and remote.exists(address):
                    return address
        return None
