"""The pipelines under test."""

import json
from dataclasses import dataclass
from pathlib import Path

from testbed.lake import Lake
from tests.e2e.cli_support import Pipeline
from tests.soak.load import COLUMNS

MAX_DELAY_S = 2


@dataclass(frozen=True)
class Job:
    """Its results go to the table or topic `name`."""

    name: str
    sources: tuple[str, ...]
    kind: str  # "table" or "topic".
    view: str | None = None
    sink: str = ""
    # For DuckDB: the results, if they are not the view's, and when a row is late.
    answer: str | None = None
    late: str | None = None
    state_in_bucket: bool = False

    def write(self, folder: Path, brokers: str, lake: Lake) -> Pipeline:
        # The keys of [lake]. They are short, so that a run sees snapshots expire and files go.
        sections = 'keep_snapshots = "2m"\nkeep_old_files = "1m"\n'
        if self.state_in_bucket:
            sections += f'[state]\nstore = "{lake.data.removesuffix("/")}-state/"\n'
        for topic in self.sources:
            columns = ["id bigint not null", *map(" ".join, COLUMNS[topic].items())]
            sections += f'[source.{topic}]\ntopic = "{topic}"\ncolumns = {json.dumps(columns)}\n'
            if self.late:
                sections += f'time = "t"\nmax_delay = "{MAX_DELAY_S}s"\nidle_after = "1h"\n'
        if self.view:
            sections += f"[view.v]\nsql = {json.dumps(self.view)}\n"
        origin = "v" if self.view else self.sources[0]
        sections += f'[sink.out]\nfrom = "{origin}"\n{self.kind} = "{self.name}"\n{self.sink}\n'
        every = "2s" if self.kind == "table" else "1s"
        return Pipeline(folder, brokers, sections, lake, f'commit_every = "{every}"')


JOBS = [
    Job(
        "appended",
        ("orders",),
        "table",
        sink='partition_by = ["country"]',
        answer="SELECT id, t, country, customer, amount FROM orders",
    ),
    Job(
        "upserted",
        ("accounts",),
        "table",
        sink='key = ["id"]',
        answer="""SELECT id, name, amount FROM accounts
            QUALIFY "offset" = max("offset") OVER (PARTITION BY key) AND value IS NOT NULL""",
    ),
    Job(
        "filtered",
        ("orders",),
        "topic",
        view="SELECT id, lower(country) AS country, amount FROM orders WHERE amount >= 700",
    ),
    Job(
        "windowed",
        ("orders",),
        "table",
        view="""SELECT window_start, customer, count(*) AS n, sum(amount)::bigint AS total
            FROM tumble(orders, INTERVAL 5 SECOND) GROUP BY ALL""",
        late="time_bucket(INTERVAL 5 SECOND, t) + INTERVAL 5 SECOND <= watermark",
    ),
    Job(
        "joined",
        ("orders", "payments"),
        "topic",
        view="""SELECT o.id, o.amount, p.amount AS paid FROM orders o LEFT JOIN payments p
            ON p.id = o.id AND p.t BETWEEN o.t AND o.t + INTERVAL 15 SECOND""",
        late="t < watermark",
        state_in_bucket=True,
    ),
]
