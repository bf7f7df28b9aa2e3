"""One Kafka Connect worker on loopback, with Debezium's connector for PostgreSQL."""

import json
import re
import subprocess
import urllib.error
import urllib.request
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from testbed.broker import JAVA, QUICK_START, SHARE, free_ports
from testbed.waiting import PATIENCE_S, wait_for_server, wait_until

JARS = SHARE / "connect"
PLUGINS = SHARE / "connect-plugins"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"

# A worker refuses in these words while it rebalances or stops a task, having changed nothing.
BUSY = re.compile("rebalance|stale configuration|haven't stopped completely")

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ConnectWorker:
    """Has a cluster of its own. `plugins` are more folders of plugins. As a context, it runs."""

    def __init__(
        self,
        directory: Path,
        brokers: str,
        settings: Mapping[str, object] | None = None,
        plugins: Sequence[Path] = (),
    ) -> None:
        [port] = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        self.log = directory / "connect.log"
        self._properties = directory / "worker.properties"
        name = f"connect-{uuid.uuid4().hex[:12]}"
        properties = {
            "bootstrap.servers": brokers,
            "group.id": name,
            "listeners": self.url,
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
            "plugin.path": ",".join(map(str, [PLUGINS, *plugins])),
            "plugin.discovery": "service_load",
            # A worker that is starved must not leave its group and start its tasks again.
            "session.timeout.ms": PATIENCE_S * 1000,
            "rebalance.timeout.ms": PATIENCE_S * 1000,
            "task.shutdown.graceful.timeout.ms": PATIENCE_S * 1000,
            "offset.flush.timeout.ms": PATIENCE_S * 1000,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for store in ("config", "offset", "status"):
            properties[f"{store}.storage.topic"] = f"{name}-{store}"
            properties[f"{store}.storage.replication.factor"] = 1
        directory.mkdir(parents=True, exist_ok=True)
        lines = (f"{key}={value}\n" for key, value in {**properties, **(settings or {})}.items())
        self._properties.write_text("".join(lines))

    def call(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """Returns the status of the reply, and its JSON or None, once the worker is not busy."""

        def answer() -> tuple[int, Any] | None:
            status, reply = self._call_once(method, path, body)
            is_busy = status in (409, 500) and BUSY.search(reply.get("message") or "")
            return None if is_busy else (status, reply)

        return wait_until(answer, f"Kafka Connect to take {method} {path}")

    def _call_once(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            reply = _DIRECT.open(request, timeout=PATIENCE_S)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, json.loads(reply.read() or "null")

    def create(self, name: str, config: Mapping[str, object]) -> None:
        """Returns once the connector has a running task."""
        status, reply = self.call("PUT", f"/connectors/{name}/config", dict(config))
        if status != 201:
            raise RuntimeError(f"connector {name} was refused: {reply}")

        def running() -> bool:
            tasks = self.call("GET", f"/connectors/{name}/status")[1].get("tasks", [])
            if tasks and tasks[0]["state"] == "FAILED":
                raise RuntimeError(tasks[0]["trace"])
            return bool(tasks) and tasks[0]["state"] == "RUNNING"

        wait_until(running, f"connector {name} to run; see {self.log}")

    def __enter__(self) -> Self:
        if not JARS.is_dir():
            raise FileNotFoundError(f"{JARS} is missing. Run `make connect-jars`.")
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [JAVA, *QUICK_START, "-cp", JARS / "*", main, self._properties],
                stdout=log,
                stderr=log,
            )
        wait_for_server(self._process, self._serves, "Kafka Connect", self.log)
        return self

    def _serves(self) -> bool:
        try:
            return self._call_once("GET", "/health")[0] == 200
        except (OSError, ValueError):
            return False

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
