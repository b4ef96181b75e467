PYTHON ?= python3
STACK := $(PYTHON) -m infra.local
RUN := $(STACK) run

.PHONY: dist sam-build check-lambda check-startup check-install
.PHONY: help demo test lint e2e sim mutants env watch bench chaos fuzz up down release prerequisites
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: release up ## Take sample files into Kafka and back out
	@$(RUN) --release python -m infra.local.demo $(ARGS)

test: lint up ## Run every check and test
	cargo build --workspace --locked
	$(RUN) cargo test --workspace --locked
	$(RUN) pytest
	$(RUN) python -m tests.chaos --short

lint: prerequisites ## Check formatting, lints, types and the template
	cargo fmt --all --check
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) shellcheck .ci/run $(wildcard *.sh */*.sh */*/*.sh)
	$(RUN) --tools sam sam validate --lint
	cargo clippy --workspace --all-targets --locked -- -D warnings

e2e: ## Run end-to-end tests without building: ARGS='-k name'
	@$(RUN) pytest $(ARGS)

sim: ## Run a long simulation, optimised: HISTORIES=40000 of each scenario, from SEED=0
	SIM_HISTORIES=$(or $(HISTORIES),40000) SIM_SEED=$(or $(SEED),0) \
		cargo test --workspace --release --locked --test simulation -- --nocapture $(ARGS)

mutants: ## Take away each rule of the protocols, and see the simulation fail
	$(PYTHON) tests/sim/mutants.py $(ARGS)

env: release ## Start MinIO and Kafka, and print their variables: eval "$(make -s env)"
	@$(STACK) env

watch: prerequisites ## Run the functions under cargo lambda watch
	@$(STACK) watch -- $(ARGS)

bench: release up ## Run the benchmarks
	@$(RUN) --release python -m tests.bench $(ARGS)

dist: release ## Pack the command and its manual into dist/
	@infra/dist.sh

sam-build: prerequisites ## Build the functions for arm64, as sam build does
	@$(STACK) sam-build

check-lambda: sam-build up ## Check what those link, and run them under qemu-user
	@$(RUN) pytest tests/e2e/shipped/test_lambda_build.py

check-startup: release ## Time each function from its start to its first request
	@$(PYTHON) -m infra.local.startup

check-install: dist up ## Run the archive, and what cargo install makes of the last commit
	@$(RUN) pytest tests/e2e/shipped/test_install.py $(ARGS)

chaos: release ## Strike real servers with 1,000 faults and count the records; ARGS=--help
	@$(RUN) python -m tests.chaos $(ARGS)

fuzz: prerequisites ## Fuzz each parser for five minutes: ARGS='records join'
	@tests/fuzz/run.sh $(ARGS)

up: ## Start MinIO and Kafka
	@$(STACK) up

down: ## Stop what the stack started; ARGS=--delete-data also empties it
	@$(STACK) down $(ARGS)

release: prerequisites
	@cargo build --release --locked >&2

prerequisites:
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is missing: install Python 3.11 or later" >&2; exit 1; }
	@$(STACK) prerequisites
