"""The public Arrow streams, each as one record, into tables."""

import pyarrow as pa
import pytest

pytestmark = pytest.mark.corpus

# What a table cannot hold, and what the reject must say.
REFUSED = {
    "datetime": '"f5" is time, which cannot hold this record\'s time64[ns]',
    "decimal256": '"f2" is decimal(38,5), which cannot hold this record\'s decimal256(39, 5)',
    "duplicate_fieldnames": 'two fields are named "ints"',
    "duration": '"f1" has no column, and its table could not add one of type duration[s]',
    "interval": '"f5" has no column',
    "interval_mdn": '"f1" has no column',
    "union": '"sparse_1" has no column',
}


def test_tables_hold_what_pyarrow_reads(test_data, kafka, tailrace, lake):
    files = sorted((test_data / "arrow-ipc").iterdir())
    assert len(files) > 30
    topics = {file: kafka.create_topic() for file in files}
    for file, topic in topics.items():
        kafka.produce(topic, [file.read_bytes()])
    flags = [*kafka.args, *lake.args, "--format", "arrow", "--until-end"]
    tailrace.run("ingest", *topics.values(), *flags)

    rejects = dict(lake.query("SELECT topic, detail FROM tailrace_rejects"))
    assert len(rejects) == len(REFUSED)
    with lake.connect() as connection:
        connection.execute("SET arrow_lossless_conversion = true")
        for file, topic in topics.items():
            if detail := REFUSED.get(file.stem.removeprefix("generated_")):
                assert detail in rejects[topic]
                continue
            want = pa.ipc.open_stream(file.read_bytes()).read_all()
            if want.num_rows == 0:
                continue
            got = connection.execute(f"FROM {topic}").to_arrow_table()
            for name in want.column_names:
                values = got[name].to_pylist() if name in got.column_names else [None] * len(got)
                assert values == want[name].to_pylist(), (file.name, name)
