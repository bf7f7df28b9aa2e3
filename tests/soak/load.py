"""The input: orders, their payments, and changes to accounts, at a steady rate."""

import json
import random
import time
from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from confluent_kafka import KafkaException

from testbed.kafka import Kafka, Writer
from testbed.waiting import PATIENCE_S

TICK_S = 0.1
ORDERS_A_TICK = 15
CHANGES_A_TICK = 10
START = datetime(2026, 1, 1)
COUNTRIES = ["BR", "KE", "NZ"]

PARTITIONS = {"orders": 4, "payments": 3, "accounts": 4}
COLUMNS = {
    "orders": {"t": "timestamp", "country": "varchar", "customer": "bigint", "amount": "bigint"},
    "payments": {"t": "timestamp", "amount": "bigint"},
    "accounts": {"name": "varchar", "amount": "bigint"},
}


class Sent(NamedTuple):
    """A record that the brokers have acknowledged."""

    topic: str
    partition: int
    offset: int
    key: str
    value: str | None
    tick: int


def spoil(rng, row):
    """Returns the row as JSON, of which one in 200 is cut short, mistyped or without its id."""
    if rng.random() > 1 / 200:
        return json.dumps(row)
    without_id = {name: value for name, value in row.items() if name != "id"}
    return rng.choice(
        [json.dumps(row)[:-1], json.dumps(row | {"amount": "lots"}), json.dumps(without_id)]
    )


def rows_of(rng, tick):
    """Yields each topic, key and row, which is None for a delete."""

    def moment():  # Out of order, and now and then by enough to be late.
        at = START + timedelta(seconds=tick * TICK_S - rng.expovariate(2.5))
        return at.isoformat(timespec="milliseconds")

    for order in range(tick * ORDERS_A_TICK, (tick + 1) * ORDERS_A_TICK):
        customer = int(rng.paretovariate(0.6)) % 200
        row = {"id": order, "t": moment(), "country": rng.choice(COUNTRIES), "customer": customer}
        yield "orders", order, row | {"amount": rng.randrange(1000)}
        if rng.random() < 0.5:
            paid = order - rng.randrange(200 * ORDERS_A_TICK)
            row = {"id": paid, "t": moment(), "amount": rng.randrange(1000)}
            yield "payments", rng.randrange(1000), row
    for _ in range(CHANGES_A_TICK):
        account = rng.randrange(5000)
        row = {"id": account, "name": f"as of {tick}", "amount": rng.randrange(1000)}
        yield "accounts", account, None if rng.random() < 0.1 else row


class Load:
    """Its records depend on the seed alone. An outage only delays them."""

    def __init__(self, kafka: Kafka, seed: int, seconds: float):
        for topic, partitions in PARTITIONS.items():
            kafka.create_topic(topic, partitions)
        self._rng = random.Random(f"load {seed}")
        self._producer = Writer({**kafka.client_config, "message.timeout.ms": 0}).producer
        self._ticks = round(seconds / TICK_S)
        self._next_tick = 0
        self._began = time.monotonic()
        self._partitions = defaultdict(list)

    def send_what_is_due(self):
        due = min(self._ticks, int((time.monotonic() - self._began) / TICK_S))
        for tick in range(self._next_tick, due):
            for topic, key, row in rows_of(self._rng, tick):
                self._send(topic, str(key), row and spoil(self._rng, row), tick)
        self._next_tick = due
        self._producer.poll(0)

    def _send(self, topic, key, value, tick):
        def note(error, message):
            if error:
                raise KafkaException(error)
            sent = Sent(topic, message.partition(), message.offset(), key, value, tick)
            self._partitions[topic, sent.partition].append(sent)

        self._producer.produce(topic, value, key, on_delivery=note)

    def finish(self) -> list[Sent]:
        """Returns every record, once all are acknowledged."""
        self.send_what_is_due()
        if unsent := self._producer.flush(PATIENCE_S):
            raise TimeoutError(f"{unsent} records were not acknowledged")
        return [sent for partition in self._partitions.values() for sent in partition]

    def seconds_behind(self, topic: str, offsets: dict[int, int]) -> float:
        """Returns the age of the oldest record that a reader at `offsets` has still to read."""
        ages = [0.0]
        for partition in range(PARTITIONS[topic]):
            log, offset = self._partitions[topic, partition], offsets.get(partition, 0)
            if offset < len(log):
                ages.append(time.monotonic() - self._began - log[offset].tick * TICK_S)
        return max(ages)
