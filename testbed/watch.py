"""Asking a running Tailrace what its `--http` address serves."""

import http.client
import json
import re
from collections.abc import Mapping
from typing import Any

_ANNOUNCED = re.compile(r"the status page is at http://[\d.]+:(\d+)")
_SERIES = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def announced_port(log: str) -> int | None:
    return int(found[1]) if (found := _ANNOUNCED.search(log)) else None


class Scrape:
    """The metrics at one moment."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.series = [
            (name, dict(_LABEL.findall(labels)), float(value))
            for name, labels, value in _SERIES.findall(text)
        ]

    def values(self, name: str, **labels: object) -> list[float]:
        """Those of the series `tailrace_<name>` that have the labels."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [
            value
            for its_name, its_labels, value in self.series
            if its_name == f"tailrace_{name}" and wanted <= its_labels.items()
        ]

    def __call__(self, name: str, **labels: object) -> float:
        return sum(self.values(name, **labels))

    def __repr__(self) -> str:
        return "\n".join(line for line in self.text.splitlines() if not line.startswith("#"))


class Watcher:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def get(
        self, path: str, headers: Mapping[str, str] | None = None, method: str = "GET"
    ) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, headers=headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def text(self, path: str, headers: Mapping[str, str] | None = None) -> str:
        status, body = self.get(path, headers)
        if status != 200:
            raise AssertionError(f"{path} answered {status}: {body}")
        return body

    def scrape(self) -> Scrape:
        return Scrape(self.text("/metrics"))

    def status(self, headers: Mapping[str, str] | None = None) -> Any:
        return json.loads(self.text("/status.json", headers))
