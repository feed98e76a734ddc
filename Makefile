# Short ways to CMake and cargo, which first install what is missing. docs/install.md has the details.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
BENCH_FLAGS ?=
RANKS ?= 4
CELLS ?= 96

# rustup's folder is on PATH only after the next login.
export PATH := $(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

# The make that CMake starts takes no part in this one's job server, and names no folders.
SUBMAKE = MAKEFLAGS=--no-print-directory
CONFIGURE = cmake -S . -B "$(BUILD)" $(CMAKE_FLAGS)
COMPILE = $(SUBMAKE) cmake --build "$(BUILD)" --parallel $(JOBS)

.PHONY: all demo test bench install dist lint clean
.NOTPARALLEL:

all:
	@scripts/need rust compilers cmake mpi
	$(CONFIGURE)
	$(COMPILE) --target gpuwire-check

demo:
	@scripts/need rust compilers cmake mpi
	@$(SUBMAKE) scripts/demo "$(BUILD)" $(RANKS) $(JOBS) $(CELLS) $(CMAKE_FLAGS)

# Optimising the library keeps only one core busy, so cargo's tests are compiled meanwhile.
test:
	@scripts/need rust compilers cmake mpi fortran mpich clang pkg-config python git ip
	$(CONFIGURE) -DGPUWIRE_BUILD_TESTS=ON
	cargo test --locked --no-run --quiet & $(COMPILE) && wait $$!
	cargo test --locked
	$(SUBMAKE) ctest --test-dir "$(BUILD)" --output-on-failure --no-tests=error $(CTEST_FLAGS)

bench:
	@scripts/need rust compilers cmake mpi python
	$(CONFIGURE)
	$(COMPILE) --target gpuwire_benchmarks
	bench/run --bin "$(BUILD)/bin" --out "$(BUILD)/bench-results" $(BENCH_FLAGS)

install: all
	cmake --install "$(BUILD)" --prefix "$(PREFIX)"

dist:
	@scripts/need rust git
	scripts/make-dist dist

lint:
	@scripts/need rust rust-lints compilers shellcheck python python-venv git
	scripts/lint "$(BUILD)/python"

clean:
	rm -rf "$(BUILD)" build-ifx build-stage stage dist target
