"""A loopback web server with range requests. It has its own process, since GDAL may hold the GIL as it waits."""

import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


@contextmanager
def served(folder):
    """The URL of a folder."""
    with subprocess.Popen([sys.executable, __file__], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.terminate()


def fail(path, times):
    """Make the next requests for a file get the answer 503."""
    Path(f"{path}.failures").write_text(str(times))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = Path(unquote(urlsplit(self.path).path).lstrip("/"))
        if (counter := Path(f"{path}.failures")).exists() and (left := int(counter.read_text())):
            fail(path, left - 1)
            return self.send_error(503)
        if not path.is_file():
            return self.send_error(404)
        data = path.read_bytes()
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        part = data[int(first) : int(last or len(data)) + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
