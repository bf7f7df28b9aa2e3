"""Three Apache Kafka brokers on loopback, of which any one may be down."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from testbed.broker import Broker, free_ports
from testbed.kafka import Kafka
from testbed.waiting import wait_until

SIZE = 3
SETTINGS = {
    "default.replication.factor": SIZE,
    "min.insync.replicas": SIZE - 1,
    "offsets.topic.replication.factor": SIZE,
    "transaction.state.log.replication.factor": SIZE,
    "transaction.state.log.min.isr": SIZE - 1,
    # So that every broker coordinates some groups and transactions.
    "offsets.topic.num.partitions": SIZE,
    "transaction.state.log.num.partitions": SIZE,
    # A broker that is back soon takes over its partitions again, from leaders that are alive.
    "leader.imbalance.check.interval.seconds": 15,
}


class Cluster:
    """Each broker is a controller too. As a context, all are running."""

    def __init__(self, directory: Path) -> None:
        nodes = list(zip(range(1, SIZE + 1), free_ports(SIZE), free_ports(SIZE), strict=True))
        voters = ",".join(f"{node}@127.0.0.1:{controller}" for node, _, controller in nodes)
        self.brokers = [
            Broker(
                directory / str(node),
                {
                    "node.id": node,
                    "controller.quorum.voters": voters,
                    "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
                    **SETTINGS,
                },
            )
            for node, port, controller in nodes
        ]
        self.address = ",".join(broker.address for broker in self.brokers)

    def wait_until_in_sync(self) -> None:
        """Returns once every broker has all of every topic, so that another may go down."""
        kafka = Kafka(self.address)
        wait_until(
            lambda: set(kafka.replicas_in_sync().values()) == {SIZE},
            f"every topic to have {SIZE} replicas in sync",
            interval=1,
        )

    def __enter__(self) -> Self:
        try:
            # None is ready before most are.
            with ThreadPoolExecutor(SIZE) as threads:
                list(threads.map(Broker.start, self.brokers))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers:
            broker.kill()
