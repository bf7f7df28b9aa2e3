"""Our side of the Python jobs. Each ends by logging the CPU time that its work took."""

import json
import sys
import time

import pyarrow as pa
import tailrace


def read(brokers: str, topic: str, encoding: str, registry: str, output: str) -> float:
    keys = {"format": encoding, "registry": registry or None}
    started = time.process_time()
    rows = tailrace.read(topic, brokers=brokers, **keys).read_all()  # type: ignore[arg-type]
    cpu_s = time.process_time() - started
    with pa.ipc.new_stream(output, rows.schema) as stream:
        stream.write_table(rows)
    return cpu_s


def _after(step: str, stream: tailrace.Stream) -> tailrace.Stream:
    return stream.map_batches(lambda batch: batch) if step == "identity" else stream


def _run(job: tailrace.Pipeline) -> float:
    started = time.process_time()
    job.run(until_end=True)
    return time.process_time() - started


def keep_some(
    step: str, condition: str, client: str, brokers: str, topic: str, name: str, commit_ms: str
) -> float:
    job = tailrace.Pipeline(
        name, brokers=brokers, client=json.loads(client), commit_every=f"{commit_ms}ms"
    )
    columns = (
        "event_id varchar,ts varchar,user_id bigint,type varchar,country varchar,amount double"
    )
    clicks = _after(step, job.source(topic, columns=columns.split(",")))
    query = f"SELECT event_id, ts, user_id, country, amount FROM self WHERE {condition}"
    clicks.sql(query).to_topic(name)
    return _run(job)


def table(step: str, brokers: str, topic: str, name: str, catalog: str, data: str) -> float:
    job = tailrace.Pipeline(name, brokers=brokers, catalog=catalog, data=data)
    _after(step, job.source(topic)).to_table(topic)
    return _run(job)


if __name__ == "__main__":
    side = {"read": read, "filter": keep_some, "table": table}[sys.argv[1]]
    print(side(*sys.argv[2:]), file=sys.stderr)  # type: ignore[operator]
