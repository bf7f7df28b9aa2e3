"""Tailrace against its peers on a real broker. See docs/benchmarks.md."""
