"""What the tests of keyed tables share."""

from testbed.kafka import Record

KEYED = 'key = ["id"]'


def put(row, **more):
    """A record whose key is the text of its row's `id`."""
    return Record(row, key=str(row["id"]), **more)


def tombstone(key, **more):
    return Record(None, key=key, **more)


def rows(lake, columns="*", table="t"):
    return lake.query(f'SELECT {columns} FROM "{table}" ORDER BY ALL')


def rejects(lake):
    """Each reject's offset, reason and detail."""
    if not lake.sql("SELECT 1 FROM ducklake_table WHERE table_name = 'tailrace_rejects'"):
        return []
    return lake.query('SELECT "offset", reason, detail FROM tailrace_rejects ORDER BY ALL')


def assert_rejects(lake, *expected):
    """Each is an offset, a reason and a piece of the detail."""
    found = rejects(lake)
    assert [reject[:2] for reject in found] == [reject[:2] for reject in expected]
    for (*_, detail), (*_, piece) in zip(found, expected, strict=True):
        assert piece in detail


def with_view(feed, sql):
    """Puts a view between a `Feed`'s source and its sink."""
    text = feed.path.read_text().replace('from = "s"', 'from = "v"')
    feed.path.write_text(f"{text}\n[view.v]\nsql = '''{sql}'''\n")
    return feed


def repartitioned(feed, partitions):
    """Gives a `Feed` that has not run more partitions."""
    topic = feed.kafka.create_topic(partitions=partitions)
    feed.path.write_text(feed.path.read_text().replace(feed.topic, topic))
    feed.topic = topic
    return feed
