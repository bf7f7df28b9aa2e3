"""A Kafka Connect config with three transforms, beside `ingest` of the same topic."""

import json
from functools import partial
from pathlib import Path

from bench.check import digest, expect
from bench.job import TAILRACE, Job
from bench.lake_jobs import json_job
from bench.measure import Cost, whole_process
from bench.topics import load_json
from bench.workloads import Input
from testbed.connect import JSON_CONVERTER
from testbed.kafka import Kafka, unique_name
from testbed.lake import Lake

_PACKAGE = "org.apache.kafka.connect.transforms"
_CONVERSION = {
    "key.converter": JSON_CONVERTER,
    "key.converter.schemas.enable": "false",
    "value.converter": JSON_CONVERTER,
    "value.converter.schemas.enable": "false",
    "transforms": "time,cast,rename",
    "transforms.time.type": f"{_PACKAGE}.TimestampConverter$Value",
    "transforms.time.field": "ts",
    "transforms.time.format": "yyyy-MM-dd'T'HH:mm:ss.SSSX",
    "transforms.time.target.type": "Timestamp",
    "transforms.cast.type": f"{_PACKAGE}.Cast$Value",
    "transforms.cast.spec": "qty:int32,user_id:string",
    "transforms.rename.type": f"{_PACKAGE}.ReplaceField$Value",
    "transforms.rename.renames": "type:event_type,session:session_id",
}
_TRUTH = """
    SELECT * EXCLUDE (i)
        REPLACE (ts::TIMESTAMP AS ts, user_id::VARCHAR AS user_id, qty::INTEGER AS qty)
        RENAME (session AS session_id, type AS event_type)
    FROM truth"""


def _connector(kafka: Kafka, source: Input, topic: str, directory: Path) -> Cost:
    lake = Lake(directory)
    config = {
        "name": unique_name("bench"),
        "connector.class": "DucklakeSinkConnector",
        "topics": topic,
        "ducklake.catalog_uri": lake.catalog,
        "ducklake.data_path": lake.data,
        "errors.tolerance": "all",
        f"ducklake.table.{topic}.auto-create": "true",
    }
    path = directory / "sink.json"
    path.write_text(json.dumps(config | _CONVERSION))
    command = [TAILRACE, "run", path, *kafka.args, "--until-end"]
    cost = whole_process(command, directory, source.records)
    with lake.connect() as table, source.connect() as truth:
        expect(
            digest(table, f"SELECT * EXCLUDE (_inserted_at) FROM {topic}"), digest(truth, _TRUTH)
        )
    return cost


def connect_job(kafka: Kafka, source: Input) -> Job:
    return Job(
        "connect",
        source.records,
        {
            "Tailrace, a connector": partial(_connector, kafka, source, load_json(kafka, source)),
            "Tailrace, ingest": json_job(kafka, source).sides["Tailrace"],
        },
    )
