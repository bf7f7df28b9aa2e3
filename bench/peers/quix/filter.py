"""The filter job in Quix Streams, exactly once. It runs in an environment of its own.

Usage: filter.py RECORDS PRODUCER_JSON BROKERS SOURCE NAME COMMIT_MS

It ends by logging the CPU time from its first record to its last commit.
"""

import gc
import json
import sys
import time
from typing import Any

from quixstreams import Application


def main(records: str, producer: str, brokers: str, source: str, name: str, commit_ms: str) -> None:
    app = Application(
        brokers,
        consumer_group=name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=int(commit_ms) / 1000,
        consumer_extra_config={"fetch.queue.backoff.ms": 5},
        producer_extra_config=json.loads(producer),
        loglevel="ERROR",
    )
    total = left = int(records)
    started = 0.0

    # One step is quicker than a filter and a projection.
    def keep(click: dict[str, Any]) -> list[dict[str, Any]]:
        nonlocal left, started
        if left == total:
            started = time.process_time()
        if not (left := left - 1):
            app.stop()
        if click["type"] == "page_view" or click["amount"] < 375:
            return []
        return [
            {
                "event_id": click["event_id"],
                "ts": click["ts"],
                "user_id": click["user_id"],
                "country": click["country"],
                "amount": click["amount"],
            }
        ]

    app.dataframe(app.topic(source)).apply(keep, expand=True).to_topic(app.topic(name))
    gc.disable()
    app.run()
    print(time.process_time() - started, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
