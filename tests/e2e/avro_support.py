"""Random Avro schemas and values, and one plain form for what fastavro and Arrow make of them."""

import io
import json
import math
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from uuid import UUID

import fastavro
import pyarrow as pa

PRIMITIVES = ["boolean", "int", "long", "float", "double", "bytes", "string"]
LOGICAL = [("int", "date"), ("int", "time-millis"), ("long", "time-micros"), ("string", "uuid")]
LOGICAL += [("long", f"{p}timestamp-{u}") for p in ("", "local-") for u in ("millis", "micros")]
LOGICAL += [("long", "made-up"), ("string", "date")]
NAMED = ("record", "enum", "fixed")
EXACT = Context(prec=100)


def kind_of(schema):
    return (
        "union"
        if isinstance(schema, list)
        else schema
        if isinstance(schema, str)
        else schema["type"]
    )


def branch_name(schema):
    return schema["name"] if kind_of(schema) in NAMED else kind_of(schema)


def write(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def named_types(schema, found=None, space=""):
    """By full name, which each definition is given too."""
    found = {} if found is None else found
    if isinstance(schema, list):
        for branch in schema:
            named_types(branch, found, space)
    elif isinstance(schema, dict):
        if schema["type"] in NAMED:
            if "." not in schema["name"] and (space := schema.get("namespace", space)):
                schema["name"] = f"{space}.{schema['name']}"
            space = schema["name"].rpartition(".")[0]
            found[schema["name"]] = schema
        inner = [field["type"] for field in schema.get("fields", [])]
        for child in inner + [schema[key] for key in ("items", "values") if key in schema]:
            named_types(child, found, space)
    return found


class Generator:
    """With `recursive`, records hold themselves and there are no logical types."""

    def __init__(self, rng, recursive, max_digits=76):
        self.rng, self.recursive, self.max_digits = rng, recursive, max_digits
        self.named, self.closed, self.open = {}, [], []

    def define(self, kind, **rest):
        name = f"{self.rng.choice(['a', 'a.b'])}.T{len(self.named)}"
        self.named[name] = {"type": kind, "name": name, **rest}
        return self.named[name]

    def record(self, depth=0):
        record = self.define("record", fields=[])
        self.open.append(record["name"])
        for number in range(self.rng.randint(0 if depth else 1, 4 if depth else 8)):
            record["fields"].append({"name": f"f{number}", "type": self.schema(depth + 1)})
        self.closed.append(self.open.pop())
        return record

    def scalar(self):
        rng, pick = self.rng, self.rng.random()
        if pick < 0.1:
            return self.define(
                "enum", symbols=[f"S{n}" * (1 + n) for n in range(rng.randint(1, 70))]
            )
        if pick < 0.2:
            return self.define("fixed", size=rng.choice([1, 12, 16, 70, 1100]))
        if pick < 0.6 or self.recursive:
            return rng.choice(PRIMITIVES)
        if pick < 0.85:
            return dict(zip(("type", "logicalType"), rng.choice(LOGICAL), strict=True))
        precision = min(rng.choice([1, 9, 18, 38, 39, 76]), self.max_digits)
        decimal = {
            "logicalType": "decimal",
            "precision": precision,
            "scale": rng.randint(0, precision),
        }
        if pick < 0.93:
            return {"type": "bytes", **decimal}
        return self.define("fixed", size=precision // 2 + rng.randint(1, 3), **decimal)

    def schema(self, depth, in_union=False):
        rng, pick = self.rng, self.rng.random()
        if self.recursive and pick < 0.15 and not in_union:
            again = rng.choice(self.open)
            return rng.choice([["null", again], {"type": "array", "items": again}])
        if depth > 3 or pick < 0.45:
            return self.scalar()
        if pick < 0.5 and self.closed:
            return rng.choice(self.closed)
        if pick < 0.6:
            return self.record(depth)
        if pick < 0.7:
            return {"type": "array", "items": self.schema(depth + 1)}
        if pick < 0.8 or in_union:
            return {"type": "map", "values": self.schema(depth + 1)}
        branches = [self.schema(depth + 1, in_union=True)]
        # A second branch defines no name, so that it can be dropped if the union has its kind.
        extra = rng.sample(PRIMITIVES, rng.choice([0, 0, 1, 3])) + ["null"] * rng.randint(0, 1)
        branches += [name for name in extra if name != branch_name(branches[0])]
        if self.closed and (name := rng.choice(self.closed)) != branch_name(branches[0]):
            return [*branches, name] if rng.random() < 0.2 else branches
        return rng.sample(branches, len(branches))

    def integer(self, bits):
        bits = self.rng.randint(1, bits)
        low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
        return self.rng.choice([low, high, self.rng.randint(low, high)])

    def text(self):
        letters = self.rng.choice(["abc", 'a"\\\n\0é€😀'])
        return "".join(
            self.rng.choices(letters, k=self.rng.choice([0, 1, 15, 16, 17, 63, 65, 200]))
        )

    def logical(self, schema):
        rng, logical = self.rng, schema["logicalType"]
        if logical == "decimal":
            most = 10 ** rng.randint(1, schema["precision"]) - 1
            digits = rng.choice([most, -most, rng.randint(-most, most)])
            return Decimal(digits).scaleb(-schema["scale"], EXACT)
        if logical == "uuid":
            return str(UUID(int=rng.getrandbits(128)))
        if logical.startswith("time-"):
            return rng.randrange(86_400_000 * (1000 if logical.endswith("micros") else 1))
        if "timestamp" in logical:
            return self.integer(45)
        return self.integer(20) if schema["type"] == "int" else self.value(schema["type"])

    def value(self, schema, depth=0):
        """A union's branch is given by name, as fastavro takes it."""
        rng = self.rng
        schema = self.named.get(schema, schema) if isinstance(schema, str) else schema
        if isinstance(schema, dict) and "logicalType" in schema:
            return self.logical(schema)
        count = (
            rng.choice([0, 1, 2, 10 if depth < 2 and rng.random() < 0.3 else 1]) if depth < 5 else 0
        )
        match kind_of(schema):
            case "null":
                return None
            case "boolean":
                return rng.random() < 0.5
            case "int" | "long" as kind:
                return self.integer(32 if kind == "int" else 64)
            case "float" | "double" as kind:
                code = "f" if kind == "float" else "d"
                [number] = struct.unpack(code, rng.randbytes(struct.calcsize(code)))
                number = math.nan if math.isnan(number) else number
                return rng.choice([number, number, 0.0, -0.0, math.inf, -math.inf, math.nan])
            case "bytes":
                return rng.randbytes(rng.choice([0, 1, 64, 65, 130]))
            case "string":
                return self.text()
            case "fixed":
                return rng.randbytes(schema["size"])
            case "enum":
                return rng.choice(schema["symbols"])
            case "array":
                return [self.value(schema["items"], depth + 1) for _ in range(count)]
            case "map":
                return {self.text(): self.value(schema["values"], depth + 1) for _ in range(count)}
            case "record":
                return {f["name"]: self.value(f["type"], depth + 1) for f in schema["fields"]}
        branch = "null" if depth >= 5 and "null" in schema else rng.choice(schema)
        return (branch_name(branch), self.value(branch, depth + 1))


def plain(value):
    """Compares equal exactly when the values are the same, whichever library made them."""
    match value:
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list():
            return [plain(item) for item in value]
        case float():
            return ("float", repr(value))
        case bool():
            return ("bool", value)
        case UUID():
            return str(value)
        case datetime():
            return (
                "time",
                value.astimezone(UTC).isoformat() if value.tzinfo else value.isoformat(),
            )
        case date() | time() | timedelta() | Decimal():
            return (type(value).__name__, value)
    return value


class Columns:
    """Turns what Arrow holds for a schema back into the values that fastavro reads."""

    def __init__(self, schema):
        self.schema = json.loads(json.dumps(schema))
        self.named = named_types(self.schema)

    def rows(self, table):
        rows = table.to_pylist()
        if kind_of(self.schema) != "record":
            rows = [row["value"] for row in rows]
        return [self._value(self.schema, row, as_json=False) for row in rows]

    def _value(self, schema, value, as_json):
        schema = self.named.get(schema, schema) if isinstance(schema, str) else schema
        if value is None:
            return None
        match kind_of(schema):
            case "union":
                branches = {branch_name(branch): branch for branch in schema if branch != "null"}
                if len(branches) == 1 and not as_json:
                    return self._value(*branches.values(), value, as_json)
                [(name, held)] = [item for item in value.items() if item[1] is not None]
                return self._value(branches[name], held, as_json)
            case "record":
                if isinstance(value, str):
                    value, as_json = json.loads(value), True
                assert len(value) == len(schema["fields"])
                types = {field["name"]: field["type"] for field in schema["fields"]}
                return {name: self._value(types[name], value[name], as_json) for name in types}
            case "array":
                return [self._value(schema["items"], item, as_json) for item in value]
            case "map":
                return {
                    k: self._value(schema["values"], v, as_json) for k, v in dict(value).items()
                }
            case "bytes" | "fixed" if as_json:
                return value.encode("latin-1")
            case "float" | "double":
                return float(value)
        return value


class Question:
    """A folder for tests/oracle/avro_oracle.cc, and its answers."""

    def __init__(self, folder, writer, reader, bodies):
        self.folder, self.writer, self.reader, self.bodies = folder, writer, reader, bodies
        folder.mkdir()
        (folder / "writer.avsc").write_text(json.dumps(writer))
        (folder / "reader.avsc").write_text(json.dumps(reader))
        table = pa.table({"body": pa.array(bodies, pa.binary())})
        with pa.ipc.new_stream(folder / "bodies.arrows", table.schema) as stream:
            stream.write_table(table)

    def table(self, name):
        return pa.ipc.open_stream((self.folder / f"{name}.arrows").read_bytes()).read_all()

    def text(self, name):
        file = self.folder / name
        return file.read_text() if file.exists() else None

    def bad(self):
        if self.text("refused.txt"):
            return set(range(len(self.bodies)))
        return set(map(int, self.text("bad.txt").split()))

    def rows(self):
        return [] if self.text("refused.txt") else Columns(self.reader).rows(self.table("rows"))
