"""Writing to and reading from a broker with a client that is not Tailrace's."""

import contextlib
import itertools
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, MemberDescription, OffsetSpec
from confluent_kafka.cimpl import NewPartitions, NewTopic

from testbed.waiting import PATIENCE_S, wait_until

# What a broker may answer while it starts, loads a coordinator or takes over a partition.
PASSING_ERRORS = {
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._WAIT_COORD,
}


@dataclass(frozen=True)
class Record:
    """To produce, `value` and `key` may be bytes, text, None, or anything else as JSON."""

    value: Any
    key: Any = None
    headers: Sequence[tuple[str, str | bytes | None]] = ()
    timestamp: int | None = None  # Milliseconds.
    partition: int | None = None
    offset: int | None = None  # Of a record that was read.

    def json(self) -> Any:
        return json.loads(self.value)


def unique_name(prefix: str = "t") -> str:
    """Returns a name for a topic, group or pipeline that is also a plain SQL identifier."""
    return f"{prefix}_{uuid.uuid4().hex[:10]}"


def retrying[T](call: Callable[[], T], *also: int) -> T:
    """Repeats `call` while it fails in a way that passes, or with one of the codes `also`."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return call()
        except KafkaException as failure:
            error = failure.args[0]
            may_pass = error.retriable() or error.code() in {*PASSING_ERRORS, *also}
            if not may_pass or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _checked(answers: list[TopicPartition]) -> list[TopicPartition]:
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    return answers


def _encode(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


class Writer:
    """A producer whose `produce` returns once the broker has every record."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.topics: set[str] = set()  # Those that it has written to.
        self.producer = Producer(
            {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "message.max.bytes": 100 << 20,
                "batch.size": 512 << 10,
                **config,
            }
        )

    def produce(self, topic: str, records: Iterable[object], partition: int | None = None) -> None:
        """Takes Records or bare values. `partition` is for those that name none."""
        self.topics.add(topic)
        errors: list[KafkaError] = []

        def delivered(error: KafkaError | None, _: Message) -> None:
            if error:
                errors.append(error)

        for count, item in enumerate(records, 1):
            record = item if isinstance(item, Record) else Record(item)
            target = partition if record.partition is None else record.partition
            self.producer.produce(
                topic,
                _encode(record.value),
                _encode(record.key),
                partition=-1 if target is None else target,
                timestamp=record.timestamp or 0,
                headers=list(record.headers),
                on_delivery=delivered,
            )
            if count % 50_000 == 0:
                self._flush()
        self._flush()
        if errors:
            raise KafkaException(errors[0])

    def _flush(self) -> None:
        if unsent := self.producer.flush(PATIENCE_S):
            raise TimeoutError(f"{unsent} records were not acknowledged")


class Kafka:
    """A broker's topics and groups."""

    unique_name = staticmethod(unique_name)

    def __init__(self, address: str) -> None:
        self.address = address
        self.args = ["--brokers", address]
        self.client_config: dict[str, Any] = {
            "bootstrap.servers": address,
            "log_level": 2,
            "reconnect.backoff.max.ms": 500,
        }
        self.admin = AdminClient(self.client_config)
        # Kept because a new one waits half a second for its id; dropped when a topic changes.
        self._writer: Writer | None = None
        self._open_transactions = 0

    def wait_for_coordinators(self) -> None:
        """Has the broker load its coordinators, which it otherwise does for their first client."""
        self._committed(unique_name("group"), [TopicPartition("none", 0)])
        self._transactional_writer()

    def topics(self) -> set[str]:
        return set(retrying(lambda: self.admin.list_topics(timeout=PATIENCE_S)).topics)

    def replicas_in_sync(self) -> dict[str, int]:
        """Returns for each topic the fewest that any of its partitions has."""
        topics = retrying(lambda: self.admin.list_topics(timeout=PATIENCE_S)).topics
        return {
            name: min((len(partition.isrs) for partition in topic.partitions.values()), default=0)
            for name, topic in topics.items()
        }

    def partitions(self, topic: str) -> list[int]:
        """Returns none of a topic that does not exist."""

        def ask() -> list[int]:
            found = self.admin.list_topics(topic, timeout=PATIENCE_S).topics[topic]
            if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(found.error)
            return sorted(found.partitions)

        return retrying(ask)

    def create_topic(
        self,
        name: str | None = None,
        partitions: int = 1,
        config: Mapping[str, str] | None = None,
        replicas: int = -1,  # The cluster's default.
    ) -> str:
        """Returns the topic's name, a unique one by default, once every partition has a leader."""
        topic = name or unique_name()
        request = NewTopic(topic, partitions, replicas, config=dict(config or {}))
        self._change(
            lambda: self.admin.create_topics([request])[topic], KafkaError.TOPIC_ALREADY_EXISTS
        )
        self._wait_for_leaders(topic, partitions)
        return topic

    def grow_topic(self, topic: str, partitions: int) -> None:
        """Returns once the topic has that many partitions, each with a leader."""
        self._writer = None
        request = NewPartitions(topic, partitions)
        self._change(
            lambda: self.admin.create_partitions([request])[topic], KafkaError.INVALID_PARTITIONS
        )
        self._wait_for_leaders(topic, partitions)

    def delete_topic(self, topic: str) -> None:
        self._writer = None
        self._change(
            lambda: self.admin.delete_topics([topic])[topic], KafkaError.UNKNOWN_TOPIC_OR_PART
        )
        wait_until(lambda: topic not in self.topics(), f"{topic} to go", interval=0.02)

    def delete_records(self, topic: str, before: int, partition: int = 0) -> None:
        """Removes the records below offset `before`, as retention would."""
        at = TopicPartition(topic, partition, before)
        self._change(lambda: next(iter(self.admin.delete_records([at]).values())))

    @staticmethod
    def _change(request: Callable[[], Future[Any]], done_already: int | None = None) -> None:
        """A request that timed out may have worked, and then its repeat gets `done_already`."""
        attempts = itertools.count()

        def attempt() -> None:
            is_repeat = next(attempts) > 0
            try:
                request().result()
            except KafkaException as failure:
                if not is_repeat or failure.args[0].code() != done_already:
                    raise

        retrying(attempt)

    def _wait_for_leaders(self, topic: str, partitions: int) -> None:
        wait_until(
            lambda: len(self.end_offsets(topic)) == partitions, f"leaders of {topic}", interval=0.02
        )

    def end_offsets(
        self, topic: str, isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED
    ) -> dict[int, int]:
        """Returns high watermarks, or with READ_COMMITTED the last stable offsets."""

        def ask() -> dict[int, int]:
            wanted = {TopicPartition(topic, p): OffsetSpec.latest() for p in self.partitions(topic)}
            answers = self.admin.list_offsets(wanted, isolation_level=isolation) if wanted else {}
            return {at.partition: answer.result().offset for at, answer in answers.items()}

        # The metadata names a new partition a moment before the broker has its log.
        return retrying(ask, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION)

    def is_settled(self, topic: str) -> bool:
        """Whether no transaction is open. A commit returns a moment before its records show."""
        return self.end_offsets(topic, IsolationLevel.READ_COMMITTED) == self.end_offsets(topic)

    def settle(self, *topics: str) -> None:
        """Waits for the outcome of each transaction that has written to the topics so far.

        Within a `transaction` block it returns at once, since that one cannot end.
        """
        for topic in () if self._open_transactions else topics:
            self._wait_for_stable(topic, self.end_offsets(topic))

    def _wait_for_stable(self, topic: str, ends: Mapping[int, int]) -> None:
        def reached() -> bool:
            stable = self.end_offsets(topic, IsolationLevel.READ_COMMITTED)
            return all(stable[partition] >= end for partition, end in ends.items())

        wait_until(reached, f"the transactions in {topic} to end", interval=0.02)

    def members(self, group: str) -> list[MemberDescription]:
        """Returns none of a group that does not exist."""

        def ask() -> list[MemberDescription]:
            try:
                return list(self.admin.describe_consumer_groups([group])[group].result().members)
            except KafkaException as failure:
                if failure.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                    raise
                return []

        return retrying(ask)

    def wait_for_no_members(self, group: str) -> None:
        """A process that has ended stays a member until it is heard to leave, or times out."""
        wait_until(lambda: not self.members(group), f"group {group} to be empty")

    def delete_group(self, group: str) -> None:
        self.wait_for_no_members(group)
        self._change(
            lambda: self.admin.delete_consumer_groups([group])[group], KafkaError.GROUP_ID_NOT_FOUND
        )

    def settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("topic", topic)
        entries = retrying(lambda: self.admin.describe_configs([resource])[resource].result())
        return {name: entry.value for name, entry in entries.items()}

    def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        """Returns the next offset of each partition that the group has committed."""
        wanted = [TopicPartition(topic, p) for p in self.partitions(topic)]
        return {at.partition: at.offset for at in self._committed(group, wanted) if at.offset >= 0}

    def _committed(self, group: str, wanted: list[TopicPartition]) -> list[TopicPartition]:
        with self.consumer(group) as consumer:
            return retrying(lambda: _checked(consumer.committed(wanted, timeout=PATIENCE_S)))

    def commit_offsets(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Commits for a group that has no members."""
        wanted = [TopicPartition(topic, p, offset) for p, offset in offsets.items()]
        with self.consumer(group) as consumer:
            retrying(lambda: _checked(consumer.commit(offsets=wanted, asynchronous=False)))

    def produce(
        self,
        topic: str,
        records: Iterable[object],
        partition: int | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        """As `Writer.produce`, with librdkafka properties in `config`."""
        if config:
            writer = Writer({**self.client_config, **config})
        else:
            writer = self._writer = self._writer or Writer(self.client_config)
        writer.produce(topic, records, partition)

    @contextlib.contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[Writer]:
        """Holds a transaction open for the block, then commits or aborts it, and `settle`s."""
        writer = self._transactional_writer()
        writer.producer.begin_transaction()
        self._open_transactions += 1
        try:
            yield writer
        finally:
            self._open_transactions -= 1
        finish = writer.producer.commit_transaction if commit else writer.producer.abort_transaction
        retrying(lambda: finish(PATIENCE_S))
        self.settle(*writer.topics)

    def _transactional_writer(self) -> Writer:
        # The broker aborts a transaction at its timeout, however slow the machine is.
        config = {"transactional.id": unique_name("txn"), "transaction.timeout.ms": 900_000}
        writer = Writer({**self.client_config, **config})
        retrying(lambda: writer.producer.init_transactions(PATIENCE_S))
        return writer

    def consumer(self, group: str = "unused", config: Mapping[str, Any] | None = None) -> Consumer:
        """Returns a reader of committed records that commits nothing by itself."""
        return Consumer(
            {
                **self.client_config,
                "group.id": group,
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 5,
                **(config or {}),
            }
        )

    def scan(self, topic: str, timeout: float = PATIENCE_S) -> Iterator[Message]:
        """Yields committed messages, up to the end or the first open transaction."""
        unfinished = set(self.partitions(topic))
        if not unfinished:
            raise LookupError(f"there is no topic {topic}")
        deadline = time.monotonic() + timeout
        with self.consumer(config={"enable.partition.eof": True}) as consumer:
            # Without a leader at hand, it would look for the first offset half a second later.
            retrying(lambda: consumer.list_topics(topic, timeout=PATIENCE_S))
            consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in unfinished])
            while unfinished:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"partitions {unfinished} of {topic} did not end")
                for message in consumer.consume(10_000, 0.02):
                    if not (error := message.error()):
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    elif error.code() not in PASSING_ERRORS:
                        raise KafkaException(error)

    def read(self, topic: str) -> list[Record]:
        """Settles, and returns what `scan` yields by partition and offset, as bytes."""
        self.settle(topic)
        records = [
            Record(
                value=message.value(),
                key=message.key(),
                headers=list(message.headers() or ()),  # type: ignore[arg-type]
                timestamp=message.timestamp()[1],
                partition=message.partition(),
                offset=message.offset(),
            )
            for message in self.scan(topic)
        ]
        return sorted(records, key=lambda record: (record.partition, record.offset))
