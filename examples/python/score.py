"""Scores a topic of orders into a table, exactly once: score.py BROKERS TOPIC CATALOG DATA"""

import sys

import pyarrow as pa
import pyarrow.compute as pc
import tailrace


def score(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A stand-in for a model. An order that it cannot score raises, and so becomes a reject."""
    return batch.append_column("score", pc.log10_checked(batch["amount"]))


def main(brokers: str, topic: str, catalog: str, data: str) -> None:
    job = tailrace.Pipeline(f"{topic}-scores", brokers=brokers, catalog=catalog, data=data)
    orders = job.source(topic, columns=["id bigint not null", "country varchar", "amount double"])
    orders.map_batches(score, on_bad_record="dead_letter").to_table("scored")
    print(job.run(until_end=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
