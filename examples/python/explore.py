"""Explores a topic of orders in DuckDB and Polars: explore.py BROKERS TOPIC"""

import sys

import duckdb
import polars as pl
import tailrace


def main(brokers: str, topic: str) -> None:
    orders = tailrace.read(topic, brokers=brokers)
    print(orders.schema)

    # DuckDB finds the stream by its variable's name, and pulls it a batch at a time.
    duckdb.sql("""
        SELECT country, count(*) AS orders, sum(amount) AS total
        FROM orders GROUP BY ALL ORDER BY total DESC""").show()

    # Polars holds every row, so ask only for what is needed.
    amounts = tailrace.read(topic, brokers=brokers, columns=["id", "amount", "__offset"])
    print(pl.DataFrame(amounts).sort("amount", descending=True).head(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
