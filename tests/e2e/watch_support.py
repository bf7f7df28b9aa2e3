"""What the tests of `--http` share."""

from cli_support import Pipeline

from testbed.kafka import Record
from testbed.waiting import wait_until
from testbed.watch import Watcher, announced_port

MARKUP = '<img src=x onerror="window.hit=1"><script>window.hit=1</script>'
OUTCOMES = ("written", "filtered", "rejected")


class Watched(Watcher):
    """A started process that was given `--http`."""

    def __init__(self, process):
        self.process = process
        process.wait_for_output("the status page is at")
        super().__init__(announced_port(process.stderr))

    def until(self, holds, what="the metrics"):
        """Returns the first scrape for which `holds` is true."""

        def probe():
            assert self.process.returncode is None, self.process
            return holds(scrape := self.scrape()) and scrape

        return wait_until(probe, what)

    def committed(self, records, **labels):
        return self.until(lambda scrape: scrape("records_in_total", **labels) >= records)

    def sentence(self, words):
        """Returns the first sentence about a stage or a pipeline that has `words`."""

        def probe():
            parts = [part for one in self.status()["pipelines"] for part in (one, *one["stages"])]
            sentences = [part["verdict"]["sentence"] for part in parts if "verdict" in part]
            return next((sentence for sentence in sentences if words in sentence), None)

        return wait_until(probe, f"the words {words!r}")


def watch(tailrace, pipeline, *flags, address="0"):
    return Watched(tailrace.start("run", pipeline, "--http", address, *flags))


def outcomes(scrape, **labels):
    """Returns the records written, filtered and rejected, which must be all that came in."""
    counts = tuple(scrape(f"records_{outcome}_total", **labels) for outcome in OUTCOMES)
    assert sum(counts) == scrape("records_in_total", **labels), scrape
    return counts


class Orders(Pipeline):
    """Keeps the orders whose `n` is not negative, in the table `kept` or the sink given."""

    def __init__(self, kafka, folder, lake, sink='table = "kept"', top='commit_every = "100ms"'):
        self.kafka = kafka
        self.topic = kafka.create_topic(partitions=2)
        sections = f"""
            [source.orders]
            topic = "{self.topic}"
            columns = ["id bigint", "n bigint"]
            [view.positive]
            sql = "FROM orders WHERE n >= 0"
            [sink.out]
            from = "positive"
            {sink}
            """
        super().__init__(folder, kafka.address, sections, lake, top)

    def produce(self, *values, partition=0):
        self.kafka.produce(self.topic, [Record(value, partition=partition) for value in values])
