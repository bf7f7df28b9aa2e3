"""The soak test: pipelines under load on a cluster, while processes and services fail."""
