"""The clicks, each time with one thing changed that real topics differ in."""

from dataclasses import replace
from typing import Any

from bench.workloads import CLICKS, Column, Workload, with_value

DEPTH = 12


def _shape(name: str, base: Workload = CLICKS, **changes: Any) -> Workload:
    return replace(base, name=name, default_records=1_000_000, **changes)


def _members(colon: str) -> str:
    """SQL for a list of each field's JSON text."""
    values = {c.name: "rfc3339(ts)" if c.name == "ts" else c.name for c in CLICKS.columns}
    members = (f"""'"{name}"{colon}' || to_json({value})""" for name, value in values.items())
    return f"[{', '.join(members)}]"


def _object(members: str, comma: str) -> str:
    return f"'{{' || array_to_string({members}, '{comma}') || '}}'"


def _shuffled() -> Workload:
    ranked = f"[(draw(i, 20 + n, 1000000), member) FOR member, n IN {_members(':')}]"
    return _shape("shuffled", json=_object(f"[pair[2] FOR pair IN list_sort({ranked})]", ","))


def _deep() -> Workload:
    value = "[draw(i, 20, 1000), draw(i, 21, 1000)]"
    for level in range(DEPTH):
        value = f"{{id: draw(i, {22 + level}, 1000), part: {value}}}"
    columns = (*CLICKS.columns, Column("context", "JSON", f"to_json({value})"))
    return _shape("deep", columns=columns, json=CLICKS.json.replace("})", ", context: context})"))


def _escapes() -> Workload:
    line = """chr(9) || 'at "café" C:\\shop\\' || draw(i, 20 + n, 100000) || '.java' || chr(10)"""
    long = with_value(CLICKS, "url", f"array_to_string([{line} FOR n IN range(32)], '')")
    json = f"replace({CLICKS.json}, 'é', '\\u00e9')"
    return _shape("escapes", long, json=json)


def _bad() -> Workload:
    json = f"""CASE draw(i, 20, 20)
        WHEN 0 THEN left({CLICKS.json}, 150)
        WHEN 1 THEN replace({CLICKS.json}, '"amount":', '"amount":0,"amount":')
        ELSE {CLICKS.json}::VARCHAR END"""
    return _shape("bad", json=json, is_bad="draw(i, 20, 20) < 2")


MANY_PARTITIONS = _shape("partitions200", partitions=200)
_ONE_BUSY_USER = "if(draw(i, 20, 10) = 0, draw(i, 5, 100000), 7)"

SHAPES = {
    shape.name: shape
    for shape in (
        _shape("plain"),
        _shape("spaced", json=_object(_members(": "), ", ")),
        _shuffled(),
        _deep(),
        _escapes(),
        _bad(),
        _shape("headers", has_headers=True),
        _shape("skewed", with_value(CLICKS, "user_id", _ONE_BUSY_USER)),
        _shape("partitions1", partitions=1),
        MANY_PARTITIONS,
        _shape("batches16k", producer=(("batch.size", "16384"),)),
        *(
            _shape(codec, producer=(("compression.type", codec),))
            for codec in ("none", "snappy", "zstd", "gzip")
        ),
    )
}
