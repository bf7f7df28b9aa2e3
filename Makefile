# Every tool comes from one conda environment, which the first target that needs it creates.
export TAILRACE_ENV ?= $(CURDIR)/build/env
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
export PATH := $(TAILRACE_ENV)/bin:$(PATH)
ENV_READY := $(TAILRACE_ENV)/.ready-$(firstword $(shell cksum environment.yml))

.PHONY: build demo test lint format

$(ENV_READY):
	$(if $(CONDA),,$(error Tailrace needs micromamba, mamba or conda on the PATH. Install one and run make again))
	"$(CONDA)" env create --yes --quiet --prefix "$(TAILRACE_ENV)" --file environment.yml
	touch "$@"

build/release/build.ninja: $(ENV_READY)
	cmake --preset release

build: build/release/build.ninja
	cmake --build --preset release --target tailrace_cli

demo: build
	build/release/tailrace demo

test: build
	cmake --build --preset release
	build/release/tailrace_tests

CXX_FILES = $(shell git ls-files '*.cc' '*.h')

format: $(ENV_READY)
	clang-format -i $(CXX_FILES)
	ruff format .

lint: build/release/build.ninja
	clang-format --dry-run --Werror $(CXX_FILES)
	run-clang-tidy -quiet -p build/release
	ruff format --check .
	ruff check .
