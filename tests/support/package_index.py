"""A package index on loopback. As an HTTPS proxy it answers for every host itself, and forwards nothing."""

import shutil
import ssl
import zipfile
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote, unquote

import trustme

from tests.support.web import LoopbackServer


def write_wheel(folder, name, version, *needs, files=None):
    """Of one module, which has `__version__`, unless `files` gives each file's content."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = (files or {f"{name}.py": f"__version__ = {version!r}"}) | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {need}\n" for need in needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for inner, content in files.items():
            (entry := zipfile.ZipInfo(inner)).external_attr = 0o100755 << 16
            wheel.writestr(entry, content)
    return path


class PackageIndex:
    """`wheels` maps the path of each index, such as `/simple`, to its files."""

    def __init__(self, wheels):
        self.wheels = wheels
        self.authority = trustme.CA()

    def __enter__(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_CONNECT(self):
                self.send_response(200)
                self.end_headers()
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                index.authority.issue_cert(self.path.rpartition(":")[0]).configure_cert(context)
                with context.wrap_socket(self.connection, server_side=True) as inner:
                    Handler(inner, self.client_address, self.server)

            def do_GET(self):
                place, _, name = unquote(self.path).rstrip("/").rpartition("/")
                files = {path.name: path for path in index.wheels.get(place, ())}
                links = [f'<a href="{place}/{quote(file)}">{file}</a>' for file in files if file.startswith(f"{name}-")]
                page = "".join(links).encode()
                self.send_response(200 if page or name in files else 404)
                self.send_header("content-type", "text/html" if page else "application/octet-stream")
                self.send_header("content-length", files[name].stat().st_size if name in files else len(page))
                self.end_headers()
                if self.command == "GET" and name in files:
                    with files[name].open("rb") as file:
                        shutil.copyfileobj(file, self.wfile)
                elif self.command == "GET":
                    self.wfile.write(page)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = LoopbackServer(Handler)
        self.url = self._server.url
        return self

    def __exit__(self, *_):
        self._server.stop()
