"""One S3 server, SeaweedFS, on loopback."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Self

from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

from testbed.broker import claim_port, free_ports
from testbed.waiting import wait_for_server

# Arrow's S3 client would otherwise ask the network which cloud it is in.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# Each of the server's four parts also listens this far above its port.
GRPC_OFFSET = 10_000


class S3:
    """A server with one bucket. As a context, it is starting; `wait` until it is ready."""

    bucket = "lake"
    region = "us-east-1"
    access_key_id = "test-key"
    secret_access_key = "s3-secret-of-the-tests"

    def __init__(self, directory: Path) -> None:
        self._ports = free_ports(4, lambda port: claim_port(port + GRPC_OFFSET))
        self.port = self._ports[0]
        self.endpoint = f"127.0.0.1:{self.port}"
        self.log = directory / "s3.log"
        self._data = directory / "data"
        self._data.mkdir(parents=True, exist_ok=True)
        self._process: subprocess.Popen[bytes] | None = None
        self.files = S3FileSystem(
            endpoint_override=self.endpoint,
            scheme="http",
            region=self.region,
            access_key=self.access_key_id,
            secret_key=self.secret_access_key,
            allow_bucket_creation=True,
            request_timeout=60,
            retry_strategy=AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def settings(self, port: int | None = None) -> dict[str, str]:
        """The `s3` settings of a pipeline, perhaps by way of a proxy's `port`."""
        return {
            "endpoint": f"127.0.0.1:{port or self.port}",
            "region": self.region,
            "url_style": "path",
            "use_ssl": "false",
            "access_key_id": self.access_key_id,
            "secret_access_key": self.secret_access_key,
        }

    def duckdb_secret(self) -> str:
        """The statement that lets DuckDB in."""
        return (
            f"CREATE SECRET (TYPE s3, KEY_ID '{self.access_key_id}', "
            f"SECRET '{self.secret_access_key}', REGION '{self.region}', "
            f"ENDPOINT '{self.endpoint}', URL_STYLE 'path', USE_SSL false)"
        )

    def start(self) -> None:
        parts = zip(("s3", "master", "volume", "filer"), self._ports, strict=True)
        command = [
            *(str(Path(sys.prefix) / "bin" / "weed"), "server", "-s3", f"-dir={self._data}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-{part}.port={port}" for part, port in parts),
            *("-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *("-volume.minFreeSpace=100MiB", "-volume.preStopSeconds=0"),
        ]
        keys = {
            "AWS_ACCESS_KEY_ID": self.access_key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret_access_key,
        }
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._data, env={**os.environ, **keys}
            )

    def wait(self) -> Self:
        """Returns once writes are quick. The second one blocks while the server warms up."""

        def writable() -> bool:
            try:
                self.files.create_dir(self.bucket)
                for name in ("first", "second"):
                    with self.files.open_output_stream(f"{self.bucket}/{name}") as file:
                        file.write(bytes(4096))
            except OSError:
                return False
            return True

        assert self._process
        wait_for_server(self._process, writable, "the S3 server", self.log)
        return self

    def kill(self) -> None:
        """Ends the server as a crash would. The next `start` has the same address and data."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
