# After `make package`: docker build --file deploy/Dockerfile --tag tailrace dist
FROM debian:13-slim AS unpacked
COPY tailrace-*-linux-x86_64.tar.gz /tmp/
RUN mkdir /opt/tailrace && \
    tar --extract --file /tmp/tailrace-*.tar.gz --strip-components 1 --directory /opt/tailrace

FROM debian:13-slim
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates tzdata && \
    rm -rf /var/lib/apt/lists/* && \
    useradd --uid 10001 --create-home --home-dir /var/lib/tailrace tailrace
COPY --from=unpacked /opt/tailrace /opt/tailrace
ENV PATH=/opt/tailrace/bin:$PATH
# A number lets Kubernetes see that this is not root.
USER 10001
WORKDIR /var/lib/tailrace
ENTRYPOINT ["tailrace"]
CMD ["--help"]
