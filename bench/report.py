"""Results as Markdown tables."""

from collections.abc import Mapping, Sequence
from statistics import median, quantiles

from bench.job import Job
from bench.measure import Cost


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first row is the heading. Columns after the first `text_columns` are right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (w - 1) + ("-" if n < text_columns else ":") for n, w in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        cells = (
            cell.ljust(width) if n < text_columns else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))


def _ratio(ours: Sequence[Cost], theirs: Sequence[Cost]) -> str:
    # The machine's speed drifts, so only runs of the same round are divided.
    ratios = [a.records_per_cpu_s / b.records_per_cpu_s for a, b in zip(ours, theirs, strict=True)]
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{median(ratios):.2f}x{spread} {'win' if median(ratios) >= 1 else 'LOSS'}"


def throughput_table(results: Sequence[tuple[Job, Mapping[str, Sequence[Cost]]]]) -> str:
    """Takes each job with the rounds of the sides that ran."""
    rows = [
        ["Job", "Side", "First ÷ this", "Records", "Per CPU-s", "Wall s", "Peak MiB", "Files MiB"]
    ]
    for job, sides in results:
        for place, (side, costs) in enumerate(sides.items()):
            sizes = [cost.file_mib for cost in costs if cost.file_mib is not None]
            rows.append(
                [
                    job.name,
                    side,
                    _ratio(next(iter(sides.values())), costs) if place else "",
                    f"{job.records:,}",
                    f"{median(cost.records_per_cpu_s for cost in costs):,.0f}",
                    f"{median(cost.wall_s for cost in costs):.1f}",
                    f"{max(cost.peak_mib for cost in costs):,.0f}",
                    f"{median(sizes):,.1f}" if sizes else "",
                ]
            )
    return table(rows, text_columns=3)


def latency_table(rounds: Sequence[Sequence[float]]) -> str:
    rows = [["Latency, round", "Results", "p50 ms", "p99 ms", "Max ms"]]
    for number, latencies in enumerate(rounds, 1):
        percentiles = quantiles(latencies, n=100, method="inclusive")
        figures = (len(latencies), percentiles[49], percentiles[98], max(latencies))
        rows.append([str(number), *(f"{figure:,.0f}" for figure in figures)])
    return table(rows, text_columns=1)
