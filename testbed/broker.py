"""One Apache Kafka broker on loopback. `python -m testbed.broker DIR` runs it until interrupted."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from testbed.kafka import Kafka
from testbed.waiting import PATIENCE_S, wait_for_server

# Where the Makefile puts what it fetches and builds for the environment.
SHARE = Path(sys.prefix) / "share" / "tailrace"
JAVA = Path(sys.prefix) / "bin" / "java"

# A short-lived broker never earns back the optimising compiler's time.
QUICK_START = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
FULL_SPEED = ("-Xmx1g", "-XX:+UseSerialGC")


# Below the ports that the system gives to outgoing connections and to those who ask for port 0.
PORTS = range(12_000, 22_000)
_claims: list[socket.socket] = []


def claim_port(port: int) -> bool:
    """Whether a loopback port is free. If so, no other claim gets it while this process lives."""
    claim = socket.socket(type=socket.SOCK_DGRAM)  # The UDP port of that number is the lock.
    try:
        claim.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    return True


def free_ports(count: int, fits: Callable[[int], bool] = lambda _: True) -> list[int]:
    """Returns claimed ports, which stay free while their server starts or is down."""
    shuffled = random.SystemRandom().sample(PORTS, len(PORTS))
    claimed = (port for port in shuffled if claim_port(port) and fits(port))
    return [next(claimed) for _ in range(count)]


class Broker:
    """Keeps its address and data from one `start` to the next. As a context, it is running."""

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] | None = None,
        jvm_flags: tuple[str, ...] = QUICK_START,
    ) -> None:
        port, controller_port = free_ports(2)
        self.log = directory / "broker.log"
        self._data = directory / "data"
        self._properties = directory / "server.properties"
        self._java = [str(JAVA), *jvm_flags, "-cp", str(SHARE / "kafka" / "*")]
        self._process: subprocess.Popen[bytes] | None = None

        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": self._data.resolve(),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            # A killed writer's transaction then holds readers up no longer than its timeout.
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            # As on most real clusters, and so that a misspelt topic fails its test.
            "auto.create.topics.enable": "false",
            # Records with old timestamps stay.
            "log.retention.ms": -1,
            **(settings or {}),
        }
        # The settings may name other listeners, of which one must be plain.
        self.address = str(properties["listeners"]).partition("PLAINTEXT://")[2].partition(",")[0]
        directory.mkdir(parents=True, exist_ok=True)
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def start(self) -> None:
        """Returns once the broker serves clients, groups and transactions included."""
        if not (SHARE / "kafka").is_dir():
            raise FileNotFoundError(f"{SHARE / 'kafka'} is missing. Run `make kafka-jars`.")
        with self.log.open("wb") as log:
            if not self._data.exists():
                format_storage = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c"]
                subprocess.run(
                    [*self._java, *format_storage, self._properties],
                    stdout=log,
                    stderr=log,
                    check=True,
                )
            process = self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._properties], stdout=log, stderr=log
            )

        def started() -> bool:
            return b"Kafka Server started" in self.log.read_bytes()

        wait_for_server(process, started, "the broker", self.log)
        try:
            Kafka(self.address).wait_for_coordinators()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shuts the broker down in good order."""
        if self._process:
            self._process.terminate()
            self._process.wait(PATIENCE_S)

    def kill(self) -> None:
        """Ends the broker as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Broker(Path(sys.argv[1]), jvm_flags=FULL_SPEED) as broker:
        print(f"export TAILRACE_TEST_BROKERS={broker.address}  # process {os.getpid()}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()
