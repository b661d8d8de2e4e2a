"""A loopback web server with range requests. It has its own process, since GDAL may hold the GIL as it waits."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

TURN = threading.Lock()


@contextmanager
def served(folder):
    """The URL of a folder."""
    with subprocess.Popen([sys.executable, __file__], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.terminate()


def fail(path, times, how="503"):
    """Make the next requests for a file fail: with a status, or "slow", "silent", "cut" short, or as a "page"."""
    Path(f"{path}.failures").write_text(f"{times} {how}")


def sent(path):
    """How many of a file's bytes have been sent."""
    return sum(map(int, Path(f"{path}.sent").read_text().split()))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = Path(unquote(urlsplit(self.path).path).lstrip("/"))
        how = self.failure(path)
        if how.isdigit() or not path.is_file():
            return self.send_error(int(how) if how.isdigit() else 404)
        time.sleep({"slow": 0.3, "silent": 30}.get(how, 0))
        data = b"<html>Please log in</html>" if how == "page" else path.read_bytes()
        asked = None if how == "page" else self.headers.get("Range")
        first, _, last = (asked or "bytes=0-")[6:].partition("-")
        part = data[int(first) : int(last or len(data)) + 1]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        if self.command == "GET":
            with Path(f"{path}.sent").open("a") as log:
                print(len(part), file=log)
            self.wfile.write(part[: len(part) // 2] if how == "cut" else part)

    def failure(self, path):
        with TURN:
            left, how = counter.read_text().split() if (counter := Path(f"{path}.failures")).exists() else (0, "")
            if int(left):
                fail(path, int(left) - 1, how)
            return how if int(left) else ""

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
