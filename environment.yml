name: tailrace
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - gxx_linux-64=15.3
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - pkg-config=0.29

  # Packaging
  - patchelf=0.19
  - scikit-build-core=1.1

  # Lint. clang supplies the built-in headers that clang-tidy needs.
  - clang-tools=22.1
  - clang=22.1
  - ruff=0.16
  - mypy=1.20

  # Libraries
  - libarrow=25.0
  - libarrow-compute=25.0
  - libparquet=25.0
  - librdkafka=2.14
  - simdjson=4.6
  - nlohmann_json=3.12
  - openssl=3
  - libprotobuf=7.35
  - cpr=1.14
  - cpp-httplib=0.43
  - prometheus-cpp=1.3
  - libduckdb=1.5
  - sqlitecpp=3.3
  - libpq=18
  - libabseil=20260526.0
  - croaring=4.7
  - libuuid
  - zlib
  - cli11=2.7
  - tomlplusplus=3.3
  - spdlog=1.17
  - fmt=12.1
  - jemalloc=5.3
  - nanobind=2.12

  # Tests and benchmarks
  - gtest=1.17
  - python=3.13
  - pip=26.2
  - pyarrow=25.0
  - pytest=9.1

  # Services for the tests: PostgreSQL and an S3 server.
  - postgresql=18.6
  - seaweedfs=4.18

  # Java and Maven fetch and run Apache Kafka for the tests.
  - openjdk=21.0
  - maven=3.9
