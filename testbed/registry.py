"""Schema registries on loopback: Apicurio, and a stub for GUIDs, faults and guards."""

import contextlib
import json
import ssl
import subprocess
import threading
import urllib.request
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from testbed.broker import JAVA, QUICK_START, SHARE, free_ports
from testbed.waiting import PATIENCE_S, wait_for_server

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Registry:
    """Confluent's REST API at `url`."""

    url: str

    def call(self, path: str, body: object = None, method: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with _DIRECT.open(request, timeout=PATIENCE_S) as reply:
            return json.load(reply)

    def register(self, subject: str, schema: object, kind: str = "AVRO", **more: object) -> bytes:
        """Returns the frame, without Protobuf's message indexes. `schema` is text or JSON."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        body = {"schema": text, "schemaType": kind, **more}
        return b"\0" + int(self.call(f"/subjects/{subject}/versions", body)["id"]).to_bytes(4)


class Apicurio(Registry):
    """The real thing, in memory. As a context, it is running."""

    def __init__(self, directory: Path) -> None:
        [self._port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}/apis/ccompat/v6"
        self._log = directory / "registry.log"

    def __enter__(self) -> Self:
        if not (jars := list((SHARE / "apicurio").glob("*-runner.jar"))):
            raise FileNotFoundError(f"{SHARE / 'apicurio'} is missing. Run `make registry-jars`.")
        listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self._port}"]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [JAVA, *QUICK_START, *listen, "-jar", jars[0]],
                stdout=log,
                stderr=log,
                cwd=self._log.parent,
            )
        wait_for_server(self._process, self._serves, "the registry", self._log)
        return self

    def _serves(self) -> bool:
        try:
            self.call("/subjects")
        except OSError:
            return False
        return True

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()


class StubRegistry(Registry):
    """Registers, and serves by id, GUID and version. As a context, it is running.

    `gate` sees each request first. It may block, or return an HTTP status to fail with.
    """

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.gate: Callable[[BaseHTTPRequestHandler], int | None] = lambda _: None
        self.schemas: list[dict[str, Any]] = []
        stub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status = stub.gate(self)
                answer = status or stub._answer(self.path, json.loads(body or "{}"))
                if isinstance(answer, int):
                    status = int(str(answer)[:3])
                    answer = {"error_code": answer, "message": "from the stub"}
                reply = json.dumps(answer).encode()
                with contextlib.suppress(ConnectionError):  # The client need not wait for it.
                    self.send_response(status or 200)
                    self.send_header("Content-Length", str(len(reply)))
                    self.end_headers()
                    self.wfile.write(reply)

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def add(self, subject: str, body: dict[str, Any]) -> dict[str, Any]:
        """Registers without a request. Ids count from 1."""
        version = 1 + sum(known["subject"] == subject for known in self.schemas)
        names = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4())}
        self.schemas.append({**body, **names, "subject": subject, "version": version})
        return self.schemas[-1]

    def _answer(self, target: str, body: dict[str, Any]) -> Any:
        """Returns the reply, or an error's code."""
        kind, name, *rest = map(unquote, urlsplit(target).path.split("/")[1:])
        versions = [known for known in self.schemas if known["subject"] == name]
        if kind == "schemas":
            found = [
                known for known in self.schemas if rest[0] in (str(known["id"]), known["guid"])
            ]
        elif kind != "subjects":
            return 404
        elif body:
            found = [known for known in versions if known["schema"] == body["schema"]]
            found = found or ([self.add(name, body)] if rest else [])
        elif rest == ["versions"]:
            return [known["version"] for known in versions] or 40401
        else:
            found = [known for known in versions if rest[1] in ("latest", str(known["version"]))]
        return found[-1] if found else 40403

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
