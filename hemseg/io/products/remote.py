"""Small reads from web servers and object stores: metadata, and the index of an archive."""

import io
from functools import cache
from typing import IO, Any

from hemseg.errors import HemsegError

STORES = {"s3": "/vsis3/", "gs": "/vsigs/", "az": "/vsiaz/"}
_TIMEOUT = 60
_ABSENT = (401, 403, 404, 410)  # a bucket that may not be listed answers 403 for a file that it lacks


@cache
def _session() -> Any:
    import requests
    from requests.adapters import HTTPAdapter, Retry

    session = requests.Session()
    retry = Retry(3, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _get(url: str, span: str | None = None, allowed: tuple[int, ...] = ()) -> Any:
    """A reply whose body is not yet read. Errors leave out the URL, whose query may be a credential."""
    import requests

    headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"} if span else {}
    try:
        reply = _session().get(url, headers=headers, timeout=_TIMEOUT, stream=True)
    except requests.RequestException as error:
        raise OSError(f"the server did not answer ({type(error).__name__})") from None
    if not reply.ok and reply.status_code not in allowed:
        reply.close()
        raise OSError(f"the server answered {reply.status_code} {reply.reason}")
    return reply


def exists(address: str) -> bool:
    """Whether a remote file is there. A web server that fails is an error, and not a missing file."""
    if address.startswith("/vsicurl/"):
        with _get(address.removeprefix("/vsicurl/"), "0-0", _ABSENT) as reply:
            return reply.ok
    import rasterio.shutil

    return rasterio.shutil.exists(address)


def open_remote(address: str, whole: bool) -> IO[bytes]:
    """A remote file, fetched `whole` or else piece by piece as it is read."""
    if address.startswith("/vsicurl/"):
        url = address.removeprefix("/vsicurl/")
        return io.BytesIO(_get(url).content) if whole else io.BufferedReader(_RangeReader(url), 1 << 16)
    import fsspec

    for scheme, prefix in STORES.items():
        if address.startswith(prefix):
            try:
                return fsspec.open(address.replace(prefix, f"{scheme}://", 1)).open()
            except ImportError as error:
                raise HemsegError(f"cannot read {address}: {error}, or give the file's https address") from error
    raise OSError("metadata is read only from disk, http, https, s3, gs and az")


class _RangeReader(io.RawIOBase):
    """A file on a web server, read with range requests."""

    def __init__(self, url: str) -> None:
        self.url, self.position = url, 0
        with _get(url, "0-0") as reply:
            if reply.status_code != 206:
                raise OSError("the server does not send parts of files; download the file")
            self.size = int(reply.headers["Content-Range"].rpartition("/")[2])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        data = _get(self.url, f"{self.position}-{end - 1}").content if end > self.position else b""
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
