"""Keyword arguments: their types, and their spelling for the pipeline file's parser."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from numbers import Integral
from typing import Literal, TypedDict

from ._errors import ConfigError, expected

type Names = str | Sequence[str]
type Path = str | os.PathLike[str]
type Duration = str | timedelta
type Properties = Mapping[str, str | int | float | bool]
type Bound = str | date | int | Mapping[int, int]
type Format = Literal["json", "avro", "protobuf", "arrow", "text", "bytes"]
type KeyFormat = Literal["text", "json", "avro", "protobuf"]
type Compression = Literal["none", "gzip"]
type Nested = Literal["native", "json"]
type Policy = Literal["dead_letter", "skip", "fail"]


class KafkaKeys(TypedDict, total=False):
    brokers: str
    client: Properties
    registry: str
    registry_client: Properties


class StateKeys(TypedDict, total=False):
    store: Path
    s3: Properties
    barrier_group: str
    keep_cuts: int


class PipelineKeys(KafkaKeys, StateKeys, total=False):
    on_bad_record: Policy
    commit_every: Duration
    commit_rows: int
    rejects_to: str
    max_bad_in_a_row: int
    catalog: Path
    data: Path
    compact: bool
    keep_snapshots: Duration
    keep_old_files: Duration
    state: StateKeys


class DecodingKeys(TypedDict, total=False):
    format: Format
    compression: Compression
    columns: Names
    column_types: Names
    max_columns: int
    on_mismatch: Literal["reject", "rescue", "null"]
    on_unknown_field: Literal["ignore", "rescue", "reject"]
    time_unit: Literal["s", "ms", "us", "ns"]
    schema: Path
    message: str
    framing: str
    envelope: str


class SourceKeys(DecodingKeys, total=False):
    topic: str
    topics: Sequence[str]
    topic_pattern: str
    start: str | date
    on_bad_record: Policy | Literal["rescue"]
    time: str
    max_delay: Duration
    max_ahead: Duration
    idle_after: Duration
    partitioned_by: Names
    connect: Properties
    key_format: KeyFormat


class ReadKeys(KafkaKeys, DecodingKeys, total=False):
    start: Bound
    end: Bound
    partitions: int | Sequence[int]
    follow: bool
    metadata: bool
    nested: Nested
    on_bad_record: Literal["fail", "skip", "rescue"]


class LookupKeys(TypedDict, total=False):
    file: Path
    table: str
    topic: str
    format: str
    columns: Names
    schema: Path
    message: str
    reload_every: Duration


class TableKeys(TypedDict, total=False):
    key: Names
    metadata: bool
    nested: Nested
    partition_by: Names
    order_by: str
    on_absent: Literal["null", "keep"]


class EncodingKeys(TypedDict, total=False):
    format: Format
    compression: Compression
    key: Names
    key_format: KeyFormat
    schema: Path
    message: str
    subject: str
    registration: str
    framing: str


class TopicKeys(EncodingKeys, total=False):
    delivery: Literal["exactly_once", "at_least_once"]


class WriteKeys(KafkaKeys, EncodingKeys, total=False):
    partitions: int


def quoted(text: str, name: str) -> str:
    """A TOML string."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ConfigError(f"{name!a}: this is not valid Unicode") from None
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def duration_text(duration: Duration) -> str:
    """Leaves what is not a whole number of milliseconds for the parser to refuse."""
    if not isinstance(duration, timedelta):
        return str(duration)
    seconds, rest = divmod(duration, timedelta(seconds=1))
    return f"{duration / timedelta(milliseconds=1):.15g}ms" if rest else f"{seconds}s"


def spell(value: object, name: str) -> str:
    """`value` as TOML. `name` is for messages."""
    match value:
        case bool():
            return str(value).lower()
        case Integral():
            if abs(int(value)) >= 1 << 63:
                raise ConfigError(f"{name}: this number is too large")
            return str(int(value))
        case float():
            return repr(float(value))
        case str():
            return quoted(value, name)
        case os.PathLike():
            return quoted(os.path.abspath(os.fsdecode(value)), name)
        case timedelta():
            return quoted(duration_text(value), name)
        case date():
            return quoted(value.isoformat(), name)
        case list() | tuple() | range():
            return "[" + ", ".join(spell(item, name) for item in value) + "]"
        case Mapping():
            return "{" + ", ".join(settings(value, f"{name}.")) + "}"
    raise expected(name, "text, a number, a bool, a time, a path, a list or a dict", value)


def settings[Key](keys: Mapping[Key, object], prefix: str = "") -> list[str]:
    """One TOML setting for each of `keys` that is not None."""
    return [
        f"{quoted(str(key), prefix)} = {spell(value, f'{prefix}{key}')}"
        for key, value in keys.items()
        if value is not None
    ]


def to_toml(keys: Mapping[str, object]) -> str:
    return "\n".join(settings(keys))
