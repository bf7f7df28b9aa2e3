"""The real services that the end-to-end tests and the benchmarks run against."""
