# Every tool comes from one conda environment, which the first target that needs it creates.
# Set TAILRACE_ENV to keep it elsewhere, or to share it between clones.
SHELL := bash
export TAILRACE_ENV ?= $(CURDIR)/build/env
export PATH := $(TAILRACE_ENV)/bin:$(PATH)
export JAVA_HOME := $(TAILRACE_ENV)/lib/jvm
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))))
SHARE := $(TAILRACE_ENV)/share/tailrace
MAVEN := mvn --batch-mode --quiet

.PHONY: env python-packages kafka-jars configure build build-all demo test test-corpus format lint
.DEFAULT_GOAL := build

# $(call once,FILES,COMMAND) runs COMMAND unless it has succeeded for FILES as they are now.
# Checksums, unlike times, agree between clones that share an environment.
stamp = "$(TAILRACE_ENV)/.ready-$(firstword $(shell cat $(1) | cksum))"
once = @test -e $(stamp) || { echo "Setting up $@" && $(strip $(2)) && touch $(stamp); }

env:
	$(if $(CONDA),,$(error Tailrace needs micromamba, mamba or conda on the PATH. Install one and run make again))
	$(call once,environment.yml,\
	  $(CONDA) env create --yes --quiet --prefix "$(TAILRACE_ENV)" --file environment.yml)

python-packages: env
	$(call once,testbed/requirements.txt,\
	  python -m pip install --quiet --root-user-action ignore --requirement testbed/requirements.txt)

kafka-jars: env
	$(call once,testbed/pom.xml,rm -rf "$(SHARE)/kafka" && \
	  $(MAVEN) --file testbed dependency:copy-dependencies -DoutputDirectory="$(SHARE)/kafka")

configure: env
	@test -e build/release/build.ninja || cmake --preset release

build: configure
	cmake --build --preset release --target tailrace_cli

build-all: configure
	cmake --build --preset release

demo: build
	build/release/tailrace demo

test: build-all python-packages kafka-jars
	build/release/tailrace_tests --gtest_brief=1 --gtest_filter='-*Corpus.*'
	python -m pytest $(ARGS)

test-corpus: build-all python-packages kafka-jars
	python -m pytest -m corpus $(ARGS)

CXX_FILES = $(shell git ls-files '*.cc' '*.h')

format: env
	clang-format -i $(CXX_FILES)
	ruff format .

lint: configure
	clang-format --dry-run --Werror $(CXX_FILES)
	run-clang-tidy -quiet -p build/release
	ruff format --check .
	ruff check .
