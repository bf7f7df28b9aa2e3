"""Seeded inputs, each a pure function of the record's number, computed by DuckDB."""

import math
from dataclasses import dataclass, replace

import duckdb

from testbed.lake import connect_duckdb


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    value: str  # SQL over the record's number, `i`.
    repetitive: bool = False  # Worth a dictionary, for the peer that has to be told.
    optional: bool = False  # For the formats that have a schema.


@dataclass(frozen=True)
class Workload:
    name: str
    default_records: int
    columns: tuple[Column, ...]
    key: str  # SQL over `i` and the columns, as is `json`.
    json: str
    is_bad: str = "false"  # SQL for the records that no table or topic should get.
    partitions: int = 4
    producer: tuple[tuple[str, str], ...] = ()  # Properties, in place of the usual ones.
    has_headers: bool = False


@dataclass(frozen=True)
class Input:
    workload: Workload
    records: int
    seed: int

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Returns a DuckDB with `i` and the columns of every record in `sent`, and of the good in
        `truth`."""
        connection = connect_duckdb()
        columns = ", ".join(f'({c.value})::{c.type} AS "{c.name}"' for c in self.workload.columns)
        connection.execute(f"""
            CREATE MACRO draw(i, salt, below) AS
                (hash(i * 256 + salt + ({self.seed}::BIGINT << 44)) % below::UBIGINT)::BIGINT;
            CREATE MACRO rfc3339(t) AS
                strftime(make_timestamp(epoch_us(t)), '%Y-%m-%dT%H:%M:%S.%gZ');
            CREATE VIEW sent AS SELECT i, {columns} FROM range({self.records}) numbers(i);
            CREATE VIEW truth AS FROM sent WHERE NOT ({self.workload.is_bad})""")
        return connection


def _one_of(salt: int, words: str) -> str:
    return f"{words.split()}[1 + draw(i, {salt}, {len(words.split())})]"


def _clicks() -> Workload:
    uuid = (
        "printf('%08x-%04x-4%03x-%04x-%012x', draw(i, 0, 4294967296), draw(i, 1, 65536),"
        " draw(i, 2, 4096), 32768 + draw(i, 3, 16384), draw(i, 4, 281474976710656))"
    )
    countries = "US GB DE FR JP BR IN CA AU NZ ES IT NL SE MX KR"
    columns = (
        Column("event_id", "VARCHAR", uuid),
        Column("ts", "TIMESTAMPTZ", "make_timestamptz(1767225600000000 + i // 10 * 1000)"),
        Column("user_id", "BIGINT", "draw(i, 5, 100000)"),
        Column("session", "BIGINT", "draw(i, 6, 1073741824)"),
        Column("type", "VARCHAR", _one_of(7, "page_view click search add_to_cart purchase"), True),
        Column("country", "VARCHAR", _one_of(8, countries), True),
        Column("browser", "VARCHAR", _one_of(9, "chrome firefox safari edge opera samsung"), True),
        Column("url", "VARCHAR", "'https://shop.example/products/sku' || draw(i, 10, 5000)", True),
        Column("amount", "DOUBLE", "draw(i, 11, 100000) / 100"),
        Column("qty", "BIGINT", "1 + draw(i, 12, 9)"),
        Column("mobile", "BOOLEAN", "draw(i, 13, 2)"),
    )
    members = (f"{c.name}: " + ("rfc3339(ts)" if c.name == "ts" else c.name) for c in columns)
    return Workload("clicks", 8_000_000, columns, "user_id", f"to_json({{{', '.join(members)}}})")


_KINDS = [
    ("BIGINT", "draw(i, {}, 1000000)"),
    ("DOUBLE", "draw(i, {}, 100000) / 100"),
    ("VARCHAR", "'v' || draw(i, {}, 1000)"),
    ("BOOLEAN", "draw(i, {}, 2) = 1"),
]


def _sparse() -> Workload:
    fields, present = 200, 20
    # A record starts at some field and steps by a stride that visits all of them. That gives it
    # one of 16,000 orders, and tells a field's place in the record by the stride's inverse.
    strides = [n for n in range(fields) if math.gcd(n, fields) == 1]
    first = f"draw(i, 200, {fields})"
    stride = f"{strides}[1 + draw(i, 201, {len(strides)})]"
    inverse = f"{[pow(n, -1, fields) for n in strides]}[1 + draw(i, 201, {len(strides)})]"

    def column(field: int) -> Column:
        sql_type, value = _KINDS[field % len(_KINDS)]
        place = f"({field + fields} - {first}) * {inverse} % {fields}"
        value = f"CASE WHEN {place} < {present} THEN {value.format(field)} END"
        return Column(f"field_{field}", sql_type, value, sql_type == "VARCHAR")

    cases = " ".join(
        f"WHEN {kind} THEN to_json({value.format('field')})"
        for kind, (_, value) in enumerate(_KINDS)
    )
    members = f"""list_transform(
        list_transform(range({present}), lambda place: ({first} + place * {stride}) % {fields}),
        lambda field: '"field_' || field || '":' || CASE field % {len(_KINDS)} {cases} END)"""
    json = f"'{{' || array_to_string({members}, ',') || '}}'"
    return Workload("sparse", 2_000_000, tuple(map(column, range(fields))), "i", json)


def _tiny() -> Workload:
    columns = (
        Column("id", "BIGINT", "10000000 + i"),
        Column("sensor", "VARCHAR", "'dev-' || (1000 + draw(i, 0, 1000))", True),
        Column("value", "DOUBLE", "draw(i, 1, 100000) / 100"),
    )
    json = "to_json({id: id, sensor: sensor, value: value})"
    return Workload("tiny", 8_000_000, columns, "sensor", json)


def _all_of(name: str, default_records: int, columns: tuple[Column, ...]) -> Workload:
    members = ", ".join(f"{column.name}: {column.name}" for column in columns)
    return Workload(name, default_records, columns, "i", f"to_json({{{members}}})")


def _nested() -> Workload:
    address = (
        "{street: draw(i, 3, 900) || ' Mill Lane', city: 'city-' || draw(i, 4, 300),"
        f" country: {_one_of(5, 'US GB DE FR JP BR IN CA')}}}"
    )
    line = (
        "{sku: 'sku' || draw(i, 20 + n, 5000), qty: 1 + draw(i, 30 + n, 9),"
        " price: draw(i, 40 + n, 100000) / 100}"
    )
    columns = (
        Column("id", "BIGINT", "10000000 + i"),
        Column(
            "customer",
            "STRUCT(id BIGINT, name VARCHAR,"
            " address STRUCT(street VARCHAR, city VARCHAR, country VARCHAR))",
            f"{{id: draw(i, 1, 100000), name: 'name-' || draw(i, 2, 100000), address: {address}}}",
        ),
        Column(
            "lines",
            "STRUCT(sku VARCHAR, qty BIGINT, price DOUBLE)[]",
            f"[{line} FOR n IN range(1 + draw(i, 6, 5))]",
        ),
        Column("tags", "VARCHAR[]", "['tag' || draw(i, 50 + n, 40) FOR n IN range(draw(i, 7, 4))]"),
        Column(
            "labels",
            "MAP(VARCHAR, VARCHAR)",
            # In the order that libprotobuf's deterministic mode writes, since digests see order.
            f"MAP {{'campaign': 'c' || draw(i, 9, 100), 'channel': {_one_of(8, 'web app shop')}}}",
        ),
        Column(
            "coupon",
            "STRUCT(code VARCHAR, percent BIGINT)",
            "if(draw(i, 10, 4) = 0, {code: 'SAVE' || draw(i, 11, 100), percent: 10}, NULL)",
            optional=True,
        ),
    )
    return _all_of("nested", 100_000, columns)


def _wide() -> Workload:
    def column(field: int) -> Column:
        sql_type, template = _KINDS[field % len(_KINDS)]
        value, optional = template.format(field), field // len(_KINDS) % 2 == 1
        if optional:
            value = f"if(draw(-i - 1, {field}, 2) = 0, {value}, NULL)"
        return Column(f"field_{field}", sql_type, value, optional=optional)

    return _all_of("wide", 25_000, tuple(map(column, range(200))))


def with_value(workload: Workload, column: str, value: str) -> Workload:
    columns = (replace(c, value=value) if c.name == column else c for c in workload.columns)
    return replace(workload, columns=tuple(columns))


CLICKS, SPARSE, TINY = _clicks(), _sparse(), _tiny()
# For the codecs alone.
FLAT, NESTED, WIDE = replace(CLICKS, name="flat", default_records=200_000), _nested(), _wide()
