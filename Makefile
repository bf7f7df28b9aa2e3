# Every tool comes from one conda environment, which the first target that needs it creates.
# Set TAILRACE_ENV to keep it elsewhere, or to share it between clones.
SHELL := bash
export TAILRACE_ENV ?= $(CURDIR)/build/env
export PATH := $(TAILRACE_ENV)/bin:$(PATH)
export JAVA_HOME := $(TAILRACE_ENV)/lib/jvm
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))))
SHARE := $(TAILRACE_ENV)/share/tailrace
MAVEN := mvn --batch-mode --quiet
COMMA := ,
PEERS := peer-rust_loop peer-kafka_streams peer-flink peer-quix
FUZZERS := $(addprefix fuzz-,json schema arrow connect stored config)

.PHONY: env python-packages kafka-jars registry-jars configure build build-all demo test test-corpus
.PHONY: connect-jars $(PEERS) bench format lint lint-python lint-format lint-tidy
.PHONY: simulate package test-monitoring test-package wheels soak
.PHONY: sanitize sanitize-address sanitize-thread fuzz build-fuzzer $(FUZZERS)
.DEFAULT_GOAL := build

# $(call once,FILES,COMMAND) runs COMMAND unless it has succeeded for FILES as they are now.
# Checksums, unlike times, agree between clones that share an environment.
stamp = "$(TAILRACE_ENV)/.ready-$@"
once = @sum=$$(cat $(1) | cksum); grep -qsx "$$sum" $(stamp) || \
  { echo "Setting up $@" && rm -f $(stamp) && $(strip $(2)) && echo "$$sum" > $(stamp); }

# The three tools agree on a list of packages, but not on the file: conda 26 takes `nodefaults` in
# it for a channel to download.
PACKAGES = $(shell sed -n '/^dependencies:/,$$s/^  - //p' environment.yml)

env:
	$(if $(word 2,$(TAILRACE_ENV)),$(error The compiler cannot run from "$(TAILRACE_ENV)". Set TAILRACE_ENV to an absolute path without spaces))
	$(if $(CONDA),,$(error Tailrace needs micromamba, mamba or conda on the PATH. Install one and run make again))
	$(call once,environment.yml,$(CONDA) create --yes --quiet --prefix "$(TAILRACE_ENV)" \
	  --override-channels --channel conda-forge $(PACKAGES))

python-packages: env
	$(call once,testbed/requirements.txt,\
	  python -m pip install --quiet --root-user-action ignore --requirement testbed/requirements.txt)

wheels: env
	$(call once,testbed/wheels.txt,rm -rf "$(SHARE)/wheels" && \
	  python -m pip download --quiet --only-binary :all: --dest "$(SHARE)/wheels" --requirement testbed/wheels.txt)

kafka-jars: env
	$(call once,testbed/pom.xml,rm -rf "$(SHARE)/kafka" && \
	  $(MAVEN) --file testbed dependency:copy-dependencies -DoutputDirectory="$(SHARE)/kafka")

connect-jars: env
	$(call once,testbed/connect.xml testbed/debezium.xml,\
	  rm -rf "$(SHARE)/connect" "$(SHARE)/connect-plugins" && \
	  $(MAVEN) --file testbed/connect.xml dependency:copy-dependencies -DoutputDirectory="$(SHARE)/connect" && \
	  $(MAVEN) --file testbed/debezium.xml dependency:copy-dependencies -DincludeScope=runtime \
	    -DexcludeArtifactIds=kafka-clients$(COMMA)connect-api$(COMMA)slf4j-api \
	    -DoutputDirectory="$(SHARE)/connect-plugins/debezium")

registry-jars: env
	$(call once,testbed/apicurio.txt,rm -rf "$(SHARE)/apicurio" && \
	  $(MAVEN) --file testbed dependency:copy -Dartifact=$$(cat testbed/apicurio.txt) \
	    -DoutputDirectory="$(SHARE)/apicurio" && \
	  cd "$(SHARE)/apicurio" && tar --extract --file *.tar.gz && rm *.tar.gz)

configure: env
	@test -e build/release/build.ninja || cmake --preset release

build: configure
	cmake --build --preset release --target tailrace_cli tailrace_python

build-all: configure
	cmake --build --preset release

demo: build
	build/release/tailrace demo

package: build
	python -m package

test: build-all python-packages kafka-jars connect-jars registry-jars
	build/release/tailrace_tests --gtest_brief=1 --gtest_filter='-*Corpus.*'
	build/release/tailrace_simulator --gtest_brief=1 --gtest_filter='-*/real'
	python -m pytest --numprocesses 4 --dist loadfile $(ARGS)

simulate: configure
	cmake --build --preset release --target tailrace_simulator
	TAILRACE_TEST_SEED=$(or $(SEED),0) TAILRACE_TEST_HISTORIES=$(or $(HISTORIES),100000) \
	  build/release/tailrace_simulator --gtest_brief=1 --gtest_filter='*.LoseRepeatAndAlterNothing'

test-corpus: build-all python-packages kafka-jars
	python -m pytest -m corpus $(ARGS)

test-monitoring: build python-packages kafka-jars
	python -m pytest -m monitoring $(ARGS)

test-package: package python-packages kafka-jars wheels
	python -m pytest -m package $(ARGS)

soak: build python-packages kafka-jars
	python -m tests.soak $(ARGS)

# These two build with clang, in the presets of their names.
SANITIZED_FILES := $(addprefix tests/e2e/test_,cpp_suites.py kafka_sink.py windows.py upserts.py http.py)
# A report goes to a file, so that one from a process that a test kills is not lost.
REPORTS = $(CURDIR)/build/$*/reports
sanitize-%: export ASAN_OPTIONS = log_path=$(REPORTS)/report:allow_addr2line=1
sanitize-%: export UBSAN_OPTIONS = $(ASAN_OPTIONS):print_stacktrace=1
sanitize-%: export TSAN_OPTIONS = $(ASAN_OPTIONS):suppressions=$(CURDIR)/tests/thread_sanitizer.supp
# Arrow's own allocator would hide its buffers.
sanitize-%: export ARROW_DEFAULT_MEMORY_POOL = system

sanitize: sanitize-address sanitize-thread

sanitize-address sanitize-thread: sanitize-%: python-packages kafka-jars
	@test -e build/$*/build.ninja || cmake --preset $*
	cmake --build --preset $* --target tailrace_cli tailrace_tests tailrace_broker_tests
	@rm -rf "$(REPORTS)" && mkdir "$(REPORTS)"
	build/$*/tailrace_tests --gtest_brief=1 --gtest_filter='-*Corpus.*' && \
	  TAILRACE_TEST_PRESET=$* python -m pytest -k "not simulator" $(or $(ARGS),$(SANITIZED_FILES)); \
	  status=$$?; ! grep -rh '' "$(REPORTS)" && exit $$status

FUZZ_SECONDS := 600

fuzz: $(FUZZERS)

build-fuzzer: env
	@test -e build/address/build.ninja || cmake --preset address
	cmake --build --preset address --target tailrace_fuzz

# ARGS go to libFuzzer.
$(FUZZERS): fuzz-%: build-fuzzer
	@mkdir -p build/fuzz/$*
	build/address/tailrace_fuzz --target=$* -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
	  -rss_limit_mb=2048 -malloc_limit_mb=512 -max_len=4096 -artifact_prefix=build/fuzz/$*- \
	  -print_final_stats=1 $(ARGS) build/fuzz/$*

# A JVM peer is one Java file and the jars that its pom.xml names.
peer-kafka_streams peer-flink: peer-%: env
	$(call once,bench/peers/$*/pom.xml bench/peers/$*/*.java,rm -rf "$(SHARE)/$*" && \
	  $(MAVEN) --file bench/peers/$* dependency:copy-dependencies -DoutputDirectory="$(SHARE)/$*" && \
	  javac -proc:none -cp "$(SHARE)/$*/*" -d "$(SHARE)/$*" bench/peers/$*/*.java)

peer-rust_loop: env
	$(if $(shell command -v cargo),,$(error The Rust peer needs cargo 1.88 or later on the PATH))
	$(call once,bench/peers/rust_loop/Cargo.toml $(shell find bench/peers/rust_loop/src -type f | sort),\
	  cd bench/peers/rust_loop && cargo build --release --target-dir "$(SHARE)/rust_loop")

# Its confluent-kafka is older than the tests'.
peer-quix: env
	$(call once,bench/peers/quix/requirements.txt,python -m venv --clear "$(SHARE)/quix" && \
	  "$(SHARE)/quix/bin/pip" install --quiet --requirement bench/peers/quix/requirements.txt)

bench: build python-packages kafka-jars $(PEERS)
	cmake --build --preset release --target tailrace_bench_filter tailrace_bench_decode tailrace_bench_commits
	python -m bench $(ARGS)

CXX_FILES = $(shell find $(wildcard bench examples include python src tests) -name '*.cc' -o -name '*.h')

format: env
	clang-format -i $(CXX_FILES)
	ruff format .

lint: lint-python lint-format lint-tidy

lint-python: python-packages
	ruff format --check .
	ruff check .
	mypy

lint-format: env
	clang-format --dry-run --Werror $(CXX_FILES)

# A precompiled header only loads under the flags that made it. ARGS are patterns of files to check.
TIDY_FLAGS := -std=c++23 -O0 -fPIC -fvisibility-inlines-hidden -DNDEBUG -DFMT_SHARED

# clang cannot read GCC's precompiled headers, so it gets a compilation database without them.
# With ARGS it checks the files one by one, and otherwise in groups, which is quicker.
lint-tidy: env
	cmake --preset release -B build/lint --log-level=WARNING -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
	  -DCMAKE_UNITY_BUILD=$(if $(ARGS),OFF,ON) -DTAILRACE_GROUP_HOT_FILES=ON
	clang -c $(TIDY_FLAGS) -fpch-instantiate-templates \
	  -x c++-header cmake/common_headers.h -o build/lint/common_headers.pch
	run-clang-tidy -quiet -hide-progress -p build/lint $(ARGS) \
	  $(addprefix -extra-arg=,$(TIDY_FLAGS) -Wno-unknown-warning-option -include-pch common_headers.pch)
