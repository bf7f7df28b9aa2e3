"""Joins to files, lake tables and compacted topics."""

import json

import duckdb
import pytest
from cli_support import Pipeline, filled_topic

from testbed.kafka import Record

CLEAN = 'id,name,zip,rate,active\n1,Zoë,007,1.5,true\n2,"Ng, A",10,,false\n'
ROWS = [
    {"id": 1, "name": "Zoë", "zip": "007", "rate": 1.5, "active": True},
    {"id": 2, "name": "Ng, A", "zip": "10", "rate": None, "active": False},
]
SAVED = {
    "clean.csv": CLEAN,
    "excel.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("true", "TRUE") + ",,,,\r\n",
    "mac.csv": CLEAN.replace("\n", "\r").rstrip(),
    "titled.csv": "People,,,,\n\n" + CLEAN.replace("\n2", "\n\n2") + "  \n",
    "german.csv": "sep=;\nid;name;zip;rate;active;\n1;Zoë;007;1,5;true;\n2;Ng, A;10;;false;\n",
    "typed.csv": "ID | Name | zip | rate | active\n1 | Zoë | 007 | 1.50 | true\n"
    "2 | Ng, A | 10 | | false",
    "quoted.csv": '"id","name","zip","rate","active"\n"1","Zoë","007","1.5","true"\n'
    '"2","Ng, A","10","","false"\n',
    "unicode.tsv": CLEAN.replace(",", "\t").replace("Ng\t", "Ng,").encode("utf-16"),
    "pretty.json": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "lines.jsonl": "\n" + "\n\n".join(map(json.dumps, ROWS)),
}
DECLARED = (
    'columns = ["id integer", "name varchar", "zip varchar", "rate double", "active boolean"]'
)


def joining(lookup, topic="in", output="out", items="p.name", on="p.id = s.id"):
    return f"""
        [source.s]
        topic = "{topic}"
        columns = ["id bigint"]
        [lookup.people]
        {lookup}
        [view.v]
        sql = "SELECT s.id, {items} FROM s LEFT JOIN people p ON {on}"
        [sink.out]
        from = "v"
        topic = "{output}"
        """


def preview(tailrace, tmp_path, lookup, exit_code=0):
    (tmp_path / "s.jsonl").write_text('{"id": 1}\n{"id": 2}\n')
    items = "p.name AS name, p.zip, p.rate, p.active"
    pipeline = Pipeline(tmp_path, "127.0.0.1:1", joining(lookup, items=items))
    source = f"s={tmp_path / 's.jsonl'}"
    return tailrace.run("preview", pipeline, "--input", source, "--json", exit_code=exit_code)


@pytest.mark.parametrize("name", [*SAVED, "people [1].parquet"])
def test_a_file_as_people_save_it_loads_like_a_clean_one(tailrace, tmp_path, name):
    if content := SAVED.get(name):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    else:
        (tmp_path / "clean.csv").write_text(CLEAN)
        duckdb.read_csv(tmp_path / "clean.csv").to_parquet(str(tmp_path / name))
    for columns in ("", DECLARED):
        shown = preview(tailrace, tmp_path, f'file = "{name}"\n{columns}').stdout
        assert [record["value"] for record in json.loads(shown)["topics"]["out"]] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("a.csv", None, "", "no such file"),
        ("a.csv", "\n", "", "it is empty"),
        ("a.csv", CLEAN.encode("latin-1"), "", "line 2 is not UTF-8"),
        ("a.csv", CLEAN.replace('"', ""), "", "row 3 has 6 cells, but the header has 5"),
        ("a.csv", CLEAN.replace("zip", "ID"), "", 'two columns are called "ID"'),
        ("a.csv", CLEAN.replace("\n2", "\n2.5"), DECLARED, "row 3: "),
        ("a.csv", CLEAN.replace("rate", "rat"), DECLARED, 'no column "rate". Did you mean "rat"?'),
        ("a.csv", CLEAN.replace("\n2", "\nx"), "", "Could not convert string 'x'"),
        ("a.json", json.dumps(ROWS)[:-1], "", "not closed"),
        ("a.json", '{"id": 1}\n{"id": tru}', "", "line 2: "),
        ("a.csv", "id;rate\n1;2,5\n2;1.200", "", 'row 3: the point in "1.200"'),
        ("a.json", "[1]", "", "line 1: a row must be a JSON object"),
        ("a.parquet", CLEAN, "", "Parquet"),
        ("a.xlsx", CLEAN, "", 'Set format = "csv"'),
        ("a.csv", CLEAN, 'topic = "t"', "Give one of"),
        ("a.csv", CLEAN, 'schema = "a.avsc"', "this is for a topic"),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(tailrace, tmp_path, name, content, keys, message):
    if content is not None:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    refusal = preview(tailrace, tmp_path, f'file = "{name}"\n{keys}', exit_code=2).stderr
    assert message in refusal
    assert ".toml:" in refusal


def test_a_file_past_the_limit_is_refused(tailrace, tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    assert "larger than 1 GiB" in preview(tailrace, tmp_path, 'file = "a.csv"', exit_code=2).stderr


class Asking:
    """A running pipeline, which is asked for the name that an id has."""

    def __init__(self, tailrace, kafka, wait_until, folder, lookup, lake=None, **join):
        self.kafka, self.wait_until = kafka, wait_until
        self.topic, self.output = kafka.create_topic(), kafka.create_topic()
        sections = joining(lookup, self.topic, self.output, **join)
        self.process = tailrace.start("run", Pipeline(folder, kafka.address, sections, lake))
        self.asked = 0

    def name_of(self, id):
        self.kafka.produce(self.topic, [{"id": id}])
        self.asked += 1
        answers = self.wait_until(
            lambda: self.kafka.read(self.output)[self.asked - 1 :], "an answer"
        )
        return answers[0].json()["name"]

    def wait_for(self, id, name):
        self.wait_until(lambda: self.name_of(id) == name, f"{id} to be {name}")


def test_a_file_is_reloaded_and_its_last_good_copy_stays(tailrace, kafka, wait_until, tmp_path):
    def save(text):
        (tmp_path / "new.csv").write_text(text)
        (tmp_path / "new.csv").rename(tmp_path / "people.csv")

    save("id,name\n1,Ada\n")
    lookup = 'file = "people.csv"\nreload_every = "50ms"'
    asking = Asking(tailrace, kafka, wait_until, tmp_path, lookup)
    assert asking.name_of(1) == "Ada"
    for text, cause in [
        ("id,name\n1,Bo\n1.5,Cy\n", "row 3"),
        ("id,nom\n1,Bo\n", 'no column "name"'),
    ]:
        save(text)
        asking.process.wait_for_output(cause)
        assert asking.name_of(1) == "Ada"
    assert asking.process.stderr.count("its last good copy stays in use") == 2

    save("name,extra,id\nBo,x,1\n")
    asking.process.wait_for_output("is up to date again")
    assert asking.name_of(1) == "Bo"
    asking.process.stop()


def test_a_lake_table_is_reloaded(tailrace, kafka, lake, wait_until, tmp_path):
    lake.query("CREATE TABLE people AS SELECT range AS id, 'p' || range AS name FROM range(5000)")
    lookup = 'table = "people"\nreload_every = "300ms"'
    asking = Asking(tailrace, kafka, wait_until, tmp_path, lookup, lake)
    assert asking.name_of(4999) == "p4999"
    lake.query("UPDATE people SET name = 'Ada' WHERE id = 1; DELETE FROM people WHERE id = 2")
    asking.wait_for(2, None)
    assert asking.name_of(1) == "Ada"
    asking.process.stop()

    present = Pipeline(tmp_path, kafka.address, joining(lookup), lake)
    assert "look-up people\n  id bigint\n  name varchar\n" in tailrace.run("check", present).stdout
    absent = Pipeline(tmp_path, kafka.address, joining('table = "peple"'), lake)
    assert '"peple"' in tailrace.run("check", absent, exit_code=2).stderr


def test_a_topic_is_read_to_its_end_first_and_then_followed(tailrace, kafka, wait_until, tmp_path):
    history = [Record({"name": f"v{n // 100}"}, key=n % 100) for n in range(30_000)]
    people = filled_topic(kafka, history, partitions=3, config={"cleanup.policy": "compact"})
    kafka.produce(people, [Record(None, key=2), Record("not JSON", key=3)])
    with kafka.transaction(commit=False) as writer:
        writer.produce(people, [Record({"name": "aborted"}, key=1)])
    on = "decode(p.__key) = s.id"
    asking = Asking(tailrace, kafka, wait_until, tmp_path, f'topic = "{people}"', on=on)
    assert [asking.name_of(id) for id in (1, 2, 3)] == ["v299", None, "v299"]
    assert "its key keeps the value that it had" in asking.process.stderr

    changes = [Record({"name": "x"}, key="no id"), Record({"name": "Ada", "new": 1}, key=2)]
    kafka.produce(people, [*changes, Record(None, key=1)])
    asking.wait_for(2, "Ada")
    asking.wait_for(1, None)
    asking.process.stop()

    absent = Pipeline(tmp_path, kafka.address, joining(f'topic = "{people}_x"'))
    assert "does not exist" in tailrace.run("check", absent, exit_code=2).stderr
